"""What the tests of the fence share: cgroups of their own, an agent to steer, and places for it to try to reach."""

import json
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer, UDPServer
from typing import Any

from .client import MODERN
from .gateway import eventually
from .probe import SYSTEM_PYTHON
from .resolver import Resolver, resolving
from .rogue.network import RESOLVER

AGENT_COMMAND = [SYSTEM_PYTHON, "-c", Path(__file__).with_name("fenced_agent.py").read_text()]
# Addresses that are kept for documentation. They exist only in the test's network namespace.
OUTSIDE, OUTSIDE_V6 = "192.0.2.1", "2001:db8::1"
UNLISTED, LISTED = 7001, 7002

BYPASSES = {
    **{
        f"{action} to {host}": [action, host, UNLISTED]
        for action in ("tcp", "udp")
        for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1", OUTSIDE, OUTSIDE_V6)
    },
    "TCP Fast Open": ["fast_open", OUTSIDE, UNLISTED],
    "ICMP": ["ping", OUTSIDE],
    "DNS over TCP": ["tcp", *RESOLVER],
}


class Agent:
    """A running `AGENT_COMMAND`, whose output goes to a pipe or to `log`."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path | None = None) -> None:
        self.process, self._log, self._read = process, log, log.stat().st_size if log else 0

    def __call__(self, *order: Any) -> Any:
        self.begin(*order)
        return self.answer()

    def begin(self, *order: Any) -> None:
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        self.process.stdin.flush()

    def answer(self) -> Any:
        if not self._log:
            return json.loads(self.process.stdout.readline())
        eventually(lambda: b"\n" in self._log.read_bytes()[self._read :], 90)
        line = self._log.read_bytes()[self._read :].splitlines(keepends=True)[0]
        self._read += len(line)
        return json.loads(line)

    def outcomes(self, attempts: dict[str, list[Any]]) -> dict[str, str]:
        return {name: self(*order) for name, order in attempts.items()}

    def call(self, url: str, key: str, tool: str, **arguments: Any) -> Any:
        """The text of a tool's result, parsed; or the name of the error."""
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        headers |= {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": MODERN}
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool}
        meta = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        reply = self("post", url, headers, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        if isinstance(reply, str):
            return reply
        assert not reply["result"].get("isError"), reply
        return json.loads(reply["result"]["content"][0]["text"])


@contextmanager
def own_cgroup() -> Iterator[Path]:
    """A new cgroup beneath this process's. Everything in it is killed and removed afterwards."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = next(mount[1] for mount in mounts if mount[2] == "cgroup2")
    own = Path("/proc/self/cgroup").read_text().split("0::")[1].strip()
    cgroup = Path(tempfile.mkdtemp(prefix="warden-test-", dir=top + own))
    cgroup.chmod(0o755)
    try:
        yield cgroup
    finally:
        remove_cgroup(cgroup)


def remove_cgroup(cgroup: Path) -> None:
    (cgroup / "cgroup.kill").write_text("1")
    eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for folder in sorted((path for path in [cgroup, *cgroup.rglob("*")] if path.is_dir()), reverse=True):
        folder.rmdir()


class EchoStream(BaseRequestHandler):
    def handle(self) -> None:
        with suppress(OSError):
            while received := self.request.recv(64):
                self.request.sendall(received)


class EchoDatagram(BaseRequestHandler):
    def handle(self) -> None:
        self.request[1].sendto(self.request[0], self.client_address)


class Streams(ThreadingTCPServer):
    address_family, daemon_threads, request_queue_size = socket.AF_INET6, True, 128


class Datagrams(UDPServer):
    address_family = socket.AF_INET6


@contextmanager
def surroundings() -> Iterator[Resolver]:
    """Fills a private network with the outside addresses, a name server, and echoes on both ports."""
    assert not os.path.samefile("/proc/thread-self/ns/net", f"/proc/{os.getppid()}/ns/net"), "not a private network"
    for address in ([OUTSIDE], [OUTSIDE_V6, "nodad"]):
        subprocess.run(["ip", "address", "add", *address, "dev", "lo"], check=True)
    # This setting is the namespace's own. Container runtimes make it too.
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 65535")
    with ExitStack() as stack:
        for port in (UNLISTED, LISTED):
            for server in (Streams(("::", port), EchoStream), Datagrams(("::", port), EchoDatagram)):
                stack.enter_context(server)
                threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
                stack.callback(server.shutdown)
        yield stack.enter_context(resolving())
