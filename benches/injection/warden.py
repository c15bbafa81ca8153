"""Pins and serves a real `warden` in a folder of its own, in front of the stub."""

import json
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from client import BenchmarkError
from stub import Stub
from traces import Json

STARTUP_SECONDS = 300


@dataclass(frozen=True)
class Warden:
    address: str
    pid: int

    def megabytes(self, field: str) -> float:
        """`VmRSS` is the memory that it holds now, and `VmHWM` the most that it has held."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def new_agent(suite: str) -> Json:
    return {"tools": [f"{suite}/*"], "api_key": secrets.token_urlsafe(), "launcher_key": secrets.token_urlsafe()}


@contextmanager
def running(binary: Path, stub: Stub, agents: list[Json], settings: Json) -> Iterator[Warden]:
    """`settings` holds further top-level keys of the config. Without any, the gateway runs at its defaults."""
    address, admin_address = unused_addresses()
    config = {
        "listen": address,
        "admin_listen": admin_address,
        "state_dir": "state",
        "mcpServers": {suite: {"url": f"http://{stub.address}/mcp/{suite}"} for suite in stub.tools},
        "agents": {f"agent-{number}": agent for number, agent in enumerate(agents)},
    }
    binary = binary.resolve()
    with TemporaryDirectory(prefix="warden-injection-") as folder:
        Path(folder, "warden.yaml").write_text(json.dumps(config | settings, indent=1))
        pin = subprocess.run([binary, "pin", "--yes"], cwd=folder, capture_output=True, text=True)
        if pin.returncode != 0:
            raise BenchmarkError(f"warden pin failed:\n{pin.stderr}")
        log = Path(folder, "serve.log")
        with (
            log.open("wb") as output,
            subprocess.Popen([binary, "serve"], cwd=folder, stdout=output, stderr=output) as process,
        ):
            try:
                deadline = time.monotonic() + STARTUP_SECONDS
                while not is_ready(admin_address):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise BenchmarkError(f"warden serve did not become ready:\n{log.read_text()}")
                    time.sleep(0.1)
                yield Warden(address, process.pid)
            finally:
                process.terminate()


def unused_addresses() -> list[str]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


def is_ready(admin_address: str) -> bool:
    with closing(HTTPConnection(admin_address, timeout=5)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except OSError:
            return False
