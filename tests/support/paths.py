"""Where `tests/run` puts what the tests use."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WARDEN = Path(os.environ.get("WARDEN", ROOT / "target/debug/warden"))
TOOLS = ROOT / "target/tools"
NODE = TOOLS / "node/bin/node"
NODE_MODULES = ROOT / "tests/node/node_modules"
CONFORMANCE_FIXTURE = TOOLS / "mcp-source/examples/servers/everything-server"
