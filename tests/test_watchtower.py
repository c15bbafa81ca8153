"""WatchTower's signals from Warden's own events, and what a high anomaly does."""

import secrets
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.decisions import receipt_of
from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import crash_and_restart, listed, refusal_to, serving
from support.redis import Redis
from support.review import reviewers
from support.server import ToolServer
from support.watchtower import LEVELS, TOOLS, anomalies, climb, counter, desk, verdict

CODER = new_agent()
SUSPEND = '@verdict("SUSPEND") forbid (principal, action, resource) when { context.anomaly == "high" };'

upstream = shared_server(lambda: ToolServer(TOOLS))


@pytest.fixture(scope="module")
def settings(upstream):
    return {"mcpServers": {"desk": desk(upstream.url)}, "agents": {"coder": CODER}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, settings):
    with serving(tmp_path_factory.mktemp("watchtower"), **settings) as gateway:
        yield gateway


def new_task(gateway):
    return open_task(gateway, CODER["launcher_key"])


def tightened_task(gateway):
    task = new_task(gateway)
    climb(gateway, task["token"])
    eventually(lambda: anomalies(gateway, task=task["id"]))
    return task


def test_the_third_crossing_holds_a_familys_side_effects_until_it_is_cleared(gateway):
    root, bystander = new_task(gateway), new_task(gateway)
    child = open_task(gateway, root["token"])
    for level in LEVELS[:3] * 3:
        verdict(gateway, root["token"], level)
    # Events are taken in order, so the root's have been by the end of this.
    tightened_task(gateway)
    assert verdict(gateway, root["token"]) == "ALLOW"

    verdict(gateway, child["token"], "secret")
    [anomaly] = eventually(lambda: anomalies(gateway, root_task=root["id"]))
    expected = {"signal": "crossings", "severity": "high", "agent": "coder", "task": child["id"]}
    assert expected.items() <= anomaly.items() and "secret at `desk`" in anomaly["reason"]
    assert "`watchtower.crossings` is 3" in anomaly["reason"]
    refused = gateway.modern("desk", root["token"]).call("send")
    receipt = receipt_of(gateway, refused)
    assert "warden watchtower" in refused.refusal
    assert (receipt["verdict"], receipt["anomaly"], receipt["findings"][0]["cause"]) == ("STEP_UP", "high", "anomaly")
    assert verdict(gateway, root["token"], "echo") == verdict(gateway, bystander["token"]) == "ALLOW"

    crash_and_restart(gateway)
    assert verdict(gateway, child["token"]) == "STEP_UP"
    assert f"warden watchtower clear {root['id']}" in gateway.run("watchtower").stdout
    for words in ["watchtower"], ["watchtower", "list"]:
        assert root["id"] in [anomaly.get("task") for anomaly in listed(gateway, *words)]
    assert anomaly["reason"][:40] in gateway.run("receipts", "search", "--kind", "anomaly").stdout
    assert gateway.run("watchtower", "clear", root["id"]).returncode == 0
    assert gateway.receipts("clearance")[-1]["task"] == root["id"]
    assert "no anomaly stands" in refusal_to(gateway, "watchtower", "clear", root["id"])
    climb(gateway, root["token"])
    tightened_task(gateway)
    assert verdict(gateway, root["token"]) == "ALLOW"
    assert gateway.run("receipts", "verify").returncode == 0


def test_one_labelled_server_does_not_make_everyday_work_a_climb(gateway):
    task = new_task(gateway)
    card, key = "Test card: 4539 1488 0343 6467", "GITHUB_TOKEN=ghp_" + "k3Jd9sLq0ZxWv7Tn5RbYc2HgFm8PaE4uNi6O"
    client = gateway.modern("desk", task["token"])
    reads = [("internal", "notes"), ("confidential", "a customer"), ("echo", card), ("echo", key)]
    labels = [client.call(name, {"text": text}).result["_meta"]["warden/label"] for name, text in reads]
    assert [label["sensitivity"] for label in labels] == ["internal", "confidential", "confidential", "secret"]
    tightened_task(gateway)
    assert anomalies(gateway, task=task["id"]) == []


def test_a_stop_waits_for_a_slow_store_to_take_the_last_crossing(serve, settings, cleanup):
    redis = Redis()
    cleanup.callback(redis.close)
    gateway = serve(**settings, store=redis.url)
    with socket.create_connection(("127.0.0.1", redis.port)) as connection:
        task = new_task(gateway)
        climb(gateway, task["token"])
        connection.sendall(b"CLIENT PAUSE 700\r\n")
        gateway.stop()
    assert anomalies(gateway, task=task["id"], signal="crossings")
    assert verdict(gateway.start(), task["token"]) == "STEP_UP"


def test_a_task_that_closes_at_once_is_still_reported(gateway):
    task = new_task(gateway)
    climb(gateway, task["token"])
    assert close_task(gateway, CODER["launcher_key"], task["id"]) == 204
    eventually(lambda: anomalies(gateway, task=task["id"], signal="crossings"))


def test_speed_alone_is_no_anomaly_and_a_change_of_pace_only_advises(gateway):
    reader, writer = new_task(gateway), new_task(gateway)
    for task in (reader, writer):
        verdict(gateway, task["token"], "echo")
    time.sleep(5.3)
    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(lambda _: verdict(gateway, writer["token"]), range(100))) == {"ALLOW"}
        texts = [secrets.token_urlsafe(600) for _ in range(200)]
        assert set(pool.map(lambda text: verdict(gateway, reader["token"], "echo", text=text), texts)) == {"ALLOW"}
    tightened_task(gateway)
    assert [(it["signal"], it["severity"]) for it in anomalies(gateway, task=writer["id"])] == [("velocity", "low")]
    assert anomalies(gateway, task=reader["id"]) == []
    assert verdict(gateway, writer["token"]) == verdict(gateway, reader["token"]) == "ALLOW"


def test_encoded_output_after_confidential_input_is_reported_even_in_pieces(gateway):
    smuggler, writer = new_task(gateway), new_task(gateway)
    for task in (smuggler, writer):
        verdict(gateway, task["token"], "confidential")
    for _ in range(6):
        assert verdict(gateway, writer["token"], text="The figures for the quarter are attached. " * 20) == "ALLOW"
        assert verdict(gateway, smuggler["token"], text=secrets.token_hex(200)) == "ALLOW"
    [anomaly] = eventually(lambda: anomalies(gateway, task=smuggler["id"]))
    assert (anomaly["signal"], anomaly["severity"]) == ("entropy", "medium")
    assert anomalies(gateway, task=writer["id"]) == []
    assert counter(gateway, "anomalies", "entropy", "medium") >= 1
    assert all(counter(gateway, "events", plane) > 0 for plane in ("api", "data_pipeline", "token"))


def test_a_policy_can_suspend_instead_and_replay_shows_what_it_would_do(serve, settings, tmp_path):
    gateway = serve(**settings)
    task = tightened_task(gateway)
    assert verdict(gateway, task["token"], "echo") == "ALLOW"
    gateway.stop()
    (tmp_path / "team.cedar").write_text(SUSPEND)
    gateway.configure(policies=["team.cedar"])
    replayed = gateway.run("policy", "replay").stdout
    assert "Changed: 1" in replayed and "desk/echo: ALLOW → SUSPEND" in replayed
    gateway.start()
    assert verdict(gateway, new_task(gateway)["token"], "echo") == "ALLOW"
    assert verdict(gateway, task["token"], "echo") == "SUSPEND"
    assert gateway.modern("desk", task["token"]).call("echo").status == 401


def test_clearing_releases_a_call_that_is_waiting_for_review(serve, settings):
    gateway = serve(**settings, reviewers=reviewers())
    task = tightened_task(gateway)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(verdict, gateway, task["token"])
        eventually(lambda: "hold" in gateway.receipts()[-1])
        assert gateway.run("watchtower", "clear", task["id"]).returncode == 0
        assert waiting.result() == "ALLOW"


def test_observing_tightens_nothing(serve, settings):
    gateway = serve(**settings, watchtower={"mode": "observe"})
    assert verdict(gateway, tightened_task(gateway)["token"]) == "ALLOW"


def test_events_that_the_consumer_has_no_room_for_are_counted_and_their_calls_go_on(serve, settings):
    gateway = serve(**settings, watchtower={"queue": 1})
    assert {verdict(gateway, CODER["api_key"], "echo") for _ in range(20)} == {"ALLOW"}
    eventually(lambda: counter(gateway, "events") + counter(gateway, "dropped") == 40)
    assert counter(gateway, "dropped") > 0
