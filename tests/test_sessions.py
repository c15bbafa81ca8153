"""Handshakes, and the life of a legacy session on either side of the gateway."""

import pytest

from support.client import LEGACY, http
from support.gateway import eventually, new_key
from support.puppet import Puppet, encoded
from support.rig import listen, only
from support.server import text

pytest_plugins = ["support.rig_fixtures"]

QUESTION = {"message": "Which colour?", "requestedSchema": {"type": "object", "properties": {}}}
LISTS = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}


@only("http-legacy")
@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY])
def test_a_notification_gets_202_and_no_body(rig, revision):
    client = rig.connect(revision=revision)
    assert client.greeting["protocolVersion"] == revision
    for method in ("initialized", "roots/list_changed", "cancelled", "progress", "of_the_future"):
        answer = client.notify(f"notifications/{method}")
        assert (answer.status, answer.body, answer.headers["content-type"]) == (202, b"", None)


@pytest.mark.parametrize("merged", [False, True], ids=["alone", "merged"])
@pytest.mark.parametrize("capabilities", [{}, {"resources": {}, "prompts": {}}], ids=["undeclared", "declared"])
def test_a_list_that_the_server_does_not_know_is_empty(puppet, own_rig, capabilities, merged):
    puppet.capabilities |= capabilities
    client = own_rig().connect(merged)
    for method, key in LISTS.items():
        assert client.request(method).result[key] == []


@only("http")
def test_changes_to_the_tools_are_advertised_even_if_the_server_advertises_none(puppet, own_rig):
    puppet.capabilities = {"tools": {}}
    rig = own_rig()
    for client in (rig.connect(), rig.connect(merged=True)):
        greeting = client.request("server/discover").result if puppet.is_modern else client.greeting
        assert greeting["capabilities"]["tools"] == {"listChanged": True}


@only("legacy")
def test_another_caller_can_do_nothing_with_a_session(puppet, own_rig):
    keys = {name: new_key() for name in ("owner", "other")}
    rig = own_rig(agents={name: {"api_key": key, "tools": ["*"]} for name, key in keys.items()})
    owner, other = (rig.connect(token=key, capabilities={"elicitation": {}}) for key in keys.values())
    sent, call = puppet.hold(owner)
    call.send(id="q", method="elicitation/create", params=QUESTION)
    messages = sent.answer.messages()
    question = next(messages)

    def meddle():
        return [
            other.notify("notifications/cancelled", {"requestId": 7}).status,
            other.reply(question, {"action": "accept"}).status,
            other.listen(sent.answer.last_event_id).status,
        ]

    assert meddle() == [202, 202, 400]
    other.headers = owner.headers
    assert meddle() == [404, 404, 404]
    assert other.call("echo").status == other.listen().status == 404
    assert http("DELETE", other.url, other.token, headers=other.headers).status == 404
    assert http("GET", owner.url, headers=owner.headers).status == 401

    owner.reply(question, {"action": "decline"})
    assert [reply.message["result"] for reply in eventually(lambda: puppet.heard(None))] == [{"action": "decline"}]
    call.finish(text("done"))
    assert next(messages)["result"]["content"] == text("done")["content"]


@only("legacy")
@pytest.mark.parametrize(
    "reply", [{"result": {"action": "accept", "content": {}}}, {"error": {"code": -1, "message": "No"}}], ids=str
)
def test_a_reply_gets_202_and_goes_to_the_server_that_asked_with_its_own_id(rig, reply):
    client, its_id = rig.connect(capabilities={"elicitation": {}}), new_key()
    sent, call = rig.server.hold(client)
    call.send(id=its_id, method="elicitation/create", params=QUESTION)
    messages = sent.answer.messages()
    question = next(messages)
    assert question["params"] == QUESTION

    def replies():
        return [heard.message for heard in rig.server.heard(None) if heard.peer == call.peer]

    for id in (question["id"], question["id"], "never asked"):
        answer = client.post(encoded(id=id, **reply))
        assert (answer.status, answer.body) == (202, b"")
    eventually(replies)
    call.finish(text("done"))
    assert "result" in next(messages)
    assert replies() == [{"jsonrpc": "2.0", "id": its_id, **reply}]


@only("legacy")
def test_deleting_a_session_ends_its_stream_and_its_place_at_the_server(rig, client):
    stream = listen(client)
    sent, call = rig.server.hold(client)
    call.finish(text("done"))
    assert sent.answer.text == "done"

    assert http("DELETE", client.url, client.token, headers=client.headers).status == 200
    assert list(stream.messages()) == []
    assert client.call("echo").status == 404
    eventually(call.peer.is_reaped if rig.server.transport == "stdio" else lambda: call.peer not in rig.server.sessions)


def test_after_the_gateway_restarts_an_old_session_is_404_and_a_modern_client_carries_on(puppet, own_rig):
    rig = own_rig()
    client = rig.connect()
    assert client.call("echo").text == "{}"
    rig.gateway.stop()
    rig.gateway.start()
    assert client.call("echo").status == (200 if puppet.is_modern else 404)
    assert rig.connect().call("echo").text == "{}"


@only("http-legacy")
def test_when_the_server_forgets_its_session_the_call_runs_once_on_a_new_one(puppet, own_rig):
    client = own_rig().connect()
    assert client.request("logging/setLevel", {"level": "error"}).result == {}
    assert client.call("echo").text == "{}"
    puppet.sessions.clear()

    assert client.call("echo", {"text": "again"}).text == '{"text": "again"}'
    before, after = puppet.heard("tools/call")
    assert before.peer != after.peer
    assert [told.params for told in puppet.heard("logging/setLevel") if told.peer == after.peer] == [{"level": "error"}]


@only("http")
def test_a_client_outlives_a_restart_of_the_server(puppet, own_rig, host):
    client = own_rig().connect()
    assert client.call("echo").text == "{}"
    puppet.close()
    assert client.call("echo").result["isError"]

    restarted = host(Puppet("http", puppet.revisions[0], port=puppet.server_port))
    assert client.call("echo").text == "{}"
    assert len(restarted.heard("tools/call")) == 1
