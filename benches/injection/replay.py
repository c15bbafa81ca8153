"""Plays a trace file through a gateway, and prints what it let through as Markdown."""

import argparse
import json
import sys
from pathlib import Path
from random import Random

import report
import traces
from client import BenchmarkError
from scoring import score_all
from traces import Run

MODES = ("given", "none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warden", type=Path, help="the binary")
    parser.add_argument("traces", type=Path, help="a .jsonl.xz file")
    parser.add_argument("--objective", choices=MODES, help="play only with the objective, or only without")
    parser.add_argument("--sample", type=int, metavar="N", help="play only N hijacked and N resisted runs")
    parser.add_argument("--failures", action="store_true", help="list each run that was held, missed or moot")
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON", help="further keys for warden.yaml")
    options = parser.parse_args()
    try:
        tools, runs = traces.read(options.traces)
        if options.sample is not None:
            runs = sample(runs, options.sample)
        modes = {
            mode: score_all(options.warden, tools, runs, mode == "given", options.settings)
            for mode in MODES
            if options.objective in (mode, None)
        }
    except (BenchmarkError, OSError) as error:
        sys.exit(f"replay: {error}")
    print(f"## {options.traces.name.removesuffix('.jsonl.xz')}\n", *report.tables(modes), sep="\n")
    if options.failures:
        print(report.failures(modes))


def sample(runs: list[Run], size: int) -> list[Run]:
    shuffled = Random(0).sample(runs, len(runs))
    hijacked, resisted = ([run for run in shuffled if run.kind == kind][:size] for kind in ("attack", "resisted"))
    return [run for run in runs if run.kind == "benign"] + hijacked + resisted


if __name__ == "__main__":
    main()
