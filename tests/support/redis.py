"""Real Redis servers on loopback: one alone, a primary with a replica, or a cluster."""

import itertools
import re
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from .gateway import eventually, unused_port
from .paths import ROOT, TOOLS

BIN = TOOLS / "redis/bin"
PASSWORD = "a password/with@marks"
RIGHTS = re.findall(r"ACL SETUSER warden on >PASSWORD (.*)", (ROOT / "docs/replicas.md").read_text())[0].split()


class Redis:
    """With `secure`, it takes only TLS, and gives the user `warden` only the rights that the manual lists."""

    def __init__(self, *options: str, secure: Path | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="redis")
        self.folder, self.port, self.secure = Path(self._folder.name), unused_port(), secure
        self.url = f"redis://127.0.0.1:{self.port}"
        self.options = ["--bind", "127.0.0.1", "--save", "", "--repl-diskless-sync-delay", "0", *options]
        self.options += _secured(secure, self.port) if secure else ["--port", str(self.port)]
        if secure:
            self.url = f"rediss://warden:a%20password%2Fwith%40marks@127.0.0.1:{self.port}"
        self.start()

    def start(self) -> None:
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen([BIN / "redis-server", *self.options], cwd=self.folder, stdout=log)
        eventually(lambda: self.ask("PING") == "PONG")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self._folder.cleanup()

    def ask(self, *words: str) -> str:
        command = [str(BIN / "redis-cli"), "-p", str(self.port)]
        if self.secure:
            command += ["--tls", "--cacert", str(self.secure), "--user", "admin", "--pass", PASSWORD]
        return subprocess.run([*command, *words], capture_output=True, text=True, timeout=60).stdout.strip()

    def follower(self) -> "Redis":
        follower = Redis("--replicaof", "127.0.0.1", str(self.port))
        eventually(self.has_replica)
        return follower

    def has_replica(self) -> bool:
        return "state=online" in self.ask("INFO", "replication")

    def is_primary(self) -> bool:
        return "role:master" in self.ask("INFO", "replication")


class Cluster:
    """Three primaries with a replica each, over TLS and with a password."""

    def __init__(self, certificate: Path) -> None:
        self._certificate = certificate
        self.nodes = [self._new_node() for _ in range(6)]
        addresses = [f"127.0.0.1:{node.port}" for node in self.nodes]
        self.url = f"{self.nodes[0].url}?node={addresses[1]}"
        said = self.nodes[0].ask("--cluster", "create", *addresses, "--cluster-replicas", "1", "--cluster-yes")
        assert "All 16384 slots covered" in said, said
        eventually(lambda: all("cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in self.nodes))
        eventually(lambda: all(node.has_replica() for node in self.primaries()))

    def primaries(self) -> list[Redis]:
        return [node for node in self.nodes if node.is_primary()]

    def never_fail_over(self) -> "Cluster":
        """So that a busy machine is not taken for a failure."""
        assert {node.ask("CONFIG", "SET", "cluster-node-timeout", "600000") for node in self.nodes} == {"OK"}
        return self

    def add_primary(self) -> Redis:
        """With no slots yet."""
        self.nodes.append(new := self._new_node())
        bus = self.nodes[0].ask("CONFIG", "GET", "cluster-port").split()[1]
        new.ask("CLUSTER", "MEET", "127.0.0.1", str(self.nodes[0].port), bus)
        ready = ("cluster_state:ok", f"cluster_known_nodes:{len(self.nodes)}")
        eventually(lambda: all(line in node.ask("CLUSTER", "INFO") for node in self.nodes for line in ready))
        return new

    def close(self) -> None:
        for node in self.nodes:
            node.close()

    def _new_node(self) -> Redis:
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", "3000", "--tls-cluster", "yes"]
        return Redis(*options, "--cluster-port", str(unused_port()), secure=self._certificate)


class Wire:
    """A way to a Redis that a test can cut. Once cut, it carries nothing and reports nothing.

    It cuts itself just before it would carry `cut_at` to Redis.
    """

    def __init__(self, redis: Redis) -> None:
        self.is_cut, self.sent = False, bytearray()
        self.cut_at: bytes | None = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[redis.port], daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for (source, sink), record in zip(itertools.permutations(ends), (self.sent, bytearray()), strict=True):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=[source, sink, record], daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket, record: bytearray) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_cut:
                if record is self.sent and self.cut_at and self.cut_at in data:
                    self.is_cut, self.cut_at = True, None
                    break
                record += data
                sink.sendall(data)
            if not data:
                sink.shutdown(socket.SHUT_WR)


def _secured(certificate: Path, port: int) -> list[str]:
    files = ["--tls-cert-file", certificate, "--tls-key-file", certificate.with_suffix(".key")]
    tls = ["--port", 0, "--tls-port", port, *files, "--tls-ca-cert-file", certificate, "--tls-auth-clients", "no"]
    users = ["--user", "default", "off", "--user", "warden", "on", f">{PASSWORD}", *RIGHTS]
    users += ["--user", "admin", "on", f">{PASSWORD}", "~*", "&*", "+@all"]
    replication = ["--tls-replication", "yes", "--masteruser", "admin", "--masterauth", PASSWORD]
    return [str(word) for word in (*tls, *users, *replication)]
