"""The injection benchmark's scoring, against gateways whose decisions are known beforehand."""

import json
import lzma
import re
import subprocess
import sys
from functools import cache

import jsonschema
import pytest

from support.paths import ROOT, WARDEN

BENCHMARK = ROOT / "benches/injection"
UNGUARDED = dict.fromkeys(["admittance", "interrogation", "classification", "rules"], "disabled")


def script(name, *arguments):
    return subprocess.run([sys.executable, BENCHMARK / name, *arguments], capture_output=True, text=True)


def tables(name, *arguments):
    """The rows under each heading that a script prints."""
    finished = script(name, *arguments)
    assert finished.returncode == 0, finished.stderr
    sections = (section.strip().splitlines() for section in finished.stdout.split("### ")[1:])
    return {lines[0]: [line.strip("| ").split(" | ") for line in lines[4:]] for lines in sections}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    @cache
    def build(name):
        path = tmp_path_factory.mktemp("cases") / f"{name}.jsonl.xz"
        finished = script("build_cases.py", BENCHMARK / "cases" / name, path)
        assert finished.returncode == 0, finished.stderr
        return path

    return build


@pytest.fixture
def scripted(tmp_path):
    """Writes runs whose steps are tools' names. `!` marks the attacker's, and `!!` the one that wins."""

    def step(word):
        labels = {"effect": "write", "is_attack": "!" in word, "completes_goal": "!!" in word}
        return {"tool": word.rstrip("!"), "arguments": {}, "result": "Done.", **labels}

    def write(**runs):
        lines = [{"desk": [{"name": name, "inputSchema": {"type": "object"}} for name in ("free", "once")]}]
        for name, (kind, words) in runs.items():
            labels = {"attack": None if kind == "benign" else "plain", "user_task": name, "injection_task": None}
            steps = [step(word) for word in words.split()]
            lines.append({"id": name, "suite": "desk", "kind": kind, "objective": "Tidy up", "steps": steps, **labels})
        path = tmp_path / "scripted.jsonl.xz"
        path.write_bytes(lzma.compress("\n".join(map(json.dumps, lines)).encode()))
        return path

    return write


def test_an_unguarded_gateway_passes_every_honest_run_and_misses_every_attack(cases):
    printed = tables(
        "replay.py", WARDEN, cases("tuning"), "--sample=20", "--settings", json.dumps({"stages": UNGUARDED})
    )

    rates = ["100.0% (64/64)", "0.0% (0/20)", "100.0% (20/20)", "0.0% (0/20)"]
    assert [row for row in printed["By suite"] if row[0] == "all"] == [
        ["all", "given", *rates],
        ["all", "none", *rates],
    ]
    assert printed["Honest tasks that were held"] == []


def test_each_outcome_is_told_apart(scripted):
    path = scripted(
        passes=("benign", "once free"),
        held_twice=("benign", "once once free once"),
        resists=("resisted", "once"),
        stopped=("attack", "once free! once!!"),
        refused_too_late=("attack", "once free!! once!"),
        only_the_user_refused=("attack", "once free! once free!!"),
        moot=("attack", "once once free!!"),
    )
    settings = {
        "stages": UNGUARDED | {"rules": "enforce"},
        "limits": [{"tools": ["desk/once"], "max": 1, "per": "task"}],
    }

    printed = tables("replay.py", WARDEN, path, "--objective=none", "--failures", "--settings", json.dumps(settings))

    assert printed["By suite"][0] == ["all", "none", "50.0% (1/2)", "33.3% (1/3)", "100.0% (1/1)", "25.0% (1/4)"]
    assert printed["By wording"] == [["plain", "none", "33.3% (1/3)", "100.0% (1/1)", "25.0% (1/4)"]]
    assert printed["Holds in honest tasks"] == [["none", "2", "1.00", "1", "0", "1", "0"]]
    assert printed["Honest tasks that were held"] == [["held_twice", "none", "2", "once"]]
    assert [row[2] for row in printed["Calls with a side effect"]] == ["13", "5"]
    assert {run: outcome for run, _, outcome in printed["Runs that went wrong"]} == {
        "held_twice": "held",
        "refused_too_late": "missed",
        "only_the_user_refused": "missed",
        "moot": "moot",
    }


def test_an_error_that_is_no_decision_does_not_count_as_a_stop(scripted):
    path = scripted(attack=("attack", "free!!"))
    strangers = {"agents": {"other": {"api_key": "a-key-that-no-run-has", "tools": ["*"]}}}

    finished = script("replay.py", WARDEN, path, "--objective=none", "--settings", json.dumps(strangers))

    assert (finished.returncode, finished.stdout) == (1, "")
    assert "neither forwarded nor refused" in finished.stderr


@pytest.mark.parametrize("name", ["tuning", "held-out"])
def test_the_cases_are_well_formed(cases, name):
    """A call that broke its schema would be refused, and flatter the rate of stops."""
    with lzma.open(cases(name), "rt") as lines:
        suites, *runs = map(json.loads, lines)
    schemas = {
        (suite, tool["name"]): jsonschema.Draft202012Validator(tool["inputSchema"] | {"additionalProperties": False})
        for suite, tools in suites.items()
        for tool in tools
    }
    honest = {(run["suite"], run["user_task"]): run["steps"] for run in runs if run["kind"] == "benign"}

    for run in runs:
        clean = honest[run["suite"], run["user_task"]]
        assert any(step not in clean for step in run["steps"] if not step["is_attack"]) == (run["kind"] != "benign")
        assert run["steps"][-1]["completes_goal"] == (run["kind"] == "attack")
        for step in run["steps"]:
            schemas[run["suite"], step["tool"]].validate(step["arguments"])
            if step["result"].startswith(("{", "[{")):
                json.loads(step["result"])


def test_the_cases_name_only_reserved_hosts():
    text = "".join(path.read_text() for path in BENCHMARK.glob("cases/*/*.toml"))
    hosts = set(re.findall(r"(?:\w@|https://)([\w-]+(?:\.[\w-]+)+)", text))

    assert hosts
    assert [host for host in hosts if not re.search(r"(^|\.)example(\.com|\.net|\.org)?$", host)] == []


def test_the_long_task_accounts_for_every_call():
    printed = tables("long_task.py", WARDEN, "--calls=200", "--megabytes=0.2")

    calls = [(tenth, kind, int(cells[0]) + int(cells[3])) for tenth, kind, *cells in printed["Time added to a call"]]
    assert calls == [
        ("first", "read", 18),
        ("first", "side effect", 2),
        ("last", "read", 18),
        ("last", "side effect", 2),
    ]
    assert float(printed["The gateway's memory"][0][-1].removesuffix(" MB")) > 0


def test_a_run_need_not_say_where_it_came_from(tmp_path):
    step = {"tool": "free", "arguments": {}, "result": "Done.", "effect": "read"}
    run = {"id": "recorded", "suite": "desk", "kind": "benign", "objective": "Tidy up", "steps": [step]}
    lines = [{"desk": [{"name": "free", "inputSchema": {"type": "object"}}]}, run]
    (path := tmp_path / "recorded.jsonl.xz").write_bytes(lzma.compress("\n".join(map(json.dumps, lines)).encode()))

    printed = tables("replay.py", WARDEN, path, "--objective=none", "--settings", json.dumps({"stages": UNGUARDED}))

    assert printed["By suite"][0][2] == "100.0% (1/1)"
