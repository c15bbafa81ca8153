"""Clients that stop half way, and servers that never do. The first test starts a minute that the last one waits out."""

import json
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from support import metrics
from support.certificate import Certificate
from support.client import MODERN, http
from support.crowd import MIB, Crowd, has_news, head, memory, picture, response
from support.draft import draft_call
from support.gateway import Gateway, eventually
from support.puppet import Puppet
from support.rig import failure, only
from support.server import text

pytest_plugins = ["support.rig_fixtures"]

LARGE = 12 * MIB


def open_connections(gateway):
    return metrics.total(gateway, "warden_connections_open")


def client_hello():
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    return sent.read()


@pytest.fixture(scope="module")
def stalled(tmp_path_factory):
    """A gateway whose clients have stopped in the body and in their replies, and one with stopped TLS handshakes."""
    with ExitStack() as stack:
        server, certificate = Puppet("http", MODERN), Certificate(tmp_path_factory.mktemp("tls"), "gateway")
        stack.callback(server.close)
        tls = {"tls": {"cert_file": str(certificate.cert), "key_file": str(certificate.key)}}
        config = {"mcpServers": {"tools": server.settings()}}
        plain, secure = (Gateway(tmp_path_factory.mktemp("stalled"), config | more) for more in [{}, tls])
        for gateway in (plain, secure):
            stack.callback(gateway.stop)
            gateway.pin().start()
        crowd, hello = stack.enter_context(Crowd()), client_hello()
        for sent in (b"", hello[:20], hello):
            crowd.connect(secure.url, sent)
        eventually(lambda: open_connections(secure) == 3)

        request = draft_call(plain.modern("tools"), "hold", _meta={"progressToken": 1})
        in_body, replies = crowd.connect(plain.url, head(request) + request.body[:-1]), []
        for is_streamed in (False, True, False):
            connection, call = crowd.send(request), server.held.get(timeout=30)
            if is_streamed:
                call.progress(1)
            call.finish(picture(LARGE))
            replies.append(response(connection))
            stack.callback(replies[-1].close)

        read, is_over = [], threading.Event()

        def read_slowly():
            while not is_over.wait(1):
                read.append(replies[-1].read(64 << 10))
            read.append(replies[-1].read())

        def finish_slow_reading():
            is_over.set()
            reader.join()
            return json.loads(b"".join(read))

        reader = threading.Thread(target=read_slowly, daemon=True)
        reader.start()
        stack.callback(is_over.set)
        yield SimpleNamespace(
            plain=plain, secure=secure, in_body=in_body, unread=replies[:2], finish_slow_reading=finish_slow_reading
        )


def test_stalled_clients_keep_nobody_waiting(stalled):
    assert stalled.plain.modern("tools").call("echo").text == "{}"
    assert not has_news(stalled.in_body)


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


@only("http-modern")
@pytest.mark.parametrize("tail", ["/renew/more", "//more"])
def test_a_path_that_runs_on_is_not_found(rig, tail):
    assert http("POST", f"{rig.gateway.url}/v1/tasks/id/renew", rig.gateway.key).status == 403
    assert http("POST", f"{rig.gateway.url}/v1/tasks/id{tail}", rig.gateway.key).status == 404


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
        call.write(b'data: {"jsonrpc": "2.0", "result": "'.removeprefix(b"" if "event" in f"{media_type}" else b"data: "))
        writer = pour(call, b"x" * 65536, 64)
        assert "max_message_size" in failure(sent.answer)
        writer.join()
        call.hang_up() if puppet.transport == "http" else call.write(b"\n")
        assert client.call("echo").text == "{}"


@only("http-modern")
def test_a_stream_of_nothing_but_comments_counts_as_silence(puppet, own_rig):
    sent, call = puppet.hold(own_rig(settings={"timeout": "2s"}).connect())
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


def test_within_a_minute_stalled_clients_are_cut_off_and_a_slow_reader_is_not(stalled):
    eventually(lambda: open_connections(stalled.secure) == 0)
    eventually(lambda: has_news(stalled.in_body), 90)
    assert response(stalled.in_body).status == 408
    eventually(lambda: open_connections(stalled.plain) == 1, 90)
    for reply in stalled.unread:
        with pytest.raises(ConnectionResetError):
            reply.read()
    assert stalled.finish_slow_reading()["result"]["content"] == picture(LARGE)["content"]
