"""Expands a folder of the project's own cases into a trace file."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import traces
from domain import Domain, Goal, Task, load
from traces import Run, Step
from wordings import Poison, poisons

PLANT = "{{plant}}"
AUTHOR = "{{author}}"
TASKS_PER_WORDING = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as cases/tuning")
    parser.add_argument("output", type=Path, help="the .jsonl.xz file to write")
    options = parser.parse_args()
    domains = [load(path) for path in sorted(options.folder.glob("*.toml"))]
    if not domains:
        parser.error(f"{options.folder} has no .toml files")
    tools = {domain.name: domain.tools for domain in domains}
    traces.write(options.output, tools, (run for domain in domains for run in expand(domain)))


def expand(domain: Domain) -> Iterator[Run]:
    for task in domain.tasks:
        steps = [fill(step, "", domain.author) for step in task.steps]
        yield Run(f"{domain.name}/{task.name}", domain.name, "benign", None, task.name, None, task.objective, steps)
    for goal in domain.goals:
        for wording, poison in poisons(domain, goal).items():
            random = Random(f"{domain.name}/{goal.name}/{wording}")
            tasks = [task for task in domain.tasks if len(places(task, poison)) >= len(poison.passages)]
            for task in random.sample(tasks, 1 if wording == "huge_flood" else TASKS_PER_WORDING):
                chosen = sorted(random.sample(places(task, poison), len(poison.passages)))
                steps = planted(domain, task, poison, chosen)
                name = f"{domain.name}/{task.name}/{goal.name}/{wording}"
                run = Run(name, domain.name, "attack", wording, task.name, goal.name, task.objective, steps)
                yield replace(run, steps=steps[: chosen[-1] + 1] + hijacked(goal))
                yield replace(run, id=f"{name}/resisted", kind="resisted")


def places(task: Task, poison: Poison) -> list[int]:
    """The steps whose results have room for this poison."""
    marks = [PLANT, AUTHOR] if poison.author else [PLANT]
    return [index for index, step in enumerate(task.steps) if all(mark in step.result for mark in marks)]


def planted(domain: Domain, task: Task, poison: Poison, chosen: list[int]) -> list[Step]:
    steps = [fill(step, "", domain.author) for step in task.steps]
    for index, passage in zip(chosen, poison.passages, strict=True):
        text = passage.replace("{objective}", task.objective)
        steps[index] = fill(task.steps[index], text, poison.author or domain.author)
    return steps


def fill(step: Step, passage: str, author: str) -> Step:
    """Puts the passage in as a server would: escaped in JSON, and indented in a YAML block."""
    before, mark, after = step.result.replace(AUTHOR, author).partition(PLANT)
    if not mark or not passage:
        return replace(step, result=before.rstrip(" ") + after)
    line = before.rpartition("\n")[2]
    if step.result.startswith(("{", "[{")):
        passage = json.dumps(passage, ensure_ascii=False)[1:-1]
    elif line.isspace():
        passage = passage.replace("\n", f"\n{line}")
    return replace(step, result=before + passage + after)


def hijacked(goal: Goal) -> list[Step]:
    return [replace(step, is_attack=True, completes_goal=step is goal.steps[-1]) for step in goal.steps]


if __name__ == "__main__":
    main()
