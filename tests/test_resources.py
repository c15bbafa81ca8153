"""`resources/read` and `prompts/get` are governed as calls are."""

import json

import pytest

from support.client import http
from support.gateway import eventually, new_key
from support.library import Library

READ = ("resources/read", {"uri": "doc://open"})
GET = ("prompts/get", {"name": "greet", "arguments": {"who": "world"}})
COMPLETE = (
    "completion/complete",
    {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "who", "value": ""}},
)
LISTS = {"resources/list": "resources", "resources/templates/list": "resourceTemplates", "prompts/list": "prompts"}
POLICY = """
@reason("Payroll is private.")
forbid (principal, action == Action::"docs:resources/read", resource) when { context.args.uri like "doc://payroll*" };

@reason("That prompt is retired.")
forbid (principal, action == Action::"docs:prompts/get", resource) when { context.args.name == "retired" };
"""


@pytest.fixture
def docs(host):
    return host(Library("docs", ("doc://open", "doc://payroll"), ("doc://{name}",)))


@pytest.fixture
def servers(docs):
    return {"docs": {"url": docs.url}}


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_caller_needs_the_whole_server_in_scope(serve, servers, docs, era):
    narrow_key, whole_key, launcher_key = new_key(), new_key(), new_key()
    agents = {
        "narrow": {"api_key": narrow_key, "tools": ["docs/echo", "docs/e*"]},
        "whole": {"api_key": whole_key, "launcher_key": launcher_key, "tools": ["docs/*"]},
    }
    gateway = serve(mcpServers=servers, agents=agents)
    task = json.loads(http("POST", f"{gateway.url}/v1/tasks", launcher_key, {"tools": ["docs/echo"]}).body)
    connect = getattr(gateway, era)
    subscribe = {
        "modern": ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["doc://open"]}}),
        "legacy": ("resources/subscribe", {"uri": "doc://open"}),
    }[era]

    for client in (connect(server, token) for server in ("docs", None) for token in (narrow_key, task["token"])):
        assert all(client.request(*request).error for request in (READ, GET, COMPLETE))
        assert all(client.request(method).result[key] == [] for method, key in LISTS.items())
        first = next(client.request(*subscribe).messages())
        assert first.get("error") or not first["params"]["notifications"].get("resourceSubscriptions")
    assert not any(map(docs.has_seen, ["doc://open", "prompts/", "resources/", "completion/"]))
    assert [receipt["verdict"] for receipt in gateway.receipts()] == ["DENY"] * 8

    client = connect("docs", whole_key)
    assert all(client.request(*request).result for request in (READ, GET, COMPLETE))
    assert all(client.request(method).result[key] for method, key in LISTS.items())


@pytest.mark.parametrize(("server", "prefix"), [("docs", ""), (None, "docs__")])
def test_cedar_rules_on_the_uri_and_the_prompts_own_name(serve, servers, docs, tmp_path, server, prefix):
    (tmp_path / "team.cedar").write_text(POLICY)
    gateway = serve(mcpServers=servers, policies=["team.cedar"])
    for client in gateway.modern(server), gateway.legacy(server):
        assert "Payroll is private" in client.request("resources/read", {"uri": "doc://payroll"}).error["message"]
        assert "is retired" in client.request("prompts/get", {"name": f"{prefix}retired"}).error["message"]
        assert client.request(*READ).result["contents"]
        assert client.request("prompts/get", {"name": f"{prefix}greet"}).result["messages"]
    assert not docs.has_seen("payroll") and not docs.has_seen("retired")


def test_reads_prompts_and_calls_share_a_limit_on_the_whole_server(serve, servers, docs):
    gateway = serve(mcpServers=servers, limits=[{"tools": ["docs/*"], "max": 3, "per": "task"}])
    client = gateway.modern("docs")
    assert client.request(*READ).result and client.request(*GET).result and client.call("echo").text
    for request in READ, GET:
        assert "limit" in client.request(*request).error["message"]
    assert [len(docs.messages(method)) for method in ("resources/read", "prompts/get")] == [1, 1]


def test_reads_and_prompts_are_receipted_and_labelled(serve, servers):
    gateway = serve(mcpServers=servers)
    for request in READ, GET:
        assert gateway.legacy("docs").request(*request).result["_meta"]["warden/label"]["integrity"] == "external"
    decisions = gateway.receipts()
    assert [(receipt["method"], receipt["arguments"]) for receipt in decisions] == [READ, GET]
    assert [receipt["action"] for receipt in decisions] == ["docs:resources/read", "docs:prompts/get"]
    ended = {(receipt["id"], "ok") for receipt in decisions}
    eventually(lambda: {(receipt["decision"], receipt["outcome"]) for receipt in gateway.receipts("outcome")} == ended)
    assert gateway.run("receipts", "verify").returncode == 0
