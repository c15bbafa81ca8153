"""A machine in miniature, whose root cgroup, BPF filesystem, `/run` and name server are the test's own."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .fence import own_cgroup
from .rogue.network import RESOLVER

JOIN = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
BOOT = f"""
umount --recursive /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
mount -t bpf -o mode=700 none /sys/fs/bpf
mount -t tmpfs -o mode=755 none /run
printf 'nameserver {RESOLVER[0]}\\nsearch corp.test\\n' > /run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
echo up
read -r _
"""


class Machine:
    def __init__(self, cgroup: Path, stack: ExitStack) -> None:
        self.cgroup, self._stack = cgroup, stack
        boot = ["sh", "-c", JOIN, cgroup, "unshare", "--mount", "--cgroup", "sh", "-ec", BOOT]
        self._first = stack.enter_context(subprocess.Popen(boot, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert self._first.stdout and self._first.stdout.readline() == b"up\n"
        # A fence for a user goes on the highest cgroup in sight.
        mounts = Path(f"/proc/{self._first.pid}/mountinfo").read_text().splitlines()
        assert [Path(mount.split()[3]).name for mount in mounts if " - cgroup" in mount] == [cgroup.name]

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._first.pid}/root{inside}")

    def start(self, cgroup: str, user: int, command: list[Any], cwd: Path, **options: Any) -> subprocess.Popen[bytes]:
        (self.cgroup / cgroup).mkdir(parents=True, exist_ok=True)
        enter = ["nsenter", f"--target={self._first.pid}", "--mount", "--cgroup", "env", f"--chdir={cwd}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        process = subprocess.Popen(["sh", "-c", JOIN, self.cgroup / cgroup, *enter, *become, *command], **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextmanager
def machine() -> Iterator[Machine]:
    with own_cgroup() as cgroup, ExitStack() as stack:
        yield Machine(cgroup, stack)
