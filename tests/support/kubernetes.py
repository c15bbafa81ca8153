"""A real etcd and kube-apiserver on loopback. There is no node, so pods are admitted and stored but never run."""

import json
import os
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import pytest

from .gateway import eventually, new_key, unused_port
from .paths import TOOLS

BIN = TOOLS / "kubernetes/bin"

# The API server's own upkeep would bury the rest.
AUDIT_RULES = [
    {"level": "None", "users": ["system:apiserver"]},
    {"level": "None", "nonResourceURLs": ["/readyz*", "/openapi*"]},
    {"level": "Metadata"},
]


class Cluster:
    """Its `url` is also the issuer of its service accounts' tokens. `audit_log` has one JSON event on each line."""

    def __init__(self, folder: Path, address: str) -> None:
        self.folder, self.address, self.port = folder, address, unused_port()
        self.url = f"https://{address}:{self.port}"
        self.ca_file, self.audit_log = folder / "apiserver.crt", folder / "audit.log"
        self.env = {**os.environ, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}

    def run(self, program: str, *arguments: Any, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """`kubectl` or `helm`, as an administrator. With `--token`, `kubectl` is that token's account."""
        command = [BIN / program, *arguments]
        return subprocess.run(command, env=self.env, input=stdin, text=True, capture_output=True, timeout=120)

    def kubectl(self, *arguments: Any, stdin: str = "") -> str:
        finished = self.run("kubectl", *arguments, stdin=stdin)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout.strip()

    def get(self, namespace: str, *what: str) -> dict[str, Any]:
        return json.loads(self.kubectl("get", "--namespace", namespace, "--output", "json", *what))

    def token(
        self, namespace: str, account: str, audience: str | None = None, pod: dict[str, Any] | None = None
    ) -> str:
        """With no `audience`, it is for the API server. `pod` is the metadata of one to bind it to."""
        options = ["--audience", audience] if audience else []
        options += ["--bound-object-kind", "Pod", "--bound-object-name", pod["name"]] if pod else []
        return self.kubectl("create", "token", account, "--namespace", namespace, *options)


@contextmanager
def running_cluster(folder: Path, address: str = "127.0.0.1", controllers: bool = False) -> Iterator[Cluster]:
    """With `controllers`, workloads get their pods, and namespaces their account and root certificate."""
    cluster = Cluster(folder, address)
    client, peer = (f"http://127.0.0.1:{unused_port()}" for _ in range(2))
    _write_files(cluster)
    etcd = {
        "data-dir": "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "unsafe-no-fsync": "true",
    }
    apiserver = {
        "etcd-servers": client,
        "bind-address": address,
        "advertise-address": address,
        "secure-port": cluster.port,
        "cert-dir": folder,
        # It would refuse to publish a loopback address as the `kubernetes` Service's.
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/16",
        "token-auth-file": "tokens.csv",
        "authorization-mode": "RBAC",
        "allow-privileged": "true",
        "service-account-issuer": cluster.url,
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "audit-policy-file": "audit-policy.json",
        "audit-log-path": cluster.audit_log,
    }
    manager = {
        "kubeconfig": "kubeconfig",
        "root-ca-file": cluster.ca_file,
        "controllers": "statefulset,deployment,replicaset,serviceaccount,root-ca-cert-publisher",
        "leader-elect": "false",
        "secure-port": 0,
    }
    with ExitStack() as stack:
        processes = []

        def start(program: str, options: dict[str, Any]) -> None:
            log = stack.enter_context(open(folder / f"{program}.log", "w"))
            command = [BIN / program, *(f"--{name}={value}" for name, value in options.items())]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)))
            stack.callback(processes[-1].kill)

        def is_ready() -> bool:
            assert all(process.poll() is None for process in processes), f"see the logs in {folder}"
            return _answers(cluster)

        start("etcd", etcd)
        start("kube-apiserver", apiserver)
        eventually(is_ready, 180)
        if controllers:
            start("kube-controller-manager", manager)
        yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def _answers(cluster: Cluster) -> bool:
    with suppress(OSError):
        trusting = ssl.create_default_context(cafile=cluster.ca_file)
        with closing(HTTPSConnection(cluster.address, cluster.port, context=trusting, timeout=10)) as connection:
            connection.request("GET", "/readyz")
            if connection.getresponse().status == 200:
                return True
    time.sleep(0.3)
    return False


def _write_files(cluster: Cluster) -> None:
    token = new_key()
    kubeconfig = {
        "clusters": [{"name": "it", "cluster": {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "admin"}}],
        "current-context": "it",
    }
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": AUDIT_RULES}
    (cluster.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    (cluster.folder / "kubeconfig").chmod(0o600)
    (cluster.folder / "audit-policy.json").write_text(json.dumps(policy))
    (cluster.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", cluster.folder / "accounts.key", "2048"], check=True)
