"""Runs the pods that a real API server holds, where there is no kubelet and no container engine.

Each pod has a network namespace on a bridge. A Service is a line in /etc/hosts that names its first pod, so there is no
kube-proxy, and no NetworkPolicy is enforced.
"""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from . import volumes
from .client import http
from .container import Container, Mount
from .gateway import eventually
from .image import Image, image_named
from .kubernetes import Cluster, running_cluster
from .network import private_network

NODE_ADDRESS = "10.244.0.1"


class Node:
    """A test fills `images`, and `host_paths` for each `hostPath`. `cgroup_of` takes a pod's and a container's name."""

    def __init__(self, folder: Path, cluster: Cluster, cleanup: ExitStack) -> None:
        self.folder, self.cluster, self.cleanup = folder, cluster, cleanup
        self.images: dict[str, Image] = {}
        self.host_paths: dict[str, Path] = {}
        self.cgroup_of: Callable[[str, str], Path | None] = lambda pod, container: None
        self.pods: list[Pod] = []

    def admit(self, namespace: str) -> dict[str, "Pod"]:
        """Gives each of the namespace's pods its network and its volumes, and starts none."""
        pods = [Pod(self, spec) for spec in self.cluster.get(namespace, "pods")["items"]]
        hosts = ["127.0.0.1 localhost"]
        for service in self.cluster.get(namespace, "services")["items"]:
            selector = service["spec"]["selector"].items()
            first = next(pod for pod in pods if selector <= pod.spec["metadata"]["labels"].items())
            hosts.append(f"{first.address} {service['metadata']['name']}.{namespace}.svc")
        for pod in pods:
            (pod.folder / "hosts").write_text("\n".join(hosts) + "\n")
        return {pod.name: pod for pod in pods}


class Pod:
    def __init__(self, node: Node, spec: dict[str, Any]) -> None:
        node.pods.append(self)
        self.node, self.spec, self.name = node, spec, spec["metadata"]["name"]
        self.address = f"10.244.0.{len(node.pods) + 1}"
        self.folder = node.folder / spec["metadata"]["namespace"] / self.name
        self.group = spec["spec"]["securityContext"]["fsGroup"]
        self.containers: dict[str, Container] = {}
        self.volumes: dict[str, Path] = {}
        self.network = self._join_network(f"pod{len(node.pods)}")
        self.sync()

    def sync(self) -> None:
        """Makes the volumes, or brings them up to date."""
        for volume in self.spec["spec"]["volumes"]:
            name, (kind,) = volume["name"], volume.keys() - {"name"}
            if kind == "hostPath":
                self.volumes[name] = self.node.host_paths[volume[kind]["path"]]
                continue
            mode = 0o755 if kind == "persistentVolumeClaim" else 0o777
            self.volumes[name] = volumes.make(self.folder / "volumes" / name, mode, self.group)
            if kind not in ("emptyDir", "persistentVolumeClaim"):
                files = volumes.contents(self.node.cluster, self.spec, kind, volume[kind])
                volumes.project(self.volumes[name], files, volume[kind]["defaultMode"], self.group)

    def start(self) -> "Pod":
        """Each sidecar's startup probe passes before the next container starts."""
        sidecars = self.spec["spec"].get("initContainers", [])
        assert all(spec["restartPolicy"] == "Always" for spec in sidecars)
        for spec in sidecars + self.spec["spec"]["containers"]:
            self.start_container(spec)
        return self

    def start_container(self, spec: dict[str, Any]) -> None:
        name, mounts = spec["name"], {"/etc/hosts": Mount(self.folder / "hosts")}
        for mount in spec.get("volumeMounts", []):
            source = self.volumes[mount["name"]]
            if "subPath" in mount and not (source := source / mount["subPath"]).exists():
                volumes.make(source, 0o755, self.group)
            mounts[mount["mountPath"]] = Mount(source, not mount.get("readOnly"))
        env = {"KUBERNETES_SERVICE_HOST": NODE_ADDRESS, "KUBERNETES_SERVICE_PORT": str(self.node.cluster.port)}
        env |= {variable["name"]: self._value(variable) for variable in spec.get("env", [])}
        image = self.node.images.get(spec["image"]) or image_named(spec["image"])
        cgroup = self.node.cgroup_of(self.name, name)
        container = Container(self.folder / name, spec, image, mounts, env, (self.group,), self.network, cgroup)
        self.containers[name] = container
        self.node.cleanup.callback(container.kill)
        eventually(container.has_started)
        for probe in ("startupProbe", "readinessProbe"):
            if probe in spec:
                eventually(lambda probe=probe: self.probe(name, probe) or time.sleep(0.2), 120)

    def probe(self, name: str, which: str) -> bool:
        container = self.containers[name]
        assert container.process.poll() is None, container.log()
        probe = container.spec[which]
        if "exec" in probe:
            return container.exec(*probe["exec"]["command"]).returncode == 0
        with suppress(OSError):
            if get := probe.get("httpGet"):
                return http("GET", f"http://{self.address}:{get['port']}{get['path']}").status == 200
            socket.create_connection((self.address, probe["tcpSocket"]["port"]), 5).close()
            return True
        return False

    def terminate(self) -> dict[str, int]:
        """Stops the containers one by one, the last to have started first, and gives their exit statuses."""
        statuses = {}
        for name, container in reversed(self.containers.items()):
            container.stop()
            statuses[name] = container.process.wait(self.spec["spec"]["terminationGracePeriodSeconds"])
        return statuses

    def _value(self, variable: dict[str, Any]) -> str:
        if "value" in variable:
            return variable["value"]
        reference = variable["valueFrom"]["secretKeyRef"]
        return volumes.contents(self.node.cluster, self.spec, "secret", reference)[reference["key"]].decode()

    def _join_network(self, link: str) -> Path:
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        pause = self.node.cleanup.enter_context(subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        pause.stdout.readline()
        network = Path(f"/proc/{pause.pid}/ns/net")
        _ip(f"link add name {link} up master pods type veth peer name eth0 netns {pause.pid}")
        _ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up", network=network)
        return network


@contextmanager
def running_node(folder: Path) -> Iterator[Node]:
    """Moves this thread into the node's network, which leads nowhere else."""
    with private_network(), ExitStack() as cleanup:
        _ip("link add name pods address 02:00:00:00:00:01 up type bridge", f"address add {NODE_ADDRESS}/24 dev pods")
        (folder / "cluster").mkdir()
        cluster = cleanup.enter_context(running_cluster(folder / "cluster", NODE_ADDRESS, controllers=True))
        yield Node(folder, cluster, cleanup)


def _ip(*commands: str, network: Path | None = None) -> None:
    enter = ["nsenter", f"--net={network}"] if network else []
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
