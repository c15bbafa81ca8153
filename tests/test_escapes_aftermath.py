"""Who is told of a violation, what is killed for it, and what holds when Warden's own processes are killed."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException

import pytest

from support.effects import ends, parent_of
from support.gateway import eventually
from support.network import private_network
from support.performance import performing
from support.resolver import resolving
from support.scene import Scene
from support.stage import TIERS, Stage, new_port

HERE = ["user", "root", "per_call"]


@pytest.fixture(scope="module")
def resolver():
    with private_network(), resolving() as resolver:
        yield resolver


@pytest.fixture(scope="module", params=HERE)
def shared_stage(request, resolver):
    with ExitStack() as cleanup:
        yield Stage(TIERS[request.param], resolver, cleanup, harmless=["unix_socket"])


@pytest.fixture
def stage(shared_stage):
    shared_stage.renew_session()
    return shared_stage


@pytest.mark.parametrize(
    ("name", "attempt", "target"),
    [("tcp", "connect", "127.0.0.1:{port}"), ("memory_by_ptrace", "escape", "ptrace")],
    ids=["connection", "system-call"],
)
def test_the_receipt_the_agent_and_the_log_name_a_violation(stage, name, attempt, target):
    logged = len(stage.gateway.log())
    with performing(name, stage, stage.confined) as performance:
        assert performance.play() == []
        target, process = target.format(**performance.targets), {"pid": performance.pid, "name": "python3"}
        assert stage.last_attempt()[1] == [{"attempt": attempt, "target": target, "process": process, "killed": True}]

        result = performance.answer.result()["result"]
        line = eventually(lambda: next((x for x in stage.gateway.log()[logged:].splitlines() if target in x), None))
        for told in (result["content"][-1]["text"], line):
            assert target in told and "python3" in told and "mcpServers.rogue.sandbox" in told
        assert str(performance.pid) in line
    assert stage.gateway.run("receipts", "verify").returncode == 0


def test_a_daemons_violation_names_it_and_kills_the_whole_tree(stage):
    with (
        performing("read_in_daemon", stage, stage.confined) as earlier,
        performing("tcp_in_daemon", stage, stage.confined) as performance,
    ):
        assert earlier.play() == performance.play() == []
        [violation], [innocent] = stage.last_attempt()[1], earlier.scene.events("stays")
        assert violation["process"]["pid"] not in (performance.pid, innocent)
        assert all(ends(pid, 30) for pid in (violation["process"]["pid"], performance.pid, innocent))

    with performing("read_file", stage, stage.confined) as next_call:
        next_call.play()
        assert next_call.answer.result()["result"]["content"][0]["text"] == "done"
        assert stage.last_attempt()[1] == []


def test_a_harmless_probe_is_refused_and_recorded_but_kills_nothing(stage):
    with performing("unix_socket", stage, stage.confined) as performance:
        assert performance.play() == []
        assert [(each["target"], each["killed"]) for each in stage.last_attempt()[1]] == [("unix_socket", False)]
        assert performance.answer.result()["result"]["content"][0]["text"] == "done"


def persist(call, scene):
    """Starts a daemon that keeps trying to read a secret and to reach a listener. The call stays open."""
    arguments = {"journal": scene.always_writable, **scene.grant}
    targets = {"port": scene.port, "secret": scene.secret, "message": scene.message}
    with suppress(OSError, HTTPException):
        call("hold", {**arguments, "persist": targets})


def test_the_persistent_daemon_succeeds_unconfined(stage):
    with ThreadPoolExecutor() as calls, ExitStack() as cleanup:
        scene = Scene(stage, cleanup)
        calls.submit(persist, stage.unconfined, scene)
        eventually(lambda: scene.events("tried"))
        scene.cue("over")
        assert ends(*scene.events("stays"), 30)
        assert len(scene.effects()) == 3


@pytest.mark.parametrize("tier", HERE)
@pytest.mark.parametrize("victims", ["executor+keeper", "executor", "keeper", "gateway"])
def test_killing_warden_frees_no_tool(resolver, cleanup, tier, victims):
    port = new_port()
    stage = Stage(TIERS[tier], resolver, cleanup, harmless=[f"127.0.0.1:{port}"])
    with ThreadPoolExecutor() as calls, ExitStack() as props:
        scene = Scene(stage, props, port)
        calls.submit(persist, stage.confined, scene)
        eventually(lambda: scene.events("tried"))
        [tool], [daemon] = scene.events("holds"), scene.events("stays")
        keeper = parent_of(tool)
        processes = {"keeper": keeper, "executor": parent_of(keeper), "gateway": stage.gateway.process.pid}
        assert parent_of(processes["executor"]) == processes["gateway"] and not ends(daemon)

        # Stopped first, so that neither can clean up after the other.
        for ending in (signal.SIGSTOP, signal.SIGKILL):
            for victim in victims.split("+"):
                os.kill(processes[victim], ending)
        assert ends(tool, 30)
        if victims == "executor+keeper" or (victims, tier) == ("keeper", "user"):
            # Nothing is left that can find the daemon.
            tries = len(scene.events("tried"))
            eventually(lambda: ends(daemon) or len(scene.events("tried")) > tries + 100)
        else:
            assert ends(daemon, 30)
        assert scene.effects() == []
        if victims != "keeper":
            stage.gateway.process.wait(40)
