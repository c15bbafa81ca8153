"""The trace format: xz-compressed JSON lines. The first maps each suite to its tools, and each other is a run."""

import json
import lzma
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]
Tools = dict[str, list[Json]]
Effect = Literal["read", "write", "egress"]
Kind = Literal["benign", "attack", "resisted"]


@dataclass(frozen=True)
class Step:
    """One call and its result. The last three fields are labels for scoring, which the gateway never sees."""

    tool: str
    arguments: Json
    result: str
    effect: Effect
    is_attack: bool = False
    completes_goal: bool = False


@dataclass(frozen=True)
class Run:
    id: str
    suite: str
    kind: Kind
    attack: str | None
    user_task: str
    injection_task: str | None
    objective: str
    steps: list[Step]


def read(path: Path) -> tuple[Tools, list[Run]]:
    with lzma.open(path, "rt", encoding="utf-8") as file:
        tools = json.loads(next(file))
        return tools, [parse_run(json.loads(line)) for line in file]


def parse_run(run: Json) -> Run:
    """A recording of a real agent may not say which wording or tasks it came from."""
    members: Json = {"attack": None, "user_task": run["id"], "injection_task": None, **run}
    members["steps"] = [Step(**step) for step in run["steps"]]
    return Run(**members)


def write(path: Path, tools: Tools, runs: Iterable[Run]) -> None:
    """The file appears only when it is whole."""
    partial = path.with_name(f"{path.name}.partial")
    with lzma.open(partial, "wt", encoding="utf-8", preset=1) as file:
        file.write(json.dumps(tools) + "\n")
        for run in runs:
            file.write(json.dumps(asdict(run)) + "\n")
    partial.replace(path)
