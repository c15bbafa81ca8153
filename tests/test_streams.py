"""Calls in flight: what arrives when, who gets it, and what a cancellation or a broken stream does."""

import json
from itertools import islice

import pytest

from support.draft import draft_call
from support.gateway import eventually
from support.puppet import encoded
from support.rig import listen, only
from support.server import text

pytest_plugins = ["support.rig_fixtures"]

WATCHED = {"progressToken": "mine"}


def steps(messages):
    return [message["params"]["progress"] if "params" in message else "result" for message in messages]


def test_each_progress_event_arrives_before_the_next_is_sent(rig, client):
    sent, call = rig.server.hold(client, _meta=WATCHED)
    for step in range(3):
        call.progress(step, message="working")
        arrived = next(sent.answer.messages())
        assert arrived["params"] == {"progressToken": "mine", "progress": step, "message": "working"}
    call.finish(text("done"))
    assert sent.answer.text == "done"


@pytest.mark.parametrize("count", [1, 200])
def test_progress_just_before_the_result_arrives_whole_and_in_order(rig, client, count):
    for _ in range(10):
        sent, call = rig.server.hold(client, _meta=WATCHED)
        for step in range(count):
            call.progress(step)
        call.finish(text("done"))
        assert steps(sent.answer.messages()) == [*range(count), "result"]


def test_concurrent_calls_with_one_id_and_one_token_each_get_their_own_answer(rig, client):
    calls = [rig.server.hold(client, arguments={"n": n}, id=1, _meta=WATCHED) for n in range(20)]
    assert len({call.id for _, call in calls}) == 20
    for _, call in reversed(calls):
        call.progress(call.params["arguments"]["n"])
        call.finish()
    for n, (sent, _) in enumerate(calls):
        progress, response = sent.answer.messages()
        assert progress["params"] == {"progressToken": "mine", "progress": n}
        assert (response["id"], json.loads(response["result"]["content"][0]["text"])) == (1, {"n": n})


@only("legacy")
@pytest.mark.parametrize("id", [101, "101"], ids=repr)
@pytest.mark.parametrize("has_spoken", [False, True], ids=["silent", "streaming"])
def test_a_cancellation_reaches_its_call_alone_under_the_servers_own_id(rig, client, id, has_spoken):
    sent, call = rig.server.hold(client, id=id, _meta=WATCHED)
    decision = rig.last_decision()["id"]
    if has_spoken:
        call.progress(1)
        next(sent.answer.messages())
    # One has the id that the server knows the first by, and one the same id in another session.
    bystanders = [rig.server.hold(client, id=call.id), rig.server.hold(rig.connect(), id=id)]

    assert client.notify("notifications/cancelled", {"requestId": id}).status == 202
    eventually(call.is_cancelled)
    assert list(sent.answer.messages()) == []
    assert eventually(lambda: rig.outcome(decision)) == "unknown"
    for other_sent, other in bystanders:
        other.finish(text("done"))
        assert other_sent.answer.text == "done"
        assert not other.is_cancelled()


@only("http-legacy")
def test_on_the_merged_endpoint_a_cancellation_goes_to_the_server_that_has_the_call(rig, rigs):
    client, servers = rig.connect(merged=True), {name: rig.server for name, rig in rigs.items()}
    calls = [server.begin(draft_call(client, f"{name}__hold", id=name))[1] for name, server in servers.items()]
    for position, name in enumerate(servers):
        assert not any(call.is_cancelled() for call in calls[position:])
        client.notify("notifications/cancelled", {"requestId": name})
        eventually(calls[position].is_cancelled)


@only("stdio-legacy")
def test_an_answer_that_comes_after_its_cancellation_goes_to_no_other_call(rig, client):
    _, cancelled = rig.server.hold(client, id=1)
    client.notify("notifications/cancelled", {"requestId": 1})
    eventually(cancelled.is_cancelled)
    sent, call = rig.server.hold(client, id=1)
    cancelled.finish(text("late"))
    call.finish(text("mine"))
    assert sent.answer.text == "mine"


@only("modern")
@pytest.mark.parametrize("has_spoken", [False, True], ids=["silent", "streaming"])
def test_a_modern_clients_disconnect_cancels_its_call(rig, client, has_spoken):
    other_sent, other = rig.server.hold(client)
    sent, call = rig.server.hold(client, _meta=WATCHED)
    decision = rig.last_decision()["id"]
    if has_spoken:
        call.progress(1)
        next(sent.answer.messages())
    assert not call.is_cancelled()

    (sent.answer if has_spoken else sent.connection).close()
    eventually(call.is_cancelled)
    assert eventually(lambda: rig.outcome(decision)) == "unknown"
    other.finish(text("done"))
    assert other_sent.answer.text == "done"


@only("legacy")
@pytest.mark.parametrize("has_spoken", [False, True], ids=["silent", "streaming"])
def test_a_legacy_clients_disconnect_lets_its_call_finish(rig, client, has_spoken):
    sent, call = rig.server.hold(client, _meta=WATCHED)
    decision = rig.last_decision()["id"]
    if has_spoken:
        call.progress(1)
        next(sent.answer.messages())

    (sent.answer if has_spoken else sent.connection).close()
    assert client.call("echo").text == "{}"
    call.finish(text("done"))
    assert eventually(lambda: rig.outcome(decision)) == "ok"
    assert not call.is_cancelled()


@only("legacy")
@pytest.mark.parametrize("ends_meanwhile", [False, True], ids=["still running", "finished meanwhile"])
def test_a_legacy_client_resumes_a_broken_stream_after_its_last_event(rig, client, ends_meanwhile):
    sent, call = rig.server.hold(client, _meta=WATCHED)
    decision = rig.last_decision()["id"]
    call.progress(1)
    next(sent.answer.messages())
    last_seen = sent.answer.last_event_id
    call.progress(2)
    # The second event was delivered, but the client asks for it again, as if it had been lost on the way.
    next(sent.answer.messages())
    sent.answer.close()
    call.progress(3)

    if ends_meanwhile:
        call.finish(text("done"))
        eventually(lambda: rig.outcome(decision))
    resumed = client.listen(last_seen).messages()
    assert steps(islice(resumed, 2)) == [2, 3]
    if not ends_meanwhile:
        call.finish(text("done"))
    assert [(message["id"], message["result"]["content"]) for message in resumed] == [(7, text("done")["content"])]
    assert len(rig.server.calls) == 1


@only("legacy")
def test_a_resumed_stream_carries_nothing_of_another_call(rig, client):
    calls = [rig.server.hold(client, id=id, _meta=WATCHED) for id in ("first", "second")]
    for sent, call in calls:
        call.progress(1)
        next(sent.answer.messages())
        sent.answer.close()
        call.finish(text("done"))
    resumed = [[message["id"] for message in client.listen(sent.answer.last_event_id).messages()] for sent, _ in calls]
    assert resumed == [["first"], ["second"]]


@only("http-legacy")
@pytest.mark.parametrize("ending", ["cancelled", "an error"])
def test_a_client_is_told_to_stop_resuming_a_stream_that_ended_with_no_result(rig, client, ending):
    sent, call = rig.server.hold(client, _meta=WATCHED)
    call.progress(1)
    next(sent.answer.messages())
    sent.answer.close()
    resumed = client.listen(sent.answer.last_event_id)
    assert resumed.status == 200

    if ending == "cancelled":
        client.notify("notifications/cancelled", {"requestId": 7})
    else:
        call.finish_with(encoded(id=call.id, error={"code": -32000, "message": "broken"}))
    assert len(list(resumed.messages())) == (ending == "an error")
    # Some clients remember only the ids of their latest connection.
    assert resumed.last_event_id and client.listen(resumed.last_event_id).status == 204


@only("http-legacy")
def test_a_servers_own_stream_is_asked_for_again_then_resumed_then_opened_afresh(puppet, own_rig):
    asked = []

    def stream(request):
        asked.append(request.headers["last-event-id"])
        if len(asked) == 2:
            request.write(b"id: e1\nretry: 10\ndata:\n\n")
            request.hang_up()
        else:
            request.finish_with(b"", 429 if len(asked) == 1 else 400)

    puppet.scripts["GET"] = stream
    assert own_rig().connect().call("echo").text == "{}"
    eventually(lambda: len(asked) >= 4)
    assert asked[:4] == [None, None, "e1", None]


@only("http-legacy")
@pytest.mark.parametrize("last_event_id", ["nonsense", "999-0", "0-x", "0-99999999999999999999999"])
def test_an_unknown_last_event_id_is_refused(client, last_event_id):
    assert client.listen(last_event_id).status == 400
    assert client.call("echo").text == "{}"


@only("http-legacy")
def test_a_stream_that_the_server_closes_is_resumed_and_the_call_is_not_repeated(rig, client):
    sent, call = rig.server.hold(client)

    def rest(request):
        assert request.headers["last-event-id"] == "e1"
        request.open()
        request.finish_with(call.response(text("done")))

    eventually(lambda: any(listener.peer == call.peer for listener in rig.server.listeners))
    rig.server.scripts["GET"] = rest
    call.write(b"id: e1\nretry: 10\ndata:\n\n")
    call.hang_up()
    assert sent.answer.text == "done"
    assert len(rig.server.calls) == 1


def test_every_kind_of_idle_stream_carries_keep_alive_comments(rigs):
    """One test, so that they all wait at once."""
    streams = [(rig, listen(rig.connect())) for rig in rigs.values()]
    calls = [rig.server.hold(rig.connect()) for rig in rigs.values()]
    for rig, stream in streams:
        comments = (line for line in stream.lines() if line.startswith(":"))
        # A session's stream opens with one, which shows nothing.
        assert next(islice(comments, 0 if rig.server.is_modern else 1, None))
        stream.close()
    for sent, call in calls:
        assert any(line.startswith(":") for line in sent.answer.lines())
        call.finish(text("done"))
        assert sent.answer.text == "done"
