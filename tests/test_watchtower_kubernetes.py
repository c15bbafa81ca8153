"""The producer for Kubernetes, on the audit log of a real API server."""

import json
import os
import re
import subprocess
import time

import pytest

from support.gateway import eventually
from support.kubernetes import cluster  # noqa: F401
from support.launcher import new_agent, open_task
from support.lifecycle import refusal_to
from support.paths import WARDEN
from support.server import ToolServer, text
from support.watchtower import TOOLS, anomalies, counter, desk, verdict

CODER = new_agent()
ACCOUNTS = ["system:serviceaccount:agents:coder=coder", "system:serviceaccount:agents:task-{task}=coder"]
OPTIONS = ["--name", "audit", "--key-file", "audit.key", "--state", "audit.state"]


class Kubectl(ToolServer):
    """Runs `kubectl` with the words in `text`, as one service account."""

    def __init__(self, cluster):  # noqa: F811
        super().__init__(TOOLS)
        self.cluster = cluster
        cluster.kubectl("create", "namespace", "agents")
        grant = ["--clusterrole", "cluster-admin", "--group", "system:serviceaccounts:agents"]
        cluster.kubectl("create", "rolebinding", "agents", "--namespace", "agents", *grant)
        self.token = self.account("coder")

    def account(self, name):
        self.cluster.kubectl("create", "serviceaccount", name, "--namespace", "agents")
        return self.cluster.token("agents", name)

    def run(self, words, token=None):
        return self.cluster.kubectl("--token", token or self.token, "--namespace", "agents", *words.split())

    def call(self, params):
        return text(self.run(params["arguments"].get("text", "version --client")))


@pytest.fixture(scope="module")
def kubectl(cluster):  # noqa: F811
    server = Kubectl(cluster)
    yield server
    server.close()


@pytest.fixture
def gateway(configure, kubectl):
    gateway = configure(mcpServers={"desk": desk(kubectl.url)}, agents={"coder": CODER})
    key = gateway.run("watchtower", "keygen", "audit.key").stdout.strip()
    audit = {"key": key, "planes": ["cloud"], "agents": ["coder"], "explained_by": ["desk/*"], "slack": "200ms"}
    gateway.configure(watchtower={"producers": {"audit": audit}})
    return gateway.pin().start()


def command(gateway, log):
    accounts = [word for account in ACCOUNTS for word in ("--account", account)]
    return ["watchtower", "kubernetes", str(log), "--url", gateway.url, *OPTIONS, *accounts]


def test_what_a_call_explains_passes_and_what_goes_around_the_gateway_tightens(gateway, kubectl, cleanup):
    following = subprocess.Popen([WARDEN, *command(gateway, kubectl.cluster.audit_log)], cwd=gateway.folder)
    cleanup.enter_context(following)
    cleanup.callback(following.terminate)
    eventually((gateway.folder / "audit.state").exists)
    task = open_task(gateway, CODER["launcher_key"])
    own_token = kubectl.account(f"task-{task['id']}")

    assert verdict(gateway, task["token"], text="create configmap asked") == "ALLOW"
    assert verdict(gateway, task["token"], "echo", text="get configmap asked") == "ALLOW"
    eventually(lambda: counter(gateway, "events", "cloud") == 2)
    assert anomalies(gateway) == []

    time.sleep(1.5)
    kubectl.run("get secrets", own_token)
    [anomaly] = eventually(lambda: anomalies(gateway))
    expected = {"signal": "unexplained_activity", "severity": "high", "plane": "cloud", "task": task["id"]}
    assert expected.items() <= anomaly.items() and "list secrets agents" in anomaly["reason"]
    assert verdict(gateway, task["token"]) == "STEP_UP"

    kubectl.run("create configmap unasked")
    anomaly = eventually(lambda: anomalies(gateway)[1:])[0]
    assert "task" not in anomaly and "create configmaps agents/unasked" in anomaly["reason"]
    assert verdict(gateway, CODER["api_key"]) == "STEP_UP"
    assert gateway.run("watchtower", "clear", "--agent", "coder").returncode == 0
    assert verdict(gateway, CODER["api_key"]) == "ALLOW"
    following.terminate()
    assert following.wait(30) == 0


def test_no_event_is_lost_to_a_rotation_an_outage_or_a_lost_state(gateway, kubectl, tmp_path):
    def audited(name):
        kubectl.run(f"create configmap {name}")

        def lines():
            return [it for it in kubectl.cluster.audit_log.read_text().splitlines(True) if f'"name":"{name}"' in it]

        return "".join(eventually(lambda: [line for line in lines() if "ResponseComplete" in line]))

    def reported():
        assert (finished := gateway.run(*once)).returncode == 0, finished.stderr
        found = anomalies(gateway, signal="unexplained_activity")
        return [anomaly["reason"].split("agents/")[1].split(":")[0] for anomaly in found]

    log = tmp_path / "audit.log"
    once = [*command(gateway, log), "--once", "--from-start"]
    first, second, third, fourth = map(audited, "abcd")
    log.write_text(first + "not an event\n" + second[:100])
    assert reported() == ["a"]
    with log.open("a") as file:
        file.write(second[100:])
    log.rename(tmp_path / "audit-1.log")
    log.write_text(third)
    gateway.stop()
    assert "does not answer" in refusal_to(gateway, *once)
    gateway.start()
    assert reported() == reported() == ["a", "b", "c"]
    (tmp_path / "audit.state").unlink()
    log.write_text(fourth)
    assert reported() == ["a", "b", "c", "d"]
    assert anomalies(gateway, signal="missing_event") == []
    assert "cannot write" in refusal_to(gateway, "watchtower", "keygen", "audit.key")


def test_the_producer_outlasts_a_proxy_that_tells_it_to_wait(configure, host, tmp_path):
    statuses, proxy, gateway = [429, 408, 403], host(ToolServer()), configure()
    proxy.handle = lambda connection, _: connection.whole(statuses.pop(0), {})
    gateway.url = proxy.url.removesuffix("/mcp")
    gateway.run("watchtower", "keygen", "audit.key")
    request = {"stage": "ResponseComplete", "verb": "list", "objectRef": {"resource": "pods"}}
    request |= {"user": {"username": ACCOUNTS[0].split("=")[0]}, "requestReceivedTimestamp": "2027-01-01T00:00:00Z"}
    (tmp_path / "audit.log").write_text(json.dumps(request) + "\n")
    assert "HTTP 403" in refusal_to(gateway, *command(gateway, "audit.log"), "--from-start")


@pytest.mark.parametrize("names", [["audit-2027-01-01T00-00-0{}.000.log", 1], ["audit.log.{}", -1]])
@pytest.mark.parametrize("is_first_gone", [False, True])
def test_every_file_is_read_however_often_the_log_has_rotated(configure, host, tmp_path, names, is_first_gone):
    def accept(connection, received):
        seen.extend(re.findall(r"pods (\w+)", received.body.decode()))
        connection.whole(200, {"results": [{"outcome": "accepted"}] * len(received.message["events"])})

    def write(file, name, age):
        request = {"stage": "ResponseComplete", "verb": "get", "objectRef": {"resource": "pods", "name": name}}
        request |= {"user": {"username": ACCOUNTS[0].split("=")[0]}, "requestReceivedTimestamp": "2027-01-01T00:00:00Z"}
        file.write_text(json.dumps(request) + "\n" if name else "")
        os.utime(file, (0, time.time() - age))

    seen, proxy, gateway, log = [], host(ToolServer()), configure(), tmp_path / "audit.log"
    proxy.handle, gateway.url = accept, proxy.url.removesuffix("/mcp")
    older, first, *later = [tmp_path / names[0].format(number) for number in range(1, 6)][:: names[1]]
    once = [*command(gateway, log), "--from-start", "--once"]
    gateway.run("watchtower", "keygen", "audit.key")
    write(older, "old", 60)
    write(log, "a", 50)
    assert gateway.run(*once).returncode == 0
    log.rename(first)
    for file, name, age in zip([*later, log], ["b", "", "c", "d"], [40, 30, 20, 10], strict=True):
        write(file, name, age)
    write(tmp_path / "audit-other.log", "other", 25)
    if is_first_gone:
        first.unlink()
    assert gateway.run(*once).returncode == 0
    assert seen == ["a", "b", "c", "d"]
