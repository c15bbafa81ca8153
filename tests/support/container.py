"""What a container runtime does, with util-linux. There is no seccomp or AppArmor profile, nor any resource limit."""

import os
import shlex
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .image import Image

SYSTEM = "/usr /bin /sbin /lib /lib64 /etc/alternatives /etc/ssl /etc/ld.so.cache /etc/passwd /etc/group /etc/hosts"


@dataclass
class Mount:
    source: Path
    is_writable: bool = False


class Container:
    """`spec` is a Kubernetes container. Its command is process 1 of namespaces of its own, on a read-only root."""

    def __init__(
        self,
        folder: Path,
        spec: dict[str, Any],
        image: Image,
        mounts: dict[str, Mount],
        env: dict[str, str],
        groups: tuple[int, ...] = (),
        network: Path = Path("/proc/thread-self/ns/net"),
        cgroup: Path | None = None,
    ) -> None:
        self.spec, self.image, self.log_file, self.cgroup = spec, image, folder / "log", cgroup
        self.env = image.env | env
        # What runtimes' default AppArmor profile would refuse.
        assert not [path for path, mount in mounts.items() if mount.is_writable and path.startswith("/sys/fs/bpf")]
        self._as_user = _setpriv(spec["securityContext"], groups)
        command = [*spec.get("command", image.entrypoint), *spec.get("args", [])]
        for name, value in env.items():
            command = [word.replace(f"$({name})", value) for word in command]
        system = {path: Path(path) for path in SYSTEM.split() if Path(path).exists()}
        mounts = {path: Mount(source) for path, source in (system | image.files).items()} | mounts
        (root := folder / "root").mkdir(parents=True, exist_ok=True)
        start = shlex.join(["chroot", str(root), *self._inside(command)])
        script = "\n".join([*_lay_out(root, mounts), f"exec {start}"])
        unshare = ["unshare", "--mount", "--pid", "--ipc", "--cgroup", "--fork", "--kill-child", "sh", "-ec", script]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self._in_cgroup(["nsenter", f"--net={network}", *unshare]),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    @property
    def pid(self) -> int | None:
        """Of its first process, as this machine knows it."""
        with suppress(OSError, ValueError):
            return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())
        return None

    def has_started(self) -> bool:
        assert self.process.poll() is None, self.log()
        with suppress(OSError):
            return "NoNewPrivs:\t1" in Path(f"/proc/{self.pid}/status").read_text()
        return False

    def exec(self, *command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--pid", "--ipc", "--net", "--cgroup", "--root"]
        whole = self._in_cgroup([*enter, *self._inside(list(command))])
        return subprocess.run(whole, input=stdin, text=True, capture_output=True, timeout=120)

    def stop(self) -> None:
        if self.process.poll() is None and (pid := self.pid):
            os.kill(pid, self.image.stop_signal)

    def kill(self) -> None:
        with self.process, suppress(ProcessLookupError):
            # A change of user has cleared the signal that `unshare` would send.
            if self.process.poll() is None and (pid := self.pid):
                os.kill(pid, 9)

    def log(self) -> str:
        return self.log_file.read_text()

    def _inside(self, command: list[str]) -> list[str]:
        variables = (f"{name}={value}" for name, value in self.env.items())
        return [*self._as_user, "env", "-i", f"--chdir={self.image.folder}", *variables, *command]

    def _in_cgroup(self, command: list[str]) -> list[str]:
        join = ["sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', str(self.cgroup)]
        return [*join, *command] if self.cgroup else command


def _setpriv(context: dict[str, Any], groups: tuple[int, ...]) -> list[str]:
    assert context["readOnlyRootFilesystem"] and not context["allowPrivilegeEscalation"], context
    assert context["capabilities"]["drop"] == ["ALL"], context
    kept = "".join(f",+{name.lower()}" for name in context["capabilities"].get("add", []))
    user, group = context["runAsUser"], context["runAsGroup"]
    ids = [f"--reuid={user}", f"--regid={group}", f"--groups={','.join(map(str, [group, *groups]))}"]
    return ["setpriv", *ids, f"--bounding-set=-all{kept}", "--inh-caps=-all", "--no-new-privs"]


def _lay_out(root: Path, mounts: dict[str, Mount]) -> list[str]:
    """Nothing is made read-only until the end, as a mount may need a folder within another."""
    steps = [
        f"cd {shlex.quote(str(root))}; umask 022; mount -t tmpfs -o mode=755 image .; cd {shlex.quote(str(root))}",
        "mkdir -p proc sys dev tmp usr work etc/warden",
        "mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup",
        "mount -t tmpfs -o mode=755 dev dev",
        *(f"touch dev/{name}; mount --bind /dev/{name} dev/{name}" for name in ("null", "zero", "full", "urandom")),
    ]
    read_only = [".", "sys", "sys/fs/cgroup"]
    for path, mount in sorted(mounts.items()):
        source, target = shlex.quote(str(mount.source)), shlex.quote(path.lstrip("/"))
        if path in SYSTEM.split() and mount.source.is_symlink():
            steps.append(f"cp --no-dereference {source} {target}")
            continue
        make = f"mkdir -p {target}" if mount.source.is_dir() else f"mkdir -p $(dirname {target}); touch {target}"
        steps.append(f"{make}; mount --rbind {source} {target}")
        if path == "/usr":
            steps.append("mount -o remount,bind,ro usr; mount -t tmpfs -o mode=755 local usr/local")
        read_only += [] if mount.is_writable else [target]
    return [*steps, *(f"mount -o remount,bind,ro {target}" for target in [*read_only, "usr/local"])]
