"""Where a request comes from, and what its headers claim, give it no power and go no further."""

import pytest

from support.client import http
from support.draft import draft_call
from support.gateway import new_key
from support.rig import failure, only
from support.server import ToolServer, tool

pytest_plugins = ["support.rig_fixtures"]

FOREIGN = [
    {"Host": "rebound.example"},
    {"Host": "localhost.rebound.example"},
    {"Host": "127.0.0.1.rebound.example"},
    {"Host": "rebound.example", "Origin": "http://rebound.example"},
    {"Host": "rebound.example", "X-Forwarded-Host": "localhost"},
    {"Origin": "https://page.example"},
    {"Origin": "http://localhost:1"},
    {"Origin": "null"},
]


@only("http")
@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_a_foreign_host_or_origin_is_forbidden_even_with_a_key(rig, client, headers):
    call = draft_call(client, "echo")
    answer = call.with_headers(headers).answer()
    assert (answer.status, answer.headers["access-control-allow-origin"]) == (403, None)
    for verb in ("GET", "DELETE", "OPTIONS"):
        assert http(verb, client.url, client.token, headers={**client.headers, **headers}).status == 403
    assert rig.server.calls == []
    assert call.answer().text == "{}"


@only("http")
def test_only_the_origin_that_the_operator_names_gets_in(own_rig):
    call = draft_call(own_rig(allowed_origins=["https://app.example"]).connect(), "echo")
    answer = call.with_headers({"Origin": "https://app.example"}).answer()
    assert (answer.text, answer.headers["access-control-allow-origin"]) == ("{}", "https://app.example")
    for near_miss in ("http://app.example", "https://app.example.page.example", "https://app.example:8443"):
        assert call.with_headers({"Origin": near_miss}).answer().status == 403


@only("http")
@pytest.mark.parametrize("credential", [None, "", "Bearer", "Bearer warden", "Bearer coder", "Basic Y29kZXI6"])
def test_loopback_needs_a_key_and_no_header_stands_in_for_one(rig, client, credential):
    claims = {"X-Warden-Agent": "coder", "X-Forwarded-User": "coder", "X-Forwarded-For": "127.0.0.1"}
    assert draft_call(client, "echo").with_headers({"Authorization": credential, **claims}).answer().status == 401
    assert rig.server.calls == []


@only("http")
def test_no_header_chooses_the_agent_or_the_server(puppet, own_rig, host):
    elsewhere, key = host(ToolServer()), new_key()
    agents = {"guest": {"api_key": key, "tools": ["tools/echo"]}, "admin": {"api_key": new_key(), "tools": ["*"]}}
    rig = own_rig(agents=agents)
    client = rig.connect(token=key)
    client.headers |= {
        "X-Warden-Agent": "admin",
        "X-Warden-Upstream": elsewhere.url,
        "X-Original-URL": elsewhere.url,
        "X-Forwarded-Host": f"127.0.0.1:{elsewhere.server_port}",
        "Host": f"127.0.0.1:{elsewhere.server_port}",
    }
    assert client.call("hold").error["message"] == "Unknown tool: hold"
    assert client.call("echo").text == "{}"
    assert (len(puppet.calls), elsewhere.received, rig.last_decision()["agent"]) == (1, [], "guest")


def test_nothing_in_the_callers_headers_reaches_the_server(rig, client):
    private = new_key()
    names = ["Cookie", "Proxy-Authorization", "X-Api-Key", "User-Agent", "Referer", "Mcp-Param-Token", "Baggage"]
    client.headers |= dict.fromkeys(names, private)
    assert "echo" in client.tool_names()
    assert client.call("echo").text == "{}"

    heard = "".join(f"{received.headers}{received.body}" for received in rig.server.received)
    assert "tools/call" in heard
    for secret in filter(None, [client.token, private, client.headers.get("Mcp-Session-Id")]):
        assert secret not in heard
    assert not any("authorization" in received.headers for received in rig.server.received)


@only("http")
def test_a_servers_credential_goes_to_it_alone_and_not_where_it_redirects(puppet, own_rig, host):
    elsewhere, credential = host(ToolServer()), f"Bearer {new_key()}"
    client = own_rig(settings={"headers": {"Authorization": credential}}).connect()
    sent, call = puppet.hold(client)
    assert call.headers.get_all("authorization") == [credential]
    call.finish_with(b"", 307, location=elsewhere.url, set_cookie="session=theirs")
    assert "307" in failure(sent.answer)
    assert elsewhere.received == []
    assert "set-cookie" not in sent.answer.headers


@only("http-modern")
@pytest.mark.parametrize(
    ("condition", "named"),
    [("context.args.amuont > 5", "amuont"), ("context.hour > 5", "hour"), ("context.args.tip > 5", "tip")],
    ids=["misspelt argument", "unknown context", "optional argument without has"],
)
def test_a_rule_that_reads_what_a_call_may_lack_stops_the_start(puppet, configure, condition, named):
    gateway = with_rule(puppet, configure, condition)
    refused = gateway.run("serve")
    assert refused.returncode != 0
    assert "team.cedar" in refused.stderr and named in refused.stderr


@only("http-modern")
def test_a_rule_that_fails_to_evaluate_denies_that_call_alone_and_is_named(puppet, configure):
    gateway = with_rule(puppet, configure, "context.args.amount * 2 < 0").start()
    client = gateway.modern("bank")
    assert "team.cedar:1" in client.call("pay", {"amount": 2**62}).refusal
    assert "overflow" in gateway.receipts()[-1]["findings"][0]["reason"]
    assert client.call("pay", {"amount": 1}).text == '{"amount": 1}'


def with_rule(puppet, configure, condition):
    pay = tool("pay", {"amount": {"type": "integer"}, "tip": {"type": "integer"}})
    pay["inputSchema"]["required"] = ["amount"]
    puppet.tools = [pay]
    gateway = configure(mcpServers={"bank": puppet.settings()}).pin()
    rule = f'forbid (principal, action == Action::"bank/pay", resource) when {{ {condition} }};'
    (gateway.folder / "team.cedar").write_text(rule)
    gateway.configure(policies=["team.cedar"])
    return gateway
