"""The chart in a real API server, and its pods at work. docs/threat-model.md says what stands in for a node."""

import json
import os
import re
import shutil
import ssl
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest

from support.client import LegacyClient, ModernClient, http
from support.gateway import eventually, new_key, unused_port
from support.kubelet import NODE_ADDRESS, running_node
from support.manual import block
from support.paths import ROOT, WARDEN
from support.release import EXAMPLE, IMAGE, Workstation, await_pods

CLUSTER_ISSUER = "https://kubernetes.default.svc.cluster.local"
PROBE = """mcpServers:
  probe:
    command: python3
    args: [/opt/probe_server.py]
    env: {VERSION: 1.10}
    env_files: {PROBE_TOKEN: secrets/probe}
    sandbox: {write: [/work]}
    trust: tool
    tools: {attempt: {risk: read}, describe: {risk: read}}
"""
PROBE_FILE = "/opt/probe_server.py"
MIRRORED = {"in_child": {"type": "boolean", "x-mcp-header": "In_a.child"}}
POLICY = 'forbid (principal, action == Action::"time/get_current_time", resource);'
CONVERSION = {"source_timezone": "UTC", "time": "09:00", "target_timezone": "UTC"}
PROBE_TOKEN = new_key()
WITH_SECRETS = {"filesSecret": "warden-files"}

# An agent with only the standard library, and what the chart gives it.
AGENT = """
import json, os, sys, urllib.request
token = open("/var/run/secrets/warden/token").read()
meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
params = {"name": sys.argv[1], "arguments": json.loads(sys.argv[2]), "_meta": meta}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Mcp-Name": sys.argv[1],
           "Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2026-07-28",
           "Mcp-Method": "tools/call"}
answer = urllib.request.urlopen(urllib.request.Request(os.environ["WARDEN_URL"] + "/mcp", body, headers))
print(json.load(answer)["result"]["content"][0]["text"])
"""
WAITING = {
    "container": {"command": ["python3", "-c", "import signal; signal.signal(15, lambda *_: 0); signal.pause()"]}
}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    """The example's config, with a policy and a server that can be asked about its sandbox."""
    workstation = Workstation(tmp_path_factory.mktemp("workstation"))
    probe = workstation.image.files[PROBE_FILE] = workstation.folder / "probe_server.py"
    schema = {"type": "object", "properties": MIRRORED, "additionalProperties": True}
    probe.write_text((ROOT / "tests/support" / probe.name).read_text().replace('{"type": "object"}', repr(schema)))
    config = (EXAMPLE / "warden.yaml").read_text().replace("mcpServers:\n", PROBE).replace("[time/*]", '["*"]')
    config = config.replace('coder": coder}', 'coder": coder, "system:serviceaccount:plain:coder": coder}')
    files = {
        "warden.yaml": config + "policies: [rules/team.cedar]\n",
        "rules/team.cedar": "",
        "secrets/probe": PROBE_TOKEN,
    }
    for name, text in files.items():
        (workstation.site / name).parent.mkdir(exist_ok=True)
        (workstation.site / name).write_text(text)
    assert "will not start" not in workstation.warden("pin", "--yes")
    return workstation


@pytest.fixture(scope="module")
def node(workstation, tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node")) as node:
        config = workstation.site / "warden.yaml"
        config.write_text(config.read_text().replace(CLUSTER_ISSUER, node.cluster.url))
        # As `COPY` leaves them.
        subprocess.run(["chown", "--recursive", "--no-dereference", "0:0", workstation.cache], check=True)
        node.images[IMAGE] = workstation.image
        # With no cgroups to use, the executor confines by Landlock and seccomp. test_sidecar.py gives it real ones.
        node.host_paths["/sys/fs/cgroup"] = tmp_path_factory.mktemp("cgroups")
        yield node


def deploy(workstation, node, namespace, level, shape, count, **values):
    workstation.install(node.cluster, namespace, level, shape, **WITH_SECRETS, **values)
    create_secret(node, namespace, "warden-files", workstation.site / "secrets")
    await_pods(node.cluster, namespace, count)


def create_secret(node, namespace, name, folder):
    node.cluster.kubectl("create", "secret", "generic", name, "--namespace", namespace, f"--from-file={folder}")


@pytest.fixture(scope="module")
def sidecar(workstation, node):
    deploy(workstation, node, "agents", "privileged", "sidecar", 1, agent=WAITING, fence={"enabled": False})
    return node.admit("agents")["warden-0"]


class Shared:
    """Two gateways, their router and their Redis, all on TLS."""

    VALUES = {"router": {"replicas": 1}, "drain": {"delaySeconds": 4}}  # noqa: RUF012

    def __init__(self, workstation, node, folder):
        self.cluster, self.ca_file = node.cluster, folder / "ca.crt"
        manual = (ROOT / "docs/kubernetes.md").read_text()
        make_certificate = manual[manual.index("openssl req") :].split("\nkubectl")[0]
        subprocess.run(make_certificate, shell=True, cwd=folder, check=True, capture_output=True)
        shutil.copy(folder / "tls.crt", self.ca_file)
        deploy(workstation, node, "warden", "restricted", "shared", 4, **self.VALUES)
        create_secret(node, "warden", "warden-tls", folder)
        pods = node.admit("warden")
        self.redis = pods.pop("warden-redis-0").start()
        self.gateways = [pods.pop(f"warden-{number}").start() for number in range(2)]
        self.router = pods.popitem()[1].start()
        self.url = f"https://{self.router.address}:8420"

    def decisions(self):
        """How many each gateway has made."""
        logs = (pod.volumes["state"].glob("receipts/*.jsonl") for pod in self.gateways)
        return [sum(file.read_text().count('"kind":"decision"') for file in log) for log in logs]

    def served_by(self, token):
        before = self.decisions()
        assert ModernClient(f"{self.url}/mcp/probe", token).call("describe").text
        return [after - count for after, count in zip(self.decisions(), before, strict=True)].index(1)

    def token_for(self, replica):
        tokens = (self.cluster.token("agents", "coder", "warden") for _ in range(60))
        return next(token for token in tokens if self.served_by(token) == replica)


@pytest.fixture(scope="module")
def shared(workstation, node, sidecar, tmp_path_factory):
    """The sidecar's release makes the agent's account."""
    shared = Shared(workstation, node, tmp_path_factory.mktemp("tls"))
    trusting = ssl.create_default_context(cafile=shared.ca_file)
    trusting.check_hostname = False

    def connect(place, **options):
        kind = partial(HTTPSConnection, context=trusting) if place.endswith(":8420") else HTTPConnection
        return kind(place, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.client.HTTPConnection", connect)
        yield shared


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def pipe_in(pod) -> Path:
    """A tool that reads it stays in flight until the test has written to it and closed it."""
    os.mkfifo(pipe := pod.volumes["workspace"] / "pipe")
    return pipe


def as_agent(pod, tool, **arguments):
    called = pod.containers["agent"].exec("python3", "-c", AGENT, tool, json.dumps(arguments))
    assert called.returncode == 0, called.stderr
    return called.stdout.strip()


def test_a_service_account_signs_in_for_the_audience_and_no_other_does(shared):
    def status(*asked):
        return ModernClient(f"{shared.url}/mcp", shared.cluster.token(*asked)).request("tools/list").status

    assert status("agents", "coder", "warden") == 200
    assert status("agents", "coder", "another") == 401
    assert status("agents", "coder") == 401
    assert status("agents", "default", "warden") == 401


def test_the_manuals_volume_is_one_that_a_pod_may_have(node):
    spec = textwrap.indent(
        "containers: [{name: agent, image: agent}]\n" + block("identity.md", "yaml", "volumes"), "  "
    )
    template = "apiVersion: v1\nkind: PodTemplate\nmetadata: {name: agent}\ntemplate:\n spec:\n" + spec
    created = node.cluster.kubectl("create", "--dry-run=server", "--output=json", "--filename=-", stdin=template)
    [source] = json.loads(created)["template"]["spec"]["volumes"][0]["projected"]["sources"]
    assert f"audience: {source['serviceAccountToken']['audience']}\n" in block("identity.md", "yaml", "in_cluster")


def test_a_gateway_outside_a_pod_finds_the_clusters_keys_by_discovery(node, sidecar, serve, tmp_path):
    cluster = node.cluster
    (tmp_path / "token").write_text(cluster.token("agents", "default"))
    issuer = {"issuer": cluster.url, "audience": "warden", "agents": {"system:serviceaccount:agents:coder": "coder"}}
    issuer |= {"ca_file": str(cluster.ca_file), "jwks_token_file": "token"}
    gateway = serve(mcpServers={}, agents={"coder": {"tools": ["*"]}}, jwt=[issuer])
    assert gateway.modern(token=cluster.token("agents", "coder", "warden")).tool_names() == []
    assert gateway.modern(token=cluster.token("agents", "default", "warden")).request("tools/list").status == 401


def test_behind_the_router_warden_answers_to_the_services_name_and_keeps_web_pages_out(shared):
    named = {"Host": "warden.warden.svc:8420"}
    challenge = http("POST", f"{shared.url}/mcp", body={}, headers=named).headers["www-authenticate"]
    assert "https://warden.warden.svc:8420/" in challenge
    client = ModernClient(f"{shared.url}/mcp", shared.token_for(0))
    assert client.request("tools/list", headers=named).status == 200
    assert client.request("tools/list", headers={**named, "Origin": "https://pages.example.com"}).status == 403


def test_the_router_passes_on_a_tools_own_headers_whatever_their_names(shared):
    client = ModernClient(f"{shared.url}/mcp/probe", shared.cluster.token("agents", "coder", "warden"))
    call = {"name": "attempt", "arguments": {"action": "read", "target": "/etc/passwd", "in_child": False}}
    assert client.request("tools/call", call, headers={"Mcp-Param-In_a.child": "false"}).text == '"ok"'
    assert client.request("tools/call", call).error


def test_every_probe_answers(shared):
    for pod in (*shared.gateways, shared.router, shared.redis):
        for name, container in pod.containers.items():
            assert all(pod.probe(name, key) for key in container.spec if key.endswith("Probe"))


def test_replicas_run_the_images_server_and_share_a_limit(shared):
    clients = [ModernClient(f"{shared.url}/mcp/time", shared.token_for(replica)) for replica in (0, 1)]
    for client in (*clients, clients[0]):
        assert "09:00" in client.call("convert_time", CONVERSION).text
    assert "limit" in clients[1].call("convert_time", CONVERSION).refusal
    receipts = (shared.gateways[0].volumes["state"] / "receipts").glob("*.jsonl")
    assert '"engine":"onnxruntime' in "".join(file.read_text() for file in receipts)


def test_a_server_gets_its_settings_as_written_and_none_of_the_pods_secrets(shared):
    client = ModernClient(f"{shared.url}/mcp/probe", shared.token_for(0))
    assert json.loads(client.call("describe").text)["env"]["VERSION"] == "1.10"
    gateway = shared.gateways[0].containers["gateway"]
    for secret in ("/var/lib/warden/keys/receipts.key", "/var/run/secrets/kubernetes.io/serviceaccount/token"):
        assert gateway.exec("cat", secret).returncode == 0
        assert client.call("attempt", {"action": "read", "target": secret}).text == '"EACCES"'
    assert "manifests.key" not in shared.cluster.get("warden", "secret", "warden-keys")["data"]


def test_the_router_keeps_a_session_on_its_replica(shared):
    for replica in (0, 1):
        client = LegacyClient(f"{shared.url}/mcp/probe", shared.token_for(replica))
        assert len({json.loads(client.call("describe").text)["pid"] for _ in range(6)}) == 1
        client.url = f"https://{shared.gateways[1 - replica].address}:8420/mcp/probe"
        assert client.call("describe").status == 404


def test_the_router_sends_every_challenge_and_proof_to_one_replica(shared):
    def requests_heard():
        """Each comes on a connection of its own, as the last was refused with its body unread."""
        tables = (Path(f"/proc/{pod.containers['gateway'].pid}/net/snmp").read_text() for pod in shared.gateways)
        return [int(table.split("Tcp: ")[2].split()[5]) for table in tables]

    def replicas_hearing(*paths):
        before = requests_heard()
        for path in paths * 20:
            assert http("POST", shared.url + path, new_key(), b" " * 200_000).status in (201, 401, 413)
        return sum(after > count for after, count in zip(requests_heard(), before, strict=True))

    assert replicas_hearing("/v1/challenges", "/v1/proofs") == 1
    assert replicas_hearing("/v1/tasks") == 2


def test_an_upgrade_of_a_policy_takes_effect_with_no_restart(shared, workstation):
    def template():
        return shared.cluster.get("warden", "statefulset", "warden")["spec"]["template"]

    client, before = ModernClient(f"{shared.url}/mcp/time", shared.token_for(0)), template()
    assert client.call("get_current_time", {"timezone": "UTC"}).text
    (workstation.site / "rules/team.cedar").write_text(POLICY)
    workstation.upgrade(shared.cluster, "warden", "shared", **shared.VALUES, **WITH_SECRETS)
    assert template() == before
    shared.gateways[0].sync()
    eventually(lambda: "reloaded" in shared.gateways[0].containers["gateway"].log())
    assert "team.cedar" in client.call("get_current_time", {"timezone": "UTC"}).refusal


def test_a_replica_leaves_without_failing_a_call_and_comes_back_to_its_log(shared, pool):
    pod, token = shared.gateways[1], shared.token_for(1)
    gateway, pipe = pod.containers["gateway"], pipe_in(pod)
    client = ModernClient(f"{shared.url}/mcp/probe", token)
    in_flight = pool.submit(lambda: client.call("attempt", {"action": "read", "target": "/work/pipe"}).text)
    with pipe.open("w"):
        gateway.stop()
        eventually(lambda: not pod.probe("gateway", "readinessProbe"))
        direct = ModernClient(f"https://{pod.address}:8420/mcp", token).request("tools/list")
        assert (direct.status, direct.headers["connection"]) == (200, "close")
        eventually(lambda: client.tool_names()[0] and "connect() failed" in shared.router.containers["router"].log())
        assert pod.probe("gateway", "livenessProbe") and not in_flight.done()
    assert in_flight.result(30) == '"ok"'
    assert gateway.process.wait(30) == 0
    assert shared.served_by(token) == 0

    pod.start()
    eventually(lambda: shared.served_by(token) == 1)
    assert (pod.volumes["state"] / "store.seal").exists()
    assert "The log is whole" in pod.containers["gateway"].exec("warden", "receipts", "verify").stdout


def test_a_spent_limit_outlives_the_charts_redis(shared):
    client = ModernClient(f"{shared.url}/mcp/time", shared.token_for(0))
    eventually(lambda: client.call("convert_time", CONVERSION).result.get("isError"))
    shared.redis.containers["redis"].kill()
    eventually(lambda: not shared.gateways[0].probe("gateway", "readinessProbe"))
    assert shared.gateways[0].probe("gateway", "livenessProbe")
    shared.redis.start()
    eventually(lambda: shared.gateways[0].probe("gateway", "readinessProbe"))
    assert "limit" in client.call("convert_time", CONVERSION).refusal
    repair = shared.gateways[0].containers["gateway"].exec("warden", "store", "accept-loss", "--yes")
    assert "Nothing is lost" in repair.stdout, repair.stderr


def test_the_sidecar_keeps_its_users_apart_and_its_executor_outlives_the_drain(sidecar, pool):
    containers = sidecar.start().containers
    assert json.loads(as_agent(sidecar, "probe__describe"))["uid"] == 10002
    assert "09:00" in as_agent(sidecar, "time__convert_time", **CONVERSION)
    for private in ("/run/warden/executor.sock", "/var/lib/warden/keys/admin.key", "/etc/warden/secrets/probe"):
        assert containers["gateway"].exec("test", "-e", private).returncode == 0
        assert containers["agent"].exec("test", "-e", private).returncode == 1
    assert containers["executor"].exec("test", "-e", "/var/lib/warden/keys").returncode == 1
    doctor = containers["gateway"].exec("warden", "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr

    # The call is the test's, as the agent is the first to be stopped.
    pipe, token = pipe_in(sidecar), (sidecar.volumes["token"] / "token").read_text()
    caller = AGENT.replace('open("/var/run/secrets/warden/token").read()', repr(token))
    arguments = json.dumps({"action": "read", "target": "/work/pipe"})
    command = ["nsenter", f"--net={sidecar.network}", "/usr/bin/python3", "-c", caller, "probe__attempt", arguments]
    in_flight = pool.submit(subprocess.check_output, command, env=containers["agent"].env, text=True)
    with pipe.open("w"):
        terminating = pool.submit(sidecar.terminate)
        eventually(lambda: not sidecar.probe("gateway", "readinessProbe"))
    assert in_flight.result(30).strip() == '"ok"'
    assert terminating.result(60) == {"agent": 0, "gateway": 0, "executor": 0}


def test_a_sidecar_with_no_executor_is_admitted_and_works_under_the_restricted_level(workstation, node):
    without = {"executor": {"enabled": False}, "fence": {"enabled": False}}
    deploy(workstation, node, "plain", "restricted", "sidecar", 1, agent=WAITING, **without)
    pod = node.admit("plain")["warden-0"].start()
    assert json.loads(as_agent(pod, "probe__describe"))["uid"] == 10001
    assert pod.terminate() == {"agent": 0, "gateway": 0}


def test_the_executor_needs_the_privileged_level(workstation, node):
    def events():
        return node.cluster.kubectl("get", "events", "--namespace", "guarded")

    workstation.install(node.cluster, "guarded", "baseline", "sidecar")
    assert 'container "executor" must not include "BPF"' in eventually(lambda: "PodSecurity" in events() and events())
    assert not node.cluster.get("guarded", "pods")["items"]


def test_a_sidecar_follows_a_registry(node, tmp_path, cleanup):
    workstation, address = Workstation(tmp_path), f"{NODE_ADDRESS}:{unused_port()}"
    workstation.image.files[PROBE_FILE] = node.images[IMAGE].files[PROBE_FILE]
    key = re.search(r'key: "(.*)"', workstation.warden("registry", "init"))[1]
    workstation.warden("registry", "enrol", "publisher", "team", "--tier", "irreversible", "--servers", "*")
    issuer = {"issuer": node.cluster.url, "audience": "warden", "in_cluster": True}
    config = {
        "mcpServers": {"probe": {"command": "python3", "args": [PROBE_FILE]}},
        "agents": {"coder": {"tools": ["*"]}},
        "jwt": [{**issuer, "agents": {"system:serviceaccount:fleet:coder": "coder"}}],
        "registry": {"key": key, "folder": "registry", "url": f"http://{address}"},
    }
    (workstation.site / "warden.yaml").write_text(json.dumps(config))
    workstation.warden("pin", "--yes")
    command = [WARDEN, "registry", "serve", "--listen", address]
    cleanup.callback(cleanup.enter_context(subprocess.Popen(command, cwd=workstation.site)).terminate)
    workstation.install(node.cluster, "fleet", "privileged", "sidecar", agent=WAITING, fence={"enabled": False})
    await_pods(node.cluster, "fleet", 1)
    assert json.loads(as_agent(node.admit("fleet")["warden-0"].start(), "probe__describe"))["uid"] == 10002
