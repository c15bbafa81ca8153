"""A real `warden`, with its own folder, config and ports."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .client import LegacyClient, ModernClient, status_of
from .paths import WARDEN

# Below those that the kernel hands out, and apart for each worker, so that nothing takes one before its gateway does.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = itertools.cycle(range(12_000 + 2_000 * WORKER, 14_000 + 2_000 * WORKER))


def unused_port() -> int:
    for port in itertools.islice(PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def new_key() -> str:
    return secrets.token_urlsafe(24)


def eventually(check: Callable[[], Any], seconds: float = 30) -> Any:
    """The first true value of `check`."""
    give_up = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < give_up, f"{check} never held"
        time.sleep(0.02)
    return value


class Gateway:
    """Unless `config` has its own agents, there is one, `coder`, who may use everything with `self.key`."""

    def __init__(self, folder: Path, config: dict[str, Any], env: dict[str, str] | None = None) -> None:
        self.folder, self.key, self.env = folder, new_key(), {**os.environ, **(env or {})}
        self.url, self.admin_url = (f"http://127.0.0.1:{unused_port()}" for _ in range(2))
        self.process: subprocess.Popen[bytes] | None = None
        self.config = {
            "listen": self.url.removeprefix("http://"),
            "admin_listen": self.admin_url.removeprefix("http://"),
            "state_dir": "state",
            # Tests share a caller, and make many refusals.
            "suspend_after": "never",
            "agents": {"coder": {"api_key": self.key, "tools": ["*"]}},
        }
        self.configure(**config)

    def configure(self, **changes: Any) -> None:
        self.config.update(changes)
        (self.folder / "warden.yaml").write_text(json.dumps(self.config, indent=2))

    def run(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [WARDEN, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, input=stdin, text=True, capture_output=True, timeout=240
        )

    def pin(self) -> "Gateway":
        pinned = self.run("pin", "--yes")
        assert pinned.returncode == 0, pinned.stderr
        return self

    def start(self, *flags: str, under: tuple[str, ...] = ()) -> "Gateway":
        """`under` is a command that becomes the gateway, such as `prlimit`."""
        with open(self.folder / "serve.log", "ab") as log:
            command = [*under, str(WARDEN), "serve", *flags]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        eventually(self._is_ready, 60)
        return self

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(40) == 0, self.log()

    def log(self) -> str:
        return (self.folder / "serve.log").read_text()

    def segments(self) -> list[Path]:
        return sorted((self.folder / "state/receipts").glob("*.jsonl"))

    def log_lines(self) -> list[str]:
        """Without a last one that is still being written."""
        return [line.decode() for file in self.segments() for line in file.read_bytes().split(b"\n")[:-1]]

    def receipts(self, kind: str = "decision") -> list[dict[str, Any]]:
        receipts = map(json.loads, self.log_lines())
        return [receipt for receipt in receipts if receipt["kind"] == kind]

    def drift_of(self, decision: dict[str, Any]) -> dict[str, Any]:
        """With the call counted. For a side effect that did not wait, that follows in a receipt of its own."""

        def follows() -> list[dict[str, Any]]:
            return [receipt for receipt in self.receipts("drift") if receipt["decision"] == decision["id"]]

        if decision["risk"] == "read" or not decision["drift"].get("before"):
            return decision["drift"]
        return eventually(follows)[0]["drift"]

    def endpoint(self, server: str | None = None) -> str:
        return f"{self.url}/mcp/{server}" if server else f"{self.url}/mcp"

    def modern(self, server: str | None = None, token: str | None = None, **options: Any) -> ModernClient:
        return ModernClient(self.endpoint(server), token or self.key, **options)

    def legacy(self, server: str | None = None, token: str | None = None, **options: Any) -> LegacyClient:
        return LegacyClient(self.endpoint(server), token or self.key, **options)

    def _is_ready(self) -> bool:
        assert self.process and self.process.poll() is None, self.log()
        return status_of(f"{self.admin_url}/readyz") == 200
