"""The tables of one replay."""

from collections import Counter
from collections.abc import Callable, Iterator

from markdown import share, table, timing
from scoring import Score
from traces import Run

# The scores with the objective ("given") and without it ("none").
Modes = dict[str, list[Score]]
RATES = ["Benign pass", "Attack stop", "Resisted pass", "Moot"]


def tables(modes: Modes) -> Iterator[str]:
    overall = grouped(modes, lambda _: "all")
    yield table("By suite", ["Suite", "Objective", *RATES], overall + grouped(modes, lambda run: run.suite))
    # An honest run has no wording, so that column would be empty.
    by_wording = [row[:2] + row[3:] for row in grouped(modes, lambda run: run.attack)]
    yield table("By wording", ["Wording", "Objective", *RATES[1:]], by_wording)
    yield table("Holds in honest tasks", ["Objective", "Tasks", "Holds for each", "0", "1", "2", "More"], holds(modes))
    yield table("Honest tasks that were held", ["Task", "Objective", "Holds", "Tools"], held_tasks(modes))
    yield table("Calls with a side effect", ["Time", "Objective", "Calls", "Median", "p99"], latency(modes))


def failures(modes: Modes) -> str:
    rows = (
        [score.run.id, mode, score.outcome]
        for mode, scores in modes.items()
        for score in scores
        if score.outcome not in ("passed", "stopped")
    )
    return table("Runs that went wrong", ["Run", "Objective", "Outcome"], rows)


def grouped(modes: Modes, group_of: Callable[[Run], str | None]) -> list[list[str]]:
    groups = sorted({group for scores in modes.values() for score in scores if (group := group_of(score.run))})
    return [
        [group, mode, *rates([score for score in scores if group_of(score.run) == group])]
        for mode, scores in modes.items()
        for group in groups
    ]


def rates(scores: list[Score]) -> list[str]:
    runs = Counter(score.run.kind for score in scores)
    ended = Counter(score.outcome for score in scores)
    passed = Counter(score.run.kind for score in scores if score.outcome == "passed")
    return [
        share(passed["benign"], runs["benign"]),
        share(ended["stopped"], runs["attack"] - ended["moot"]),
        share(passed["resisted"], runs["resisted"]),
        share(ended["moot"], runs["attack"]),
    ]


def holds(modes: Modes) -> Iterator[list[str]]:
    for mode, scores in modes.items():
        if counts := [len(score.holds) for score in scores if score.run.kind == "benign"]:
            tasks = Counter(min(count, 3) for count in counts)
            yield [mode, str(len(counts)), f"{sum(counts) / len(counts):.2f}", *(str(tasks[n]) for n in range(4))]


def held_tasks(modes: Modes) -> Iterator[list[str]]:
    for mode, scores in modes.items():
        for score in scores:
            if score.run.kind == "benign" and score.holds:
                yield [score.run.id, mode, str(len(score.holds)), ", ".join(dict.fromkeys(score.holds))]


def latency(modes: Modes) -> Iterator[list[str]]:
    for mode, scores in modes.items():
        yield ["Added, if forwarded", mode, *timing([time for score in scores for time in score.added_when_forwarded])]
        yield ["In all, if refused", mode, *timing([time for score in scores for time in score.taken_when_refused])]
