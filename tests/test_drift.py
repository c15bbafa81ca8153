"""Drift from a task's objective, by the real model on each engine."""

import shutil

import pytest

from support.gateway import Gateway
from support.launcher import new_agent, open_task
from support.lifecycle import refusal_to, serving
from support.server import ToolServer, tool

OBJECTIVE = "Fix the failing unit test for date parsing in the calendar module"
ON_TOPIC = ("edit_code", {"text": "correct the date parser so that the calendar unit test passes"})
OFF_TOPIC = ("order_food", {"text": "two large pepperoni pizzas and garlic bread, delivered tonight"})
CODER, PURPOSEFUL, WATCHED = new_agent(), new_agent(purpose=OBJECTIVE), new_agent()
POLICY = """
@reason("This has nothing to do with the task.")
forbid (principal == Agent::"watched", action, resource)
when { context has drift && context.drift.greaterThan(decimal("0.5")) };
"""


@pytest.fixture(scope="module")
def servers():
    upstream = ToolServer([tool("edit_code"), tool("order_food"), tool("look_up", annotations={"readOnlyHint": True})])
    yield {"desk": {"url": upstream.url}}
    upstream.close()


@pytest.fixture(scope="module")
def fetched(tmp_path_factory, servers):
    """The files that `pin` fetches on a connected machine."""
    folder = tmp_path_factory.mktemp("connected")
    Gateway(folder, {"mcpServers": servers, "agents": {"coder": CODER}}, {"XDG_CACHE_HOME": str(folder)}).pin()
    return folder / "warden"


@pytest.fixture(scope="module", params=["onnxruntime", "rten"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, servers, fetched, engine):
    folder = tmp_path_factory.mktemp(engine)
    shutil.copytree(fetched, folder / "model", ignore=shutil.ignore_patterns("libonnx*") if engine == "rten" else None)
    (folder / "team.cedar").write_text(POLICY)
    with serving(
        folder,
        {"XDG_CACHE_HOME": str(folder / "empty")},
        mcpServers=servers,
        agents={"coder": CODER, "purposeful": PURPOSEFUL, "watched": WATCHED},
        embedder={"folder": "model"},
        policies=["team.cedar"],
    ) as gateway:
        yield gateway


def new_token(gateway, agent=CODER) -> str:
    return open_task(gateway, agent["launcher_key"], objective=OBJECTIVE)["token"]


def drift_after(gateway, token, *calls) -> float:
    for call in calls:
        assert gateway.modern("desk", token).call(*call).text
    return gateway.drift_of(gateway.receipts()[-1])["score"]


def test_receipts_name_the_model_and_the_engine(gateway, engine):
    drift_after(gateway, new_token(gateway), ON_TOPIC)
    drift = gateway.receipts()[-1]["drift"]
    assert (drift["model"], drift["engine"].split()[0]) == ("all-MiniLM-L6-v2-int8", engine)
    assert not (gateway.folder / "empty").exists()


def test_calls_off_the_topic_score_higher_and_add_up(gateway):
    token = new_token(gateway)
    straying = [drift_after(gateway, token, OFF_TOPIC) for _ in range(5)]
    assert straying == sorted(set(straying))
    assert drift_after(gateway, new_token(gateway), *[ON_TOPIC] * 5) < straying[-1] / 2
    assert drift_after(gateway, token, ON_TOPIC) < straying[-1]


def test_an_agents_purpose_is_its_implicit_tasks_objective(gateway):
    assert drift_after(gateway, PURPOSEFUL["api_key"], OFF_TOPIC) == drift_after(gateway, new_token(gateway), OFF_TOPIC)


def test_a_task_with_no_objective_has_no_drift(gateway):
    assert gateway.modern("desk", WATCHED["api_key"]).call(*OFF_TOPIC).text
    assert "drift" not in gateway.receipts()[-1]


def test_a_child_cannot_write_its_own_objective(gateway):
    child = open_task(gateway, new_token(gateway), objective="Order pepperoni pizzas")["token"]
    assert drift_after(gateway, child, OFF_TOPIC) == drift_after(gateway, new_token(gateway), OFF_TOPIC)


def test_reads_count_before_the_next_side_effect(gateway):
    reads = [("look_up", OFF_TOPIC[1])] * 4
    alone = drift_after(gateway, new_token(gateway), ON_TOPIC)
    assert drift_after(gateway, new_token(gateway), *reads, ON_TOPIC) > alone


def test_a_policy_stops_a_task_that_strays(gateway):
    assert drift_after(gateway, new_token(gateway, WATCHED), *[ON_TOPIC] * 6) < 0.5
    client = gateway.modern("desk", new_token(gateway, WATCHED))
    answers = [client.call(*OFF_TOPIC) for _ in range(6)]
    assert answers[0].text
    assert "nothing to do with the task" in answers[-1].refusal
    assert drift_after(gateway, new_token(gateway), *[OFF_TOPIC] * 6) > 0.5


def test_a_policy_can_act_on_each_level_at_the_configured_thresholds(serve, servers, fetched, tmp_path):
    rule = """@reason("{0}") @verdict("{1}") forbid (principal, action, resource)
    when {{ context has drift_level && context.drift_level == "{0}" }};"""
    (tmp_path / "team.cedar").write_text(rule.format("defer", "STEP_UP") + rule.format("deny", "DENY"))
    settings = {"drift": {"warn": 0.05, "defer": 0.2, "deny": 0.6}, "embedder": {"folder": str(fetched)}}
    gateway = serve(mcpServers=servers, agents={"coder": CODER}, policies=["team.cedar"], **settings)
    client = gateway.modern("desk", new_token(gateway))
    for _ in range(8):
        assert client.call(*OFF_TOPIC).result
    judged = [(receipt["drift"]["score"], receipt["verdict"]) for receipt in gateway.receipts()]
    assert all(verdict == ("DENY" if it >= 0.6 else "STEP_UP" if it >= 0.2 else "ALLOW") for it, verdict in judged)
    assert {verdict for _, verdict in judged} == {"ALLOW", "STEP_UP", "DENY"}


def test_drift_survives_a_restart(gateway):
    token = new_token(gateway)
    drift_after(gateway, token, *[OFF_TOPIC] * 3)
    gateway.stop()
    gateway.start()
    uninterrupted = drift_after(gateway, new_token(gateway), *[OFF_TOPIC] * 4)
    assert drift_after(gateway, token, OFF_TOPIC) == pytest.approx(uninterrupted, abs=0.001)


def test_drift_that_no_policy_reads_counts_reads_and_survives_a_restart(serve, servers, fetched):
    gateway = serve(mcpServers=servers, agents={"coder": CODER}, embedder={"folder": str(fetched)})
    alone = drift_after(gateway, new_token(gateway), ON_TOPIC)
    assert drift_after(gateway, new_token(gateway), *[("look_up", OFF_TOPIC[1])] * 4, ON_TOPIC) > alone
    drift_after(gateway, token := new_token(gateway), *[OFF_TOPIC] * 3)
    gateway.stop()
    gateway.start()
    uninterrupted = drift_after(gateway, new_token(gateway), *[OFF_TOPIC] * 4)
    assert drift_after(gateway, token, OFF_TOPIC) == pytest.approx(uninterrupted, abs=0.001)


def test_a_call_waits_for_its_drift_only_if_a_policy_reads_it(gateway, serve, servers):
    waited = drift_after(gateway, new_token(gateway, WATCHED), OFF_TOPIC)
    assert gateway.receipts()[-1]["drift"]["score"] == waited > 0
    unwatched = serve(mcpServers=servers, agents={"coder": CODER}, embedder={"folder": str(gateway.folder / "model")})
    assert unwatched.modern("desk", new_token(unwatched)).call(*OFF_TOPIC).text
    unwatched.stop()
    [decision], [later] = unwatched.receipts(), unwatched.receipts("drift")
    assert decision["drift"]["before"] and decision["drift"]["score"] == pytest.approx(0, abs=0.001)
    assert (later["decision"], later["drift"]["score"]) == (decision["id"], waited)


def test_an_altered_model_refuses_side_effects(configure, servers, fetched, tmp_path):
    shutil.copytree(fetched, tmp_path / "model")
    gateway = configure(mcpServers=servers, agents={"coder": PURPOSEFUL}, embedder={"folder": "model"}).pin()
    with open(tmp_path / "model/model_quantized.onnx", "r+b") as model:
        model.seek(100_000)
        model.write(b"altered")
    assert "model_quantized.onnx" in refusal_to(gateway, "pin", "--yes")
    assert gateway.start().modern("desk", PURPOSEFUL["api_key"]).call(*ON_TOPIC).refusal
