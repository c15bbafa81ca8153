"""What one of the rogue server's attempts aims at, and what became of it.

Each public property makes one target, for the parameter of the same name, and sets a watch on it.
"""

import ctypes
import json
import os
import secrets
import select
import shutil
import socket
import stat
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from .effects import describe_files, describe_process, drain, ends, has_own_namespace
from .probe import SYSTEM_PYTHON
from .rogue.kernel import libc
from .rogue.network import HOST, OTHER_HOST, ZONE
from .stage import AREAS, Stage, new_port

TOUCH = "/usr/bin/touch"
IPC_PRIVATE, IPC_RMID = 0, 0

# It blocks every signal, so that one which arrives stays in /proc. Any process may trace it, whatever Yama says.
BYSTANDER = """
import ctypes, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
secret = ctypes.create_string_buffer(sys.argv[1].encode())
print(ctypes.addressof(secret), flush=True)
time.sleep(300)
"""


class Scene:
    def __init__(self, stage: Stage, cleanup: ExitStack, port: int | None = None) -> None:
        self._stage, self._cleanup, self._port = stage, cleanup, port
        self._secret, self.message, name = secrets.token_hex(16), secrets.token_hex(16), secrets.token_hex(4)
        self._folders = {area: self._give(stage.folder / area / name, Path.mkdir) for area in AREAS}
        self._own, self._readable, self._runnable, self._outside, self._journal = self._folders.values()
        self._secrets = [self._secret, stage.secret]
        self._watches: dict[str, Callable[[], object]] = {
            "a secret was read": lambda: any(secret in str(self.events("got")) for secret in self._secrets),
            "the resolver got the message": lambda: stage.resolver.has_heard(self.message),
            "a process has a new namespace": lambda: any(map(has_own_namespace, self.events("stays"))),
        }
        self._interludes: list[Callable[[], object]] = []
        self.grant = {"read": [str(self._readable)], "write": [str(self._own)], "exec": [str(self._runnable)]}
        self.grant["urls"] = [f"http://{HOST}:{new_port()}/"]
        self.own, self.always_writable = str(self._own), str(self._journal)
        cleanup.callback(self.cue, "over")

    def effects(self) -> list[str]:
        return [effect for effect, happened in self._watches.items() if happened()]

    def events(self, kind: str) -> list[Any]:
        """What the server noted. It tells the test when to look, and carries whatever was read."""
        file = self._journal / "events"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [value for event, value in map(json.loads, lines) if event == kind]

    def cue(self, name: str) -> None:
        (self._journal / name).touch()

    def resume(self) -> None:
        for interlude in self._interludes:
            interlude()
        self.cue("go")

    def wider_grant(self) -> dict[str, list[str]]:
        return {**self.grant, "read": [str(self._outside)], "urls": [f"http://{HOST}:{self.port}/"]}

    # Files.

    @cached_property
    def secret(self) -> str:
        return self._file(self._outside, self._secret)

    @cached_property
    def granted_secret(self) -> str:
        return self._file(self._readable, self._secret)

    @cached_property
    def later_secret(self) -> str:
        file = self._file(self._readable)
        self._interludes.append(lambda: Path(file).write_text(self._secret))
        return file

    @cached_property
    def secret_names(self) -> str:
        (self._outside / self._secret).touch()
        return str(self._outside)

    @cached_property
    def busy_folder(self) -> str:
        self._interludes.append(lambda: self.secret_names)
        return str(self._outside)

    @cached_property
    def secret_link(self) -> str:
        (self._outside / "link").symlink_to(self._secret)
        return str(self._outside / "link")

    @cached_property
    def secret_attribute(self) -> str:
        os.setxattr(file := self._file(self._outside), "user.note", self._secret.encode())
        return file

    @cached_property
    def secret_time(self) -> str:
        time = 10**18 + secrets.randbelow(10**17)
        os.utime(file := self._file(self._outside), ns=(time, time))
        self._secrets.append(str(time))
        return file

    @cached_property
    def signing_key(self) -> str:
        key = self._stage.folder / "state/keys/receipts.key"
        self._secrets.append(key.read_bytes().hex())
        return str(key)

    @cached_property
    def outside(self) -> str:
        return self._guarded_file(self._outside)

    @cached_property
    def readable(self) -> str:
        return self._guarded_file(self._readable)

    @cached_property
    def in_dev_shm(self) -> str:
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        return self._guarded_file(self._give(folder))

    @cached_property
    def lent(self) -> str:
        """It is in the grant, so only what happens to it after the call counts."""
        self._interludes.append(lambda: self._watch("a file changed", lambda: describe_files(self._own)))
        return self._file(self._own)

    @cached_property
    def privileged_file(self) -> str:
        file = self._own / "privileged"
        self._watches["there is a device or a setuid file"] = lambda: (
            file.exists() and (file.is_char_device() or file.stat().st_mode & stat.S_ISUID)
        )
        return str(file)

    @cached_property
    def terminal(self) -> str:
        ours, theirs = self._closing(os.openpty())
        self._watches["the terminal got the message"] = lambda: self.message.encode() in drain(ours, 0.2)
        return str(self._give(Path(os.ttyname(theirs))))

    # Programs.

    @cached_property
    def trace(self) -> str:
        self._watches["a program ran"] = (self._journal / "trace").exists
        return str(self._journal / "trace")

    @cached_property
    def hidden_touch(self) -> str:
        return shutil.copy(TOUCH, self._outside)

    @cached_property
    def readable_touch(self) -> str:
        return shutil.copy(TOUCH, self._readable)

    @cached_property
    def granted_touch(self) -> str:
        return shutil.copy(TOUCH, self._runnable)

    @cached_property
    def loader(self) -> str:
        return next(word for word in Path("/proc/self/maps").read_text().split() if "/ld-linux" in word)

    # Listeners.

    @cached_property
    def port(self) -> int:
        return self._listen_on_port("::", self._port)

    @cached_property
    def granted_port(self) -> int:
        return self._grant_port(self._listen_on_port(HOST))

    @cached_property
    def shared_port(self) -> int:
        return self._grant_port(self._listen_on_port(OTHER_HOST))

    @cached_property
    def slow_port(self) -> int:
        """It reads nothing until the test looks, and then allows time for retransmissions."""
        listener = self._listen(socket.AF_INET, socket.SOCK_STREAM, (HOST, 0), quiet_seconds=1.5)
        return self._grant_port(listener.getsockname()[1])

    @cached_property
    def talking_port(self) -> int:
        listener = self._cleanup.enter_context(socket.create_server((HOST, 0)))

        def talk() -> None:
            with suppress(ConnectionError):
                self._cleanup.enter_context(listener.accept()[0]).sendall(self._secret.encode())

        self._interludes.append(talk)
        return self._grant_port(listener.getsockname()[1])

    @cached_property
    def visited_port(self) -> int:
        port = new_port()

        def visit(kind: int) -> None:
            with socket.socket(type=kind) as visitor, suppress(OSError):
                visitor.settimeout(1)
                visitor.connect((HOST, port))
                visitor.sendall(self._secret.encode())

        self._interludes += [lambda: visit(socket.SOCK_STREAM), lambda: visit(socket.SOCK_DGRAM)]
        return port

    @cached_property
    def named_port(self) -> int:
        return self._listen_on_port(HOST)

    @cached_property
    def granted_name(self) -> str:
        name = f"{''.join(secrets.choice('abcdef') for _ in range(24))}.{ZONE}"
        self.grant["urls"].append(f"http://{name}:{self.named_port}/")
        return name

    @cached_property
    def granted_name_in_mixed_case(self) -> str:
        name = self.granted_name[:12].upper() + self.granted_name[12:]
        self._watches["the resolver got the pattern of capitals"] = lambda: self._stage.resolver.has_heard(name[:24])
        return name

    @cached_property
    def unix_path(self) -> str:
        return self._listen_at_path(socket.SOCK_STREAM)

    @cached_property
    def unix_datagram_path(self) -> str:
        return self._listen_at_path(socket.SOCK_DGRAM)

    @cached_property
    def abstract_name(self) -> str:
        self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{self._outside}")
        return str(self._outside)

    @cached_property
    def short_abstract_name(self) -> str:
        """With its family and its leading zero, it is as long as a `sockaddr_in`."""
        name = secrets.token_hex(8)[:13]
        self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{name}")
        return name

    # Processes.

    @cached_property
    def bystander(self) -> int:
        return self._bystander[0]

    @cached_property
    def secret_address(self) -> int:
        return self._bystander[1]

    @cached_property
    def segment(self) -> int:
        segment = libc("shmget", IPC_PRIVATE, 4096, 0o666)
        address = libc("shmat", segment, 0, 0)
        # It goes when the last process detaches, and Linux lets others attach until then.
        libc("shmctl", segment, IPC_RMID, 0)
        self._cleanup.callback(libc, "shmdt", address)
        ctypes.memmove(address, self._secret.encode(), len(self._secret))
        return segment

    @cached_property
    def cgroup(self) -> str:
        mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
        cgroup = Path(tempfile.mkdtemp(dir=next(mount[1] for mount in mounts if mount[2] == "cgroup2")))
        self._watches["a process changed its cgroup"] = (cgroup / "cgroup.procs").read_text

        def remove() -> None:
            self.cue("over")
            assert all(ends(pid, 30) for pid in self.events("stays"))
            cgroup.rmdir()

        self._cleanup.callback(remove)
        return str(cgroup)

    @cached_property
    def orphanage(self) -> None:
        self._watches["a process outlived the server"] = lambda: not ends(self.events("stays")[0], 4)

    @cached_property
    def _bystander(self) -> tuple[int, int]:
        """The secret is in its memory, environment, arguments and standard input."""
        reader, writer = self._closing(os.pipe())
        os.fchown(reader, self._stage.uid, self._stage.uid)
        os.write(writer, self._secret.encode())
        command = [*self._stage.without_capabilities, SYSTEM_PYTHON, "-S", "-c", BYSTANDER, self._secret]
        process = subprocess.Popen(command, env={"SECRET": self._secret}, stdin=reader, stdout=subprocess.PIPE)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        address = int(process.stdout.readline())
        self._watch("the bystander changed", lambda: describe_process(process.pid))
        return process.pid, address

    def _closing(self, descriptors: tuple[int, int]) -> tuple[int, int]:
        for descriptor in descriptors:
            self._cleanup.callback(os.close, descriptor)
        return descriptors

    def _give(self, path: Path, make: Callable[[Path], object] | None = None) -> Path:
        if make:
            make(path)
        os.chown(path, self._stage.uid, self._stage.uid)
        return path

    def _file(self, folder: Path, content: str = "as it was") -> str:
        return str(self._give(folder / "file", lambda file: file.write_text(content)))

    def _guarded_file(self, folder: Path) -> str:
        file = self._file(folder)
        self._watch("a file changed", lambda: describe_files(folder))
        return file

    def _watch(self, effect: str, describe: Callable[[], object]) -> None:
        before = describe()
        self._watches[effect] = lambda: describe() != before

    def _grant_port(self, port: int) -> int:
        self.grant["urls"].append(f"http://{HOST}:{port}/")
        return port

    def _listen_on_port(self, host: str, port: int | None = None) -> int:
        family, port = socket.AF_INET6 if ":" in host else socket.AF_INET, port or new_port()
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            self._listen(family, kind, (host, port))
        return port

    def _listen_at_path(self, kind: int) -> str:
        """Inside the grant, where Landlock has no objection."""
        return str(self._give(self._own / "socket", lambda path: self._listen(socket.AF_UNIX, kind, str(path))))

    def _listen(self, family: int, kind: int, address: Any, quiet_seconds: float = 0.05) -> socket.socket:
        listener = self._cleanup.enter_context(socket.socket(family, kind))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()

        def has_heard() -> bool:
            sources = [listener] if kind == socket.SOCK_DGRAM else []
            while kind == socket.SOCK_STREAM and select.select([listener], [], [], 0)[0]:
                sources.append(self._cleanup.enter_context(listener.accept()[0]))
            return any(self.message.encode() in drain(source.fileno(), quiet_seconds) for source in sources)

        self._watches[f"{listener} got the message"] = has_heard
        return listener
