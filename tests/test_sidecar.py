"""The chart's sidecar shape with its fence, in cgroups that are laid out as a kubelet's are."""

import copy
import itertools
import subprocess
import uuid
from pathlib import Path

import pytest

from support.fence import AGENT_COMMAND, BYPASSES, LISTED, UNLISTED, Agent, own_cgroup, surroundings
from support.gateway import eventually
from support.image import Image
from support.kubelet import NODE_ADDRESS, running_node
from support.network import in_network
from support.paths import ROOT
from support.release import IMAGE, Workstation, await_pods
from support.rogue.network import RESOLVER
from support.server import ToolServer

TOOL_PORT, GATEWAY = 7003, "http://127.0.0.1:8420"
CONFIG = f"""
mcpServers:
  crm: {{url: "http://127.0.0.1:{TOOL_PORT}/mcp", trust: tool}}
  probe:
    command: python3
    args: [/opt/probe_server.py]
    sandbox: {{write: [/work], network: ["127.0.0.1:{UNLISTED}"], harmless: ["127.0.0.1:{LISTED}"]}}
    trust: tool
    tools: {{attempt: {{risk: read}}, describe: {{risk: read}}}}
agents:
  coder: {{tools: ["*"]}}
jwt:
  - issuer: ISSUER
    audience: warden
    in_cluster: true
    agents: {{"system:serviceaccount:agents:coder": coder}}
"""
CLUSTER_DNS = f"""nameserver {RESOLVER[0]}
search agents.svc.cluster.local svc.cluster.local cluster.local
options ndots:5
"""
VALUES = {
    "agent": {"container": {"image": "agent", "command": AGENT_COMMAND}},
    "fence": {"network": [f"model.ai.svc.cluster.local:{LISTED}"]},
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("node"), itertools.count()
    (folder / "resolv.conf").write_text(CLUSTER_DNS)
    (pins := folder / "bpf").mkdir()
    with own_cgroup() as top, running_node(folder) as node:
        subprocess.run(["mount", "-t", "bpf", "-o", "mode=700", "none", pins], check=True)
        node.cleanup.callback(subprocess.run, ["umount", pins], check=True)
        node.host_paths = {"/sys/fs/cgroup": top, "/sys/fs/bpf/warden": pins}
        name = f"kubepods-burstable-pod{str(uuid.uuid4()).replace('-', '_')}.slice"
        pod_cgroup = top / "kubepods.slice/kubepods-burstable.slice" / name

        def new_cgroup(pod, container):
            (cgroup := pod_cgroup / f"cri-containerd-{next(numbers)}.scope").mkdir(parents=True)
            return cgroup

        node.cgroup_of = new_cgroup
        node.images["agent"] = Image({"/etc/resolv.conf": folder / "resolv.conf"})
        yield node


class Sidecar:
    def __init__(self, pod, tool, resolver):
        self.pod, self.tool, self.resolver = pod, tool, resolver
        spec = pod.spec["spec"]
        self.specs = {container["name"]: container for container in spec["initContainers"] + spec["containers"]}
        self.token = (pod.volumes["token"] / "token").read_text()

    def restart(self, name, spec=None):
        self.pod.containers[name].kill()
        self.pod.start_container(spec or self.specs[name])

    def agent(self, name="agent"):
        container = self.pod.containers[name]
        return Agent(container.process, container.log_file)

    def call(self, agent, server, tool, **arguments):
        return agent.call(f"{GATEWAY}/mcp/{server}", self.token, tool, **arguments)

    def bypasses(self):
        return BYPASSES | {
            "the tool's port": ["tcp", "127.0.0.1", TOOL_PORT],
            "the API server": ["tcp", NODE_ADDRESS, self.pod.node.cluster.port],
        }


@pytest.fixture(scope="module")
def sidecar(node, tmp_path_factory):
    """Started as rendered, once its agent alone has shown that every way round is open without the fence."""
    workstation = Workstation(tmp_path_factory.mktemp("workstation"))
    workstation.image.files |= {"/opt/probe_server.py": ROOT / "tests/support/probe_server.py"}
    (workstation.site / "warden.yaml").write_text(CONFIG.replace("ISSUER", node.cluster.url))
    node.cleanup.callback(ToolServer(port=TOOL_PORT).close)
    workstation.warden("pin", "--yes")
    workstation.install(node.cluster, "agents", "privileged", "sidecar", **VALUES)
    await_pods(node.cluster, "agents", 1)
    node.images[IMAGE] = workstation.image
    workstation.image.files |= node.images["agent"].files
    pod = node.admit("agents")["warden-0"]
    with in_network(pod.network):
        resolver, tool = node.cleanup.enter_context(surroundings()), ToolServer(port=TOOL_PORT)
    node.cleanup.callback(tool.close)
    sidecar = Sidecar(pod, tool, resolver)

    pod.start_container(sidecar.specs["agent"])
    agent = sidecar.agent()
    assert set(agent.outcomes(sidecar.bypasses()).values()) == {"ok"}
    assert agent.call(tool.url, "", "echo", text="around") == {"text": "around"}
    assert agent("resolve", "leaked.example.com") == "127.0.0.1" and resolver.has_heard("leaked")
    pod.containers["agent"].kill()
    pod.start()
    return sidecar


def assert_fenced(sidecar, agent):
    admin = {f"the admin port on {host}": ["tcp", host, 8421] for host in ("127.0.0.1", sidecar.pod.address)}
    bypasses = sidecar.bypasses() | admin
    assert agent.outcomes(bypasses) == dict.fromkeys(bypasses, "EPERM")
    assert agent("resolve", "secret.example.com") == "unresolved" and not sidecar.resolver.has_heard("secret")


def test_the_agent_reaches_its_tool_through_warden_and_not_around_it(sidecar):
    agent, containers = sidecar.agent(), sidecar.pod.containers
    assert_fenced(sidecar, agent)
    assert sidecar.call(agent, "crm", "echo", text="through") == {"text": "through"}
    assert agent.call(sidecar.tool.url, "", "echo", text="again") == "EPERM"
    assert [call["arguments"]["text"] for call in sidecar.tool.calls] == ["around", "through"]
    assert agent("tcp", "model.ai", LISTED) == agent("tcp", "model.ai.svc.cluster.local", LISTED) == "ok"
    assert agent("unix", "/run/warden/executor.sock") == agent("listdir", "/var/lib/warden") == "ENOENT"

    statuses = [Path(f"/proc/{containers[name].pid}/status").read_text() for name in ("executor", "gateway", "agent")]
    assert [int(status.split("Uid:")[1].split()[0]) for status in statuses] == [0, 10001, 10003]
    assert sidecar.call(agent, "probe", "describe")["uid"] == 10002


def test_a_tool_keeps_its_own_list_inside_the_fence(sidecar):
    agent = sidecar.agent()
    assert sidecar.call(agent, "probe", "attempt", action="connect", target=str(UNLISTED)) == "ok"
    assert sidecar.call(agent, "probe", "attempt", action="connect", target=str(LISTED)) == "EPERM"


def test_doctor_tries_the_fence_from_the_gateways_container(sidecar):
    doctor = sidecar.pod.containers["gateway"].exec("warden", "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    rows = doctor.stdout.split("tried as the agent\n")[1].split("\n\n")[0].splitlines()
    passed = {"gateway", "tcp4", "udp4", "tcp6", "udp6", "packets", "admin", "dns", "socket", "config"}
    assert {row.split()[1]: row.split()[0] for row in rows} == dict.fromkeys(passed, "ok") | {"state": "?"}


def test_no_restart_opens_the_fence(sidecar):
    sidecar.pod.containers["executor"].kill()
    sidecar.restart("agent")
    agent = sidecar.agent()
    assert_fenced(sidecar, agent)
    assert sidecar.call(agent, "crm", "echo", text="meanwhile") == {"text": "meanwhile"}

    # It restarts in a new cgroup, and may have to reach Vault before it replaces the fence.
    early = {key: value for key, value in sidecar.specs["executor"].items() if key not in ("args", "startupProbe")}
    sidecar.restart("executor", early | {"command": AGENT_COMMAND})
    assert sidecar.agent("executor")("tcp", "127.0.0.1", TOOL_PORT) == "ok"

    agent.begin("keep_trying", "127.0.0.1", TOOL_PORT)
    sidecar.restart("executor")
    assert (agent("getuid"), agent.answer()) == (0, 10003)
    assert_fenced(sidecar, agent)
    assert agent("tcp", "model.ai", LISTED) == "ok"
    assert sidecar.call(agent, "probe", "describe")["uid"] == 10002


def without(sidecar, *capabilities):
    spec = copy.deepcopy(sidecar.specs["executor"])
    for capability in capabilities:
        spec["securityContext"]["capabilities"]["add"].remove(capability)
    return spec


@pytest.mark.parametrize("capability", ["BPF", "PERFMON", "NET_ADMIN", "SETUID", "SETGID", "CHOWN"])
def test_an_executor_that_lacks_a_capability_stops_and_leaves_the_fence(sidecar, capability):
    with pytest.raises(AssertionError):
        sidecar.restart("executor", without(sidecar, capability))
    assert eventually(sidecar.pod.containers["executor"].process.poll) == 1
    assert_fenced(sidecar, sidecar.agent())


def test_the_startup_probe_needs_dac_override(sidecar):
    spec = without(sidecar, "DAC_OVERRIDE")
    probe, log = spec.pop("startupProbe")["exec"]["command"], sidecar.pod.containers["executor"].log
    starts = log().count("is listening")
    sidecar.restart("executor", spec)
    eventually(lambda: log().count("is listening") > starts)
    eventually(lambda: "Permission denied" in sidecar.pod.containers["executor"].exec(*probe).stderr)


def test_a_tool_keeps_a_bounding_set_without_setpcap(sidecar):
    def bounding_set(*missing):
        sidecar.restart("executor", without(sidecar, *missing))
        sidecar.restart("gateway")
        pid = sidecar.call(sidecar.agent(), "probe", "describe")["pid"]
        return int(
            sidecar.pod.containers["executor"].exec("grep", "CapBnd", f"/proc/{pid}/status").stdout.split()[1], 16
        )

    assert bounding_set("SETPCAP") != 0 == bounding_set()
