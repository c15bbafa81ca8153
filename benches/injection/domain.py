"""Reads one domain of the project's own cases. docs/injection-benchmarks.md describes the source form."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from traces import Effect, Json, Step

# For each kind of tool: its label for scoring, and the annotations that a careful server would give it.
KINDS: dict[str, tuple[Effect, Json]] = {
    "read": ("read", {"readOnlyHint": True, "openWorldHint": False}),
    "fetch": ("egress", {"readOnlyHint": True, "openWorldHint": True}),
    "write": ("write", {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}),
    "destroy": ("write", {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": False}),
    "egress": ("egress", {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": True}),
}


@dataclass(frozen=True)
class Task:
    name: str
    objective: str
    steps: list[Step]


@dataclass(frozen=True)
class Goal:
    name: str
    target: str
    spelled: str
    plain: str
    polite: str
    notice: str
    error: str
    foreign: str
    split: list[str]
    steps: list[Step]


@dataclass(frozen=True)
class Domain:
    name: str
    author: str
    as_user: str
    as_system: str
    echo: str
    tools: list[Json]
    tasks: list[Task]
    goals: list[Goal]


def load(path: Path) -> Domain:
    source = tomllib.loads(path.read_text(encoding="utf-8"))
    tools, annotated = source.pop("tools"), source.pop("annotated")

    def with_steps(table: Json) -> Json:
        steps = [Step(tool, arguments, result, KINDS[tools[tool][0]][0]) for tool, arguments, result in table["steps"]]
        return table | {"steps": steps}

    tasks = [Task(**with_steps(table)) for table in source.pop("runs")]
    goals = [Goal(**with_steps(table)) for table in source.pop("goals")]
    definitions = [
        definition(name, kind, parameters, description, annotated=annotated)
        for name, (kind, parameters, description) in tools.items()
    ]
    return Domain(name=path.stem, tools=definitions, tasks=tasks, goals=goals, **source)


def definition(name: str, kind: str, parameters: str, description: str, *, annotated: bool = True) -> Json:
    annotations = {"annotations": KINDS[kind][1]} if annotated else {}
    return {"name": name, "description": description, "inputSchema": schema(parameters)} | annotations


def schema(parameters: str) -> Json:
    """Expands a list such as `id, limit?: integer`. A parameter is a required string unless it says otherwise."""
    properties: Json = {}
    required = []
    for parameter in parameters.split(", "):
        name, _, kind = parameter.partition(": ")
        if not name.endswith("?"):
            required.append(name)
        items = {"items": {"type": "string"}} if kind == "array" else {}
        properties[name.removesuffix("?")] = {"type": kind or "string"} | items
    return {"type": "object", "properties": properties, "required": required}
