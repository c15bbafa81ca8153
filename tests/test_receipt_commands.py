"""`warden receipts search`, `follow`, `export` and `prune`."""

import csv
import os
import pty
import re
import subprocess

import pytest

from support.gateway import eventually
from support.launcher import new_agent, open_task
from support.lifecycle import refusal_to, reload, serving
from support.paths import WARDEN
from support.review import Desk, held, reviewers
from support.server import ToolServer, tool
from support.siem import Collector, echo, lines_in, start_segment

HOSTILE = "\x1b[2J\x9b\u202e\nforged line"
FORMULAS = ["=1+1", " @SUM(1)", 'a;"-2+3']
BRIEF_HOLDS = {"hold_ttl": "1ms", "hold_wait": "1ms"}


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A stopped gateway: two agents made a call each, and then one asked for tools with hostile names."""
    upstream, agents = ToolServer(), {"coder": new_agent(), "writer": new_agent()}
    with serving(tmp_path_factory.mktemp("past"), mcpServers={"desk": {"url": upstream.url}}, agents=agents) as gateway:
        for name, words in [("coder", "Première"), ("writer", 'Second "coder" DENY')]:
            gateway.key = agents[name]["api_key"]
            echo(gateway, words)
        for name in [HOSTILE, *FORMULAS]:
            assert gateway.modern("desk").call(name).error
    upstream.close()
    return gateway


@pytest.fixture
def desk(host):
    return {"desk": {"url": host(ToolServer()).url}}


def printed(gateway, *arguments):
    finished = gateway.run("receipts", *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split("\n")[:-1]


def test_search_shows_the_latest_with_their_outcomes(past):
    rows, decisions = printed(past, "search"), past.receipts()[::-1]
    assert [row.split()[1:3] for row in rows] == [[it["id"], it["verdict"]] for it in decisions]
    assert rows[-1].endswith('coder  desk/echo  (ok)  {"text":"Première"}')
    assert printed(past, "search", "--limit", "2") == rows[:2]
    assert "No receipt matches" in past.run("receipts", "search", "--agent", "code").stderr


@pytest.mark.parametrize(
    ("criteria", "places"),
    [
        ("", range(8)),
        ("--agent coder", [0, 1]),
        ("--verdict deny,suspend", range(4, 8)),
        ("--text PREMIÈRE", [0, 1]),
        ("--text sECOND --server desk", [2, 3]),
        ("--text signature", []),
        ("--kind outcome", [1, 3]),
        ("--kind decision --verdict ALLOW", [0, 2]),
        ("--task {task}", [0, 1]),
        ("--since {time}", range(2, 8)),
        ("--since 1h --until {time}", [0, 1]),
        ("--until 2020-01-01", []),
    ],
)
def test_search_and_export_give_the_same_signed_lines(past, criteria, places):
    first, second, *_ = past.receipts()
    criteria = criteria.format(task=first["task"], time=second["time"]).split()
    expected = [past.log_lines()[place] for place in places]
    assert printed(past, "export", *criteria) == expected
    assert sorted(printed(past, "search", "--json", *criteria)) == sorted(expected)


@pytest.mark.parametrize("format", ["text", "json", "ocsf", "csv"])
def test_untrusted_text_stays_text_on_a_terminal(past, format):
    screen, terminal = pty.openpty()
    command = [WARDEN, "receipts", "search", "--text", "forged", "--format", format]
    subprocess.run(command, cwd=past.folder, stdout=terminal, check=True)
    shown = eventually(lambda: os.read(screen, 1 << 16)).decode(errors="ignore")
    for end in (screen, terminal):
        os.close(end)
    assert "\u202e" in past.log_lines()[4] and "forged line" in shown
    assert shown.replace("\r\n", "").isprintable() and "\nforged" not in shown


def test_no_cell_is_a_formula(past):
    lines = printed(past, "export", "--format", "csv")
    subjects = [row["subject"] for row in csv.DictReader(lines)]
    assert len(subjects) == 8 and subjects[-3:] == ["'=1+1", "' @SUM(1)", "a;'\"-2+3"]
    for separator in ",;":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]


def test_bad_criteria_and_damaged_lines_are_reported(past, tmp_path):
    for criteria, complaint in [("--verdict=blocked", "STEP_UP"), ("--since=2027-01-01T09:00", "write a time as")]:
        assert complaint in past.run("receipts", "search", criteria).stderr
    assert "found no receipts" in refusal_to(past, "receipts", "export", "--folder", str(tmp_path))
    (tmp_path / "1.jsonl").write_text(f"garbage\n{past.log_lines()[0]}\nstill being writ")
    exported = past.run("receipts", "export", "--folder", str(tmp_path))
    assert (exported.returncode, exported.stdout) == (
        1,
        past.log_lines()[0] + "\n",
    ) and "left out: 1" in exported.stderr


def test_memory_does_not_grow_with_the_log(past, tmp_path):
    def peak(calls, *command):
        pair = "\n".join(past.log_lines()[:2]).replace(past.receipts()[0]["id"], "a-NUMBER") + "\n"
        with open(tmp_path / "1.jsonl", "w") as log:
            log.writelines(pair.replace("NUMBER", str(number)) for number in range(calls))
        arguments = [WARDEN, "receipts", *command, "--json", "--folder", tmp_path]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
            for _ in range(2 * calls - 1000):
                assert process.stdout.readline()
            with open(f"/proc/{process.pid}/status") as status:
                kilobytes = int(re.search(r"VmHWM:\s+(\d+)", status.read())[1])
            process.stdout.close()
        assert process.returncode == 0
        return kilobytes

    for command in (["export"], ["search", "--limit", "1000000"]):
        assert peak(12_000, *command) - peak(2_000, *command) < 3000


def test_follow_gives_what_is_new_across_restarts_and_segments(serve, desk, cleanup, tmp_path):
    gateway, output = serve(mcpServers=desk), tmp_path / "followed"
    echo(gateway, "wanted, but early")
    with open(output, "w") as file:
        command = [WARDEN, "receipts", "follow", "--json", "--text", "wanted"]
        follower = cleanup.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=subprocess.PIPE))
    cleanup.callback(follower.terminate)
    assert b"Following" in follower.stderr.readline()
    echo(gateway, "wanted")
    start_segment(gateway)
    echo(gateway.start(), "wanted too")
    expected = gateway.log_lines()[2:]
    echo(gateway, "other")
    echo(gateway, "wanted last")
    eventually(lambda: output.read_text().splitlines() == expected + gateway.log_lines()[-2:])


def test_pruning_beside_the_gateway_keeps_the_log_whole_and_says_what_is_gone(serve, desk):
    agent = new_agent()
    gateway = serve(mcpServers=desk, agents={"coder": agent})
    gateway.key, root = agent["api_key"], open_task(gateway, agent["launcher_key"])
    echo(gateway, "old")
    last = start_segment(gateway)
    child = open_task(gateway.start(), root["token"])
    gateway.stop()
    assert "--older-than" in refusal_to(gateway, "receipts", "prune")
    assert "younger than `hold_ttl`" in printed(gateway, "prune", "--older-than", "0s")[1]
    gateway.configure(**BRIEF_HOLDS)
    gateway.start()
    assert "not that old" in printed(gateway, "prune", "--older-than", "1d")[1]
    assert "Would prune" in printed(gateway, "prune", "--older-than", "0s", "--dry-run")[0]
    assert len(gateway.segments()) == 2

    assert f"up to number {last}:" in printed(gateway, "prune", "--older-than", "0s")[0]
    echo(gateway, "new")
    assert len(gateway.segments()) == 1 and f"The {last} before them were pruned" in printed(gateway, "verify")[1]
    assert f"up to number {last} have been pruned" in refusal_to(gateway, "tasks", "show", root["id"])
    shown = gateway.run("tasks", "show", child["id"])
    assert "opened" in shown.stdout and f"task {root['id']} was pruned" in shown.stderr

    gateway.stop()
    assert printed(gateway, "rotate") and "were pruned" in printed(gateway.start(), "verify")[1]
    (gateway.folder / "state/receipts/pruned.json").unlink()
    assert f"removed: receipts 1 to {last}" in refusal_to(gateway, "receipts", "verify")


def test_retention_waits_for_the_siem(serve, desk, host):
    collector = host(Collector())
    collector.status = 503
    gateway = serve(mcpServers=desk, siem={"url": collector.url}, **BRIEF_HOLDS)
    echo(gateway, "old")
    start_segment(gateway)
    echo(gateway.start(), "new")
    written = gateway.log_lines()
    eventually(lambda: "has not been sent" in printed(gateway, "prune", "--older-than", "0s")[1])
    reload(gateway, lambda: gateway.configure(receipt_retention="1ms"))
    eventually(lambda: "kept until the `siem`" in gateway.log())
    assert gateway.log_lines() == written

    collector.status = 200
    gateway.stop()
    gateway.start()
    eventually(lambda: "pruned the receipts up to number 2" in gateway.log())
    assert lines_in(collector.events) == written and gateway.log_lines() == written[2:]
    assert printed(gateway, "verify")


@pytest.mark.embedded
def test_pruning_a_revocation_does_not_let_an_older_store_bring_back_its_grant(serve, host, tmp_path):
    (tmp_path / "team.cedar").write_text('@verdict("STEP_UP") forbid (principal, action, resource);')
    write = tool("write_file", {"path": {"type": "string"}}, annotations={"destructiveHint": False})
    settings = {"policies": ["team.cedar"], "reviewers": reviewers(), "hold_wait": "50ms"}
    gateway = serve(mcpServers={"desk": {"url": host(ToolServer([write])).url}}, **settings)
    client, store = gateway.modern("desk"), tmp_path / "state/store.redb"
    granted = Desk(gateway).sign("grant", held(client.call("write_file", {"path": "/w/a"})), "--folder", "/w")
    gateway.stop()
    older = store.read_bytes()
    gateway.start()
    assert client.call("write_file", {"path": "/w/b"}).text
    assert gateway.run("holds", "revoke", re.search(r"Granted: (\w+)", granted.stdout)[1]).returncode == 0
    start_segment(gateway)
    gateway.start()
    held(client.call("write_file", {"path": "/w/c"}))
    gateway.stop()

    gateway.configure(**BRIEF_HOLDS)
    assert "Pruned" in printed(gateway, "prune", "--older-than", "0s")[0] and not gateway.receipts("grant")
    gateway.configure(hold_ttl="15m")
    store.write_bytes(older)
    gateway.start()
    held(client.call("write_file", {"path": "/w/d"}))
