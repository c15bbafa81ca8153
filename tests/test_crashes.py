"""`kill -9` at 200 random moments under load, of the gateway and of the executor."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest

from support.client import ModernClient
from support.effects import ends
from support.gateway import eventually
from support.lifecycle import crash_and_restart
from support.ordeal import Ordeal
from support.paths import WARDEN

KILLS = 20
SEGMENT = "state/receipts/00000000000000000001.jsonl"


def kill(ordeal, victims):
    gateway = ordeal.gateway.process
    for pid in [{"gateway": gateway.pid, "executor": ordeal.executor()}[victim] for victim in victims]:
        os.kill(pid, signal.SIGKILL)


def restart(ordeal, victims, chance):
    gateway = ordeal.gateway
    if ordeal.sidecar and "executor" in victims:
        ordeal.sidecar.communicate()
        ordeal.start_sidecar()
    if ordeal.sidecar and "gateway" not in victims:
        return
    assert gateway.process.wait(60) == (-signal.SIGKILL if "gateway" in victims else 1)
    if chance.random() < 0.2:
        # A further kill, as it recovers.
        starting = subprocess.Popen([WARDEN, "serve"], cwd=gateway.folder, stderr=subprocess.DEVNULL)
        time.sleep(chance.uniform(0, 0.1))
        starting.kill()
        starting.wait()
    gateway.start()


# Each seed has a log of its own, as all of it is verified after each kill.
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("executor", ["own", "separate"])
def test_no_kill_loses_a_receipt_repeats_a_call_resets_a_limit_or_frees_a_tool(tmp_path, cleanup, executor, seed):
    ordeal, chance = Ordeal(tmp_path, cleanup, executor == "separate"), random.Random(f"{executor} {seed}")
    plan = [["gateway"], ["gateway"], ["executor"], ["executor"], ["executor", "gateway"]] * (KILLS // 5)
    chance.shuffle(plan)
    tally, doomed = Counter(), set()
    for victims in plan:
        before = ordeal.cut_off()
        with ordeal.load():
            # With none, the kill lands as the tool's process starts.
            ordeal.await_work(chance.choice([0, *range(1, 4), *range(1, 4)]))
            doomed |= ordeal.tool_processes()
            time.sleep(chance.uniform(0, 0.03))
            kill(ordeal, victims)
        restart(ordeal, victims, chance)
        after = ordeal.cut_off()
        tally.update({f"mid-call, {server}": after[server] > before[server] for server in after})
        tally.update(
            {"mid-call": after != before, "taint tried": bool(ordeal.pages), "limit tried": bool(ordeal.spenders)}
        )
        assert ordeal.faults() == set(), victims
    print(dict(tally))
    assert min(tally.values()) > 0 and tally["mid-call"] >= KILLS // 3
    # Whatever still runs was started since the last kill.
    eventually(lambda: doomed and not doomed & ordeal.tool_processes())
    eventually(ordeal.work)
    kill(ordeal, ["executor", "gateway"])
    ordeal.gateway.process.wait()
    eventually(lambda: not ordeal.tool_processes())


def test_each_check_can_fail(tmp_path, cleanup):
    ordeal = Ordeal(tmp_path, cleanup)
    gateway, state = ordeal.gateway, tmp_path / "state"
    token = ordeal.open_task()
    gateway.stop()
    older = shutil.copytree(state, tmp_path / "older")
    gateway.start()
    ordeal.open_task = lambda: token
    ordeal.spend()
    ordeal.read()
    gateway.stop()
    shutil.copy(older / "store.redb", state)
    gateway.start()
    assert ordeal.faults() == {"limit reset", "label reset", "leak forgotten", "injection forgotten"}

    ordeal.call("local/work", token, 10_000)
    ordeal.call("local/work", token, 10_000)
    assert ModernClient(ordeal.remote.url, "none").call("read", {"number": 10_001}).text
    (tmp_path / SEGMENT).write_text((tmp_path / SEGMENT).read_text().replace("opened", "closed"))
    ordeal.spenders = [token + "x"]
    assert ordeal.faults() == {"limit reset", "ran twice", "no receipt", "log broken", "task lost"}

    kill(ordeal, ["executor", "gateway"])
    gateway.process.wait()
    eventually(lambda: not ordeal.tool_processes())
    free = subprocess.Popen(ordeal.command, env={"RECORD": ordeal.record}, stdin=subprocess.DEVNULL)
    eventually(lambda: len(ordeal.tool_processes()) == 2)
    free.kill()
    free.wait()
    [daemon] = ordeal.tool_processes()
    assert not ends(daemon, 0.2)
    os.kill(daemon, signal.SIGKILL)


def test_a_torn_last_line_is_set_aside_and_reported(tmp_path, cleanup):
    ordeal = Ordeal(tmp_path, cleanup)
    ordeal.spend()
    eventually(lambda: len(ordeal.gateway.receipts("outcome")) == 2)
    whole = (tmp_path / SEGMENT).read_bytes()
    (tmp_path / SEGMENT).write_bytes(whole + whole[:100])
    crash_and_restart(ordeal.gateway)
    [torn] = (tmp_path / "state/receipts").glob("*.torn")
    assert torn.read_bytes() == whole[:100] and torn.name in ordeal.gateway.log()
    assert (tmp_path / SEGMENT).read_bytes() == whole and ordeal.faults() == set()
