"""Clients that stop half way, and servers that never do."""

import json
import ssl
import threading
import time
from contextlib import suppress

import pytest

from support.certificate import Certificate
from support.client import http
from support.crowd import MIB, Crowd, has_news, head, memory, open_connections, picture, response
from support.draft import draft, draft_call
from support.gateway import eventually
from support.rig import failure, listen, only
from support.server import text

pytest_plugins = ["support.rig_fixtures"]

# More than the kernel buffers for a connection.
LARGE = 8 * MIB
PATIENCE = 3


@pytest.fixture
def crowd():
    with Crowd() as crowd:
        yield crowd


def client_hello():
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    return sent.read()


@only("http-modern")
def test_a_tls_handshake_that_stalls_is_cut_off(own_rig, tmp_path, crowd):
    certificate, hello = Certificate(tmp_path, "gateway"), client_hello()
    tls = {"cert_file": str(certificate.cert), "key_file": str(certificate.key)}
    gateway = own_rig(tls=tls, client_timeout="1s").gateway
    for connection in [crowd.connect(gateway.url, sent) for sent in (b"", hello[:20], hello)]:
        connection.settimeout(30)
        while connection.recv(4096):
            pass
    eventually(lambda: open_connections(gateway) == 0)


@only("http-modern")
def test_stalled_clients_are_cut_off_and_a_slow_reader_is_not(puppet, own_rig, crowd):
    rig = own_rig(client_timeout=f"{PATIENCE}s")
    request = draft_call(rig.connect(), "hold", _meta={"progressToken": 1})
    in_body, replies = crowd.connect(request.url, head(request) + request.body[:-1]), []
    for is_streamed in (False, True, False):
        connection, call = crowd.send(request), puppet.held.get(timeout=30)
        if is_streamed:
            call.progress(1)
        call.finish(picture(LARGE))
        replies.append(response(connection))
    *unread, slow = replies

    pieces, started = [], time.monotonic()
    while time.monotonic() < started + PATIENCE + 1 or open_connections(rig.gateway) > 1:
        pieces.append(slow.read(64 << 10))
        assert pieces[-1], "the others outlasted the slow reader"
        time.sleep(0.2)
    assert json.loads(b"".join(pieces) + slow.read())["result"]["content"] == picture(LARGE)["content"]
    assert response(in_body).status == 408
    for reply in unread:
        with pytest.raises(ConnectionResetError):
            reply.read()


@only("http-modern")
def test_a_client_of_2024_gets_no_more_replies_while_it_reads_none(puppet, own_rig):
    client = own_rig().gateway.legacy("tools")
    stream = http("GET", client.url, client.token)
    lines = (line for line in stream.lines() if line.startswith("data:"))
    client.url += "?" + next(lines).split("?")[1]
    client.headers = {}
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    assert client.request("initialize", hello).status == 202 and "capabilities" in next(lines)
    assert [client.call("hold").status for _ in range(3)] == [202] * 3
    for _ in range(3):
        puppet.held.get(timeout=30).finish(picture(LARGE))
    eventually(lambda: client.request("ping").status == 429)
    for _ in range(3):
        next(line for line in lines if len(line) > LARGE)
    assert client.request("ping").status == 202


@only("http-modern")
def test_a_client_that_vanishes_at_any_byte_of_its_request_leaves_nothing_behind(puppet, own_rig):
    rig = own_rig()
    request = draft_call(rig.connect(), "echo")
    whole = head(request) + request.body
    for sent in range(len(whole)):
        with Crowd() as crowd:
            crowd.connect(request.url, whole[:sent])
    assert request.answer().text == "{}"
    eventually(lambda: open_connections(rig.gateway) == 0)
    assert len(puppet.calls) == len(rig.gateway.receipts()) == 1


def pour(call, piece, most):
    """Writes until the gateway hangs up or the call is ended, and no more than `most` times."""

    def write():
        with suppress(OSError):
            for _ in range(most):
                if call.ended.is_set():
                    return
                call.write(piece)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    return writer


@only("modern")
def test_an_answer_without_end_fails_its_call_at_the_size_limit(puppet, own_rig):
    client = own_rig(max_message_size="1MB").connect()
    for media_type in ["text/event-stream", "application/json"] if puppet.transport == "http" else [None]:
        sent, call = puppet.hold(client)
        call.open(content_type=media_type)
        call.write(b"data: " * (media_type == "text/event-stream") + b'{"jsonrpc": "2.0", "result": "')
        writer = pour(call, b"x" * 65536, 64)
        assert "max_message_size" in failure(sent.answer)
        writer.join()
        if puppet.transport == "stdio":
            call.write(b"\n")
        assert client.call("echo").text == "{}"


@only("http-modern")
def test_a_stream_of_nothing_but_comments_counts_as_silence(puppet, own_rig):
    sent, call = puppet.hold(own_rig(settings={"timeout": "1s"}).connect())
    with pytest.raises(OSError):
        for _ in range(600):
            call.write(b": still here\n\n")
            time.sleep(0.05)
    assert "mcpServers.tools.timeout" in failure(sent.answer)


@only("http-modern")
def test_a_flood_of_progress_to_a_client_that_is_not_reading_is_dropped_and_its_reply_is_not(puppet, own_rig):
    rig = own_rig()
    with Crowd() as crowd:
        connection = crowd.send(draft_call(rig.connect(), "hold", _meta={"progressToken": "t" * 100_000}))
        call = puppet.held.get(timeout=30)
        for step in range(500):
            call.progress(step)
        assert rig.connect().call("echo").text == "{}"
        call.finish(text("done"))
        eventually(lambda: len(rig.gateway.receipts("outcome")) == 2)
        *progress, reply = [line for line in response(connection) if line.startswith(b"data:")]
    assert 4 * MIB < sum(map(len, progress)) < 16 * MIB and b'"done"' in reply


@only("stdio-legacy")
def test_a_flood_of_large_logs_for_a_call_that_is_waiting_for_input_does_not_pile_up(puppet, own_rig):
    gateway = own_rig().gateway
    client = gateway.modern("tools", capabilities={"elicitation": {}})
    sent, call = puppet.hold(client)
    call.send(id=1, method="elicitation/create", params={"message": "Sure?", "requestedSchema": {"type": "object"}})
    assert sent.answer.result["resultType"] == "input_required"
    before = memory(gateway)
    for _ in range(100):
        call.send(method="notifications/message", params={"level": "info", "data": "x" * 2 * MIB})
    assert memory(gateway) - before < 100 * MIB
    assert client.call("echo").text == "{}"


@only("stdio-legacy")
def test_a_flood_of_questions_to_a_client_that_is_not_reading_is_refused(puppet, own_rig):
    client = own_rig().connect(capabilities={"elicitation": {}})
    assert client.call("echo").text == "{}"
    question = {"message": "Sure?", "requestedSchema": {"type": "object"}, "_meta": picture(MIB)}
    for number in range(6):
        puppet.listeners[-1].send(id=number, method="elicitation/create", params=question)
    eventually(lambda: len(puppet.heard(None)) == 2)
    assert {answer.id for answer in puppet.heard(None)} == {4, 5}
    assert "not reading" in puppet.heard(None)[0].message["error"]["message"]
    assert next(client.listen().messages())["method"] == "elicitation/create"


@only("http-legacy")
def test_a_flood_of_pings_takes_eight_connections(puppet, own_rig):
    sent, call = puppet.hold(own_rig().connect())
    take, flooded = puppet.take, threading.Event()
    puppet.take = lambda request: (take(request), flooded.wait(30))[0]
    for number in range(200):
        call.send(id=number, method="ping")
    call.finish(text("done"))
    assert sent.answer.text == "done"
    eventually(lambda: len(puppet.heard(None)) >= 8)
    time.sleep(0.3)
    assert len(puppet.heard(None)) == 8
    flooded.set()
    eventually(lambda: len(puppet.heard(None)) == 200)


@only("stdio-legacy")
def test_a_flood_of_changes_while_the_tools_are_being_listed_counts_as_one(puppet, own_rig):
    client = own_rig().connect()
    assert client.call("echo").text == "{}"
    heard, lists = (message["method"] for message in listen(client).messages()), []
    puppet.scripts["tools/list"] = lists.append

    def announce_changes_then_log(count):
        for _ in range(count):
            puppet.announce("notifications/tools/list_changed")
        puppet.listeners[-1].send(method="notifications/message", params={"level": "info", "data": "over"})

    announce_changes_then_log(1000)
    assert next(heard) == "notifications/message"
    eventually(lambda: lists)
    del puppet.scripts["tools/list"]
    lists[0].finish()
    assert [next(heard), next(heard)] == ["notifications/tools/list_changed"] * 2
    announce_changes_then_log(0)
    assert next(heard) == "notifications/message"


@only("http-modern")
def test_lists_do_not_pile_up_behind_a_server_that_hangs(puppet, own_rig, crowd):
    puppet.capabilities, lists = {"tools": {}, "prompts": {}}, []
    client = own_rig().connect(merged=True)
    puppet.scripts["prompts/list"] = lists.append
    for _ in range(3):
        for connection in [crowd.send(draft(client, "prompts/list")) for _ in range(100)]:
            assert json.load(response(connection))["result"]["prompts"] == []
    eventually(lambda: len(lists) > 256 and sum(not has_news(request.wire.connection) for request in lists) == 256)
    assert client.call("tools__echo").text == "{}"
