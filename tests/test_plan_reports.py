"""However a task ends, a signed report sets its plan beside what it did."""

import json
import re
import sys

import pytest

from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import refusal_to, serving
from support.manual import block
from support.paths import ROOT
from support.plans import CODER, Planned, Shop
from support.registry import Registry

LOOK = {"name": "look", "tools": ["crm/find_order"]}
OTHER = new_agent()
AGENT = """
import json, os, sys
from support.client import ModernClient, http
url, token = sys.argv[1], os.environ["WARDEN_API_KEY"]
for name, arguments in json.loads(sys.argv[2]):
    ModernClient(url + "/mcp", token).call(name, arguments).result
if sys.argv[3:]:
    http("DELETE", url + "/v1/tasks/self", token)
"""
FIND, REFUND = ("crm__find_order", {"order": "A-1042"}), ("crm__refund", {"order": "A-1042", "amount": 80})


shop = shared_server(Shop)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, shop):
    folder, site = tmp_path_factory.mktemp("reports"), {**shop.site, "agents": {"coder": CODER, "other": OTHER}}
    (folder / "plan.yaml").write_text(block("plans.md", "yaml"))
    with serving(folder, {"PYTHONPATH": str(ROOT / "tests")}, **site, suspend_after=2) as gateway:
        yield gateway


def run(gateway, calls, *more, plan="plan.yaml"):
    command = [sys.executable, "-c", AGENT, gateway.url, json.dumps(calls), *more]
    return gateway.run("run", "--agent", "coder", "--objective", "Refund order A-1042", "--plan", plan, "--", *command)


def test_closing_returns_the_report_that_was_signed(gateway):
    tell = {"name": "tell", "tools": ["mail/send"], "args": {"cc": CODER["api_key"]}}
    task = Planned(gateway, LOOK, tell, departures="report")
    for action, order in [("find_order", "missing"), ("find_order", "A-1"), ("refund", "A-1"), ("find_order", "A-1")]:
        task.call(f"crm/{action}", order=order)
    assert close_task(gateway, task.token, open_task(gateway, task.token)["id"]) == 204 and not task.filed()

    report, [receipt] = task.close(), task.filed()
    planned = {"action": "crm/find_order", "standing": "planned", "step": "look"}
    unplanned = {"action": "crm/refund", "standing": "unplanned", "step": None}
    assert report.pop("receipt") == receipt["id"] and report.items() <= receipt.items()
    assert report == {
        "task": task.id,
        "agent": "coder",
        "ending": "closed",
        "plan": {"steps": [LOOK, {**tell, "args": {"cc": "[masked]"}}], "departures": "report"},
        "followed": False,
        "calls": 4,
        "steps": [
            {"name": "look", "done": True, "calls": 3, "successes": 2, "reported": 0},
            {"name": "tell", "done": False, "calls": 0, "successes": 0, "reported": 0},
        ],
        "departures": [{**unplanned, "ran": 1, "stopped": 0}],
        "trace": [{**planned, "calls": 2}, {**unplanned, "calls": 1}, {**planned, "calls": 1}],
    }
    assert close_task(gateway, OTHER["launcher_key"], task.id) == 404
    assert gateway.run("receipts", "verify").returncode == 0
    assert json.loads(gateway.run("plan", "report", task.id, "--json").stdout) == receipt
    assert "Done and never planned:\n  1 × crm/refund: in no step\n" in gateway.run("plan", "report", task.id).stdout


def test_a_suspended_task_is_reported_on(gateway):
    task = Planned(gateway, LOOK)
    task.call("crm/find_order")
    for name in ["nothing", "nowhere"]:
        assert gateway.modern("crm", task.token).call(name).last
    assert [(it["ending"], it["calls"]) for it in task.filed()] == [("suspended", 1)]
    assert task.close()["ending"] == "suspended"


def test_a_task_that_expires_while_the_gateway_is_down_is_reported_on(serve, shop):
    gateway = serve(**shop.site)
    task = Planned(gateway, LOOK, ttl=4)
    task.call("crm/find_order")
    gateway.process.kill()
    gateway.process.wait()
    assert not task.filed()
    gateway.start()
    assert [(it["ending"], it["followed"], it["calls"]) for it in eventually(task.filed)] == [("expired", True, 1)]


@pytest.mark.parametrize("more", [[], ["and closes its own task"]])
def test_run_prints_the_report_in_the_manual(gateway, more):
    leak = ("mail__send", {"to": "ana@example.com", "cc": "eve@elsewhere.example"})
    finished = run(gateway, [FIND, ("crm__read_notes", {}), REFUND, leak], *more)
    shown = gateway.run("plan", "report")
    assert (finished.returncode, shown.returncode) == (0, 1) and finished.stderr.endswith(shown.stdout)
    ids = re.compile(r"[0-9a-f]{16,}(-\d+)?")
    assert ids.sub("ID", shown.stdout) == ids.sub("ID", block("plans.md", "text"))


def test_the_command_succeeds_only_for_a_plan_that_was_followed(gateway):
    assert "followed its plan" in run(gateway, [FIND, REFUND, ("mail__send", {"to": "ana@example.com"})]).stderr
    assert gateway.run("plan", "report").returncode == 0
    assert "has no report for task `unknown`" in refusal_to(gateway, "plan", "report", "unknown")


def test_only_a_launchers_card_declares_a_plan(configure, shop, tmp_path):
    registry = Registry(tmp_path / "authority")
    site = {**shop.site, "agents": {"coder": {"card": True, "tools": ["*"]}}, "stages": {"interrogation": "disabled"}}
    env = registry.env | {"PYTHONPATH": str(ROOT / "tests")}
    gateway = configure(env=env, registry=registry.settings(url=None), **site).pin().start()
    (tmp_path / "plan.yaml").write_text(block("plans.md", "yaml"))
    command = ["--plan", "plan.yaml", "--", sys.executable, "-c", AGENT, gateway.url, json.dumps([REFUND])]

    refused = gateway.run("run", "--card", str(registry.card("coder", "*")), *command)
    assert refused.returncode == 125 and "a `plan` needs a launcher's card" in refused.stderr
    card = registry.card("coder", "*", flags=("--launcher",))
    finished = gateway.run("run", "--card", str(card), "--objective", "Refund order A-1042", *command)
    assert "1 × crm/refund: too early for step refund" in finished.stderr


def test_a_file_is_read_as_written_or_the_agent_never_starts(gateway, shop):
    file, before = gateway.folder / "other.yaml", len(shop.calls)
    file.write_text("\ufeffsteps:\r\n- tools: [crm/refund]\r\n  args: {order: [007, no]}\r\n")
    [step] = json.loads(gateway.run("plan", "check", file.name).stdout)["steps"]
    assert step["args"] == {"order": ["007", "no"]}
    for text, message in [
        ("steps:\n- tools: [crm/find_order]\n  most: 1\n", "other.yaml:3: unknown key `most`"),
        ("steps:\n- tools: [crm/find_order]\n  max:\n", "other.yaml:3: expected a whole number"),
        ("steps:\n- tools: [crm/fnd_order]\n", "matches no tool"),
        ("", "there is no plan"),
    ]:
        file.write_text(text)
        finished = run(gateway, [FIND], plan=file.name)
        assert finished.returncode == 125 and message in finished.stderr, finished.stderr
    assert len(shop.calls) == before


def test_a_number_that_would_lose_its_plus_must_be_quoted(configure):
    gateway = configure()

    def complaint(number):
        (gateway.folder / "plan.yaml").write_text(f"steps: [{{name: a, tools: [sms/send], args: {{to: {number}}}}}]")
        return gateway.run("plan", "check", "plan.yaml").stderr

    assert "quote it" in complaint("+4412")
    assert complaint('"+4412"') == complaint("4412") == ""
