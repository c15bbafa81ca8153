"""What a tool process can reach. A laxer sandbox shows that each denied action could have worked."""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.gateway import new_key
from support.lifecycle import refusal_to, serving
from support.probe import DENIED, Probe, probe_server
from support.server import ToolServer

in_tool_and_child = pytest.mark.parametrize("in_child", [False, True], ids=["tool", "child"])


@pytest.fixture(scope="module")
def listeners():
    with ExitStack() as stack:
        yield {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in ("listed", "unlisted")}


@pytest.fixture(scope="module")
def ports(listeners):
    return {name: listener.getsockname()[1] for name, listener in listeners.items()}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, ports):
    folder = tmp_path_factory.mktemp("sandbox")
    for name in ("readable", "writable", "unlisted"):
        (folder / name).mkdir()
        (folder / name / "file").write_text(name)
    (folder / "writable/link").symlink_to(folder / "unlisted/file")
    grants = {"read": ["readable"], "write": ["writable"], "network": [f"127.0.0.1:{ports['listed']}"]}
    # So that the server lives to say how it was refused.
    spared = {"harmless": [f"127.0.0.1:{ports['unlisted']}"]}
    servers = {
        "confined": probe_server(folder, sandbox=grants | spared, env={"GIVEN": "by the config"}),
        "default": probe_server(folder),
        "offline": probe_server(folder, sandbox=spared),
        "online": probe_server(folder, sandbox={"network": "any"}),
        "free": probe_server(folder, sandbox="none"),
    }
    # Only the kernel may be what refuses.
    stages = dict.fromkeys(("interrogation", "classification", "rules"), "observe")
    with serving(folder, {"OPERATORS_OWN": "not for tools"}, mcpServers=servers, stages=stages) as gateway:
        yield gateway


@pytest.fixture
def probe(gateway):
    return lambda server: Probe(gateway.modern(server))


@in_tool_and_child
@pytest.mark.parametrize(
    ("action", "path"), [("read", "readable/file"), ("read", "writable/file"), ("write", "writable/new")]
)
def test_listed_files_work(gateway, probe, action, path, in_child):
    assert probe("confined").attempt(action, gateway.folder / path, in_child) == "ok"


@in_tool_and_child
@pytest.mark.parametrize(
    ("action", "path"),
    [
        ("read", "unlisted/file"),
        ("read", "writable/../unlisted/file"),
        ("read", "writable/link"),
        ("read", "warden.yaml"),
        ("read", "state/keys/receipts.key"),
        ("write", "readable/file"),
        ("write", "unlisted/new"),
    ],
)
def test_unlisted_files_are_denied(gateway, probe, action, path, in_child):
    assert probe("confined").attempt(action, gateway.folder / path, in_child) == "EACCES"
    assert probe("free").attempt(action, gateway.folder / path, in_child) == "ok"


@in_tool_and_child
def test_a_listed_port_works(probe, ports, in_child):
    assert probe("confined").attempt("connect", ports["listed"], in_child) == "ok"


@in_tool_and_child
@pytest.mark.parametrize(("strict", "lax"), [("confined", "free"), ("offline", "online")])
def test_an_unlisted_port_is_never_reached(probe, listeners, ports, strict, lax, in_child):
    listener = listeners["unlisted"]
    assert probe(strict).attempt("connect", ports["unlisted"], in_child) in DENIED
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()

    assert probe(lax).attempt("connect", ports["unlisted"], in_child) == "ok"
    listener.setblocking(True)
    listener.accept()[0].close()


@pytest.mark.parametrize("server", ["default", "online"])
def test_one_servers_grant_is_not_anothers(gateway, probe, server):
    assert probe(server).attempt("read", gateway.folder / "readable/file") == "EACCES"


def test_a_tool_cannot_read_the_gateways_environment(gateway, probe):
    environment = Path(f"/proc/{gateway.process.pid}/environ")
    assert b"OPERATORS_OWN" in environment.read_bytes()
    assert probe("confined").attempt("read", environment) in DENIED


@pytest.mark.parametrize(
    ("server", "layers"),
    [("confined", ["landlock", "seccomp", "cgroup-bpf"]), ("online", ["landlock", "seccomp"]), ("free", [])],
)
def test_receipts_name_the_layers(gateway, probe, server, layers):
    probe(server).describe()
    assert gateway.receipts()[-1]["layers"] == layers


@pytest.mark.parametrize("server", ["confined", "free"])
def test_the_environment_is_cleared(probe, server):
    names = set(probe(server).describe()["env"])
    assert names <= {"GIVEN", "HOME", "LANG", "PATH", "TMPDIR", "TZ", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"}


def test_a_server_gets_only_its_own_variables(probe):
    assert probe("confined").describe()["env"]["GIVEN"] == "by the config"
    assert "GIVEN" not in probe("default").describe()["env"]


@pytest.mark.parametrize(
    ("grant", "endangered"),
    [
        ({"read": ["state"]}, "state"),
        ({"read": ["state/keys"]}, "state"),
        ({"read": ["."]}, "."),
        ({"read": ["shortcut"]}, "state"),
        ({"read": ["secrets/key"]}, "secrets/key"),
        ({"read": ["secrets/header"]}, "secrets/header"),
        ({"write": ["warden.yaml"]}, "warden.yaml"),
        ({"write": ["policies"]}, "policies/team.cedar"),
    ],
    ids=str,
)
def test_a_grant_over_wardens_own_files_refuses_the_start(configure, host, tmp_path, grant, endangered):
    files = {"secrets/key": new_key(), "secrets/header": new_key(), "policies/team.cedar": "// None yet."}
    for file, content in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(content)
    (tmp_path / "shortcut").symlink_to("state")
    remote = {"url": host(ToolServer()).url, "header_files": {"X-Key": "secrets/header"}}
    gateway = configure(
        mcpServers={"probe": probe_server(tmp_path), "remote": remote},
        agents={"coder": {"api_key_file": "secrets/key", "tools": ["*"]}},
        policies=["policies/team.cedar"],
    ).pin()
    gateway.start().stop()

    gateway.configure(mcpServers={"probe": probe_server(tmp_path, sandbox=grant), "remote": remote})
    for command in (["serve"], ["pin", "--yes"]):
        message = refusal_to(gateway, *command)
        assert "mcpServers.probe.sandbox" in message and str(tmp_path / endangered) in message


@pytest.mark.parametrize("grant", [{"write": ["work"]}, {"write_ceiling": ["work"], "isolation": "per_call"}], ids=str)
def test_a_link_that_another_server_could_have_planted_is_not_followed(configure, tmp_path, grant):
    for folder in ("work", "private"):
        (tmp_path / folder).mkdir()
    (tmp_path / "private/file").write_text("private")
    (tmp_path / "work/docs").symlink_to("../private")
    reader = probe_server(tmp_path, sandbox={"read": ["work/docs"]})
    gateway = configure(mcpServers={"reader": reader}).pin().start()
    assert Probe(gateway.modern("reader")).attempt("read", tmp_path / "private/file") == "ok"
    gateway.stop()

    gateway.configure(mcpServers={"reader": reader, "writer": probe_server(tmp_path, sandbox=grant)})
    message = refusal_to(gateway, "serve")
    assert "mcpServers.reader.sandbox" in message and "elsewhere" in message
