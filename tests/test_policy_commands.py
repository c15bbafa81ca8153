"""`warden policy` and `warden learn policy`."""

import json
import re

import pytest

from support.decisions import receipt_of
from support.fixtures import shared_server
from support.launcher import new_agent, open_task
from support.lifecycle import refusal_to, serving
from support.paths import ROOT
from support.review import Desk, held, reviewers
from support.server import ToolServer, tool

TEXT = {"type": "string"}
TOOLS = [
    tool("refund", {"amount": {"type": "integer"}, "password": TEXT, "note": TEXT}),
    tool("save", {"path": TEXT}),
    tool("visit", {"url": TEXT}),
    tool("unused"),
]
REFUND = 'forbid (principal, action == Action::"crm/refund", resource)'
POLICY = f"""@id("refund-cap") @verdict("STEP_UP")
{REFUND} when {{ context.args has amount && context.args.amount > 100 }};
@remove("note") {REFUND} when {{ context.args has note && context.args.note == "drop" }};
forbid (principal, action, resource) when {{ context.writes.any.contains("/etc/*") }};
"""
CALLS = [
    ("refund", {"amount": 5}),
    ("refund", {"amount": 50, "password": "x9Kq2mVz7Lp4Wn8R"}),
    ("refund", {"note": "long " * 1000, "amount": 50}),
    ("refund", {"amount": 5, "note": "drop"}),
    ("refund", {"amount": 500, "note": "\x1b[2J\u202e"}),
    ("save", {"path": "/srv/app/a/one"}),
    ("save", {"path": "/srv/app/b/two"}),
    ("visit", {"url": "https://docs.example.com/"}),
    ("missing", {}),
]


upstream = shared_server(lambda: ToolServer(TOOLS))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "team.cedar").write_text(POLICY)
    with serving(
        folder, mcpServers={"crm": {"url": upstream.url, "trust": "tool"}}, policies=["team.cedar"]
    ) as gateway:
        for name, arguments in CALLS:
            assert gateway.modern("crm").call(name, arguments).last
        yield gateway


def output(gateway, *arguments):
    finished = gateway.run(*arguments)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def replay(gateway, policy):
    (gateway.folder / "new.cedar").write_text(policy)
    return output(gateway, "policy", "replay", "--policy", "new.cedar")


def test_check_points_at_a_mistake(gateway):
    assert "The policies fit the pins" in output(gateway, "policy", "check")
    (gateway.folder / "new.cedar").write_text(POLICY.replace("args.amount", "args.amuont"))
    said = refusal_to(gateway, "policy", "check", "--policy", "new.cedar")
    assert "new.cedar:2" in said and "did you mean `amount`" in said


def test_cases_pass_and_fail(gateway):
    manual = (ROOT / "docs/policy-tools.md").read_text().split("```yaml\n")[1].split("```")[0]
    cases = manual + (
        "- {name: b, agent: coder, action: crm/refund, args: {note: drop}, verdict: MODIFY, final_args: {}}\n"
        "- {name: c, agent: coder, action: crm/save, args: {path: /srv/../etc/motd}, verdict: DENY}\n"
        "- {name: d, agent: coder, action: crm/refund, args: {note: NO}, verdict: ALLOW}\n"
    )
    (gateway.folder / "cases.yaml").write_text(cases)
    assert "All 4 cases pass" in output(gateway, "policy", "test", "cases.yaml")
    for old, new, message in [
        ("500", "5", "expected STEP_UP by refund-cap, got ALLOW"),
        ("refund-cap", "other", "got STEP_UP by team.cedar:1 (refund-cap)"),
        ("500", "'500'", "`context.args.amount` is not an integer"),
        ("{note: NO}", "{ntoe: NO}", "`crm/refund` has no argument `ntoe`"),
        ("final_args: {}", "final_args: {a: 1}", "its arguments became {}"),
        ("crm/save", "crm/svae", "no pinned action `crm/svae`"),
        ("rule:", "rlue:", "unknown key `rlue`"),
        (cases, "[]", "holds no cases"),
    ]:
        (gateway.folder / "cases.yaml").write_text(cases.replace(old, new))
        finished = gateway.run("policy", "test", "cases.yaml")
        assert finished.returncode == (1 if finished.stdout else 3) and message in finished.stdout + finished.stderr


def test_explain_names_the_rule_and_keeps_hostile_text_as_text(gateway):
    changed, held = (output(gateway, "policy", "explain", receipt["id"]) for receipt in gateway.receipts()[3:5])
    assert held.startswith("STEP_UP crm/refund") and "team.cedar:1 (refund-cap)" in held
    assert "\x1b" not in held and "\u202e" not in held
    assert re.search(r'sent +\{"amount":5,"note":"drop"\}\n +arguments +\{"amount":5\}', changed)
    assert 'outcome "ok"' in changed
    assert "there is no receipt `a-1`" in refusal_to(gateway, "policy", "explain", "a-1")


def test_replay_shows_what_changes_and_what_it_cannot_know(gateway):
    assert replay(gateway, POLICY).startswith("Changed: 0\nUndecided: 1\n")
    tighter = replay(gateway, POLICY.replace("> 100", "> 10"))
    assert "1  crm/refund: ALLOW → STEP_UP by new.cedar:1 (refund-cap)" in tighter
    assert "1  crm/refund: `context.args.amount` is masked, cut or not recorded" in tighter
    masked = replay(gateway, REFUND + 'when { context.args has password && context.args.password like "[*" };')
    assert "2  crm/refund: `context.args.password` is masked" in masked and "STEP_UP → ALLOW" in masked
    second = 'forbid (principal, action, resource) when { context.history["crm/save"].successes == 1 };'
    assert "1  crm/save: ALLOW → DENY" in replay(gateway, second)


def test_replay_does_not_take_a_cut_list_of_paths_for_the_whole(serve, upstream):
    gateway = serve(mcpServers={"crm": {"url": upstream.url, "trust": "tool"}})
    # As the first path grows, the cut falls at each place in a later one, and once between two.
    for length in range(40):
        paths = ["/a/" + "x" * (length + 1), *(f"/b/{n:030}" for n in range(300)), "/z/last"]
        assert gateway.modern("crm").call("unused", {"paths": paths}).text
    said = replay(gateway, 'forbid (principal, action, resource) when { context.writes.any.contains("/z/*") };')
    assert "Undecided: 40\n" in said


def test_replay_judges_a_call_by_the_drift_that_followed_it(serve, upstream, tmp_path):
    agent = new_agent()
    gateway = serve(mcpServers={"crm": {"url": upstream.url}}, agents={"coder": agent})
    token = open_task(gateway, agent["launcher_key"], objective="Fix the failing test for date parsing")["token"]
    assert gateway.modern("crm", token).call("refund", {"note": "two pepperoni pizzas and garlic bread"}).text
    gateway.stop()
    [decision], [later] = gateway.receipts(), gateway.receipts("drift")
    assert decision["drift"]["score"] < 0.01 < later["drift"]["score"]
    strays = REFUND + 'when { context has drift && context.drift.greaterThan(decimal("0.01")) };'
    assert "1  crm/refund: ALLOW → DENY" in replay(gateway, strays)

    [segment] = (tmp_path / "state/receipts").glob("*.jsonl")
    segment.write_text("".join(line for line in segment.read_text().splitlines(True) if '"kind":"drift"' not in line))
    assert "1  crm/refund: `context.drift` is masked, cut or not recorded" in replay(gateway, strays)


def test_a_learned_policy_permits_what_was_seen_and_no_more(gateway, serve, tmp_path):
    (tmp_path / "learned.cedar").write_text(output(gateway, "learn", "policy"))
    strict = serve(mcpServers=gateway.config["mcpServers"], policies=["learned.cedar"])
    client = strict.modern("crm")
    assert all(client.call(name, arguments).text for name, arguments in CALLS[:-1])
    for name, arguments in [("unused", {}), ("save", {"path": "/srv/other"}), ("visit", {"url": "http://example.org"})]:
        assert receipt_of(strict, client.call(name, arguments))["findings"][0]["cause"] == "policy"


def test_an_approved_call_is_changed_explained_and_learned(serve, upstream, tmp_path):
    (tmp_path / "team.cedar").write_text(POLICY)
    servers = {"crm": {"url": upstream.url}}
    gateway = serve(mcpServers=servers, policies=["team.cedar"], reviewers=reviewers(), hold_wait="1s")
    client, arguments = gateway.modern("crm"), {"amount": 500, "note": "drop"}
    Desk(gateway).answer(held(client.call("refund", arguments)))
    answer = client.call("refund", arguments)
    assert json.loads(answer.text) == {"amount": 500}
    explained = output(gateway, "policy", "explain", receipt_of(gateway, answer)["id"])
    assert explained.startswith("MODIFY") and re.search(r"released .*refund-cap", explained)
    waited = output(gateway, "policy", "explain", gateway.receipts()[0]["id"])
    assert re.findall(r"then +hold: (\w+), signed by ops", waited) == ["approved", "released"]
    assert replay(gateway, POLICY).startswith("Changed: 0\nUndecided: 0\n")
    assert 'Action::"crm/refund"' in output(gateway, "learn", "policy")


def test_calibration_counts_what_each_threshold_would_catch(serve, upstream, tmp_path):
    agent = new_agent()
    gateway = serve(mcpServers={"crm": {"url": upstream.url}}, agents={"coder": agent})
    token = open_task(gateway, agent["launcher_key"], objective="Refund the late order")["token"]
    assert gateway.modern("crm", token).call("refund", {"amount": 5}).text
    gateway.drift_of(gateway.receipts()[0])
    assert "1 calls in 1 tasks are too few" in refusal_to(gateway, "policy", "calibrate")

    [real] = gateway.receipts()
    real["drift"] = gateway.drift_of(real)
    spread = [{**real, "task": f"t{n // 50}", "drift": {**real["drift"], "score": n / 2000}} for n in range(1000)]
    elsewhere = {**real, "drift": {**real["drift"], "engine": "another", "score": 0.9}}
    ignored = [{**spread[-1], "verdict": "DENY"}, {**spread[-1], "risk": "read"}]
    (tmp_path / "copy").mkdir()
    lines = "".join(f"{json.dumps(receipt)}\n" for receipt in [elsewhere] * 300 + spread + ignored * 100)
    (tmp_path / "copy/1.jsonl").write_text(lines + '{"half a')
    proposal = output(gateway, "policy", "calibrate", "--folder", "copy")
    assert "From 1000 calls in 20 tasks" in proposal and "Left out: 300 calls" in proposal
    found = re.findall(r"(\w+): ([\d.]+) .* (\d+) calls in (\d+) tasks", proposal)
    assert found == [("warn", "0.45", "100", "2"), ("defer", "0.49", "20", "1"), ("deny", "0.50", "0", "0")]
    (tmp_path / "warden.yaml").write_text(proposal + "mcpServers: {}\nstate_dir: state\n")
    assert output(gateway, "policy", "check")
