"""A clock that jumps, forwards or backwards. Only the gateway's own process sees it."""

import json
import re
from contextlib import closing

import pytest

from support.gateway import eventually
from support.launcher import new_agent, open_task, works
from support.lifecycle import crash_and_restart, reload
from support.paths import TOOLS
from support.provider import Provider
from support.registry import Registry
from support.review import Desk, held, reviewers
from support.server import ECHO, ToolServer, tool

CODER = new_agent()
LIBRARY = TOOLS / "faketime/lib/faketime/libfaketimeMT.so.1"


class Clock:
    def __init__(self, file):
        assert LIBRARY.exists(), "run `tests/run install`"
        self.file = file
        self.env = {"LD_PRELOAD": str(LIBRARY), "FAKETIME_TIMESTAMP_FILE": str(file)}
        self.env |= {"FAKETIME_NO_CACHE": "1", "DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
        self.set(0)

    def set(self, days):
        self.file.with_suffix(".new").write_text(f"{days:+}d\n")
        self.file.with_suffix(".new").rename(self.file)


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


@pytest.fixture
def start(configure, host, clock, tmp_path):
    (tmp_path / "team.cedar").write_text('forbid (principal, action == Action::"desk/locked", resource);')
    upstream = host(ToolServer([ECHO, *map(tool, ["pay", "locked", "refund"])]))
    desk = {"url": upstream.url, "trust": "tool", "tools": {"refund": {"approval": "always"}}}

    def start(**config):
        config = {
            "agents": {"coder": CODER},
            "policies": ["team.cedar"],
            "stages": {"interrogation": "disabled"},
        } | config
        gateway = configure(mcpServers={"desk": desk}, **config).pin()
        gateway.key = CODER["api_key"]
        gateway.env |= clock.env
        return gateway.start()

    return start


def jump(gateway, clock, days):
    """Waits until the gateway has noticed."""
    before = gateway.log().count("the clock has jumped")
    clock.set(days)
    eventually(lambda: gateway.log().count("the clock has jumped") > before)


def seconds_to_wait(gateway):
    return int(re.search(r"try again in (\d+) s", gateway.modern("desk").call("pay").refusal)[1])


def test_no_jump_shortens_or_lengthens_a_window(start, clock):
    gateway = start(limits=[{"tools": ["desk/pay"], "max": 1, "per": "agent", "window": "1h"}])
    assert gateway.modern("desk").call("pay").text
    for days in (400, -400, 0, 400):
        clock.set(days)
        assert 3300 < seconds_to_wait(gateway) < 3700
    gateway.stop()
    assert 3300 < seconds_to_wait(gateway.start()) < 3700

    # While no gateway runs, nothing tells a jump from time that passes.
    gateway.stop()
    clock.set(0)
    assert 3300 < seconds_to_wait(gateway.start()) < 3700
    gateway.stop()
    clock.set(401)
    assert gateway.start().modern("desk").call("pay").text

    times = [receipt["time"] for receipt in gateway.receipts()]
    assert times != sorted(times) and gateway.run("receipts", "verify").returncode == 0


def test_a_jump_gives_no_trust_back_and_does_not_stop_its_recovery(start, clock):
    gateway = start()

    def score():
        return json.loads(Desk(gateway).request("GET", "agents").body)[0]["score"]

    new = score()
    assert all(gateway.modern("desk").call("locked", {"n": n}).refusal for n in range(5))
    jump(gateway, clock, 400)
    assert score() < new - 40
    gateway.stop()
    clock.set(0)
    gateway.start().stop()
    clock.set(1)
    gateway.start()
    assert score() == new


def test_what_a_jump_has_expired_stays_so_and_new_work_goes_on(start, clock):
    with closing(Provider()) as provider:
        gateway = start(jwt=[provider.entry()], reviewers=reviewers(), hold_wait="1ms")
        desk, client = Desk(gateway), gateway.modern("desk")
        task, user = open_task(gateway, CODER["launcher_key"]), {"token": provider.token("ann")}
        desk.answer(approved := held(client.call("refund")))
        assert works(gateway, task) and works(gateway, user)

        clock.set(400)
        assert not works(gateway, task) and not works(gateway, user)
        eventually(lambda: desk.hold(approved).get("status") != "approved")
        eventually(lambda: gateway.receipts("task")[-1]["event"] == "expired")
        clock.set(0)
        assert not works(gateway, task) and works(gateway, user)
        # The agent is told once that its hold has expired.
        assert client.call("refund").refusal
        desk.answer(held(client.call("refund")))
        assert client.call("refund").text and works(gateway, open_task(gateway, CODER["launcher_key"]))
        crash_and_restart(gateway)
        assert not works(gateway, task)


def test_a_jump_prunes_no_receipt(start, clock, tmp_path):
    gateway, log = start(), tmp_path / "state/receipts"
    assert gateway.modern("desk").call("echo").text
    clock.set(400)
    eventually(lambda: len(list(log.glob("*.jsonl"))) == 2)
    assert gateway.modern("desk").call("echo").text
    for days in (90, 91):
        reload(gateway, lambda days=days: gateway.configure(receipt_retention=f"{days}d"))
    gateway.stop()
    assert len(gateway.receipts()) == 2
    gateway.start()
    eventually(lambda: "pruned the receipts" in gateway.log())


def test_a_registrys_list_is_refused_only_while_the_clock_is_wrong(start, clock, tmp_path):
    registry = Registry(tmp_path / "authority")
    client = start(env=registry.env, registry=registry.settings(url=None)).modern("desk")
    for days in (400, -400):
        clock.set(days)
        assert "the registry's list cannot be used" in client.call("echo").refusal
        clock.set(0)
        assert client.call("echo").text
