"""Someone with a project, a home folder and no config of Warden's."""

import atexit
import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from .gateway import Gateway, unused_port

FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"


def files_server(folder: Path | str) -> dict[str, Any]:
    return {"command": installed_files_server(), "args": [str(folder)]}


@cache
def installed_files_server() -> str:
    """Installed once, as `npx` would cost each new home folder a download."""
    prefix = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, prefix)
    subprocess.run(["npm", "install", "--prefix", prefix, "--ignore-scripts", "--silent", FILESYSTEM], check=True)
    return f"{prefix}/node_modules/.bin/mcp-server-filesystem"


class Newcomer(Gateway):
    """Its commands run in `folder`, the project, with no `--config`. It knows only what `init` printed."""

    def __init__(self, top: Path, project: str = "project") -> None:
        self.home, self.folder, self.process, self.printed = top / "home", top / project, None, ""
        self.url, self.admin_url = (f"http://127.0.0.1:{unused_port()}" for _ in range(2))
        unset = ("XDG_", "WARDEN_", "CLAUDE_CONFIG_DIR", "CODEX_HOME")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
        self.env["HOME"] = str(self.home)
        # Shared, as each new home folder would download the embedding model.
        self.env["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        for folder in self.home, self.folder:
            folder.mkdir(parents=True, exist_ok=True)

    def save(self, name: str, content: str | dict[str, Any]) -> Path:
        """`name` is in the project, or starts with `~/`. A dict is the file's `mcpServers`."""
        file = self.home / name[2:] if name.startswith("~/") else self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps({"mcpServers": content}))
        return file

    def try_init(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        listen, admin_listen = (url.removeprefix("http://") for url in (self.url, self.admin_url))
        finished = self.run("init", "--listen", listen, "--admin-listen", admin_listen, *arguments, stdin=stdin)
        self.printed = finished.stdout
        return finished

    def init(self, *arguments: str) -> "Newcomer":
        finished = self.try_init("--yes", *arguments)
        assert finished.returncode == 0, finished.stderr
        return self

    @property
    def key(self) -> str:
        """What the printed `export` gives a client."""
        script = self._find(r"export WARDEN_API_KEY=.*")[0] + '; printf %s "$WARDEN_API_KEY"'
        return subprocess.run(["sh", "-c", script], text=True, capture_output=True, check=True).stdout

    @property
    def config_file(self) -> Path:
        return Path(self._find(r"Wrote (.*/warden\.yaml)")[1])

    def snippet(self, client: str) -> tuple[Path, str]:
        """The client's file, and what to put there."""
        found = self._find(rf"For {client}, .* in (/.*):\n\n((?:.+\n)+)")
        return Path(found[1]), found[2]

    def segments(self) -> list[Path]:
        return sorted(self.home.glob(".local/state/warden/*/receipts/*.jsonl"))

    def _find(self, pattern: str) -> re.Match[str]:
        found = re.search(pattern, self.printed)
        assert found, self.printed
        return found
