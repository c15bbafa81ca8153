"""A request that is not one clear message gets the right error, reaches no server, and harms nothing."""

import gzip
import json
import socket
from dataclasses import replace

import pytest
from mcp.types import JSONRPCError

from support.client import META, MODERN, Client, http
from support.draft import draft, draft_call
from support.rig import only
from support.server import tool

pytest_plugins = ["support.rig_fixtures"]

PARSE, INVALID, NO_METHOD, BAD_PARAMS, MISMATCH, BAD_VERSION = -32700, -32600, -32601, -32602, -32020, -32022
NAME, TEXT, ID = '"name": "echo"', '"text": "hi"', '"id": 7'

# What to replace in a good call, with what, and the id that the error carries.
UNREADABLE = {
    "trailing comma": (TEXT, f"{TEXT},"),
    "comment": (TEXT, f"{TEXT} /* note */"),
    "single quotes": (TEXT, "'text': 'hi'"),
    "NaN": (TEXT, '"n": NaN'),
    "leading zero": (TEXT, '"n": 010'),
    "raw line end in a string": (TEXT, '"text": "a\nb"'),
    "not UTF-8": (TEXT, b'"text": "\xff"'),
    "overlong UTF-8": (TEXT, b'"text": "\xc0\xaf"'),
    "nested past the limit": (TEXT, '"n": ' + "[" * 129 + "]" * 129),
    "nested far past the limit": (TEXT, '"n": ' + "[" * 200_000 + "]" * 200_000),
}
AMBIGUOUS = {
    "repeated name": (NAME, f'{NAME}, "name": "hold"'),
    "name repeated by an escape": (NAME, f'{NAME}, "n\\u0061me": "hold"'),
    "repeated method": (ID, f'{ID}, "method": "ping"'),
    "repeated argument": (TEXT, f'{TEXT}, "text": "bye"'),
    "repeated key deep in the arguments": (TEXT, '"list": [{"a": {"b": 1, "b": 2}}]'),
    "Name after name": (NAME, f'{NAME}, "Name": "hold"'),
    "NAME before name": (NAME, f'"NAME": "hold", {NAME}'),
    "Name alone": (NAME, '"Name": "echo"'),
    "Arguments": (NAME, f'{NAME}, "Arguments": {{"text": 1}}'),
    "arguments with a long s": (NAME, f'{NAME}, "argumentſ": {{"text": 1}}'),
    "task with a Kelvin sign": (NAME, f'{NAME}, "tas\\u212a": {{}}'),
    "Method": (ID, f'{ID}, "Method": "ping"'),
    "Params": (ID, f'{ID}, "Params": {{"name": "hold"}}'),
    "a string to serde_json": (TEXT, TEXT + r', "path": {"$serde_json::private::RawValue": "\"/etc\""}'),
    "half a surrogate pair": (TEXT, '"text": "\\ud83d"'),
}
MISSHAPEN = {
    "no version": ('"jsonrpc": "2.0", ', "", 7),
    "version 1": ('"2.0"', '"1.0"', 7),
    "no method": ('"method": "tools/call", ', "", 7),
    "method is a number": ('"tools/call"', "5", 7),
    "request and result at once": (ID, f'{ID}, "result": {{}}', 7),
    "null id": (ID, '"id": null', None),
    "fractional id": (ID, '"id": 7.5', None),
    "id is an object": (ID, '"id": {}', None),
}
WHOLE_BODIES = {
    "empty": (lambda call: b"", PARSE),
    "cut short": (lambda call: call[:-1], PARSE),
    "two messages": (lambda call: call + b"\n" + call, PARSE),
    "UTF-16": (lambda call: call.decode().encode("utf-16"), PARSE),
    "batch of one": (lambda call: b"[%s]" % call, INVALID),
    "batch behind a ping": (lambda call: b' \n[{"jsonrpc":"2.0","id":1,"method":"ping"},%s]' % call, INVALID),
    "nested batch": (lambda call: b"[[%s]]" % call, INVALID),
    "empty batch": (lambda call: b"[]", INVALID),
    "a string": (lambda call: json.dumps(call.decode()).encode(), INVALID),
    "null": (lambda call: b"null", INVALID),
}


@pytest.fixture
def call(client):
    return draft_call(client, "echo", {"text": "hi"})


@pytest.fixture
def refuse(rig, call):
    """Gives the status, code and id of a request's error, having seen that only the unaltered call runs."""

    def send(bad):
        answer = bad.answer()
        seen = answer.status, answer.error["code"], answer.last["id"]
        assert call.answer().text == '{"text": "hi"}'
        assert len(rig.server.calls) == 1
        return seen

    return send


@only("http")
@pytest.mark.parametrize("case", UNREADABLE)
def test_what_is_not_strict_json_is_a_parse_error(call, refuse, case):
    assert refuse(call.edited(*UNREADABLE[case])) == (400, PARSE, None)


@only("http")
@pytest.mark.parametrize("case", AMBIGUOUS)
def test_what_two_parsers_could_read_differently_is_refused(call, refuse, case):
    assert refuse(call.edited(*AMBIGUOUS[case])) == (400, INVALID, 7)


@only("http")
@pytest.mark.parametrize("case", MISSHAPEN)
def test_a_bad_envelope_is_an_invalid_request(call, refuse, case):
    old, new, id = MISSHAPEN[case]
    assert refuse(call.edited(old, new)) == (400, INVALID, id)


@only("http")
@pytest.mark.parametrize("case", WHOLE_BODIES)
def test_a_body_that_is_not_one_message_is_refused(call, refuse, case):
    spoil, code = WHOLE_BODIES[case]
    assert refuse(replace(call, body=spoil(call.body))) == (400, code, None)


@only("http")
@pytest.mark.parametrize(
    ("old", "new"),
    [(f"{NAME}, ", ""), (NAME, '"name": null'), (NAME, '"name": ["echo"]'), (f"{{{TEXT}}}", '"{}"')],
    ids=["no name", "null name", "name is a list", "arguments are a string"],
)
def test_a_call_needs_a_name_and_an_object_of_arguments(call, refuse, old, new):
    assert refuse(call.edited(old, new))[1:] == (BAD_PARAMS, 7)


@only("http")
@pytest.mark.parametrize("method", ["tools/run", "Tools/Call", "tools/call/", "sampling/createMessage"])
def test_an_unknown_method_is_not_passed_on(rig, client, refuse, method):
    status = 404 if rig.server.is_modern else 200
    assert refuse(draft(client, method, {"name": "echo"}, id="a")) == (status, NO_METHOD, "a")
    assert not rig.server.messages(method)


def test_a_call_without_an_id_does_not_run(rig, call):
    assert call.edited(f"{ID}, ", "").answer().status in (202, 400)
    assert call.answer().text
    assert len(rig.server.calls) == 1


@only("http")
@pytest.mark.parametrize(
    "media_type",
    [None, "text/plain", "text/plain; x=application/json", "application/x-www-form-urlencoded", "application/jsonl"],
)
def test_a_call_that_is_not_labelled_as_json_is_refused(call, refuse, media_type):
    assert refuse(call.with_headers({"Content-Type": media_type})) == (415, INVALID, None)


@only("http")
def test_a_compressed_call_is_refused(call, refuse):
    compressed = replace(call, body=gzip.compress(call.body)).with_headers({"Content-Encoding": "gzip"})
    assert refuse(compressed) == (415, INVALID, None)


@only("http")
@pytest.mark.parametrize("media_type", ["application/json;charset=UTF-8", "Application/JSON ; charset=utf-8"])
def test_json_may_be_labelled_in_any_case_and_with_a_charset(call, media_type):
    assert call.with_headers({"Content-Type": media_type}).answer().text == '{"text": "hi"}'


@only("http")
@pytest.mark.parametrize(("header", "value"), [("Mcp-Method", "ping"), ("Mcp-Name", "hold"), ("Mcp-Name", "Echo")])
def test_a_header_that_contradicts_the_body_is_refused(call, refuse, header, value):
    assert refuse(call.with_headers({header: value})) == (400, MISMATCH, 7)


@only("http-modern")
@pytest.mark.parametrize("header", ["Mcp-Method", "Mcp-Name", "MCP-Protocol-Version"])
def test_a_modern_request_needs_its_mirrored_headers(call, refuse, header):
    assert refuse(call.with_headers({header: None})) == (400, MISMATCH, 7)


@only("http-modern")
def test_a_modern_request_needs_the_clients_capabilities(call, refuse):
    assert refuse(call.edited(f"{META}clientCapabilities", "other")) == (400, BAD_PARAMS, 7)


@only("http")
def test_an_unknown_revision_is_answered_with_the_known_ones(call, refuse):
    future = replace(call, body=call.body.replace(MODERN.encode(), b"2099-01-01"))
    future = future.with_headers({"MCP-Protocol-Version": "2099-01-01"})
    assert MODERN in future.answer().error["data"]["supported"]
    assert refuse(future) == (400, BAD_VERSION, 7)


@only("http")
def test_a_whole_message_in_a_body_that_was_cut_short_does_not_run(rig, call):
    sent = call.with_headers({"Content-Length": str(len(call.body) + 10)}).send()
    sent.connection.sock.shutdown(socket.SHUT_WR)
    assert sent.answer.status == 400
    assert call.answer().text
    assert len(rig.server.calls) == 1


@only("http")
@pytest.mark.parametrize("verb", ["PUT", "PATCH"])
def test_only_post_carries_a_call(rig, call, verb):
    answer = http(verb, call.url, body=call.body, headers=call.headers)
    assert (answer.status, answer.headers["allow"]) == (405, "GET, POST, DELETE")
    assert rig.server.calls == []


@only("http-modern")
@pytest.mark.parametrize("tail", ["/renew/more", "//more"])
def test_a_path_that_runs_on_is_not_found(rig, tail):
    assert http("POST", f"{rig.gateway.url}/v1/tasks/id/renew", rig.gateway.key).status == 403
    assert http("POST", f"{rig.gateway.url}/v1/tasks/id{tail}", rig.gateway.key).status == 404


@only("http-legacy")
def test_a_failed_handshake_opens_no_session(rig):
    answer = Client(rig.gateway.endpoint(rig.name), rig.gateway.key).request("initialize", {})
    assert (answer.error["code"], answer.headers["mcp-session-id"]) == (BAD_PARAMS, None)


@only("http-legacy")
def test_pythons_sdk_can_read_an_error_for_a_request_with_no_id(call):
    assert JSONRPCError.model_validate_json(replace(call, body=b"{").answer().body).error.code == PARSE


def test_a_case_twin_of_an_argument_is_refused_at_any_depth(puppet, own_rig):
    entry = {"type": "object", "properties": {"path": {"type": "string"}}}
    puppet.tools = [tool("read", {"path": {"type": "string"}, "first": entry, "rest": {"items": entry}})]
    client = own_rig().connect()
    twins = [
        {"path": "a", "Path": "b"},
        {"PATH": "b"},
        {"firſt": {}},
        {"first": {"path": "a", "Path": "b"}},
        {"rest": [{"path": "a"}, {"Path": "b"}]},
    ]
    for arguments in twins:
        assert client.call("read", arguments).refusal, arguments
    assert puppet.calls == []

    keys_of_the_users_own = {"path": "a", "variables": {"home": 1, "HOME": 2}}
    assert json.loads(client.call("read", keys_of_the_users_own).text) == keys_of_the_users_own
