"""Producers' events: their signatures, their numbers, and the calls that explain them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.client import http
from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import crash_and_restart, refusal_to, serving
from support.redis import Redis
from support.replicas import fleet
from support.server import ToolServer
from support.watchtower import LEVELS, TOOLS, anomalies, counter, desk, outcomes, post, producer, signed, verdict

AGENTS = {"coder": new_agent(), "clerk": new_agent(), "other": new_agent()}
PLANES = "identity token saas api data_pipeline cloud model_supply_chain endpoint embedded_copilot agentic_workflow"
PRODUCERS = {
    "audit": producer(["coder", "clerk"], explained_by=["desk/send", "desk/echo", "shell/*"], slack="1s"),
    "everything": producer(["coder"], planes=PLANES.split()),
    "flooded": producer(["coder"]),
}


class Desk(ToolServer):
    """A call with the text `wait` runs until it is released."""

    has_begun, release = threading.Event(), threading.Event()

    def call(self, params):
        if params["arguments"].get("text") == "wait":
            self.has_begun.set()
            self.release.wait(60)
        return super().call(params)


upstream = shared_server(lambda: Desk(TOOLS))


@pytest.fixture(scope="module")
def settings(upstream):
    return {
        "mcpServers": {"desk": desk(upstream.url)},
        "own_tools": {"shell": {"tools": {"run": {"risk": "irreversible"}}}},
        "agents": AGENTS,
        "watchtower": {"producers": PRODUCERS},
    }


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, settings):
    with serving(tmp_path_factory.mktemp("events"), **settings) as gateway:
        yield gateway


def new_task(gateway, agent="coder"):
    return open_task(gateway, AGENTS[agent]["launcher_key"])


def plain(task, number, **members):
    """It needs no explaining."""
    return signed(number, producer="everything", task=task["id"], **members)


def test_all_ten_planes_are_taken_and_counted(gateway):
    task, planes = new_task(gateway), PLANES.split()
    assert outcomes(gateway, *(plain(task, at + 1, plane=it) for at, it in enumerate(planes))) == ["accepted"] * 10
    assert all(counter(gateway, "events", plane) >= 1 for plane in planes)
    assert anomalies(gateway, task=task["id"]) == []


def test_a_forged_event_is_reported_and_changes_nothing(gateway):
    task = new_task(gateway)
    genuine = signed(1, task=task["id"])
    forgeries = [
        signed(1, Ed25519PrivateKey.generate(), task=task["id"]),
        genuine | {"event": genuine["event"] | {"number": 2}},
        signed(1, task=task["id"], plane="identity"),
        signed(1, agent="other"),
        signed(1, producer="stranger"),
    ]
    assert [post(gateway, genuine, forgery).status for forgery in forgeries] == [403] * 5
    reports = anomalies(gateway, signal="forged_event")[-5:]
    assert [report.get("producer") for report in reports] == ["audit"] * 4 + [None]
    assert not any("task" in report or "agent" in report for report in reports)
    assert verdict(gateway, task["token"], "echo") == "ALLOW"
    assert "anomaly" not in gateway.receipts()[-1]
    assert outcomes(gateway, signed(1, task=task["id"])) == ["accepted"]


def test_forgeries_cannot_fill_the_log(gateway):
    forgery, before = signed(1, Ed25519PrivateKey.generate(), producer="flooded"), counter(gateway, "anomalies")
    assert {post(gateway, forgery).status for _ in range(40)} == {403}
    assert len(anomalies(gateway, producer="flooded")) == 10
    assert counter(gateway, "anomalies", "forged_event") >= 40 and counter(gateway, "anomalies") >= before + 40


@pytest.mark.parametrize(
    "members", [{"number": 0}, {"number": 2**64 - 1}, {"format": 2}, {"plane": "astral"}, {"task": "x"}, {"extra": 1}]
)
def test_a_malformed_event_is_refused(gateway, members):
    assert post(gateway, signed(**{"number": 1} | members)).status == 400


def test_a_batch_has_limits(gateway):
    assert post(gateway, *[signed(1)] * 257).status == 400
    assert http("POST", f"{gateway.url}/v1/events", body=b"[").status == 400
    assert http("GET", f"{gateway.url}/v1/events").status == 405


def test_replayed_and_missing_events_are_reported_also_after_a_restart(gateway):
    task = new_task(gateway)
    first = plain(task, 1)
    assert outcomes(gateway, plain(task, 3), first, plain(task, 2), plain(task, 6)) == ["accepted"] * 4
    [missing] = eventually(lambda: anomalies(gateway, task=task["id"]))
    assert (missing["signal"], missing["reason"]) == ("missing_event", "2 events have not come, from number 4 on")
    crash_and_restart(gateway)
    results = post(gateway, first, plain(task, 4)).last["results"]
    assert results == [{"outcome": "replayed", "next": 7}, {"outcome": "accepted"}]
    assert [it["signal"] for it in anomalies(gateway, task=task["id"])] == ["missing_event", "replayed_event"]
    assert outcomes(gateway, plain(open_task(gateway, task["token"]), 1)) == ["accepted"]
    assert verdict(gateway, task["token"]) == "ALLOW"


@pytest.mark.parametrize(("levels", "expected"), [(LEVELS, "STEP_UP"), (LEVELS[::-1], "ALLOW")])
def test_order_comes_from_the_numbers_and_not_from_the_clock_or_the_arrival(gateway, levels, expected):
    task = new_task(gateway)
    events = [plain(task, at + 1, sensitivity=level, ago=60 * at) for at, level in enumerate(levels)]
    assert outcomes(gateway, *events[:1:-1]) + outcomes(gateway, *events[1::-1]) == ["accepted"] * 4
    assert verdict(gateway, task["token"]) == expected


@pytest.mark.parametrize(
    ("tool", "members", "expected"),
    [
        ("echo", {}, "accepted"),
        ("send", {"writes": True}, "accepted"),
        ("echo", {"writes": True}, "unexplained"),
        ("internal", {}, "unexplained"),
        ("send", {"ago": 60}, "unexplained"),
    ],
)
def test_only_a_fitting_call_at_that_time_explains_an_event(gateway, tool, members, expected):
    task = new_task(gateway)
    assert verdict(gateway, task["token"], tool) == "ALLOW"
    assert outcomes(gateway, signed(1, task=task["id"], **members)) == [expected]
    assert verdict(gateway, task["token"]) == ("ALLOW" if expected == "accepted" else "STEP_UP")


def test_a_call_explains_for_as_long_as_it_runs_whoever_runs_it(gateway, upstream):
    through, own, ended = tasks = [new_task(gateway) for _ in range(3)]
    verdict(gateway, ended["token"])
    assert http("POST", f"{gateway.url}/v1/decide", own["token"], {"tool": "shell/run", "arguments": {}}).last[
        "allowed"
    ]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(verdict, gateway, through["token"], text="wait")
        assert upstream.has_begun.wait(60)
        time.sleep(2.5)
        found = outcomes(gateway, *(signed(1, task=task["id"], writes=True) for task in tasks))
        upstream.release.set()
    assert found == ["accepted", "accepted", "unexplained"]


def test_activity_of_a_closed_task_or_another_agents_is_reported_and_tightens_nothing(gateway):
    closed, others = new_task(gateway), new_task(gateway, "other")
    close_task(gateway, AGENTS["coder"]["launcher_key"], closed["id"])
    action = "get https://robot:hunter2hunter2@example.com/\x1b[2J"
    strays = [signed(1, task=task["id"], ago=3600, action=action) for task in (closed, others)]
    assert outcomes(gateway, *strays) == ["no_task"] * 2
    [anomaly] = anomalies(gateway, task=closed["id"])
    assert (anomaly["signal"], anomaly["severity"]) == ("unexplained_activity", "medium")
    assert "hunter2" not in anomaly["reason"] and "\x1b" not in anomaly["reason"]
    assert verdict(gateway, others["token"]) == verdict(gateway, new_task(gateway)["token"]) == "ALLOW"


def test_an_event_that_names_no_task_stands_against_all_of_its_agents(gateway):
    task = new_task(gateway, "clerk")
    assert verdict(gateway, task["token"]) == "ALLOW"
    assert outcomes(gateway, signed(1, agent="clerk"), signed(2, agent="clerk", ago=60)) == ["accepted", "unexplained"]
    crash_and_restart(gateway)
    tokens = [task["token"], new_task(gateway, "clerk")["token"], AGENTS["clerk"]["api_key"]]
    assert [verdict(gateway, token) for token in tokens] == ["STEP_UP"] * 3
    assert verdict(gateway, AGENTS["other"]["api_key"]) == "ALLOW"
    assert "warden watchtower clear --agent clerk" in gateway.run("watchtower").stdout
    assert gateway.run("watchtower", "clear", "--agent", "clerk").returncode == 0
    assert [verdict(gateway, token) for token in tokens] == ["ALLOW"] * 3


def test_any_replica_takes_any_event_and_all_tighten(settings, tmp_path, cleanup):
    redis = Redis()
    cleanup.callback(redis.close)
    one, two = cleanup.enter_context(fleet(tmp_path, 2, store=redis.url, **settings))
    climber, task = new_task(one), new_task(one)
    for replica, level in zip([one, two, one, two], LEVELS, strict=True):
        assert verdict(replica, climber["token"], level) == "ALLOW"
    eventually(lambda: anomalies(one, signal="crossings") + anomalies(two, signal="crossings"))
    assert verdict(one, climber["token"]) == verdict(two, climber["token"]) == "STEP_UP"
    assert one.run("watchtower", "clear", climber["id"]).returncode == 0
    assert verdict(two, climber["token"]) == "ALLOW"

    assert verdict(one, task["token"]) == "ALLOW"
    events = [signed(number, task=task["id"], writes=True) for number in range(1, 11)]
    with ThreadPoolExecutor(2) as pool:
        raced = zip(*pool.map(lambda replica: outcomes(replica, *events), [one, two]), strict=True)
    assert [sorted(pair) for pair in raced] == [["accepted", "replayed"]] * 10
    assert outcomes(two, signed(11, task=task["id"], ago=60)) == ["unexplained"]
    assert verdict(one, task["token"]) == "STEP_UP"

    assert verdict(one, AGENTS["clerk"]["api_key"]) == "ALLOW"
    assert outcomes(two, signed(1, agent="clerk"), signed(2, agent="clerk", ago=60)) == ["accepted", "unexplained"]
    eventually(lambda: verdict(one, AGENTS["clerk"]["api_key"]) == "STEP_UP")
    assert anomalies(one, signal="missing_event") + anomalies(two, signal="missing_event") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": "short"}, "not a producer's key"),
        ({"planes": ["clod"]}, "unknown plane"),
        ({"agents": []}, "no agent to report on"),
        ({"explained_by": ["dusk/*"]}, "unknown server"),
    ],
)
def test_a_mistake_in_a_producer_is_named(configure, settings, change, message):
    gateway = configure(**settings | {"watchtower": {"producers": {"audit": producer(["coder"]) | change}}})
    assert message in refusal_to(gateway, "pin", "--yes")
