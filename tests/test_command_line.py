"""What all commands share: help, completions, exit codes, `--json`, and an output that goes away."""

import json
import os
import re
import subprocess

import pytest

from support.fixtures import shared_server
from support.gateway import Gateway, unused_port
from support.launcher import new_agent, open_task
from support.lifecycle import listed, serving
from support.paths import ROOT, WARDEN
from support.registry import Registry
from support.review import held, reviewers
from support.server import ECHO, ToolServer, tool

CODER = new_agent()
CASE = {"name": "it passes", "agent": "coder", "action": "crm/echo", "verdict": "ALLOW"}

upstream = shared_server(lambda: ToolServer([ECHO, tool("refund")]))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, upstream):
    servers = {"crm": {"url": upstream.url, "tools": {"refund": {"approval": "always"}}}}
    settings = {"agents": {"coder": CODER}, "reviewers": reviewers(), "hold_wait": "1ms"}
    stages = {"interrogation": "disabled"}
    with serving(tmp_path_factory.mktemp("commands"), mcpServers=servers, stages=stages, **settings) as gateway:
        assert gateway.modern("crm", CODER["api_key"]).call("echo").text
        (gateway.folder / "pass.yaml").write_text(json.dumps([CASE]))
        (gateway.folder / "fail.yaml").write_text(json.dumps([CASE | {"verdict": "DENY"}] * 2))
        yield gateway


def help_pages(*command):
    page = subprocess.check_output([WARDEN, *command, "-h"], text=True)
    yield command, page
    listing = re.search(r"Commands:\n(.*?)\n\n", page, re.S)
    for name in re.findall(r"^  (?!help)(\S+)", listing[1] if listing else "", re.M):
        yield from help_pages(*command, name)


def test_every_argument_is_explained():
    pages = dict(help_pages())
    assert ("registry", "enrol", "publisher") in pages
    for command, page in pages.items():
        for entry in re.findall(r"^ {2,6}[-<\[].*(?:\n {10}.*)*", page, re.M):
            assert re.search(r"\S\s{2,}[A-Z]", entry), (command, entry)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("warden rec", ["receipts"]),
        ("warden holds gr", ["grant", "grants"]),
        ("warden store accept-loss --y", ["--yes"]),
        ("warden receipts export --format o", ["ocsf"]),
    ],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    script = """
        eval "$("$0" completions bash)"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p warden) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" warden "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output(["bash", "-c", script, WARDEN, *typed.split()], text=True).split() == offered


def test_each_exit_code_is_the_one_in_the_manual(gateway):
    away = f"127.0.0.1:{unused_port()}"
    misspelt = {"tools": ["crm/refnud"], "max": 1, "per": "task"}
    for name, changes in {
        "away": {"listen": away, "admin_listen": f"127.0.0.1:{unused_port()}", "executor": {"socket": "absent"}},
        "typo": {"polices": []},
        "misfit": {"listen": away, "admin_listen": f"127.0.0.1:{unused_port()}", "limits": [misspelt]},
    }.items():
        (gateway.folder / f"{name}.yaml").write_text(json.dumps(gateway.config | changes))
    (gateway.folder / "broken").write_text("forbid {")
    expected = {
        "policy test pass.yaml": 0,
        "receipts verify": 0,
        "holds list": 0,
        "policy test fail.yaml": 1,
        "receipts verify --checkpoint broken": 1,
        "holds show abcdef": 1,
        "holds lsit": 2,
        "policy explain ID --json": 2,
        "serve --config typo.yaml": 3,
        "serve --config misfit.yaml": 3,
        "receipts verify --config absent.yaml": 3,
        "policy check --policy broken": 3,
        "policy test broken": 3,
        "plan check broken": 3,
        "holds list --config away.yaml": 4,
        "executor --ready --config away.yaml": 4,
        "run --config away.yaml --objective test -- true": 125,
        "run --objective test -- false": 1,
    }
    assert {command: gateway.run(*command.split()).returncode for command in expected} == expected
    table = (ROOT / "docs/operations.md").read_text().split("## Exit codes")[1].split("\n## ")[0]
    assert {int(code) for code in re.findall(r"^\| (\d+) ", table, re.M)} >= set(expected.values())


def test_listings_are_one_object_on_each_line(gateway):
    task = open_task(gateway, CODER["launcher_key"])
    holds = [held(gateway.modern("crm", task["token"]).call("refund", {"to": to})) for to in "ab"]
    assert sorted(hold["id"] for hold in listed(gateway, "holds", "list")) == sorted(holds)
    assert [hold["id"] for hold in listed(gateway, "holds", "show", holds[0])] == holds[:1]
    for command in ["agents"], ["agents", "list"], ["agents", "show", "coder"], ["agents", "reset", "coder"]:
        [agent] = listed(gateway, *command)
        assert agent.get("identity", agent)["agent"] == "coder"
    [history] = listed(gateway, "tasks", "show", task["id"])
    assert history["chain"][0]["statement"]["task"] == task["id"]
    assert [(it["event"], it["action"]) for it in history["events"]][-1] == ("STEP_UP", "crm/refund")
    assert listed(gateway, "policy", "test", "pass.yaml") == [{"name": "it passes", "problem": None}]
    assert listed(gateway, "policy", "replay") == [{"changed": {}, "undecided": {}, "unchanged": 3, "unreached": 0}]
    layers = listed(gateway, "policy", "explain", "--tool", "crm/refund")
    assert (layers[-1]["layer"], layers[-1]["effect"]) == ("approval", "holds")
    for command in "holds grants", "agents suspended", "watchtower", "memory sources":
        assert listed(gateway, *command.split()) == []


def test_a_registry_is_listed_as_json(tmp_path):
    registry = Registry(tmp_path / "authority")
    registry.card("coder", "*")
    shown = json.loads(registry.do("verify", "--json"))
    assert [member["name"] for member in shown["members"]] == ["dev", "ops"]
    assert [(file["file"], file["refused"]) for file in shown["files"]] == [("cards/coder.prod.json", False)]


@pytest.mark.parametrize(("command", "code"), [("agents", 0), ("completions bash", 0), ("policy test fail.yaml", 1)])
def test_a_reader_that_leaves_changes_no_exit_code(gateway, command, code):
    reader, writer = os.pipe()
    os.close(reader)
    finished = subprocess.run([WARDEN, *command.split()], cwd=gateway.folder, stdout=writer, stderr=writer)
    os.close(writer)
    assert finished.returncode == code


def test_output_that_a_full_disk_loses_is_a_failure():
    with open("/dev/full", "w") as full:
        finished = subprocess.run([WARDEN, "schema"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert finished.returncode == 1 and "cannot write to standard output" in finished.stderr


def test_no_list_is_published_whose_rollback_the_keyring_would_miss(tmp_path):
    registry = Registry(tmp_path / "authority")
    before = registry.list.read_text()
    renew = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0) + [WARDEN, "registry", "renew"]
    for mode, code in (0o500, 1), (0o700, 0):
        registry.keyring.chmod(mode)
        assert subprocess.run(renew, cwd=registry.home, env=os.environ | registry.env).returncode == code
        assert (registry.list.read_text() == before) == bool(code)


def test_a_relative_state_home_does_not_put_private_keys_in_the_project(tmp_path):
    user = Gateway(tmp_path, {}, {"HOME": str(tmp_path / "home"), "XDG_STATE_HOME": "~/state", "WARDEN_KEYRING": ""})
    key = user.run("registry", "keygen").stdout.strip()
    assert list(tmp_path.rglob("*.key")) == [tmp_path / f"home/.local/state/warden/keyring/{key}.key"]
