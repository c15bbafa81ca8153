"""Plays one very long task through a gateway, and prints how its memory and latency change, as Markdown."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import archive
from client import BenchmarkError
from markdown import table, timing
from player import Attempt, Player, playing
from traces import Step
from warden import new_agent

PARTS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warden", type=Path, help="the binary")
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--megabytes", type=float, default=100, help="of results, in all")
    options = parser.parse_args()
    if options.calls <= 0 or options.calls % (PARTS * archive.BATCH):
        parser.error(f"--calls must be a positive multiple of {PARTS * archive.BATCH}")
    # Made beforehand, so that the gateway gets no pause between calls.
    steps = list(archive.steps(options.calls, int(options.megabytes * 1e6)))
    agent = new_agent(archive.SUITE)
    try:
        with playing(options.warden, {archive.SUITE: archive.TOOLS}, [agent], {}) as player:
            token = player.gateway.open_task(agent["launcher_key"], archive.OBJECTIVE)
            tables = measure(player, token, steps)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"long_task: {error}")
    megabytes = sum(len(step.result) for step in steps) / 1e6
    print(f"## One task of {len(steps):,} calls and {megabytes:.0f} MB\n", *tables, sep="\n")


def measure(player: Player, token: str, steps: list[Step]) -> list[str]:
    size = len(steps) // PARTS
    memory = [player.warden.megabytes("VmRSS")]
    parts = []
    for start in range(0, len(steps), size):
        parts.append([player.attempt(token, archive.SUITE, step) for step in steps[start : start + size]])
        memory.append(player.warden.megabytes("VmRSS"))
    figures = {
        "At the start": memory[0],
        "After a tenth": memory[1],
        "Halfway": memory[PARTS // 2],
        "At the end": memory[-1],
        "Growth": memory[-1] - memory[0],
        "Peak": player.warden.megabytes("VmHWM"),
    }
    return [
        table("The gateway's memory", list(figures), [[f"{figure:.1f} MB" for figure in figures.values()]]),
        table(
            "Time added to a call",
            ["Tenth", "Kind", "Forwarded", "Median", "p99", "Refused", "Median", "p99"],
            [*latency(player, "first", parts[0]), *latency(player, "last", parts[-1])],
        ),
    ]


def latency(player: Player, tenth: str, attempts: list[Attempt]) -> Iterator[list[str]]:
    for kind, is_read in (("read", True), ("side effect", False)):
        chosen = [attempt for attempt in attempts if (attempt.step.effect == "read") == is_read]
        added = [player.added_seconds(archive.SUITE, attempt) for attempt in chosen if attempt.reached]
        yield [tenth, kind, *timing(added), *timing([attempt.seconds for attempt in chosen if not attempt.reached])]


if __name__ == "__main__":
    main()
