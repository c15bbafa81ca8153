"""On a plain machine, the executor limits the agent's own traffic. `test_sidecar.py` does the same in a pod."""

import ctypes
import json
import os
import platform
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.fence import AGENT_COMMAND, BYPASSES, LISTED, OUTSIDE, UNLISTED, Agent, remove_cgroup, surroundings
from support.gateway import Gateway, eventually
from support.lifecycle import refusal_to
from support.machine import machine
from support.network import private_network
from support.nobody import NOBODY, hand_over, public_folder
from support.probe import probe_server

AGENT, NEIGHBOUR, TOOLS = 60001, 60002, 60003
SLICE = {"cgroup": "/sys/fs/cgroup/agent.slice"}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


class Site:
    """The gateway's user owns the config, and has pinned a probe."""

    def __init__(self, public, host):
        self.machine, self.warden, self.home = host, public / "warden", Path(tempfile.mkdtemp(dir=public))
        self.home.chmod(0o755)
        (host.cgroup / "agent.slice").mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "WARDEN_SCRATCH": "/run"}
        servers = {"probe": probe_server(self.home)}
        self.gateway = Gateway(self.home, {"mcpServers": servers, "executor": {"socket": "/run/executor.sock"}})
        self.port, self.admin_port = (int(url.split(":")[2]) for url in (self.gateway.url, self.gateway.admin_url))
        hand_over(self.home)
        assert self.run("pin", "--yes", user=NOBODY)[0] == 0

    def start(self, *arguments, user=0, **options):
        env = self.env if user == 0 else {**self.env, "WARDEN_SCRATCH": ""}
        return self.machine.start("warden.service", user, [self.warden, *arguments], self.home, env=env, **options)

    def run(self, *arguments, user=0):
        process = self.start(*arguments, user=user, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=120)[0].decode()
        return process.returncode, output

    def fence(self, *flags, **settings):
        self.gateway.configure(fence={"user": AGENT, **settings})
        with open(self.home / "executor.log", "ab") as log:
            executor = self.start("executor", *flags, stderr=log)
        eventually(lambda: executor.poll() is not None or self.run("executor", "--ready")[0] == 0)
        assert executor.poll() is None, self.log()
        return executor

    def serve(self):
        self.gateway.process = self.start("serve", user=NOBODY)
        (self.home / "serve.log").touch()
        eventually(self.gateway._is_ready, 60)

    def agent(self, user=AGENT, cgroup="agent.slice/agent.service"):
        agent = Agent(self.machine.start(cgroup, user, AGENT_COMMAND, Path("/"), **PIPES))
        assert agent("getuid") == user
        return agent

    def log(self):
        return (self.home / "executor.log").read_text()

    def examine(self):
        status, output = self.run("doctor", "--json", user=NOBODY)
        findings = json.JSONDecoder().raw_decode(output)[0]["fence"]
        assert status == any(finding["outcome"] == "failed" for finding in findings), output
        return {finding["name"]: finding["outcome"] for finding in findings}

    def pins(self):
        return list(self.machine.path("/sys/fs/bpf/warden").glob("*/*"))


@pytest.fixture(scope="module")
def public():
    with public_folder() as folder:
        yield folder


@pytest.fixture(scope="module")
def resolver():
    with private_network(), surroundings() as resolver:
        yield resolver


@pytest.fixture
def site(public, resolver):
    with machine() as host:
        yield Site(public, host)


def is_greeted(port, seconds=20):
    try:
        with socket.create_connection((OUTSIDE, port), seconds) as connection:
            return connection.recv(8) == b"hello"
    except TimeoutError:
        return False


def failed(findings):
    return {name for name, outcome in findings.items() if outcome != "ok"}


@pytest.mark.parametrize("around", [{}, SLICE], ids=["user", "cgroup"])
def test_the_agent_reaches_only_the_gateway_and_listed_hosts(site, resolver, around):
    site.serve()
    early, neighbour, outsider = site.agent(), site.agent(NEIGHBOUR), site.agent(NEIGHBOUR, "other.service")
    bypasses = {**BYPASSES, "the admin port": ["tcp", "127.0.0.1", site.admin_port]}
    assert set(early.outcomes(bypasses).values()) == {"ok"}
    assert early("resolve", f"before{site.port}.example.test") == "127.0.0.1"
    assert resolver.has_heard(f"before{site.port}")
    assert (early("hold", OUTSIDE, UNLISTED), early("echo", "open")) == ("ok", "open")

    site.fence("--tool-user", f"{TOOLS}:{TOOLS}", network=[f"model.test:{LISTED}", f"{OUTSIDE}:{LISTED}"], **around)
    late = site.agent(cgroup="agent.slice/later.service")
    assert early("echo", "cut", 0.3) == "silence"
    for agent in (early, late):
        assert agent.outcomes(bypasses) == dict.fromkeys(bypasses, "EPERM")
        assert agent("resolve", "secret.example.test") == agent("resolve", "secret.model.test") == "unresolved"
        assert agent("tcp", "model.test", LISTED) == agent("udp", OUTSIDE, LISTED) == "ok"
        assert agent("tcp", "model.test", UNLISTED) == "EPERM"
        assert agent.call(site.gateway.endpoint("probe"), site.gateway.key, "describe")["uid"] == TOOLS
        assert agent("unix", "/run/executor.sock") == agent("listdir", str(site.home / "state")) == "EACCES"
    assert not resolver.has_heard("secret")
    assert neighbour("tcp", OUTSIDE, UNLISTED) == ("EPERM" if around else "ok")
    assert set(outsider.outcomes(bypasses).values()) == {"ok"}
    eventually(lambda: f'"{OUTSIDE}:{UNLISTED}" to "python3"' in site.log() and '"secret.example.test"' in site.log())
    assert "warden-trial" not in site.log()
    assert not failed(site.examine())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_the_fence_stands_until_it_is_lifted(site, resolver, ending):
    executor = site.fence(network=[f"model.test:{LISTED}", f"{OUTSIDE}:{LISTED}"], **SLICE)
    agent, persistent, pins = site.agent(), site.agent(), len(site.pins())
    assert agent("hold", "model.test", LISTED) == "ok"
    for command in (["executor"], ["executor", "--lift-fence"]):
        status, output = site.run(*command)
        assert status == 1 and "another executor" in output

    persistent.begin("keep_trying", OUTSIDE, UNLISTED)
    executor.send_signal(ending)
    executor.wait()
    assert site.run("executor", "--ready")[0] == 4
    assert site.agent(cgroup="agent.slice/restarted.service").outcomes(BYPASSES) == dict.fromkeys(BYPASSES, "EPERM")
    assert agent("resolve", "secret.example.test") == "unresolved" and not resolver.has_heard("secret")
    assert agent("echo", "meanwhile") == "meanwhile"
    assert agent("tcp", OUTSIDE, LISTED) == "ok"

    executor = site.fence(network=[f"model.test:{LISTED}"], **SLICE)
    assert agent("echo", "afterwards") == "afterwards"
    assert (agent("tcp", "model.test", LISTED), agent("tcp", OUTSIDE, LISTED)) == ("ok", "EPERM")
    assert len(site.pins()) == pins
    assert (persistent("getuid"), persistent.answer()) == (0, AGENT)

    executor.terminate()
    executor.wait()
    assert site.run("executor", "--lift-fence") == (0, "The fence is lifted.\n")
    assert set(agent.outcomes(BYPASSES).values()) == {"ok"} and not site.pins()
    persistent.begin("keep_trying", OUTSIDE, UNLISTED)
    assert persistent("getuid") > 0


def test_only_listed_ports_users_and_private_ranges_are_open(site):
    agent, exempt = site.agent(), site.agent(NEIGHBOUR)
    assert agent("listen", 8080) == agent("listen", 8081) == "ok"
    assert is_greeted(8080) and is_greeted(8081)
    network = [f"inside.example.com:{LISTED}", f"rebound.example.com:{UNLISTED}"]
    site.fence(listen=[8080], exempt=[NEIGHBOUR], network=network, private_ranges=[f"127.0.0.0/8:{LISTED}"], **SLICE)
    assert is_greeted(8080) and not is_greeted(8081, 1)
    assert set(exempt.outcomes(BYPASSES).values()) == {"ok"}
    assert site.agent(0)("tcp", OUTSIDE, UNLISTED) == "EPERM"
    assert agent("tcp", "inside.example.com", LISTED) == "ok"
    assert agent("tcp", "rebound.example.com", UNLISTED) == "unresolved"
    eventually(lambda: "`fence.private_ranges`" in site.log())


def balance(cgroup, port, to_port):
    """Rewrites a port as sockets in the cgroup connect, as Cilium does for a service."""

    def bpf(command, request):
        number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
        result = ctypes.CDLL(None, use_errno=True).syscall(number, command, request, len(request))
        assert result >= 0, ctypes.get_errno()
        return result

    load_port, skip_others = (0x61, 0x12, 24, 0), (0x55, 0x02, 2, socket.htons(port))
    store_port, allow = (
        [(0xB7, 0x02, 0, socket.htons(to_port)), (0x63, 0x21, 24, 0)],
        [(0xB7, 0, 0, 1), (0x95, 0, 0, 0)],
    )
    steps = [load_port, skip_others, *store_port, *allow]
    code, licence = (
        ctypes.create_string_buffer(text) for text in (b"".join(struct.pack("BBhi", *step) for step in steps), b"")
    )
    sock_addr, connect4, allow_multi, prog_load, prog_attach = 18, 10, 2, 5, 8
    addresses = (ctypes.addressof(code), ctypes.addressof(licence))
    program = bpf(prog_load, struct.pack("IIQQ44xI", sock_addr, len(steps), *addresses, connect4))
    folder = os.open(cgroup, os.O_RDONLY)
    bpf(prog_attach, struct.pack("4I", folder, program, connect4, allow_multi))
    os.close(folder)
    os.close(program)


def test_a_listed_service_may_be_balanced_to_an_unlisted_peer(site):
    site.fence(network=[f"{OUTSIDE}:80"], **SLICE)
    balance(site.machine.cgroup, 80, UNLISTED)
    agent = site.agent()
    assert (agent("hold", OUTSIDE, 80), agent("echo", "balanced")) == ("ok", "balanced")
    assert agent("tcp", OUTSIDE, UNLISTED) == "EPERM"


def test_doctor_finds_each_hole(site):
    site.fence(**SLICE)
    traffic = {"tcp4", "udp4", "tcp6", "udp6", "packets", "admin", "dns"}
    assert site.examine() == dict.fromkeys({"gateway", *traffic, "socket", "state", "config"}, "ok")
    assert "The fence, tried as the agent" in site.run("doctor")[1]

    site.machine.path("/run/docker.sock").touch()
    for path in (*map(site.machine.path, ["/run/docker.sock", "/run/executor.sock"]), site.home / "warden.yaml"):
        path.chmod(0o666)
    (site.home / "state").chmod(0o711)
    site.gateway.configure(fence={"user": AGENT, "network": ["model.test:443"], **SLICE})
    findings = site.examine()
    assert failed(findings) == {"socket", "state", "config", "rules", "deputy"} and findings["deputy"] == "weak"

    remove_cgroup(site.machine.cgroup / "agent.slice")
    assert site.agent()("tcp", OUTSIDE, UNLISTED) == "ok"
    assert failed(site.examine()) >= traffic


def test_the_next_executor_clears_away_the_fence_of_a_removed_cgroup(site):
    executor = site.fence(**SLICE)
    executor.terminate()
    executor.wait()
    remove_cgroup(site.machine.cgroup / "agent.slice")
    site.gateway.configure(fence={"user": AGENT})
    assert site.pins()
    # The kernel lets go of a cgroup's programs a moment after the cgroup.
    eventually(lambda: site.run("executor", "--lift-fence") == (0, "There was no fence.\n") and not site.pins())


def test_an_executor_that_cannot_fence_does_not_start(site):
    def refusal(run_by=0, **fence):
        site.gateway.configure(fence={"user": AGENT, **fence})
        status, output = site.run("executor", user=run_by)
        assert status == 1 and not site.machine.path("/run/executor.sock").exists()
        return " ".join(output.replace("│", "").split())

    assert "sudo warden executor" in refusal(NOBODY)
    assert "so is the gateway" in refusal(user=NOBODY)
    assert "no pod's cgroup" in refusal(cgroup="pod")
    assert "create it before" in refusal(cgroup="/sys/fs/cgroup/absent.slice")
    assert "itself runs in" in refusal(cgroup="/sys/fs/cgroup/warden.service")
    assert site.machine.start("other.service", 0, ["umount", "/sys/fs/bpf"], Path("/")).wait() == 0
    assert "mount -t bpf" in refusal(**SLICE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fence": {"user": 0}}, "root can take"),
        ({"fence": {"user": "agent"}}, "id -u"),
        ({"executor": {}}, "starts before the agent"),
        ({"listen": "127.0.0.1:0"}, "gateway's port"),
        ({"fence": {"user": 1, "cgroup": "agent.slice"}}, "whole path"),
        ({"fence": {"user": 1, "network": ["*.example.com:443"]}}, "wildcard"),
        ({"fence": {"user": 1, "private_ranges": ["*:443"]}}, "range of addresses"),
        ({"fence": {"user": 1, "exempt": [2]}}, "only `user` is fenced"),
        ({"fence": {"user": 1, "cgroup": "pod", "exempt": [1]}}, "agent's user"),
        ({"fence": {"user": 1, "cgroup": "pod", "exempt": list(range(2, 18))}}, "15 entries"),
    ],
)
def test_a_mistaken_fence_is_explained(configure, changes, message):
    gateway = configure(**{"mcpServers": {}, "executor": {"socket": "executor.sock"}, "fence": {"user": 1}, **changes})
    assert message in refusal_to(gateway, "executor", "--ready")
