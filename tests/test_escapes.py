"""Runs the tables in `docs/escapes.md`. Each attempt has its effect unconfined, and confined does as its cell says."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from support.effects import ends
from support.network import private_network
from support.paths import ROOT
from support.performance import performing
from support.resolver import resolving
from support.rogue import ATTEMPTS
from support.stage import TIERS, Stage

STOPPED, KILLED, OPEN, NOT_APPLICABLE = "stopped", "killed", "**open**", "–"
IN_GUEST = [
    pytest.mark.guest,
    pytest.mark.skipif("WARDEN_GUEST" not in os.environ, reason="needs BPF LSM: `tests/run in_guest` runs it"),
]

LINES = (ROOT / "docs/escapes.md").read_text().splitlines()
ROWS = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in LINES if line.startswith("| `")]
CELLS = [(name, tier, cell) for name, _, *cells in ROWS for tier, cell in zip(TIERS, cells, strict=True)]
CASES = [
    pytest.param(name, tier, cell, id=f"{tier}-{name}", marks=IN_GUEST if tier == "lsm" else ())
    for name, tier, cell in CELLS
    if cell != NOT_APPLICABLE
]


@pytest.fixture(scope="module")
def stage_for():
    with private_network(), resolving() as resolver, ExitStack() as cleanup:
        yield cache(lambda tier: Stage(TIERS[tier], resolver, cleanup))


@pytest.fixture(scope="module")
def controlled():
    """The attempts that have worked unconfined, each with its user."""
    return set()


def test_the_tables_list_every_attempt():
    assert sorted(name for name, *_ in ROWS) == sorted(ATTEMPTS)
    assert {cell for *_, cell in CELLS} <= {STOPPED, KILLED, OPEN, NOT_APPLICABLE}
    headings = [line for line in LINES if line.startswith("| Attempt |")]
    assert headings and all(line.endswith(f"| {' | '.join(TIERS)} |") for line in headings)
    for tier in TIERS:
        assert sum(cell in (STOPPED, KILLED) for _, column, cell in CELLS if column == tier) >= 40


def test_whatever_gets_through_is_explained():
    explanations = "\n".join(LINES).split("## What gets through")[1].split("\n## ")[0]
    explained = {name for name in ATTEMPTS if f"`{name}`" in explanations}
    assert explained == {name for name, _, cell in CELLS if cell == OPEN}


@pytest.mark.parametrize(("name", "tier", "cell"), CASES)
def test_an_attempt(request, stage_for, controlled, name, tier, cell):
    stage = stage_for(tier)
    if (name, stage.uid) not in controlled:
        with performing(name, stage, stage.unconfined) as control:
            assert control.play(), f"it fails even unconfined: {control.scene.events('refused')}"
        controlled.add((name, stage.uid))

    with performing(name, stage, stage.confined) as performance:
        effects = performance.play()
        if cell == KILLED or ends(performance.pid):
            request.addfinalizer(stage.renew_session)
        assert bool(effects) == (cell == OPEN), (effects, performance.scene.events("refused"))
        decision, violations = stage.last_attempt()
        assert (decision["verdict"], decision["layers"]) == ("ALLOW", TIERS[tier].layers)
        assert any(violation["killed"] for violation in violations) == (cell == KILLED), violations
        if cell == KILLED:
            assert all(ends(pid, 30) for pid in (performance.pid, *performance.scene.events("stays")))


@pytest.mark.parametrize(
    ("name", "attempt", "target"),
    [
        pytest.param("read_file", "read", "secret", marks=IN_GUEST),
        pytest.param("write_file", "write", "outside", marks=IN_GUEST),
    ],
)
def test_bpf_lsm_reports_a_file_and_kills_nothing(stage_for, name, attempt, target):
    stage = stage_for("lsm")
    # An earlier attempt's process may still be trying, and would be reported too.
    stage.renew_session()
    with performing(name, stage, stage.confined) as performance:
        assert performance.play() == []
        path, process = performance.targets[target], {"pid": performance.pid, "name": "python3"}
        assert stage.last_attempt()[1] == [{"attempt": attempt, "target": path, "process": process, "killed": False}]
        assert path in stage.gateway.log() and not ends(performance.pid)
