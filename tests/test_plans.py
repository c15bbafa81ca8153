"""Calls that depart from a launcher's plan are held."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.client import http
from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import open_task, request_task
from support.lifecycle import crash_and_restart, serving
from support.manual import block
from support.own_tools import CLAUDE, OwnAgent
from support.plans import CODER, Planned, Shop
from support.review import Desk, reviewers
from support.sdk import SdkServer
from test_real_servers import FILESYSTEM
from test_rounds import CAN_ANSWER, TWICE, answering

LOOK = {"name": "look", "tools": ["crm/find_order"]}
REFUND = {"name": "refund", "tools": ["crm/refund"], "max": 2, "args": {"amount": {"max": 50, "total": 80}}}


shop = shared_server(Shop)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, shop):
    with serving(tmp_path_factory.mktemp("plans"), **shop.site) as gateway:
        yield gateway


def placement(gateway):
    return gateway.receipts()[-1].get("plan")


def test_each_kind_of_departure_is_held_and_passes_with_no_plan(gateway, shop):
    task, unplanned = Planned(gateway, LOOK, REFUND), open_task(gateway, CODER["launcher_key"])["token"]
    for action, arguments, verdict, standing in [
        ("crm/refund", {"amount": 10}, "DEFER", "early"),
        ("crm/find_order", {"order": "missing"}, "ALLOW", "planned"),
        ("crm/refund", {"amount": 10}, "DEFER", "early"),
        ("crm/find_order", {"order": "A-1"}, "ALLOW", "planned"),
        ("crm/list_customers", {}, "STEP_UP", "unplanned"),
        ("crm/refund", {"amount": 50.01}, "STEP_UP", "out_of_bounds"),
        ("crm/refund", {"amount": 50}, "ALLOW", "planned"),
        ("crm/refund", {"amount": 30.01}, "STEP_UP", "spent"),
        ("crm/refund", {"amount": 1}, "ALLOW", "planned"),
        ("crm/refund", {"amount": 1}, "STEP_UP", "spent"),
    ]:
        before = len(shop.calls)
        assert (task.call(action, **arguments), placement(gateway)["standing"]) == (verdict, standing)
        assert len(shop.calls) - before == (verdict == "ALLOW")
        assert (task.call(action, unplanned, **arguments), placement(gateway)) == ("ALLOW", None)
    refusal = gateway.modern("crm", task.token).call("refund", {"amount": 99}).refusal
    assert 'step `refund` of the task\'s plan bounds `amount` to {"max":50,"total":80}' in refusal


@pytest.mark.parametrize(("departures", "verdict"), [("deny", "DENY"), ("report", "ALLOW")])
def test_the_launcher_chooses_what_becomes_of_a_departure(gateway, departures, verdict):
    assert Planned(gateway, LOOK, departures=departures).call("crm/refund", amount=1) == verdict


def test_an_agent_cannot_write_a_plan_or_leave_one_by_delegating(gateway):
    task, wide = Planned(gateway, {**LOOK, "max": 1}), {"steps": [{"tools": ["*"]}]}
    assert [request_task(gateway, key, plan=wide).status for key in [task.token, CODER["api_key"]]] == [403, 403]
    child = open_task(gateway, task.token)["token"]
    assert task.call("crm/refund", child, amount=1) == "STEP_UP"
    assert [task.call("crm/find_order", token) for token in [child, task.token]] == ["ALLOW", "STEP_UP"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"plan": {"steps": [{"tools": ["crm/refnud"]}]}}, "`crm/refnud` matches no tool"),
        ({"plan": {"steps": [REFUND]}, "tools": ["mail/*"]}, "`crm/refund` matches no tool that this task may call"),
        ({"plan": {"steps": [{"tools": ["mail/send"], "args": {"bcc": None}}]}}, "has an argument `bcc`"),
        ({"plan": {"$serde_json::private::RawValue": "{}"}}, "which serde_json reserves"),
        ({"plan": {"steps": [LOOK], "departures": "allow"}}, "expected one of `hold`, `deny`, `report`"),
    ],
)
def test_a_mistaken_plan_opens_no_task(gateway, task, message):
    answer = request_task(gateway, CODER["launcher_key"], **task)
    assert answer.status == 400 and message in answer.error["message"]


def test_a_bound_that_is_given_twice_is_not_dropped(gateway):
    body = b'{"plan": {"steps": [{"tools": ["crm/refund"], "args": {"amount": {"max": 5}, "amount": {"min": 0}}}]}}'
    assert "appears twice" in http("POST", f"{gateway.url}/v1/tasks", CODER["launcher_key"], body).error["message"]


@pytest.mark.parametrize(("departures", "verdict"), [("hold", "STEP_UP"), ("report", "ALLOW")])
def test_racing_calls_fill_each_step_and_no_more(gateway, shop, departures, verdict):
    steps = [{**REFUND, "name": name, "after": [], "max": most} for name, most in [("few", 3), ("many", 99)]]
    task, before = Planned(gateway, *steps, departures=departures), len(shop.calls)
    with ThreadPoolExecutor(24) as pool:
        verdicts = list(pool.map(lambda _: task.call("crm/refund", amount=10), range(24)))
    assert sorted(verdicts) == ["ALLOW"] * 11 + [verdict] * 13
    assert len(shop.calls) - before == verdicts.count("ALLOW")
    [departure] = task.close()["departures"]
    assert (departure["standing"], departure["ran"] + departure["stopped"]) == ("spent", 13)


def test_progress_outlasts_a_crash(serve, shop):
    task = Planned(serve(**shop.site), LOOK, REFUND)
    assert [task.call("crm/find_order"), task.call("crm/refund", amount=50)] == ["ALLOW", "ALLOW"]
    crash_and_restart(task.gateway)
    assert [task.call("crm/refund", amount=amount) for amount in [31, 30]] == ["STEP_UP", "ALLOW"]
    assert [(run["step"], run["calls"]) for run in task.close()["trace"]] == [("look", 1), ("refund", 2)]


def test_an_early_call_waits_for_its_turn_and_a_person_can_release_a_departure(serve, shop):
    gateway = serve(**shop.site, reviewers=reviewers())
    task, desk = Planned(gateway, LOOK, REFUND), Desk(gateway)
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(task.call, "crm/refund", amount=5)
        eventually(desk.pending)
        assert [task.call("crm/find_order"), early.result()] == ["ALLOW", "ALLOW"]
        unplanned = pool.submit(task.call, "mail/send", to="ana@example.com")
        desk.answer(desk.next_hold())
        assert unplanned.result() == "ALLOW"
    report = task.close()
    fates = {departure["standing"]: (departure["ran"], departure["stopped"]) for departure in report["departures"]}
    assert (fates, report["followed"]) == ({"early": (0, 1), "unplanned": (1, 1)}, False)


def test_policy_reads_the_standing_and_its_tools_follow(serve, shop, tmp_path):
    (tmp_path / "team.cedar").write_text(block("plans.md", "cedar"))
    gateway = serve(**shop.site, policies=["team.cedar"])
    task = Planned(gateway, LOOK, departures="report")
    assert [task.call("crm/list_customers"), task.call("crm/refund", amount=1)] == ["ALLOW", "STEP_UP"]
    assert '{"standing":"unplanned"}' in gateway.run("policy", "explain", gateway.receipts()[-1]["id"]).stdout
    assert Planned(gateway, REFUND).call("crm/refund", amount=1) == "ALLOW"
    task.close()

    case = {"name": "a refund", "agent": "coder", "action": "crm/refund"}
    cases = [{**case, "verdict": "ALLOW"}, {**case, "plan": "spent", "verdict": "STEP_UP"}]
    (tmp_path / "cases.yaml").write_text(json.dumps(cases))
    assert "All 2 cases pass" in gateway.run("policy", "test", "cases.yaml").stdout
    assert "Unchanged: 3" in gateway.run("policy", "replay").stdout
    (tmp_path / "strict.cedar").write_text('forbid (principal, action, resource) when { context.plan == "unplanned" };')
    replayed = gateway.run("policy", "replay", "--policy", "strict.cedar").stdout
    assert "crm/list_customers: ALLOW → DENY" in replayed and "Unchanged: 1" in replayed


@pytest.mark.parametrize("mode", ["observe", "disabled"])
def test_with_rules_weakened_a_departure_runs_and_is_reported(serve, shop, mode):
    limits = [{"tools": ["crm/refund"], "max": 1, "per": "task"}]
    task = Planned(serve(**shop.site, stages={"rules": mode}, limits=limits), LOOK)
    assert [task.call("crm/refund", amount=1) for _ in range(2)] == ["ALLOW", "ALLOW"]
    assert [(it["action"], it["ran"]) for it in task.close()["departures"]] == [("crm/refund", 2)]


def test_a_call_of_several_rounds_counts_once(serve, host):
    gateway = serve(mcpServers=host(SdkServer()).entries(), agents={"coder": CODER})
    task = Planned(gateway, {"tools": ["modern/ask"], "max": 1})
    client = gateway.modern("modern", task.token, capabilities=CAN_ANSWER)
    answer = client.call("ask", TWICE)
    for _ in range(2):
        answer = client.call("ask", TWICE, **answering(answer.result))
    assert answer.text
    assert task.close()["steps"] == [{"name": "1", "done": True, "calls": 1, "successes": 1, "reported": 0}]


def test_tools_that_the_agent_runs_itself_follow_the_plan(serve, shop):
    gateway = serve(**shop.site, own_tools=CLAUDE)
    relative = {"steps": [{"tools": ["claude/Read"], "args": {"file_path": {"under": "src"}}}]}
    assert "must be absolute" in request_task(gateway, CODER["launcher_key"], plan=relative).error["message"]
    task = Planned(gateway, {"tools": ["claude/Bash"], "args": {"command": "make test"}, "self_reported": True}, LOOK)
    agent = OwnAgent(gateway, task.token)
    assert agent.cause("claude/Bash", {"command": "true"}) == "plan"
    for outcome, verdict in [("error", "DEFER"), ("ok", "ALLOW")]:
        receipt = agent.decide("claude/Bash", {"command": "make test"})["receipt"]
        assert agent.report(receipt, outcome=outcome).status == 200
        assert task.call("crm/find_order") == verdict
    assert task.close()["steps"][0] == {"name": "1", "done": True, "calls": 2, "successes": 0, "reported": 1}
    assert "1 of 2 succeeded, 1 on the agent's word alone" in gateway.run("plan", "report").stdout


def test_the_agents_word_opens_no_step_unless_the_launcher_takes_it(serve, shop):
    gateway, test = serve(**shop.site, own_tools=CLAUDE), {"name": "test", "tools": ["claude/Bash"]}
    for steps in [test], [{**test, "min": 0}, {**REFUND, "after": ["test"]}]:
        refused = request_task(gateway, CODER["launcher_key"], plan={"steps": steps})
        assert refused.status == 400 and "add `self_reported: true`" in refused.error["message"]

    task = Planned(gateway, {**test, "min": 0}, {"tools": ["claude/Read", "crm/find_order"]}, REFUND)
    OwnAgent(gateway, task.token).run("claude/Bash", {"command": "make test"})
    OwnAgent(gateway, task.token).run("claude/Read", {"file_path": "/work/order"})
    verdicts = [task.call("crm/refund", amount=1), task.call("crm/find_order"), task.call("crm/refund", amount=1)]
    assert verdicts == ["DEFER", "ALLOW", "ALLOW"]


def test_a_bound_is_not_passed_by_another_spelling_of_its_key(gateway):
    task = Planned(gateway, {"tools": ["mail/send"], "args": {"cc": None}})
    assert [task.call("mail/send", **{key: "eve@example.com"}) for key in ["to", "CC"]] == ["ALLOW", "DENY"]


def test_a_link_does_not_lead_out_of_a_planned_folder(serve, tmp_path):
    work = tmp_path / "work"
    (work / "src").mkdir(parents=True)
    (work / "src/door").symlink_to(work)
    files = {"command": "npx", "args": ["-y", FILESYSTEM, str(work)], "sandbox": {"write": [str(work)]}}
    gateway = serve(mcpServers={"files": files}, agents={"coder": CODER})
    step = {"tools": ["files/write_file"], "args": {"path": {"under": "src"}}}
    task, paths = Planned(gateway, step), ["src/a", str(work / "src/b"), "src/../c", "src/door/d"]
    verdicts = [task.call("files/write_file", path=path, content="new") for path in paths]
    assert verdicts == ["ALLOW", "ALLOW", "STEP_UP", "STEP_UP"] and not (work / "d").exists()
    Planned(gateway, step, departures="report").call("files/write_file", path="src/door/d", content="new")
    assert (work / "d").exists()
