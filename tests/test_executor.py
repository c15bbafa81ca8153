"""Who runs as whom, with which privileges, and for how long."""

import os
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.follower import Follower
from support.gateway import eventually, new_key
from support.lifecycle import refusal_to
from support.manual import block
from support.nobody import NOBODY, hand_over, public_folder
from support.paths import WARDEN
from support.probe import DENIED, Probe, probe_server
from support.server import ToolServer

# The executor's capabilities, with their numbers.
NEEDED = {"chown": 0, "dac_override": 1, "kill": 5, "setgid": 6, "setuid": 7, "setpcap": 8}
NEEDED |= {"net_admin": 12, "sys_ptrace": 19, "perfmon": 38, "bpf": 39}


def status(pid: int, thread: int | None = None) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def capabilities(pid: int) -> int:
    """Those of all its threads, as a mask."""
    threads = [status(pid, int(thread)) for thread in os.listdir(f"/proc/{pid}/task")]
    return max(int(thread[kind], 16) for thread in threads for kind in ("CapEff", "CapPrm", "CapInh", "CapAmb"))


def lineage(pid: int) -> list[int]:
    """A process and its ancestors, as far as the test's own child."""
    return [] if pid in (os.getpid(), 0) else [pid, *lineage(int(status(pid)["PPid"]))]


@pytest.fixture(scope="module")
def public():
    with public_folder() as folder:
        yield folder


@pytest.fixture
def ordinary(public, configure, monkeypatch):
    """Makes a gateway that an ordinary user owns and runs, with one probe for each sandbox given."""
    monkeypatch.setattr("support.gateway.WARDEN", public / "warden-as-nobody")

    def make(sandboxes, **config):
        home = Path(tempfile.mkdtemp(dir=public))
        for name in ("listed", "unlisted"):
            (home / name).write_text(name)
        servers = {name: probe_server(home, sandbox=sandbox) for name, sandbox in sandboxes.items()}
        gateway = configure(home, {"HOME": str(home), "XDG_CACHE_HOME": str(home)}, mcpServers=servers, **config)
        hand_over(home)
        return gateway

    return make


@pytest.fixture
def sidecar(cleanup):
    def start(gateway, *flags, under=()):
        executor = subprocess.Popen([*under, WARDEN, "executor", *flags], cwd=gateway.folder)
        cleanup.callback(executor.wait)
        cleanup.callback(executor.terminate)
        eventually((gateway.folder / gateway.config["executor"]["socket"]).exists)
        return executor

    return start


@pytest.fixture
def port(host):
    return host(ToolServer()).server_port


def test_only_the_executor_holds_capabilities(serve, tmp_path):
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)})
    tool, *_, executor, root = lineage(Probe(gateway.modern("probe")).describe()["pid"])
    assert root == gateway.process.pid
    assert Path(f"/proc/{executor}/cmdline").read_text().split("\0")[1] == "executor"
    assert capabilities(executor) != 0
    for pid in (root, tool):
        assert capabilities(pid) == 0
        assert status(pid)["NoNewPrivs"] == "1"


def test_each_caller_has_a_process_of_its_own(serve, tmp_path):
    agents = {name: {"api_key": new_key(), "tools": ["*"]} for name in ("coder", "writer")}
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)}, agents=agents)
    coder, writer = (Probe(gateway.modern("probe", agent["api_key"])) for agent in agents.values())
    first = coder.describe()["pid"]
    assert writer.describe()["pid"] != first
    assert coder.describe()["pid"] == first


def test_a_tool_that_dies_is_replaced(serve, tmp_path):
    client = serve(mcpServers={"probe": probe_server(tmp_path)}).modern("probe")
    first = Probe(client).describe()["pid"]
    os.kill(first, signal.SIGKILL)
    eventually(lambda: not client.call("describe").result.get("isError"))
    assert Probe(client).describe()["pid"] != first


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
@pytest.mark.parametrize("setting", ["root", "unconfined", "ordinary-user", "sidecar"])
def test_no_process_outlives_the_gateway(request, configure, sidecar, cleanup, tmp_path, setting, ending):
    if setting == "ordinary-user":
        gateway = request.getfixturevalue("ordinary")({"probe": {}})
    else:
        gateway = configure(
            mcpServers={"probe": probe_server(tmp_path, sandbox="none" if setting == "unconfined" else {})}
        )
    gateway.pin()
    spared = set()
    if setting == "sidecar":
        gateway.configure(executor={"socket": "executor.sock"})
        spared = {sidecar(gateway).pid}
    probe = Probe(gateway.start().modern("probe"))
    handles = {pid: os.pidfd_open(pid) for pid in {probe.start_daemon(), *lineage(probe.describe()["pid"])} - spared}
    for handle in handles.values():
        cleanup.callback(os.close, handle)

    def survivors():
        return [pid for pid, handle in handles.items() if not select.select([handle], [], [], 0)[0]]

    assert len(survivors()) == len(handles) >= 2
    gateway.process.send_signal(ending)
    assert gateway.process.wait(40) == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not survivors())


def test_the_gateway_stops_when_its_executor_dies(serve, tmp_path):
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)})
    tool, *_, executor, _ = lineage(Probe(gateway.modern("probe")).describe()["pid"])
    with open(os.pidfd_open(tool)) as handle:
        os.kill(executor, signal.SIGKILL)
        assert gateway.process.wait(40) == 1
        assert "the executor has died" in gateway.log()
        assert select.select([handle], [], [], 30)[0]


@pytest.mark.parametrize("in_child", [False, True], ids=["tool", "child"])
def test_an_ordinary_user_gets_landlock_and_seccomp(ordinary, port, in_child):
    narrow = {"read": ["listed"], "harmless": [f"127.0.0.1:{port}"]}
    gateway = ordinary({"confined": narrow, "online": {"network": "any"}, "free": "none"}).pin().start()
    confined, online, free = (Probe(gateway.modern(server)) for server in ("confined", "online", "free"))
    assert confined.describe()["uid"] == NOBODY
    assert gateway.receipts()[-1]["layers"] == ["landlock", "seccomp"]
    assert confined.attempt("read", gateway.folder / "listed", in_child) == "ok"
    assert confined.attempt("read", gateway.folder / "unlisted", in_child) == "EACCES"
    assert free.attempt("read", gateway.folder / "unlisted", in_child) == "ok"
    assert confined.attempt("connect", port, in_child) in DENIED
    assert online.attempt("connect", port, in_child) == "ok"


def test_an_ordinary_user_is_told_how_to_get_a_list_of_hosts(ordinary, port):
    message = refusal_to(ordinary({"probe": {"network": [f"127.0.0.1:{port}"]}}).pin(), "serve")
    assert "mcpServers.probe.sandbox" in message
    assert "sudo warden executor" in message and "executor.socket" in message and "network: any" in message


def test_a_sidecar_enforces_a_list_of_hosts_for_an_ordinary_user(ordinary, sidecar, host, port):
    gateway = ordinary({"probe": {"network": [f"127.0.0.1:{port}"]}}, executor={"socket": "executor.sock"}).pin()
    executor = sidecar(gateway)
    probe = Probe(gateway.start().modern("probe"))
    tool = probe.describe()
    assert (tool["uid"], lineage(tool["pid"])[-1]) == (NOBODY, executor.pid)
    assert gateway.receipts()[-1]["layers"] == ["landlock", "seccomp", "cgroup-bpf"]
    assert probe.attempt("connect", port) == "ok"
    assert probe.attempt("connect", host(ToolServer()).server_port) in DENIED


@pytest.mark.parametrize("given", ["+all", ",".join(["-all", *(f"+{name}" for name in NEEDED)])], ids=["all", "least"])
def test_a_sidecar_keeps_and_needs_only_a_few_capabilities(ordinary, sidecar, port, given):
    gateway = ordinary({"probe": {"network": [f"localhost:{port}"]}}, executor={"socket": "executor.sock"}).pin()
    executor = sidecar(gateway, under=["setpriv", "--bounding-set", given])
    probe = Probe(gateway.start().modern("probe"))
    assert probe.attempt("connect", port) == "ok"
    assert int(status(probe.describe()["pid"])["CapBnd"], 16) == 0
    needed = sum(1 << number for number in NEEDED.values())
    assert capabilities(executor.pid) == int(status(executor.pid)["CapBnd"], 16) == needed


def test_calls_are_refused_until_the_sidecar_is_there(serve, sidecar, tmp_path):
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)}, executor={"socket": "executor.sock"})
    client = gateway.modern("probe")
    assert client.call("describe").refusal
    eventually(lambda: "executor.sock" in gateway.log())
    sidecar(gateway)
    eventually(lambda: not client.call("describe").result.get("isError"))


def test_a_sidecar_serves_only_its_own_gateways_user(ordinary, sidecar):
    gateway = ordinary({"probe": {}}, executor={"socket": "executor.sock"}).pin()
    key = (gateway.folder / "state/keys/manifests.pub").read_text()
    gateway.configure(executor={"socket": "executor.sock", "manifest_key": key})
    sidecar(gateway, "--gateway-uid", str(NOBODY - 1))
    # Or its mode alone would refuse.
    (gateway.folder / "executor.sock").chmod(0o666)
    refusal = gateway.start().modern("probe").call("describe").refusal
    assert "no executor answers" not in refusal + gateway.log()


def test_root_serves_another_users_config_as_that_user(ordinary, monkeypatch, port):
    gateway = ordinary({"probe": {"network": [f"127.0.0.1:{port}"]}}).pin()
    monkeypatch.undo()
    probe = Probe(gateway.start().modern("probe"))
    assert set(status(gateway.process.pid)["Uid"].split()) == {str(NOBODY)}
    assert probe.describe()["uid"] == NOBODY
    assert probe.attempt("connect", port) == "ok"


def test_the_gateways_user_cannot_choose_what_runs_as_another(ordinary, sidecar, public):
    gateway = ordinary({"probe": {}}, executor={"socket": "executor.sock"}).pin()
    keys = gateway.folder / "state/keys"
    os.chown(gateway.folder / "warden.yaml", 0, 0)

    def refusal():
        finished = subprocess.run([WARDEN, "executor"], cwd=gateway.folder, text=True, capture_output=True, timeout=60)
        assert finished.returncode == 1
        return finished.stderr

    assert "executor.manifest_key" in refusal()
    gateway.configure(executor={"socket": "executor.sock", "manifest_key": (keys / "manifests.pub").read_text()})
    assert "another user can read" in refusal()

    # As the manual's first step, a `pin` by root, would leave it.
    os.chown(keys / "manifests.key", 0, 0)
    steps = block("operations.md", "sh", "manifests.key").removeprefix("warden pin\n")
    words = {"STATE_DIR": "state", "/etc/warden": str(public), "GATEWAY_USER": str(NOBODY)}
    assert Follower(gateway).run(steps, words) == gateway.config["executor"]["manifest_key"]
    gateway.folder.chmod(0o755)
    executor = sidecar(gateway)
    assert Probe(gateway.start().modern("probe")).describe()["uid"] == 0
    gateway.stop()
    executor.terminate()
    executor.wait()

    for file in (*keys.glob("manifests.*"), gateway.folder / "state/manifests/probe.json"):
        file.unlink()
    gateway.pin()
    (keys / "manifests.key").unlink()
    assert "cannot trust" in refusal()


def test_a_grant_of_the_temporary_folder_opens_no_private_folder(ordinary, public):
    temporary = Path(tempfile.mkdtemp(dir=public))
    (temporary / "file").write_text("shared")
    hand_over(temporary)
    gateway = ordinary({"owner": {}, "neighbour": {"write": [str(temporary)]}, "free": "none"})
    gateway.env["TMPDIR"] = str(temporary)
    gateway.pin().start()
    owner, neighbour, free = (Probe(gateway.modern(server)) for server in ("owner", "neighbour", "free"))
    note = Path(owner.describe()["env"]["HOME"], "note")
    assert owner.attempt("write", note) == free.attempt("read", note) == "ok"
    assert neighbour.attempt("read", temporary / "file") == "ok"
    assert neighbour.attempt("read", note) == "EACCES"
    gateway.stop()

    gateway.env["WARDEN_SCRATCH"] = str(temporary)
    assert "warden-scratch" in refusal_to(gateway, "serve")


def test_a_private_folder_is_removed_though_it_is_read_only(ordinary):
    gateway = ordinary({"probe": {}}).pin().start()
    probe = Probe(gateway.modern("probe"))
    locked = Path(probe.describe()["env"]["HOME"], "locked")
    for action, path in (("mkdir", locked), ("write", locked / "file"), ("lock", locked)):
        assert probe.attempt(action, path) == "ok"
    gateway.stop()
    assert not locked.parent.exists()


def test_a_sidecar_serves_a_limited_number_of_gateways(configure, sidecar, cleanup, tmp_path):
    gateway = configure(mcpServers={"probe": probe_server(tmp_path)}, executor={"socket": "executor.sock"}).pin()
    sidecar(gateway)

    def connect():
        connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(30)
        connection.connect(str(tmp_path / "executor.sock"))
        return connection

    *served, surplus = (connect() for _ in range(65))
    assert surplus.recv(1) == b""
    assert not select.select(served, [], [], 0)[0]
    served[0].close()
    eventually(lambda: gateway.run("doctor").returncode == 0)
