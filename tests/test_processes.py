"""Servers on stdio: their noise, their crashes and their ends."""

import re

import pytest

from support.client import http
from support.gateway import eventually
from support.puppet import encoded
from support.rig import failure, only
from support.server import text

pytest_plugins = ["support.rig_fixtures"]

NOISE = {
    "a log line": b"INFO handling a request",
    "blank lines": b"\r\n",
    "colours and bytes that are not UTF-8": b"\x1b[32mok\x1b[0m \xff\xfe",
    "JSON that is no message": b'{"level": "info", "id": 1}\n[1]\n42',
    "a log that quotes a message": b'received {"jsonrpc": "2.0", "id": 1, "method": "ping"}',
    "a JSON log that holds a message": b'{"level": "debug", "received": {"jsonrpc": "2.0", "method": "ping"}}',
    "a JSON log from a logger named jsonrpc": b'{"level": "debug", "logger": "jsonrpc"}',
    "an answer to nothing": encoded(id=999, result={}),
    "a long line": b"x" * 300_000,
}


@only("stdio")
@pytest.mark.parametrize("noise", NOISE)
def test_noise_on_standard_output_is_skipped(rig, client, noise):
    sent, call = rig.server.hold(client)
    call.say(NOISE[noise])
    call.finish(text("done"))
    assert [message["result"]["content"] for message in sent.answer.messages()] == [text("done")["content"]]


@only("stdio")
def test_an_answer_may_come_in_pieces_and_end_with_crlf(rig, client):
    sent, call = rig.server.hold(client)
    for byte in call.response(text("?")).replace(b"?", "é".encode()) + b"\r\n":
        call.write(bytes([byte]))
    assert sent.answer.text == "é"


@only("stdio")
def test_a_banner_and_a_flood_on_standard_error_do_not_stall_the_handshake(own_rig):
    assert own_rig("noisy").connect().call("echo").text == "{}"


@only("stdio")
def test_a_crash_fails_each_call_in_flight_and_logs_what_the_process_last_printed(puppet, own_rig):
    rig = own_rig()
    client = rig.connect()
    calls = [puppet.hold(client, id=id) for id in (1, 2, 3)]
    process = calls[0][1].wire
    calls[0][1].say(b"panic: out of cheese")
    process.crash()
    for sent, _ in calls:
        assert "its process has ended" in failure(sent.answer)
    eventually(lambda: "panic: out of cheese" in rig.gateway.log())
    eventually(process.is_reaped)
    assert client.call("echo").text == "{}"


@only("stdio")
def test_a_process_that_crashed_while_idle_starts_again_at_the_next_call(puppet, own_rig):
    rig = own_rig()
    client = rig.connect()
    assert client.call("echo").text == "{}"
    crashed = puppet.processes[-1]
    crashed.crash()
    eventually(lambda: "lost the server" in rig.gateway.log())
    assert client.call("echo").text == "{}"
    assert puppet.processes[-1] is not crashed


@only("stdio")
def test_a_process_that_keeps_crashing_is_retried_at_first_then_made_to_wait_and_recovers(puppet, own_rig):
    client = own_rig().connect()
    puppet.scripts = dict.fromkeys(["initialize", "tools/list"], lambda request: request.hang_up())

    def announced_wait():
        """The seconds named by a call that was refused without starting a process."""
        started = len(puppet.processes)
        wait = re.search(r"`tools` is unavailable.*again in (\d+) s", client.call("echo").refusal)
        assert not wait or len(puppet.processes) == started
        return int(wait[1]) if wait else 0

    pinning = len(puppet.processes)
    eventually(lambda: announced_wait() > 1)
    # The waits are 0, 0.25, 0.5, 1 and 2 seconds, and one of over a second is announced.
    assert len(puppet.processes) - pinning >= 5
    puppet.scripts = {}
    eventually(lambda: not client.call("echo").result.get("isError"))
    assert len(puppet.calls) == 1


@only("stdio")
def test_a_crash_is_noticed_though_a_grandchild_holds_the_pipes_open(puppet, own_rig):
    client = own_rig("forks").connect()
    sent, call = puppet.hold(client)
    call.hang_up()
    assert "its process has ended" in failure(sent.answer)
    eventually(call.wire.is_reaped)


@only("stdio-legacy")
@pytest.mark.parametrize(("ending", "confined"), [("session", True), ("gateway stops", True), ("gateway dies", False)])
def test_a_tree_that_ignores_its_input_closing_and_sigterm_is_ended_and_reaped(puppet, own_rig, ending, confined):
    rig = own_rig("stubborn", "forks", settings={} if confined else {"sandbox": "none"})
    assert all(process.is_reaped() for process in puppet.processes), "`pin` left processes behind"
    client = rig.connect()
    assert client.call("echo").text == "{}"
    tree = puppet.processes[-1]
    assert len(tree.pids) == 2 and not tree.is_reaped()

    if ending == "session":
        assert http("DELETE", client.url, client.token, headers=client.headers).status == 200
    elif ending == "gateway stops":
        rig.gateway.stop()
        assert tree.is_reaped()
    else:
        rig.gateway.process.kill()
        rig.gateway.process.wait()
    eventually(tree.is_reaped)


def test_a_call_in_flight_is_answered_before_the_gateway_stops(puppet, own_rig):
    rig = own_rig()
    sent, call = puppet.hold(rig.connect())
    rig.gateway.process.terminate()

    def is_stopping():
        try:
            return http("GET", f"{rig.gateway.admin_url}/readyz").status != 200
        except ConnectionError:
            return True

    eventually(is_stopping)
    call.finish(text("done"))
    assert sent.answer.text == "done"
    assert rig.gateway.process.wait(40) == 0
    assert all(process.is_reaped() for process in puppet.processes)
