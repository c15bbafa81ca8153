"""Arguments and results cross the gateway as they are, apart from metadata that only Warden may write."""

import hashlib
import json

import pytest

from support.client import META, http
from support.draft import draft_call
from support.puppet import HOLD, encoded
from support.rig import failure, only
from support.server import ECHO, text

pytest_plugins = ["support.rig_fixtures"]

NUMBERS = "[9007199254740993,-9223372036854775809,123456789012345678901234567890,1.10,-0.0,1E+2,0.1234567890123456789]"
LABEL = {"warden/label": {"integrity": "external", "sensitivity": "internal"}}
KEPT = {"example.com/trace": "kept"}
FORGED = {"warden/label": {"integrity": "forged"}, "warden/decision": "forged", "Warden/Other": "forged", **KEPT}


def test_numbers_keep_their_text_in_both_directions(rig, client):
    sent, call = rig.server.begin(draft_call(client, "hold", {"n": "?"}).edited('"?"', NUMBERS))
    assert NUMBERS.encode() in call.body
    call.finish_with(call.response({"content": [], "structuredContent": {"n": "?"}}).replace(b'"?"', NUMBERS.encode()))
    assert NUMBERS.encode() in sent.answer.body


@only("http")
def test_a_receipts_digest_keeps_neighbouring_large_integers_apart(rig, client):
    for n in (2**53, 2**53 + 1):
        assert client.call("echo", {"n": n}).text == f'{{"n": {n}}}'
        assert rig.last_decision()["arguments_digest"] == hashlib.sha256(b'{"n":%d}' % n).hexdigest()


@pytest.mark.parametrize("id", [0, -1, 2**53 + 1, 2**70, "", "7", 'é "\n'], ids=ascii)
def test_ids_and_progress_tokens_come_back_as_they_were_sent(rig, client, id):
    held = draft_call(client, "hold", id="?", _meta={"progressToken": id}).edited('"?"', json.dumps(id))
    sent, call = rig.server.begin(held)
    call.progress(1)
    call.finish(text("done"))
    progress, response = sent.answer.messages()
    assert progress["params"]["progressToken"] == response["id"] == id


def test_fields_that_warden_does_not_use_pass_in_both_directions(rig, client):
    sent, call = rig.server.hold(client, _meta=KEPT, future={"a": None})
    assert call.params["future"] == {"a": None}
    assert KEPT.items() <= call.params["_meta"].items()
    result = {"content": [], "structuredContent": {"rows": [{}, None]}, "isError": False, "future": [1], "_meta": KEPT}
    call.finish(result)
    sent.answer.result.pop("resultType", None)
    assert sent.answer.result == {**result, "_meta": {**KEPT, **LABEL}}


def test_a_servers_error_passes_whole(rig, client):
    sent, call = rig.server.hold(client)
    error = {"code": 4004, "message": "No such row", "data": {"row": 2**53 + 1}}
    call.finish_with(encoded(id=call.id, error=error))
    assert (sent.answer.last["id"], sent.answer.error) == (7, error)


def test_line_ends_in_a_message_do_not_split_it(rig, client):
    words = "a\nb\r\n\ndata: c\u2028\0"
    pretty = draft_call(client, "hold", {"text": words}, _meta={"progressToken": 1}).edited('"text": ', '\r\n"text":\n')
    sent, call = rig.server.begin(pretty)
    assert call.params["arguments"] == {"text": words}
    call.progress(1)
    call.finish(text(words))
    assert sent.answer.text == words


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_twelve_mebibytes_pass_each_way_by_default(rig, client, streamed):
    large = "0123456789abcdef" * (12 << 16)
    sent, call = rig.server.hold(client, arguments={"text": large}, _meta={"progressToken": 1})
    arrived_whole = call.params["arguments"] == {"text": large}
    if streamed:
        call.progress(1)
    call.finish(text(large))
    returned_whole = sent.answer.text == large
    assert arrived_whole and returned_whole


def test_past_the_size_limit_the_error_names_it_and_the_client_carries_on(puppet, own_rig):
    client, large = own_rig(max_message_size="20kB").connect(), "x" * 20_001
    too_large = draft_call(client, "echo", {"text": large})
    in_chunks = too_large.with_headers({"Transfer-Encoding": "chunked"})
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(in_chunks.body), in_chunks.body)
    for answer in (too_large.answer(), http("POST", client.url, body=chunks, headers=in_chunks.headers)):
        assert answer.status == 413
        assert "max_message_size" in answer.error["message"]
    assert puppet.calls == []

    for streamed in (False, True):
        sent, call = puppet.hold(client)
        if streamed:
            call.open()
        call.finish(text(large))
        assert "max_message_size" in failure(sent.answer)
    assert json.loads(client.call("echo", {"text": large[:19_000]}).text) == {"text": large[:19_000]}


def test_a_server_cannot_write_wardens_metadata_in_a_result_or_before_it(rig, client):
    sent, call = rig.server.hold(client, _meta={"progressToken": 1, f"{META}logLevel": "debug"})
    call.progress(1, _meta=FORGED)
    call.send(method="notifications/message", params={"level": "error", "data": "note", "_meta": FORGED})
    embedded = {"type": "resource", "resource": {"uri": "note:1", "text": "", "_meta": FORGED}, "_meta": FORGED}
    response = call.response({"content": [embedded], "_meta": FORGED})
    call.finish_with(response.replace(b"warden/decision", b"\\u0077arden\\/decision"))

    progress, log, response = messages = list(sent.answer.messages())
    assert "forged" not in json.dumps(messages)
    assert progress["params"]["_meta"] == log["params"]["_meta"] == KEPT
    assert response["result"]["content"][0]["resource"]["_meta"] == KEPT
    assert response["result"]["_meta"] == {**KEPT, **LABEL}


def test_a_server_cannot_pass_off_its_error_as_wardens_decision(rig, client):
    sent, call = rig.server.hold(client)
    call.finish_with(encoded(id=call.id, error={"code": -32602, "message": "Unknown tool: hold", "data": FORGED}))
    assert sent.answer.error["data"] == KEPT


def test_a_server_cannot_write_wardens_metadata_in_a_question(rig):
    asked = rig.ask(FORGED)
    assert asked["params"]["_meta"] == KEPT


@only("http")
@pytest.mark.parametrize("merged", [False, True], ids=["alone", "merged"])
def test_a_server_cannot_write_wardens_metadata_in_its_lists(puppet, own_rig, merged):
    puppet.tools = [{**ECHO, "_meta": FORGED}, HOLD]
    puppet.capabilities |= {"resources": {}, "prompts": {}}
    item = {"name": "note", "uri": "note:1", "_meta": FORGED}
    puppet.scripts["resources/list"] = lambda request: request.finish({"resources": [item], "_meta": FORGED})
    puppet.scripts["prompts/list"] = lambda request: request.finish({"prompts": [item], "_meta": FORGED})
    client = own_rig().connect(merged)
    for name in ("tools", "resources", "prompts"):
        result = client.request(f"{name}/list").result
        assert result[name][0]["_meta"] == KEPT
        assert "forged" not in json.dumps(result)


def test_a_client_cannot_write_wardens_metadata_but_data_that_looks_like_it_is_left_alone(rig, client):
    data = {"_meta": FORGED}
    sent, call = rig.server.hold(client, arguments=data, _meta=FORGED)
    assert "forged" not in json.dumps(call.params["_meta"])
    assert call.params["arguments"] == data
    call.finish({"content": [], "structuredContent": data})
    assert sent.answer.result["structuredContent"] == data
