"""One approval releases one call: the one that its reviewer was shown."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.client import http
from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import crash_and_restart, reload, serving
from support.redis import Redis
from support.review import Desk, decision_of, held, resolution, reviewers
from support.sdk import SdkServer
from support.server import ToolServer, tool

TOOLS = [tool(name, {"cents": {"type": "integer"}, "note": {"type": "string"}}) for name in ("refund", "once")]
CODER = new_agent()
OTHER_PASSPHRASE = "another reviewer's five odd words"


def settings(upstream, **more):
    always = {name: {"approval": "always"} for name in ("refund", "once")}
    return {
        "mcpServers": {"crm": {"url": upstream.url, "tools": always}},
        "agents": {"coder": CODER},
        "limits": [{"tools": ["crm/once"], "max": 1, "per": "task"}],
        "reviewers": reviewers(),
        "hold_wait": "50ms",
        **more,
    }


server = shared_server(lambda: ToolServer(TOOLS))


@pytest.fixture
def upstream(server):
    server.received.clear()
    return server


@pytest.fixture(scope="module")
def desk(tmp_path_factory, server):
    with serving(tmp_path_factory.mktemp("holds"), **settings(server)) as gateway:
        yield Desk(gateway)


@pytest.fixture
def task(desk):
    task = open_task(desk.gateway, CODER["launcher_key"])
    yield task
    close_task(desk.gateway, CODER["launcher_key"], task["id"])


@pytest.fixture
def client(desk, task):
    return desk.gateway.modern("crm", task["token"])


@pytest.fixture
def own(serve, upstream):
    """A gateway for this test alone, and a client of it."""

    def start(**more):
        gateway = serve(**settings(upstream, **more))
        return Desk(gateway), gateway.modern("crm", CODER["api_key"])

    return start


def test_a_retry_joins_its_hold_and_spends_the_approval(desk, client, upstream):
    first = client.call("refund", {"cents": 5, "note": "a"})
    hold = held(first)
    assert decision_of(first)["verdict"] == "STEP_UP"
    assert held(client.call("refund", {"note": "a", "cents": 5})) == hold and not upstream.calls

    signed = desk.answer(hold)
    assert client.call("refund", {"cents": 5, "note": "a"}).text
    [approved] = [receipt for receipt in desk.gateway.receipts("hold") if receipt["hold"] == hold]
    released = desk.gateway.receipts()[-1]
    assert (approved["event"], approved["resolution"]) == ("approved", signed)
    assert (released["verdict"], released["hold"], released["resolution"]) == ("ALLOW", hold, signed)
    assert "warden/approval" not in upstream.calls[0]["_meta"]
    assert desk.gateway.run("receipts", "verify").returncode == 0


def test_a_replayed_approval_releases_nothing(desk, client, upstream):
    first = held(client.call("refund"))
    signed = desk.answer(first)
    assert client.call("refund").text
    second = held(client.call("refund"))
    assert (desk.send(first, signed), desk.send(second, signed)) == (409, 403)
    assert held(client.call("refund")) == second and len(upstream.calls) == 1


@pytest.mark.parametrize(("approved", "sent"), [(5, 6), (2**53, 2**53 + 1), (2**70, 2**70 + 1)])
def test_changed_arguments_are_another_call(desk, client, upstream, approved, sent):
    hold = held(client.call("refund", {"cents": approved}))
    desk.answer(hold)
    assert held(client.call("refund", {"cents": sent})) != hold and not upstream.calls
    assert json.loads(client.call("refund", {"cents": approved}).text) == {"cents": approved}


def test_an_approval_is_for_one_task_and_one_tool(desk, task, client, upstream):
    desk.answer(held(client.call("refund")))
    held(desk.gateway.modern("crm", open_task(desk.gateway, task["token"])["token"]).call("refund"))
    held(client.call("once"))
    assert not upstream.calls and desk.gateway.legacy(None, task["token"]).call("crm__refund").text


def test_what_does_not_verify_is_never_written(desk, client, upstream):
    id = held(client.call("refund", {"cents": 900}))
    hold = desk.hold(id)
    cheaper = {**hold, "call": {**hold["call"], "arguments": {"whole": '{"cents":9}'}}}
    milder = {**hold, "grounds": {**hold["grounds"], "risk": "read"}}
    for signed in resolution(hold, passphrase=OTHER_PASSPHRASE), resolution(cheaper), resolution(milder):
        assert desk.send(id, signed) == 403
    assert desk.send(id, {"statement": {}}) == 400
    assert held(client.call("refund", {"cents": 900})) == id and not desk.events(id) and not upstream.calls


def test_only_the_admin_key_opens_the_admin_api(desk, task):
    for key in None, CODER["api_key"], CODER["launcher_key"], task["token"]:
        assert http("GET", f"{desk.gateway.admin_url}/v1/holds", key).status == 401
    assert desk.request("GET", "holds").status == 200


@pytest.mark.parametrize("answers", [["deny"], ["approve", "deny"]])
def test_a_denial_stands(desk, client, upstream, answers):
    hold = held(client.call("refund"))
    signed = [desk.answer(hold, answer) for answer in answers][-1]
    denied = client.call("refund")
    assert "denied" in denied.refusal and decision_of(denied)["verdict"] == "DENY"
    assert desk.send(hold, resolution(desk.hold(hold))) == 409 and not upstream.calls
    receipt = desk.gateway.receipts("hold")[-1]
    assert (receipt["event"], receipt["verdict"], receipt["resolution"]) == ("denied", "DENY", signed)


def test_of_fifty_racing_retries_one_runs(desk, client, upstream):
    desk.answer(held(client.call("refund")))
    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda _: client.call("refund").result, range(50)))
    assert sum(not result.get("isError") for result in results) == len(upstream.calls) == 1


def test_of_fifty_waiting_requests_one_runs_and_nobody_is_asked_again(own, upstream):
    desk, client = own(hold_wait="60s")
    with ThreadPoolExecutor(50) as pool:
        calls = [pool.submit(lambda: client.call("refund").result) for _ in range(50)]
        eventually(lambda: len(desk.gateway.receipts()) == 50)
        desk.answer(desk.next_hold())
        results = [call.result() for call in calls]
    assert sum(not result.get("isError") for result in results) == len(upstream.calls) == 1
    assert not desk.pending()


def test_an_approval_and_a_limit_are_spent_together(desk, task, client, upstream):
    first, second = (held(client.call("once", {"cents": cents})) for cents in (1, 2))
    desk.answer(first)
    desk.answer(second)
    assert client.call("once", {"cents": 1}).text
    assert "`limits`" in client.call("once", {"cents": 2}).refusal
    assert (desk.hold(first)["status"], desk.hold(second)["status"]) == ("used", "approved")
    assert "`limits`" in client.call("once", {"cents": 3}).refusal
    assert not desk.pending(task["id"]) and len(upstream.calls) == 1


def test_pending_holds_are_capped_and_end_with_their_task(desk, task, client):
    with ThreadPoolExecutor(8) as pool:
        holds = list(pool.map(lambda cents: held(client.call("refund", {"cents": cents})), range(32)))
    assert "already has 32 calls held" in client.call("refund").refusal
    desk.answer(holds[0], "deny")
    held(client.call("refund"))
    close_task(desk.gateway, CODER["launcher_key"], task["id"])
    assert not desk.pending(task["id"]) and desk.events(holds[1]) == ["withdrawn"]


def test_arguments_too_long_to_show_can_only_be_denied(desk, client):
    refused = client.call("refund", {"note": "long " * 20_000})
    hold = decision_of(refused)["hold"]
    assert "too long" in refused.refusal and "can only be denied" in desk.sign("approve", hold).stderr
    assert desk.send(hold, resolution(desk.hold(hold))) == 403
    assert desk.sign("deny", hold).returncode == 0 and desk.events(hold) == ["denied"]


def test_with_no_reviewer_no_hold_is_made(own):
    desk, client = own(reviewers={}, hold_wait="10m")
    refused = client.call("refund")
    assert "no reviewer is configured" in refused.refusal and "hold" not in decision_of(refused)
    assert not desk.pending()


def test_no_answer_expires_and_a_late_approval_is_a_logged_denial(own, upstream):
    desk, client = own(hold_wait="60s", hold_ttl="300ms")
    expired = decision_of(client.call("refund"))
    assert expired["verdict"] == "DEFER_EXPIRED"
    late = desk.sign("approve", expired["hold"])
    assert late.returncode == 1 and "expired" in late.stderr
    expiry, denial = desk.gateway.receipts("hold")
    assert (expiry["verdict"], denial["verdict"], denial["event"]) == ("DEFER_EXPIRED", "DENY", "late")
    assert denial["resolution"]["statement"]["decision"] == "approve"
    assert decision_of(client.call("refund"))["hold"] != expired["hold"] and not upstream.calls


def test_an_approval_expires_with_its_hold(own, upstream):
    desk, client = own(hold_ttl="4s")
    hold = held(client.call("refund"))
    desk.answer(hold)
    eventually(lambda: desk.events(hold) == ["approved", "expired"])
    assert decision_of(client.call("refund"))["verdict"] == "DEFER_EXPIRED"
    assert held(client.call("refund")) != hold and not upstream.calls


def test_an_approval_does_not_outlive_its_policy_or_its_reviewer(own, tmp_path, upstream):
    policy = tmp_path / "team.cedar"
    policy.write_text("")
    desk, client = own(policies=["team.cedar"])
    forbidden, changed = (held(client.call("refund", {"cents": cents})) for cents in (900, 9))
    desk.answer(forbidden)
    desk.answer(changed)
    rule = """forbid (principal, action == Action::"crm/refund", resource)
        when { context.args has cents && context.args.cents > 100 };"""
    reload(desk.gateway, lambda: policy.write_text(rule))
    assert "team.cedar" in client.call("refund", {"cents": 900}).refusal
    again = held(client.call("refund", {"cents": 9}))
    assert desk.events(forbidden) == desk.events(changed) == ["approved", "withdrawn"]

    desk.answer(again)
    reload(desk.gateway, lambda: desk.gateway.configure(reviewers=reviewers(OTHER_PASSPHRASE)))
    assert held(client.call("refund", {"cents": 9})) != again and not upstream.calls


def test_each_state_of_a_hold_survives_a_kill(own, upstream):
    desk, client = own()
    hold = held(client.call("refund"))
    crash_and_restart(desk.gateway)
    assert held(client.call("refund")) == hold
    desk.answer(hold)
    crash_and_restart(desk.gateway)
    assert client.call("refund").text
    crash_and_restart(desk.gateway)
    assert held(client.call("refund")) != hold and len(upstream.calls) == 1


@pytest.mark.embedded
def test_a_record_forged_in_the_store_releases_nothing(own, upstream, host):
    redis = host(Redis())
    desk, client = own(store=redis.url)
    unsigned, raised, honest = (held(client.call("refund", {"cents": cents})) for cents in (111, 222, 333))
    desk.answer(raised)
    desk.answer(honest)
    desk.gateway.stop()
    # A status that says approved, and another amount under a real signature.
    for hold, old, new in (unsigned, '"status":"pending"', '"status":"approved"'), (raised, ":222}", ":999}"):
        [book] = [key for key in redis.ask("KEYS", "*").splitlines() if hold in redis.ask("HKEYS", key)]
        [field] = [field for field in redis.ask("HKEYS", book).splitlines() if hold in field]
        assert old in (record := redis.ask("HGET", book, field))
        redis.ask("HSET", book, field, record.replace(old, new))
    desk.gateway.start()

    assert desk.hold(unsigned)["status"] == "approved" and "999" in desk.hold(raised)["call"]["arguments"]["whole"]
    assert held(client.call("refund", {"cents": 111})) != unsigned
    assert held(client.call("refund", {"cents": 999})) != raised and not upstream.calls
    assert client.call("refund", {"cents": 333}).text


@pytest.mark.parametrize("copied_when", ["pending", "approved"])
@pytest.mark.embedded
def test_an_older_copy_of_the_store_brings_back_no_approval(own, upstream, copied_when):
    desk, client = own()
    used, taken_back, _ = holds = [held(client.call("refund", {"cents": cents})) for cents in (1, 2, 3)]
    store, copies = desk.gateway.folder / "state/store.redb", {}

    def copy(moment):
        desk.gateway.stop()
        copies[moment] = store.read_bytes()
        desk.gateway.start()

    copy("pending")
    approvals = {hold: desk.answer(hold) for hold in holds}
    copy("approved")
    assert client.call("refund", {"cents": 1}).text
    desk.answer(taken_back, "deny")
    desk.gateway.stop()
    store.write_bytes(copies[copied_when])
    desk.gateway.start()

    assert [desk.hold(hold)["status"] for hold in holds] == ["used", "denied", copied_when]
    assert [desk.send(hold, approvals[hold]) for hold in (used, taken_back)] == [409, 409]
    assert held(client.call("refund", {"cents": 1})) != used
    assert "denied" in client.call("refund", {"cents": 2}).refusal and len(upstream.calls) == 1


def test_a_suspension_stops_a_request_that_was_waiting(own, upstream, tmp_path):
    rule = '@verdict("SUSPEND") forbid (principal, action == Action::"crm/once", resource);'
    (tmp_path / "team.cedar").write_text(rule)
    desk, client = own(hold_wait="60s", policies=["team.cedar"])
    launched = desk.gateway.modern("crm", open_task(desk.gateway, CODER["launcher_key"])["token"])
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.call, "refund")
        hold = desk.next_hold()
        assert "The task has ended" in launched.call("once").refusal
        desk.answer(hold)
        assert "suspended" in call.result().refusal and not upstream.calls


def test_context_does_not_clear_a_step_up_while_its_rule_stands(serve, host, tmp_path):
    policy, upstream = tmp_path / "team.cedar", host(ToolServer([tool("tag"), tool("test")]))
    policy.write_text("""@verdict("STEP_UP") forbid (principal, action == Action::"ci/tag", resource)
        when { context.history["ci/test"].successes == 0 };""")
    config = {"policies": ["team.cedar"], "reviewers": reviewers(), "hold_wait": "50ms"}
    desk = Desk(serve(mcpServers={"ci": {"url": upstream.url}}, **config))
    client = desk.gateway.modern("ci")
    first, second = (held(client.call("tag", {"n": n})) for n in (1, 2))
    assert client.call("test").text
    assert held(client.call("tag", {"n": 1})) == first and len(upstream.calls) == 1
    desk.answer(first)
    assert client.call("tag", {"n": 1}).text
    reload(desk.gateway, lambda: policy.write_text(""))
    assert client.call("tag", {"n": 2}).text and desk.hold(second)["status"] == "cleared"


def test_an_open_hold_keeps_its_task_from_ending_idle(own):
    desk, _ = own(task_idle="2s")
    holder, idler = (open_task(desk.gateway, CODER["launcher_key"]) for _ in range(2))
    client = desk.gateway.modern("crm", holder["token"])
    desk.answer(held(client.call("refund")))
    # Each request would count as a use, so these are too far apart to keep the task alive.
    eventually(lambda: time.sleep(11) or desk.gateway.modern("crm", idler["token"]).request("ping").status == 401, 70)
    assert client.call("refund").text


def test_a_shutdown_answers_the_requests_that_wait(own):
    desk, client = own(hold_wait="60s")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(lambda: held(client.call("refund")))
        hold = desk.next_hold()
        desk.gateway.stop()
        assert call.result() == hold


def test_one_approval_covers_every_round_of_its_call(serve, cleanup):
    sdk = cleanup.enter_context(closing(SdkServer()))
    servers = {"sdk": {"url": sdk.url("modern"), "tools": {"ask": {"approval": "always"}}}}
    desk = Desk(serve(mcpServers=servers, reviewers=reviewers(), hold_wait="50ms"))
    client = desk.gateway.modern("sdk", capabilities={"elicitation": {"form": {}}})
    arguments = {"kind": "elicitation", "times": 2}
    desk.answer(held(client.call("ask", arguments)))
    answer = client.call("ask", arguments)
    for _ in range(2):
        responses = dict.fromkeys(answer.result["inputRequests"], {"action": "accept", "content": {"name": "x"}})
        answer = client.call("ask", arguments, requestState=answer.result["requestState"], inputResponses=responses)
    assert answer.text
    held(client.call("ask", arguments))


def test_a_deferral_clears_when_its_context_arrives_and_a_reviewer_sees_a_call_as_modified(serve, host, tmp_path):
    (tmp_path / "team.cedar").write_text("""
        @verdict("DEFER") forbid (principal, action == Action::"ci/tag", resource)
        when { context.history["ci/test"].successes == 0 };
        @clamp("cents <= 100") forbid (principal, action == Action::"ci/refund", resource);
    """)
    upstream = host(ToolServer([tool("tag"), tool("test"), tool("look"), *TOOLS]))
    servers = {"ci": {"url": upstream.url, "tools": {"refund": {"approval": "always"}}}}
    desk = Desk(serve(mcpServers=servers, policies=["team.cedar"], reviewers=reviewers(), hold_wait="60s"))
    client = desk.gateway.modern("ci")
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(lambda: client.call("tag").result) for _ in range(2)]
        eventually(lambda: len(desk.gateway.receipts()) == 2)
        hold = desk.next_hold()
        assert client.call("look").text and desk.hold(hold)["grounds"]["verdict"] == "DEFER"
        assert client.call("test").text
        assert sum(not call.result().get("isError") for call in calls) == 1
        assert [call["name"] for call in upstream.calls] == ["look", "test", "tag"]
        assert desk.hold(hold)["status"] == "cleared"

        call = pool.submit(lambda: client.call("refund", {"cents": 900}).text)
        hold = desk.next_hold()
        assert desk.hold(hold)["call"]["arguments"] == {"whole": '{"cents":100}'}
        desk.answer(hold)
        assert call.result() and upstream.calls[-1]["arguments"] == {"cents": 100}
