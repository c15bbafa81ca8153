"""The manual's commands and snippets, typed as they stand, and the output that it shows."""

import csv
import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.client import LEGACY, status_of
from support.fixtures import shared_server
from support.follower import Follower
from support.gateway import eventually, new_key, unused_port
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import serving
from support.manual import block
from support.newcomer import Newcomer
from support.paths import NODE, NODE_MODULES
from support.review import PASSPHRASE, reviewers
from support.server import ToolServer, text, tool
from support.watchtower import TOOLS as DESK_TOOLS
from support.watchtower import anomalies, climb, desk, outcomes, producer, signed

CODER = new_agent(hook_key=new_key())
LAUNCHER = CODER["launcher_key"]
STRING, READS = {"type": "string"}, {"annotations": {"readOnlyHint": True}}
NEWS = "The harbour at Velden will be closed to all ferries for the whole of the coming spring."
LIST_TOOLS = """curl http://127.0.0.1:8420/mcp -H "Authorization: Bearer $WARDEN_API_KEY" \\
    --json '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'"""


class Tools(ToolServer):
    """It serves under every name that the manual uses."""

    def __init__(self):
        reads = [tool("read_text_file", **READS), tool("find", **READS), tool("fetch", {"url": STRING}, **READS)]
        writes = [tool("write_file", {"path": STRING, "content": STRING})]
        destroys = [tool("write", annotations={"destructiveHint": True})]
        super().__init__([*reads, *writes, *destroys, tool("read"), tool("erase"), *DESK_TOOLS])

    def call(self, params):
        return text(NEWS if params["name"] == "fetch" else "Done.")


tools = shared_server(Tools)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, tools):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "team.cedar").write_text(
        '@reason("Ask a person to change it") forbid (principal, action == Action::"files/erase", resource);'
    )
    files = {"url": tools.url, "memory": {"write": ["write_file"], "read": ["read_text_file"]}}
    notes = {"url": tools.url, "tools": {"write": {"risk": "irreversible"}}}
    with serving(
        folder,
        mcpServers={"files": files, "web": {"url": tools.url}, "notes": notes, "desk": desk(tools.url)},
        own_tools={"office": {"tools": {"read_page": {"risk": "read"}}}},
        agents={"coder": CODER, "guest": {"api_key": new_key(), "tools": ["notes/read", "notes/erase"]}},
        policies=["team.cedar"],
        reviewers=reviewers(),
        watchtower={"producers": {"audit": producer(["coder"])}},
    ) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def user(gateway):
    keys = {"WARDEN_API_KEY": CODER["api_key"], "CODER_LAUNCHER_KEY": LAUNCHER, "CODER_HOOK_KEY": CODER["hook_key"]}
    return Follower(gateway, **keys)


def names(listing):
    return {tool["name"] for tool in json.loads(listing)["result"]["tools"]}


def test_a_task_is_opened_prompted_delegated_and_traced(gateway, user):
    root = json.loads(user.run(block("tasks.md", "sh", "/v1/tasks")))
    assert user.run(block("tasks.md", "sh", "/v1/prompts") + "echo taken", {"wdn_…": root["token"]}) == "taken\n"
    child = json.loads(user.run(block("delegation.md", "sh", '"ttl"'), WARDEN_API_KEY=root["token"]))
    assert names(user.run(LIST_TOOLS, WARDEN_API_KEY=child["token"])) == {"files__read_text_file"}
    assert gateway.modern("files", child["token"]).call("read_text_file").text
    called = gateway.receipts()[-1]

    chain = user.run(block("delegation.md", "sh", "/chain"), {"STATE_DIR": "state"}, WARDEN_API_KEY=child["token"])
    assert root["id"] in chain and child["id"] in chain and "The chain holds" in chain
    assert close_task(gateway, LAUNCHER, root["id"]) == 204
    traced = user.run(
        block("delegation.md", "sh", "show"), {"TASK": child["id"], "TIME_OF_THE_RECEIPT": called["time"]}
    )
    assert called["id"] in traced and "The chain holds" in traced


def test_run_gives_its_command_a_narrower_task(user):
    user.install("claude", LIST_TOOLS)
    listed = names(user.run(block("tasks.md", "sh", "warden run")))
    assert {name.split("__")[0] for name in listed} == {"files"}


def test_an_agents_own_tool_is_decided_and_reported(gateway, user):
    decision = json.loads(user.run(block("own-tools.md", "sh", "/v1/decide")))
    assert decision["allowed"]
    user.run(block("own-tools.md", "sh", "/v1/results"))
    assert [it["outcome"] for it in gateway.receipts("outcome") if it["decision"] == decision["receipt"]] == ["ok"]


def test_metrics_are_scraped(user):
    assert "warden_tasks_open" in user.run(block("telemetry.md", "sh").splitlines()[1])


def test_a_refusal_reads_as_shown_and_is_found_in_the_log(gateway, user):
    refusal = gateway.modern("files", CODER["api_key"]).call("erase").result
    receipt, shown = refusal["_meta"]["warden/decision"]["receipt"], block("pipeline.md", "json")
    assert json.loads(re.sub(r"\b[0-9a-f]{16}-\d+", receipt, shown)).items() <= refusal.items()

    search, follow, export = block("receipts.md", "sh", "follow").splitlines()
    assert receipt in user.run(search)
    with user.running(follow, {"coder": "coder --since 1h"}) as following:
        assert any(receipt in line for line in following.stdout)
    user.run(export, {"2027-01-01": "2000-01-01", "2027-02-01": "2100-01-01"})
    with (gateway.folder / "january.csv").open(encoding="utf-8-sig") as file:
        assert [row["result"] for row in csv.DictReader(file) if row["id"] == receipt] == ["DENY"]


def test_a_users_trust_is_shown_and_reset(gateway, user):
    assert gateway.modern("files", open_task(gateway, LAUNCHER, user="eve")["token"]).call("erase").refusal
    listing, *rest = block("trust.md", "sh").splitlines()
    eventually(lambda: re.search(r"^ *6\d\d .*eve", user.run(listing), re.M))
    assert "700" in user.run("\n".join(rest), {"--user eve": "--user launcher:eve"}).splitlines()[-1]
    assert not re.search(r"^ *6\d\d .*eve", user.run(listing), re.M)


def test_an_anomaly_is_listed_cleared_and_found(gateway, user):
    task = open_task(gateway, LAUNCHER, user="climber")
    climb(gateway, task["token"])
    eventually(lambda: anomalies(gateway, task=task["id"], signal="crossings"))
    listing, *rest = block("watchtower.md", "sh", "clear").splitlines()
    eventually(lambda: task["id"] in user.run(listing))
    assert "crossings" in user.run("\n".join(rest), {"TASK": task["id"]})
    assert task["id"] not in user.run(listing)


def test_the_event_that_is_shown_is_taken_once_it_is_signed(gateway):
    [shown] = json.loads(block("watchtower.md", "json"))["events"]
    del shown["event"]["time"]
    event = signed(**shown["event"])
    assert event.keys() == shown.keys() and outcomes(gateway, event) == ["accepted"]


def test_a_stored_line_is_looked_up_and_its_source_quarantined(gateway, user):
    token, source = open_task(gateway, LAUNCHER, user="writer")["token"], "https://news.example/post"
    assert gateway.modern("web", token).call("fetch", {"url": source}).text
    assert gateway.modern("files", token).call("write_file", {"path": "notes.md", "content": NEWS}).text
    (gateway.folder / "work").mkdir()
    (gateway.folder / "work/notes.md").write_text(NEWS)
    show, quarantine = block("memory.md", "sh").splitlines()
    assert source in user.run(show)
    user.run(quarantine)
    assert "quarantined" in user.run("warden memory sources").lower()


def test_explain_prints_what_is_shown(user):
    command, shown = block("policy-tools.md", "console").removeprefix("$ ").split("\n", 1)
    assert user.run(command) == shown


def test_the_console_starts_as_shown(user):
    def read_until(end):
        while not re.search(end, screen):
            assert select.select([terminal], [], [], 60)[0], screen
            screen.extend(os.read(terminal, 4096))

    def outline(text):
        return re.sub(r"(?<=:)\d+|[0-9a-f]{20}", "", text).split()

    command, shown = block("console.md", "console").removeprefix("$ ").split("\n", 1)
    (terminal, its_end), screen = pty.openpty(), bytearray()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    with subprocess.Popen(["setsid", "--ctty", *command.split()], cwd=user.folder, env=user.env, **streams) as console:
        try:
            read_until(b"passphrase:")
            eventually(lambda: not termios.tcgetattr(its_end)[3] & termios.ECHO)
            os.write(terminal, f"{PASSPHRASE}\n".encode())
            read_until(rb"Code +\w{20}")
        finally:
            console.terminate()
    os.close(terminal), os.close(its_end)
    assert outline(screen.decode())[: len(outline(shown))] == outline(shown)


def test_both_sdks_snippets_list_the_tools(user):
    (user.folder / "node_modules").symlink_to(NODE_MODULES)
    (user.folder / "agent.mts").write_text(user.typed(block("clients.md", "ts")) + "await client.close();\n")
    (user.folder / "agent.py").write_text(user.typed(block("clients.md", "python")) + "import anyio\nanyio.run(main)\n")
    for command in f"{NODE} --experimental-strip-types agent.mts", f"{sys.executable} agent.py":
        assert "files__read_text_file" in user.run(command)


def test_clients_configs_are_those_that_init_prints(tmp_path, tools):
    newcomer = Newcomer(tmp_path)
    files = [newcomer.save(name, {"crm": {"url": tools.url}}) for name in (".mcp.json", "claude_desktop_config.json")]
    files.append(newcomer.save("~/.codex/config.toml", f'[mcp_servers.crm]\nurl = "{tools.url}"\n'))
    newcomer.init(*map(str, files))

    def printed(client):
        return newcomer.snippet(client)[1].replace(newcomer.url, "http://127.0.0.1:8420")

    def without_paths(config):
        return json.loads(re.sub(r'"/[^"]*"', '"PATH"', config))

    assert json.loads(printed("Claude Code")) == json.loads(block("clients.md", "json", "headers"))
    assert without_paths(printed("Claude Desktop")) == without_paths(block("clients.md", "json", "stdio"))
    assert tomllib.loads(printed("Codex")) == tomllib.loads(block("clients.md", "toml"))


def test_both_hooks_are_installed(tmp_path, tools):
    newcomer = Newcomer(tmp_path)
    newcomer.save(".mcp.json", {"crm": {"url": tools.url}})
    user = Follower(newcomer.init())
    for page, event in ("clients.md", "UserPromptSubmit"), ("own-tools.md", "PreToolUse"):
        user.run(block(page, "sh", "--install"))
        assert event in json.loads((user.folder / ".claude/settings.local.json").read_text())["hooks"]


def test_a_registry_is_made_and_served_and_cards_sign_in_by_it(configure, cleanup, tools, tmp_path):
    agents = {name: {"card": True, "tools": ["crm/*", "files/*"]} for name in ("coder", "clerk")}
    gateway = configure(env={"WARDEN_KEYRING": str(tmp_path / "keyring")}, agents=agents)
    author = {f"GIT_{role}_{part}": "ada" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    user, address = Follower(gateway, GIT_EDITOR="echo Pin >", **author), f"127.0.0.1:{unused_port()}"
    key = user.run(block("registry.md", "sh", "init")).split()[0]

    gateway.configure(mcpServers={name: {"url": tools.url} for name in ("crm", "files")})
    registry = user.typed(block("registry.md", "yaml"), {"KEY": key, "127.0.0.1:8422": address})
    others = "".join(f"{name}: {json.dumps(value)}\n" for name, value in gateway.config.items())
    (tmp_path / "warden.yaml").write_text(f"{others}{registry}  deployment: prod\n")
    pin, commit, serve_registry, serve = block("registry.md", "sh", "commit").splitlines()
    assert "manifests" in user.run(f"git init --quiet\n{pin}\n{commit}", {"warden pin": "warden pin --yes"})

    user.install("./agent/start", LIST_TOOLS)
    make_card = block("cards.md", "sh", "enrol")
    user.run(make_card + make_card.split("\n", 1)[1].replace("coder", "clerk").replace(",files/*", ""))
    cleanup.enter_context(user.running(serve_registry, {"serve ": f"serve --listen {address} "}))
    eventually(lambda: status_of(f"http://{address}/healthz") == 200)
    cleanup.enter_context(user.running(serve))
    eventually(lambda: status_of(f"{gateway.admin_url}/readyz") == 200, 60)

    run, stdio = block("cards.md", "sh", "warden run").splitlines()
    assert {name for name in names(user.run(run)) if not name.startswith("files__")} == {"crm__find"}
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    assert json.loads(user.run(stdio, stdin=request + "\n"))["result"]["protocolVersion"] == LEGACY

    words = {"URL": gateway.url, "--card ": "--card registry/cards/"}
    with ThreadPoolExecutor() as pool:
        meetings = list(pool.map(lambda line: user.run(line, words), block("cards.md", "sh", "--peer").splitlines()))
    for meeting in meetings:
        assert names(user.run(LIST_TOOLS, WARDEN_API_KEY=json.loads(meeting)["token"])) == {"crm__find"}
