"""Each revision of MCP with each other, and what none of them has."""

import json
from contextlib import ExitStack, closing

import pytest

from support.client import LEGACY, MODERN, http
from support.gateway import eventually
from support.library import Library
from support.lifecycle import serving
from support.server import ToolServer, text, tool

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN]
ERAS = {"legacy": LEGACY, "modern": MODERN}
NUMBERS = tool("numbers", outputSchema={"type": "array"}, annotations={"readOnlyHint": True})


class Inventor(ToolServer):
    """Sends a notification and a request that no revision has, in the way of its era."""

    def handle(self, connection, received):
        message = received.message
        if message.get("method") != "tools/call":
            return super().handle(connection, received)
        connection.open_stream()
        connection.event(method="notifications/invented", params={})
        if MODERN in self.revisions:
            result = {"resultType": "input_required", "inputRequests": {"a": {"method": "shell/invented"}}}
        else:
            connection.event(id="invention", method="shell/invented", params={})
            replies = eventually(lambda: [sent.message for sent in self.received if "error" in sent.message])
            result = text(str(replies[-1]["error"]["code"]))
        connection.event(id=message["id"], result=result)


class Counter(ToolServer):
    def call(self, params):
        return {"content": [], "structuredContent": [1, 2]}


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        servers = {revision: Library(revision, ("doc://a",), revisions=(revision,)) for revision in REVISIONS}
        servers |= {f"{era}-inventor": Inventor(revisions=(revision,)) for era, revision in ERAS.items()}
        servers["counter"] = Counter([NUMBERS], (MODERN,))
        yield {name: stack.enter_context(closing(server)) for name, server in servers.items()}


@pytest.fixture(scope="module")
def gateway(servers, tmp_path_factory):
    config = {"mcpServers": {name: {"url": server.url} for name, server in servers.items()}}
    with serving(tmp_path_factory.mktemp("revisions"), **config) as gateway:
        yield gateway


@pytest.mark.parametrize("theirs", REVISIONS)
@pytest.mark.parametrize("ours", REVISIONS)
def test_a_client_of_any_revision_uses_a_server_of_any(gateway, servers, ours, theirs):
    if ours == MODERN:
        client = gateway.modern(theirs)
        assert sorted(client.request("server/discover").result["supportedVersions"]) == REVISIONS
    else:
        client = gateway.legacy(theirs, revision=ours)
        assert client.greeting["protocolVersion"] == ours
        if ours < "2025-06-18":
            client.headers["MCP-Protocol-Version"] = None
    assert client.tool_names() == ["echo"]
    assert client.request("resources/read", {"uri": "doc://a"}).result["contents"][0]["text"] == theirs
    assert client.request("prompts/get", {"name": "greet"}).result["messages"][0]["content"]["text"] == theirs

    answer = client.call("echo", {"text": ours})
    assert json.loads(answer.text) == {"text": ours}
    assert answer.result.get("resultType") == ("complete" if ours == MODERN else None)
    sent = next(sent for sent in reversed(servers[theirs].received) if sent.message.get("method") == "tools/call")
    assert sent.headers["mcp-protocol-version"] == theirs
    in_body = sent.message["params"].get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
    assert in_body == (MODERN if theirs == MODERN else None)


def test_a_handshake_in_an_unknown_revision_is_offered_the_latest_legacy_one(gateway):
    assert gateway.legacy(LEGACY, revision="2024-10-07").greeting["protocolVersion"] == LEGACY


def test_an_http_sse_session_ends_with_its_stream(gateway):
    stream = http("GET", f"{gateway.endpoint(MODERN)}/sse", gateway.key)
    url = gateway.url + next(line for line in stream.lines() if line.startswith("data: ")).removeprefix("data: ")
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert http("POST", url, None, ping).status == 401
    assert http("POST", url, gateway.key, ping).status == 202
    assert next(stream.messages()) == {"jsonrpc": "2.0", "id": 1, "result": {}}
    stream.close()
    eventually(lambda: http("POST", url, gateway.key, ping).status == 404)


def test_output_that_is_no_object_reaches_a_legacy_client_as_text(gateway):
    modern, legacy = gateway.modern("counter"), gateway.legacy("counter")
    assert modern.request("tools/list").result["tools"] == [NUMBERS]
    assert modern.call("numbers").result["structuredContent"] == [1, 2]
    assert "outputSchema" not in legacy.request("tools/list").result["tools"][0]
    answer = legacy.call("numbers")
    assert json.loads(answer.text) == [1, 2]
    assert "structuredContent" not in answer.result


@pytest.mark.parametrize("theirs", ERAS.values())
@pytest.mark.parametrize("era", ERAS)
def test_a_clients_unknown_method_reaches_no_server(gateway, servers, era, theirs):
    client = getattr(gateway, era)(theirs)
    client.call("echo")
    client.post({"jsonrpc": "2.0", "method": "notifications/invented"})
    for method in "tools/invented", "Tools/Call", "sampling/createMessage":
        assert client.request(method, {"name": "echo"}).error["code"] == -32601
    assert client.call("echo").text
    assert not any(map(servers[theirs].has_seen, ["invented", "Tools/Call", "sampling/createMessage"]))


def test_a_call_sent_as_a_notification_reaches_no_server(gateway, servers):
    client = gateway.legacy(LEGACY)
    client.call("echo")
    client.notify("tools/call", {"name": "echo", "arguments": {"text": "unjudged"}})
    assert client.call("echo").text
    assert not servers[LEGACY].has_seen("unjudged")


@pytest.mark.parametrize(("era", "method"), [("modern", "resources/subscribe"), ("legacy", "tasks/update")])
def test_a_method_of_the_other_era_is_unknown(gateway, era, method):
    assert getattr(gateway, era)(LEGACY).request(method, {"uri": "doc://a"}).error["code"] == -32601


@pytest.mark.parametrize("era", ERAS)
def test_a_legacy_servers_unknown_method_is_answered_by_warden_and_reaches_no_client(gateway, era):
    [only] = getattr(gateway, era)("legacy-inventor").call("echo").messages()
    assert only["result"]["content"][0]["text"] == "-32601"


@pytest.mark.parametrize("era", ERAS)
def test_a_modern_servers_unknown_question_reaches_no_client(gateway, era):
    [only] = getattr(gateway, era)("modern-inventor").call("echo").messages()
    assert "result" not in only
    # "Method not found" would tell the client that there is no `tools/call`.
    assert only["error"]["code"] != -32601
    assert "server" in only["error"]["message"]
