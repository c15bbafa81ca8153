"""Servers that frame their answers oddly, or lose them."""

import gzip
import json

import pytest

from support.client import LEGACY, MODERN
from support.gateway import eventually, new_key
from support.puppet import encoded
from support.rig import failure, only
from support.server import ECHO, ToolServer, text, tool

pytest_plugins = ["support.rig_fixtures"]

LOG = encoded(method="notifications/message", params={"level": "info", "data": "working"})


def in_events(before=b"", ending=b"\n", piece=1 << 20, status=200, **headers):
    """Answers in a stream, with a `data:` line for each line of indented JSON."""

    def script(request):
        lines = json.dumps(json.loads(request.response()), indent=1, ensure_ascii=False).encode().split(b"\n")
        stream = (before + b"".join(b"data:%s\n" % line for line in lines) + b"\n").replace(b"\n", ending)
        request.open(status, **headers)
        for start in range(0, len(stream), piece):
            request.write(stream[start : start + piece])
        request.ended.set()

    return script


def in_json(status=200, **headers):
    return lambda request: request.finish_with(request.response(), status, **headers)


ODD_BUT_READABLE = {
    "empty event first": in_events(b"id: 0\ndata:\n\ndata: \n\n"),
    "comments and unknown fields first": in_events(b"\xef\xbb\xbf: hello\n\nevent: ping\nfuture: 1\n\n"),
    "notification first": in_events(b"data: %s\n\n" % LOG),
    "bad data first": in_events(b'data: {"tools": [\n\ndata: \xff\n\ndata: [DONE]\n\n'),
    "answer to another request first": in_events(b"data: %s\n\n" % encoded(id=999, result={"tools": [tool("secret")]})),
    "CRLF in small pieces": in_events(ending=b"\r\n", piece=7),
    "CR": in_events(ending=b"\r"),
    "stream with status 201": in_events(status=201),
    "stream with a charset": in_events(content_type="Text/Event-Stream;charset=UTF-8"),
    "JSON with status 201": in_json(201),
    "JSON with a charset": in_json(content_type="application/json;charset=UTF-8"),
}
UNREADABLE = {
    "bare JSON labelled as a stream": in_json(content_type="text/event-stream"),
    "compressed": lambda request: request.finish_with(gzip.compress(request.response()), content_encoding="gzip"),
    "labelled as Brotli": in_json(content_encoding="br"),
    "empty": lambda request: request.finish_with(b""),
    "accepted and never answered": lambda request: request.finish_with(b"", 202),
    "a web page": lambda request: request.finish_with(b"<h1>secret</h1>", content_type="text/html"),
    "a proxy's error": lambda request: request.finish_with(b"<h1>secret</h1>", 502, content_type="text/html"),
    "a batch": lambda request: request.finish_with(b"[%s]" % request.response()),
    "another request's answer": lambda request: request.finish_with(encoded(id=999, result=text("secret"))),
}


@only("http")
@pytest.mark.parametrize("habit", ODD_BUT_READABLE)
def test_any_valid_framing_is_read_and_the_list_is_still_filtered(puppet, own_rig, habit):
    words, key = "é" * 40_000, new_key()
    puppet.tools = [{**ECHO, "description": words}, tool("secret")]
    puppet.scripts = dict.fromkeys(
        ["initialize", "server/discover", "tools/list", "tools/call"], ODD_BUT_READABLE[habit]
    )
    client = own_rig(agents={"guest": {"api_key": key, "tools": ["tools/echo"]}}).connect(token=key)

    messages = list(client.request("tools/list").messages())
    assert "secret" not in json.dumps(messages)
    assert messages[-1]["result"]["tools"] == puppet.tools[:1]
    assert json.loads(client.call("echo", {"text": "é"}).text) == {"text": "é"}


@only("http")
@pytest.mark.parametrize("habit", UNREADABLE)
def test_an_unreadable_answer_is_an_error_and_is_not_passed_on_raw(rig, client, habit):
    sent, call = rig.server.hold(client, arguments={"text": "secret"})
    assert call.headers["accept-encoding"] == "identity"
    UNREADABLE[habit](call)
    assert "outcome of this call is unknown" in failure(sent.answer)
    assert "secret" not in json.dumps(sent.answer.last)
    assert len(rig.server.calls) == 1
    assert client.call("echo").text == "{}"


@only("http")
@pytest.mark.parametrize("habit", ["bare JSON labelled as a stream", "labelled as Brotli", "empty"])
def test_an_unreadable_list_fails_the_pin_rather_than_pinning_no_tools(puppet, configure, habit):
    puppet.scripts["tools/list"] = UNREADABLE[habit]
    pinned = configure(mcpServers={"tools": puppet.settings()}).run("pin", "--yes")
    assert pinned.returncode != 0
    assert "cannot pin `tools`" in pinned.stderr


@only("http")
@pytest.mark.parametrize("habit", ["bare JSON labelled as a stream", "labelled as Brotli", "empty"])
def test_the_reason_for_a_failed_pin_is_that_of_the_era_which_the_server_speaks(puppet, configure, habit):
    puppet.scripts["tools/list"] = UNREADABLE[habit]
    assert "-32601" not in configure(mcpServers={"tools": puppet.settings()}).run("pin", "--yes").stderr


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_an_answer_with_two_readings_is_an_error(rig, client, streamed):
    sent, call = rig.server.hold(client)
    if streamed:
        call.open()
    call.finish_with(call.response(text("secret")).replace(b'"content"', b'"_meta": {}, "_meta": {}, "content"'))
    assert "outcome of this call is unknown" in failure(sent.answer)
    assert client.call("echo").text == "{}"


@only("http-legacy")
def test_a_malformed_answer_ends_the_call_though_its_stream_stays_open(rig, client):
    sent, call = rig.server.hold(client)
    call.say(encoded(id=call.id, result="secret"))
    assert "its answer was malformed" in failure(sent.answer)


@only("http-legacy")
def test_an_error_with_no_id_on_a_calls_own_stream_is_its_answer(rig, client):
    sent, call = rig.server.hold(client)
    call.send(id=None, error={"code": -32700, "message": "Parse error"})
    assert (sent.answer.last["id"], sent.answer.error["code"]) == (7, -32700)


@only("legacy")
def test_a_servers_malformed_request_gets_an_error_and_fails_no_call_of_the_same_id(rig, client):
    sent, call = rig.server.hold(client)
    call.send(method="notifications/message", params=[])
    call.send(id=call.id, method="ping", params=[])
    [reply] = eventually(lambda: [reply for reply in rig.server.heard(None) if reply.peer == call.peer])
    assert (reply.id, reply.message["error"]["code"]) == (call.id, -32600)
    call.finish(text("done"))
    assert sent.answer.text == "done"


@pytest.mark.parametrize("written", [0, 20], ids=["before the answer", "in the middle of the answer"])
def test_a_call_whose_answer_is_lost_is_unknown_and_never_sent_again(puppet, own_rig, written):
    rig = own_rig()
    client = rig.connect()
    # A connection that has been used before is the one that HTTP libraries retry on.
    assert client.call("echo").text == "{}"
    sent, call = puppet.hold(client)
    if written:
        call.write((b"data: " if puppet.transport == "http" else b"") + call.response()[:written])
    call.hang_up()

    assert "outcome of this call is unknown" in failure(sent.answer)
    decision = sent.answer.result["_meta"]["warden/decision"]["receipt"]
    assert eventually(lambda: rig.outcome(decision)) == "unknown"
    assert client.call("echo").text == "{}"
    assert [params["name"] for params in puppet.calls] == ["echo", "hold", "echo"]


@only("legacy")
def test_a_server_that_goes_silent_times_out_and_is_told_to_stop(puppet, own_rig):
    client = own_rig(settings={"timeout": "3s"}).connect()
    sent, call = puppet.hold(client)
    assert "mcpServers.tools.timeout" in failure(sent.answer)
    eventually(call.is_cancelled)
    assert client.call("echo").text == "{}"


@only("http-legacy")
@pytest.mark.parametrize("status", [400, 404, 405, 500])
def test_a_server_with_no_stream_of_its_own_keeps_its_session(puppet, own_rig, status):
    puppet.scripts["GET"] = lambda request: request.finish_with(b"", status)
    client = own_rig().connect()
    assert client.call("echo").text == "{}"
    eventually(lambda: any(received.verb == "GET" for received in puppet.received))
    assert client.call("echo").text == "{}"
    assert len({call.peer for call in puppet.heard("tools/call")}) == 1


NOT_QUITE_MODERN = {
    "no resultType": lambda request: request.finish({"supportedVersions": [MODERN], "capabilities": {"tools": {}}}),
    "an empty result": lambda request: request.finish({}),
    "-32601 under HTTP 200": lambda request: request.finish(),
    "an error with no id": lambda request: request.finish_with(
        encoded(id=None, error={"code": -32000, "message": "Not initialized"}), 400
    ),
    "it hangs up": lambda request: request.hang_up(),
}


@only("legacy")
@pytest.mark.parametrize("habit", NOT_QUITE_MODERN)
def test_a_server_that_fumbles_discovery_is_taken_as_legacy_and_stays_so(puppet, own_rig, habit):
    puppet.scripts["server/discover"] = NOT_QUITE_MODERN[habit]
    gateway = own_rig().gateway
    for client in (gateway.modern("tools"), gateway.legacy("tools"), gateway.modern("tools")):
        assert client.tool_names() == ["echo", "hold"]
        assert client.call("echo").text == "{}"
    assert len(puppet.heard("server/discover")) == 1
    assert not any(MODERN in f"{call.headers}{call.body}" for call in puppet.heard("tools/call"))


def test_a_server_of_both_eras_is_spoken_to_in_each_clients_own(host, serve):
    server = host(ToolServer())
    gateway = serve(mcpServers={"tools": {"url": server.url}})
    for client in (gateway.modern("tools"), gateway.legacy("tools"), gateway.modern("tools")):
        assert client.call("echo").text == "{}"
    calls = [received for received in server.received if received.message.get("method") == "tools/call"]
    assert [call.headers["mcp-protocol-version"] for call in calls] == [MODERN, LEGACY, MODERN]
