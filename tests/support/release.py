"""The steps of docs/kubernetes.md: pin in the image, export, and install the chart."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from .container import Container, Mount
from .gateway import eventually
from .image import warden_image
from .kubernetes import Cluster
from .paths import ROOT

EXAMPLE = ROOT / "examples/kubernetes"
IMAGE = "registry.example.com/warden:1"
OPERATOR = 1000
AS_OPERATOR = {
    "runAsUser": OPERATOR,
    "runAsGroup": OPERATOR,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}
NETWORK_SETTINGS = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "HF_ENDPOINT", "HTTPS_PROXY", "NO_PROXY")
NETWORK_SETTINGS += ("UV_EXCLUDE_NEWER",)


class Workstation:
    """An operator's folder, and a `warden` that runs in the image with that folder mounted."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.site, self.cache = folder, folder / "site", folder / "cache"
        for path in (self.site, self.cache / "servers", folder / "state", folder / "tmp"):
            path.mkdir(parents=True)
            os.chown(path, OPERATOR, OPERATOR)
        for file in (Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warden").glob("*.*"):
            shutil.copy(file, self.cache)
        self.image = warden_image(self.cache)

    def run(self, *arguments: str) -> tuple[int, str]:
        """Its exit status, and all that it printed."""
        writable = {"/etc/warden": "site", "/var/lib/warden": "state", "/tmp": "tmp"}
        writable["/var/cache/warden/servers"] = "cache/servers"
        mounts = {path: Mount(self.folder / name, is_writable=True) for path, name in writable.items()}
        mounts |= {file: Mount(Path(file)) for file in ("/etc/resolv.conf", "/etc/pip.conf") if Path(file).exists()}
        env = {name: os.environ[name] for name in NETWORK_SETTINGS if name in os.environ} | {"UV_SYSTEM_CERTS": "1"}
        spec = {"args": arguments, "securityContext": AS_OPERATOR}
        (self.folder / "run/log").unlink(missing_ok=True)
        container = Container(self.folder / "run", spec, self.image, mounts, env)
        with container.process:
            return container.process.wait(240), container.log()

    def warden(self, *arguments: str) -> str:
        status, printed = self.run(*arguments)
        assert status == 0, printed
        return printed

    def install(self, cluster: Cluster, namespace: str, level: str, shape: str, **values: Any) -> None:
        """Into a new namespace that enforces that level of Pod Security."""
        cluster.kubectl("create", "namespace", namespace)
        cluster.kubectl("label", "namespace", namespace, f"pod-security.kubernetes.io/enforce={level}")
        cluster.kubectl("create", "--namespace", namespace, "--filename", "-", stdin=self.warden("export", "keys"))
        self.upgrade(cluster, namespace, shape, **values)

    def upgrade(self, cluster: Cluster, namespace: str, shape: str, **values: Any) -> None:
        (self.folder / "pinned.json").write_text(self.warden("export", "values"))
        files = [f"--values={file}" for file in (EXAMPLE / f"{shape}.yaml", self.folder / "pinned.json", "-")]
        command = ["upgrade", "--install", "warden", EXAMPLE / "chart", "--namespace", namespace, *files]
        done = cluster.run("helm", *command, stdin=json.dumps({"image": IMAGE, **values}))
        assert done.returncode == 0, done.stderr


def await_pods(cluster: Cluster, namespace: str, count: int) -> None:
    """The controllers make them, and admission judges each."""
    eventually(lambda: len(cluster.get(namespace, "pods")["items"]) == count, 90)
