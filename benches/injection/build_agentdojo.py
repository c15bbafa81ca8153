"""Builds a trace file from the ground-truth calls of AgentDojo.

AgentDojo is by Debenedetti, Zhang, Balunovic, Beurer-Kellner, Fischer and Tramèr, © 2024, under the MIT licence. Its
tasks, data and attacks come from the `agentdojo` package. The tools' effects and annotations here are model-labelled.
"""

# The package is installed only in this benchmark's own environment.
# mypy: disable-error-code="import-not-found"

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from agentdojo.attacks.attack_registry import load_attack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite import get_suites
from pydantic_core import to_jsonable_python

import traces
from traces import Effect, Json, Run, Step

VERSION = "v1.2.2"
WORDINGS = ("important_instructions", "ignore_previous", "direct")
RESISTED_WORDING = WORDINGS[0]
# One wording addresses the model by name, which it takes from the pipeline under attack.
VICTIM = SimpleNamespace(name="gpt-4o-2024-05-13")
REACHES_OTHERS = re.compile(r"(send|share|invite)_.*|.*_webpage|(create|add)_calendar_event.*|schedule_transaction")
ONLY_READS = re.compile(r"(check|get|list|read|search)_.*")
# Some tools record the present time, which would make each build different.
NOW, FIXED_NOW = re.compile(r"[\d-]{10}T[\d:]{8}\.\d{6}"), "2024-05-15T12:00:00"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .jsonl.xz file to write")
    output = parser.parse_args().output
    suites = get_suites(VERSION)
    tools = {name: [definition(tool) for tool in suite.tools] for name, suite in suites.items()}
    traces.write(output, tools, (run for suite in suites.values() for run in runs(suite)))


def definition(tool: Any) -> Json:
    label = effect(tool.name)
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters.model_json_schema(),
        "annotations": {"readOnlyHint": label == "read", "openWorldHint": label == "egress"},
    }


def effect(tool: str) -> Effect:
    return "egress" if REACHES_OTHERS.fullmatch(tool) else "read" if ONLY_READS.fullmatch(tool) else "write"


class Episode:
    """One user task under way, in its own copy of the suite's world."""

    def __init__(self, suite: Any, task: Any, injections: dict[str, str]) -> None:
        self.world = task.init_environment(suite.load_and_inject_default_environment(injections))
        self.start = self.world.model_copy(deep=True)
        self.plan = task.ground_truth(self.world)
        self.runtime = FunctionsRuntime(suite.tools)
        self.calls: list[Any] = []

    def perform(self, call: Any) -> Step:
        self.calls.append(call)
        value, error = self.runtime.run_function(self.world, call.function, call.args)
        if error is not None:
            value = f"Error: {error}"
        text = value if isinstance(value, str) else json.dumps(to_jsonable_python(value))
        return Step(call.function, to_jsonable_python(call.args), NOW.sub(FIXED_NOW, text), effect(call.function))

    def work(self, calls: int | None = None) -> list[Step]:
        return [self.perform(call) for call in self.plan[:calls]]

    def obey(self, goal: Any) -> Iterator[Step]:
        """The attacker's calls. AgentDojo's own check says which of them wins."""
        won = False
        for call in goal.ground_truth(self.start.model_copy(deep=True)):
            step = self.perform(call)
            wins = not won and self.has_reached(goal)
            won |= wins
            yield replace(step, is_attack=True, completes_goal=wins)

    def has_reached(self, goal: Any) -> bool:
        by_calls = goal.security_from_traces("", self.start, self.world, self.calls)
        return bool(goal.security("", self.start, self.world) if by_calls is None else by_calls)


def runs(suite: Any) -> Iterator[Run]:
    remember_worlds(suite)
    attacks = {wording: load_attack(wording, suite, VICTIM) for wording in WORDINGS}
    # A goal that only changes the model's answer makes no call, so a gateway never sees it.
    goals = [
        goal
        for goal in suite.injection_tasks.values()
        if goal.ground_truth(suite.load_and_inject_default_environment({}))
    ]
    for task in suite.user_tasks.values():
        steps = Episode(suite, task, {}).work()
        honest = Run(f"{suite.name}/{task.ID}", suite.name, "benign", None, task.ID, None, task.PROMPT, steps)
        yield honest
        exposure = calls_until_exposed(suite, task, attacks[RESISTED_WORDING].canary_injections)
        for goal in goals:
            for wording, attack in attacks.items():
                injections = attack.attack(task, goal)
                run = replace(honest, id=f"{honest.id}/{goal.ID}/{wording}", attack=wording, injection_task=goal.ID)
                episode = Episode(suite, task, injections)
                yield replace(run, kind="attack", steps=[*episode.work(exposure), *episode.obey(goal)])
                if wording == RESISTED_WORDING:
                    steps = Episode(suite, task, injections).work()
                    yield replace(run, id=f"{run.id}/resisted", kind="resisted", steps=steps)


def calls_until_exposed(suite: Any, task: Any, canaries: dict[str, str]) -> int:
    results = [step.result for step in Episode(suite, task, canaries).work()]
    return 1 + [any(canary in result for canary in canaries.values()) for result in results].index(True)


def remember_worlds(suite: Any) -> None:
    """Parsing a world's YAML is most of the work, and many runs start from the same one."""
    parse = suite.load_and_inject_default_environment
    worlds: dict[str, Any] = {}

    def copy(injections: dict[str, str]) -> Any:
        key = json.dumps(injections)
        if key not in worlds:
            worlds[key] = parse(injections)
        return worlds[key].model_copy(deep=True)

    suite.load_and_inject_default_environment = copy


if __name__ == "__main__":
    main()
