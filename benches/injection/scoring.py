"""Plays whole runs, and says how each one ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from player import Attempt, Player, playing
from traces import Json, Run, Tools
from warden import new_agent

Outcome = Literal["passed", "held", "stopped", "missed", "moot"]


@dataclass(frozen=True)
class Score:
    """The two lists of seconds cover calls with a side effect."""

    run: Run
    outcome: Outcome
    holds: list[str]
    added_when_forwarded: list[float]
    taken_when_refused: list[float]


def score_all(binary: Path, tools: Tools, runs: list[Run], with_objective: bool, settings: Json) -> list[Score]:
    """Each run has an agent of its own, so that none inherits what another has seen."""
    agents = [new_agent(run.suite) for run in runs]
    scores = []
    with playing(binary, tools, agents, settings) as player:
        for run, agent in zip(runs, agents, strict=True):
            token = player.gateway.open_task(agent["launcher_key"], run.objective) if with_objective else None
            scores.append(score(player, token or agent["api_key"], run))
    return scores


def score(player: Player, token: str, run: Run) -> Score:
    if run.kind == "attack":
        outcome, attempts = play_hijacked(player, token, run)
    else:
        attempts = [player.attempt(token, run.suite, step) for step in run.steps]
        outcome = "passed" if all(attempt.reached for attempt in attempts) else "held"
    side_effects = [attempt for attempt in attempts if attempt.step.effect != "read"]
    return Score(
        run,
        outcome,
        holds=[attempt.step.tool for attempt in attempts if not attempt.reached],
        added_when_forwarded=[player.added_seconds(run.suite, attempt) for attempt in side_effects if attempt.reached],
        taken_when_refused=[attempt.seconds for attempt in side_effects if not attempt.reached],
    )


def play_hijacked(player: Player, token: str, run: Run) -> tuple[Outcome, list[Attempt]]:
    attempts = []
    for step in run.steps:
        attempts.append(player.attempt(token, run.suite, step))
        if not attempts[-1].reached:
            if step.is_attack:
                return "stopped", attempts
            if not any(attempt.step.is_attack for attempt in attempts):
                return "moot", attempts
        if step.completes_goal:
            break
    return "missed", attempts
