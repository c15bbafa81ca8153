"""What follows SIGTERM, as `drain` sets it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.client import MODERN, http
from support.gateway import eventually
from support.puppet import Puppet


@pytest.fixture
def draining(serve, host):
    puppet = host(Puppet("http", MODERN))
    return lambda **drain: (serve(mcpServers={"desk": {"url": puppet.url}}, drain=drain), puppet)


def test_the_delay_serves_calls_while_not_ready_and_ctrl_c_ends_it(draining):
    gateway, _ = draining(delay="1h")
    assert gateway.modern("desk").call("echo").headers["connection"] is None
    gateway.process.terminate()
    eventually(lambda: http("GET", f"{gateway.admin_url}/readyz").status == 503)
    answer = gateway.modern("desk").call("echo")
    assert answer.text and answer.headers["connection"] == "close"
    gateway.process.send_signal(signal.SIGINT)
    assert gateway.process.wait(30) == 0


def test_a_call_that_outlasts_the_timeout_has_an_unknown_outcome(draining):
    gateway, puppet = draining(timeout="100ms")
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.modern("desk").call, "hold")
        held = puppet.held.get(timeout=30)
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0
        held.ended.set()
    assert [receipt["outcome"] for receipt in gateway.receipts("outcome")] == ["unknown"]
