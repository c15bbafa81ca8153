"""Sets up `probe_server.py` behind a gateway, and calls it."""

import json
import shutil
from pathlib import Path
from typing import Any

from .client import Client

# Any user can run this one, which is not so of a Python under root's home.
SYSTEM_PYTHON = "/usr/bin/python3"
DENIED = ("EACCES", "EPERM")


def probe_server(folder: Path, **settings: Any) -> dict[str, Any]:
    """An entry for `mcpServers`, which runs a copy in `folder`."""
    (folder / "probe").mkdir(exist_ok=True)
    script = shutil.copy(Path(__file__).with_name("probe_server.py"), folder / "probe")
    return {"command": SYSTEM_PYTHON, "args": [str(script)], **settings}


class Probe:
    def __init__(self, client: Client) -> None:
        self.client = client

    def attempt(self, action: str, target: Path | int, in_child: bool = False) -> str:
        return self._call("attempt", action=action, target=str(target), in_child=in_child)

    def describe(self) -> dict[str, Any]:
        return self._call("describe")

    def start_daemon(self) -> int:
        return self._call("start_daemon")

    def _call(self, tool: str, **arguments: Any) -> Any:
        return json.loads(self.client.call(tool, arguments).text)
