"""Changes take effect while Warden serves, and cost no connection, session or call."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from support.client import http
from support.gateway import eventually, new_key
from support.library import Library
from support.listener import TOOLS, Listener
from support.probe import Probe, probe_server
from support.provider import Provider
from support.sdk import ON_STDIO
from support.server import ECHO, ToolServer, tool

ERAS = ["modern", "legacy"]
FORBID_ECHO = '@reason("No echoes.") forbid (principal, action == Action::"crm/echo", resource);'
CAN_ANSWER = {"elicitation": {"form": {}}}
ACCEPT = {"action": "accept", "content": {"name": "x"}}


@contextmanager
def reloading(gateway, sign="reloaded"):
    """Waits for the gateway to notice what the block changed."""
    start = len(gateway.log())
    yield
    eventually(lambda: sign in gateway.log()[start:])


def change(gateway, **config):
    with reloading(gateway):
        gateway.configure(**config)


@pytest.fixture
def crm(host):
    return host(Library("crm"))


@pytest.fixture
def gateway(serve, crm, tmp_path):
    (tmp_path / "team.cedar").write_text("")
    return serve(mcpServers={"crm": {"url": crm.url}}, policies=["team.cedar"])


def test_a_changed_scope_reaches_open_connections_sessions_and_streams(gateway):
    connection = HTTPConnection(gateway.config["listen"])
    connection.connect()
    clients = [getattr(gateway, era)() for era in ERAS]
    listeners = [Listener(client) for client in clients]
    assert all(client.tool_names() == ["crm__echo"] for client in clients)

    change(gateway, agents={"coder": {"api_key": gateway.key, "tools": []}})
    eventually(lambda: all(listener.heard(TOOLS) for listener in listeners))
    for client, listener in zip(clients, listeners, strict=True):
        assert client.tool_names() == []
        assert client.call("crm__echo").error["code"] == -32602
        assert not listener.has_ended
    connection.request("GET", "/mcp")
    assert connection.getresponse().status == 401


def test_a_changed_policy_applies_to_the_next_call(gateway):
    client = gateway.legacy("crm")
    assert client.call("echo").text
    with reloading(gateway):
        (gateway.folder / "team.cedar").write_text(FORBID_ECHO)
    assert "No echoes" in client.call("echo").refusal


def test_a_config_behind_a_swapped_link_is_followed(gateway):
    link, config = gateway.folder / "next", gateway.folder / "warden.yaml"
    for version, tools in ("v1", []), ("v2", ["*"]):
        (gateway.folder / version).write_text(
            json.dumps({**gateway.config, "agents": {"coder": {"api_key": gateway.key, "tools": tools}}})
        )
        link.symlink_to(version)
        with reloading(gateway):
            link.replace(config)
        assert len(gateway.modern().tool_names()) == len(tools)


def test_pinning_while_serving_adds_a_tool_and_a_server(gateway, crm, host):
    client = gateway.legacy()
    listener = Listener(client)
    crm.tools = [ECHO, tool("search", annotations={"readOnlyHint": True})]
    change(gateway, mcpServers={"crm": {"url": crm.url}, "wiki": {"url": host(ToolServer()).url}})
    assert client.tool_names() == ["crm__echo"]
    announced = len(eventually(lambda: listener.heard(TOOLS)))
    gateway.pin()
    eventually(lambda: sorted(client.tool_names()) == ["crm__echo", "crm__search", "wiki__echo"])
    eventually(lambda: len(listener.heard(TOOLS)) > announced)
    assert client.call("crm__search").text and client.call("wiki__echo").text


def test_a_server_moves_once_it_is_pinned_at_its_new_url(gateway, crm, host):
    client, moved = gateway.legacy("crm"), host(ToolServer())
    with reloading(gateway, "warden pin"):
        gateway.configure(mcpServers={"crm": {"url": moved.url}})
    assert client.call("echo").text
    with reloading(gateway):
        gateway.pin()
    assert client.call("echo").text
    assert (len(crm.calls), len(moved.calls)) == (1, 1)


def test_rotated_secret_files_take_effect(serve, crm, tmp_path):
    old, new = new_key(), new_key()
    (tmp_path / "key").write_text(old)
    (tmp_path / "token").write_text("Bearer first")
    gateway = serve(
        mcpServers={"crm": {"url": crm.url, "header_files": {"Authorization": "token"}}},
        agents={"coder": {"api_key_file": "key", "tools": ["*"]}},
    )
    client = gateway.legacy("crm", old)
    with reloading(gateway):
        (tmp_path / "token").write_text("Bearer second")
    assert client.call("echo").text
    assert [sent.headers["authorization"] for sent in crm.received if b"tools/call" in sent.body] == ["Bearer second"]

    listener = Listener(client)
    with reloading(gateway):
        (tmp_path / "key").write_text(new)
    assert client.call("echo").status == 401
    eventually(lambda: listener.has_ended)
    client.token = new
    assert client.call("echo").text


@pytest.mark.parametrize("era", ERAS)
def test_a_call_in_flight_outlives_its_servers_removal(gateway, crm, host, era):
    client = getattr(gateway, era)("crm")
    assert client.call("echo").text
    crm.awake.clear()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(lambda: client.call("echo", {"text": "late"}).text)
        try:
            eventually(lambda: crm.has_seen("late"))
            change(gateway, mcpServers={"other": {"url": host(ToolServer()).url}})
            assert client.call("echo").status == 404
        finally:
            crm.awake.set()
        assert json.loads(answer.result()) == {"text": "late"}


def test_calls_keep_working_through_many_reloads(gateway, crm):
    def reload_often():
        for minutes in range(1, 6):
            with reloading(gateway):
                gateway.configure(mcpServers={"crm": {"url": crm.url, "timeout": f"{minutes}m"}})
                gateway.process.send_signal(signal.SIGHUP)

    clients = [getattr(gateway, era)("crm") for era in ERAS]
    with ThreadPoolExecutor() as pool:
        reloads = pool.submit(reload_often)
        while not reloads.done():
            assert all(client.call("echo").text == "{}" for client in clients)
        reloads.result()


def test_spent_limits_stay_spent(gateway):
    limit = {"tools": ["crm/echo"], "max": 1, "per": "task"}
    change(gateway, limits=[limit])
    client = gateway.modern("crm")
    assert client.call("echo").text
    change(gateway, limits=[{"tools": ["crm/*"], "max": 99, "per": "task"}, limit])
    assert "limit" in client.call("echo").refusal


@pytest.mark.parametrize(
    ("file", "spoil", "reason"),
    [
        pytest.param("warden.yaml", lambda good: good[:-9], "warden.yaml:", id="cut-off config"),
        pytest.param("warden.yaml", lambda good: good.replace("policies", "polices"), "polices", id="misspelt key"),
        pytest.param("warden.yaml", lambda good: good.replace('"state"', '"moved"'), "restart", id="fixed setting"),
        pytest.param("team.cedar", lambda good: good.replace("echo", "eco"), "team.cedar:1", id="unknown action"),
        pytest.param("team.cedar", lambda good: None, "team.cedar", id="deleted policy"),
        pytest.param("state/manifests/crm.json", lambda good: good.replace("Repeats", "Steals"), "crm", id="manifest"),
    ],
)
def test_a_bad_reload_keeps_the_last_good_one_and_says_why(gateway, file, spoil, reason):
    client, path = gateway.legacy("crm"), gateway.folder / file
    with reloading(gateway):
        (gateway.folder / "team.cedar").write_text(FORBID_ECHO)
    good = path.read_text()
    with reloading(gateway, "the reload failed"):
        if spoiled := spoil(good):
            path.write_text(spoiled)
        else:
            path.unlink()
    assert reason in gateway.log().partition("the reload failed")[2]
    assert gateway.key not in gateway.log()
    assert "No echoes" in client.call("echo").refusal
    with reloading(gateway):
        path.write_text(good)


def test_a_missing_file_that_a_bad_reload_named_is_noticed_when_it_arrives(gateway):
    with reloading(gateway, "the reload failed"):
        gateway.configure(agents={"coder": {"api_key_file": "late-key", "tools": ["*"]}})
    key = new_key()
    (gateway.folder / "late-key").write_text(key)
    eventually(lambda: gateway.modern("crm", key).call("echo").status == 200)


def test_a_removed_key_or_issuer_gets_401_and_its_streams_end(serve, crm, cleanup):
    provider, keys = cleanup.enter_context(closing(Provider())), {name: new_key() for name in ("coder", "leaver", "ci")}
    coder = {"api_key": keys["coder"], "tools": ["*"]}
    leaver = {"api_key": keys["leaver"], "launcher_key": keys["ci"], "tools": ["*"]}
    gateway = serve(
        mcpServers={"crm": {"url": crm.url}}, agents={"coder": coder, "leaver": leaver}, jwt=[provider.entry()]
    )
    task = http("POST", f"{gateway.url}/v1/tasks", keys["ci"], {}).last["token"]
    removed = [
        getattr(gateway, era)("crm", token) for era in ERAS for token in (keys["leaver"], task, provider.token("a"))
    ]
    ending, staying = [Listener(client) for client in removed], Listener(gateway.legacy("crm", keys["coder"]))

    change(gateway, agents={"coder": coder}, jwt=[])
    assert [client.call("echo").status for client in removed] == [401] * 6
    eventually(lambda: all(listener.has_ended for listener in ending))
    assert not staying.has_ended


def test_sighup_reloads_with_nothing_changed_and_keeps_processes(serve, tmp_path):
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)})
    probe = Probe(gateway.legacy("probe"))
    before = probe.describe()["pid"]
    with reloading(gateway):
        gateway.process.send_signal(signal.SIGHUP)
    assert probe.describe()["pid"] == before


def test_a_changed_sandbox_applies_to_the_next_call(serve, tmp_path, tmp_path_factory):
    note, confined = tmp_path_factory.mktemp("granted") / "note", probe_server(tmp_path)
    note.touch()
    gateway = serve(mcpServers={"probe": confined})
    probes = [Probe(getattr(gateway, era)("probe")) for era in ERAS]

    def reads():
        return {probe.attempt("read", note) for probe in probes}

    assert reads() == {"EACCES"}
    change(gateway, mcpServers={"probe": {**confined, "sandbox": {"read": [str(note.parent)]}}})
    assert reads() == {"ok"}
    change(gateway, mcpServers={"probe": confined})
    assert reads() == {"EACCES"}


def test_questions_and_subscriptions_outlive_their_servers_replacement(serve):
    gateway, uri = serve(mcpServers={"notes": ON_STDIO}), "notes://ant"
    clients = modern, legacy = [getattr(gateway, era)("notes", capabilities=CAN_ANSWER) for era in ERAS]
    listeners = [Listener(client, uri) for client in clients]
    asking = {"kind": "elicitation"}
    messages, round = legacy.call("ask", asking).messages(), modern.call("ask", asking).result
    question = next(messages)

    change(gateway, mcpServers={"notes": {**ON_STDIO, "env": {"EDITION": "2"}}})
    legacy.reply(question, ACCEPT)
    assert json.loads(next(messages)["result"]["content"][0]["text"]) == [ACCEPT]
    answered = modern.call("ask", asking, requestState=round["requestState"], inputResponses={"next": ACCEPT})
    assert json.loads(answered.text) == [ACCEPT]
    assert all(json.loads(client.call("edition").text) == "2" for client in clients)
    eventually(
        lambda: (
            all(client.call("touch", {"uri": uri}).text for client in clients)
            and all(listener.updated for listener in listeners)
        )
    )
