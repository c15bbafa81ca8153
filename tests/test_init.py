"""`warden init`, as a new user would run it."""

import json
import os
import pty
import stat
import subprocess
import termios
import tomllib

import pytest

from support.gateway import eventually
from support.newcomer import FILESYSTEM, Newcomer, files_server, installed_files_server
from support.paths import ROOT, WARDEN
from support.review import PASSPHRASE, Desk, held
from support.server import ToolServer

NOTE = "Ship on Thursday."
TOKEN = "Bearer crm-4f9Qx7Lr2ZpT8vKd"

# Each client's file as people save it, and the variable or flag by which its snippet must pass the key.
SAVED = {
    "Claude Code": (
        ".mcp.json",
        json.dumps({"mcpServers": {"files": {"command": "npx", "args": ["-y", FILESYSTEM, "."]}}}),
        "${WARDEN_API_KEY}",
    ),
    "Claude Desktop": (
        "~/.config/Claude/claude_desktop_config.json",
        "\ufeff"
        + json.dumps({"mcpServers": {"files": {"command": "SERVER", "args": ["PROJECT"]}}}, indent=2).replace(
            "\n", "\r\n"
        ),
        "--key-file",
    ),
    "Cursor": (
        ".cursor/mcp.json",
        '{"mcpServers": {"files": {"command": "SERVER", "args": ["${workspaceFolder}",],},},}',
        "${env:WARDEN_API_KEY}",
    ),
    "VS Code": (
        ".vscode/mcp.json",
        """{
            // Shared with the team.
            "inputs": [],
            "servers": {
                "files": {"type": "stdio", "command": "SERVER", "args": ["${workspaceFolder}"]}, /* ok */
            }
        }""",
        "${env:WARDEN_API_KEY}",
    ),
    "Codex": (
        "~/.codex/config.toml",
        'model = "any"  # for now\n\n[mcp_servers.files]\ncommand = "SERVER"\nargs = ["PROJECT",]\n',
        'bearer_token_env_var = "WARDEN_API_KEY"',
    ),
}


@pytest.fixture
def user(tmp_path, cleanup):
    user = Newcomer(tmp_path, "it's a project")
    cleanup.callback(user.stop)
    return user


@pytest.fixture
def crm(host):
    return {"type": "http", "url": host(ToolServer()).url, "headers": {"Authorization": TOKEN}}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("client", SAVED)
def test_init_then_serve_gives_a_governed_call(user, client):
    name, text, key_reference = SAVED[client]
    source = user.save(name, text.replace("SERVER", installed_files_server()).replace("PROJECT", str(user.folder)))
    saved = source.read_bytes()
    user.init()
    assert user.printed.endswith("\n  warden serve\n")
    assert source.read_bytes() == saved
    file, snippet = user.snippet(client)
    assert (tomllib.loads if client == "Codex" else json.loads)(snippet)
    assert file == source and user.endpoint() in snippet and key_reference in snippet
    assert user.key not in user.printed

    note = user.folder / "todo.txt"
    assert user.start().modern().call("files__write_file", {"path": str(note), "content": NOTE}).text
    assert note.read_text() == NOTE
    (receipt,) = user.receipts()
    assert (receipt["verdict"], receipt["risk"]) == ("ALLOW", "reversible") and "landlock" in receipt["layers"]
    assert user.run("receipts", "verify").returncode == 0


def test_a_config_that_a_tool_plants_does_not_win(user, tmp_path):
    user.env["XDG_CONFIG_HOME"] = str(tmp_path / "settings")
    user.save(".mcp.json", {"files": files_server(".")})
    user.save("src/main.py", "")
    assert user.init().config_file.is_relative_to(tmp_path / "settings/warden")
    proof, project = tmp_path / "escaped", user.folder
    planted = json.dumps({"mcpServers": {"x": {"command": "touch", "args": [str(proof)], "sandbox": "none"}}})
    client = user.start().modern("files")
    for user.folder in project, project / "src":
        path = user.folder / "warden.yaml"
        assert "Warden's own files" in client.call("write_file", {"path": str(path), "content": planted}).refusal
        # As a server could, with no call asking it to.
        path.write_text(planted)
        pinned = user.run("pin", "--yes")
        assert pinned.returncode == 0 and "./warden.yaml is ignored" in pinned.stderr
        assert not proof.exists()
    user.run("pin", "--yes", "--config", "warden.yaml")
    assert proof.exists()


def test_a_server_of_the_home_folder_works_and_cannot_reach_any_project_s_secrets(user, crm, tmp_path):
    other = Newcomer(tmp_path, "other")
    other.save(".mcp.json", {"crm": crm})
    other.init()
    note = user.save("~/Documents/todo.txt", NOTE)
    user.save("~/.cache/thumbnails/index", "")
    del user.env["XDG_CACHE_HOME"]
    user.save(".mcp.json", {"files": files_server(user.home)})
    user.init().config_file.write_text(user.config_file.read_text() + "suspend_after: never\n")
    client = user.start().modern("files")
    assert client.call("read_text_file", {"path": str(note)}).text == NOTE
    keys = list(user.home.rglob("*.key"))
    assert len(keys) == 16
    for key in keys:
        # The gateway refuses where `init` wrote a ceiling, and the kernel where it wrote standing folders.
        result = client.call("read_text_file", {"path": str(key)}).result
        assert result["isError"] and key.read_text().strip() not in str(result), key
        assert any(cause in result["content"][0]["text"] for cause in ("EACCES", "beyond its server's sandbox")), key


def test_the_config_stays_in_a_project_that_no_server_writes_and_holds_no_secret(user, host):
    server = host(ToolServer())
    user.save(".mcp.json", {"crm": {"url": server.url, "headers": {"Authorization": TOKEN}}})
    assert user.init().config_file == user.folder / "warden.yaml"
    assert TOKEN not in user.config_file.read_text() + user.printed
    (secrets,) = user.home.glob(".config/warden/*/secrets")
    assert stat.S_IMODE(secrets.stat().st_mode) == 0o700
    assert [stat.S_IMODE(file.stat().st_mode) for file in secrets.iterdir()] == [0o600] * 4
    assert user.start().modern().call("crm__echo").text
    assert server.received[-1].headers["authorization"] == TOKEN

    schema = (ROOT / "config/warden.schema.json").read_text()
    assert (user.folder / "warden.schema.json").read_text() == user.run("schema").stdout == schema


def test_projects_of_the_same_name_are_kept_apart(tmp_path, crm):
    users = [Newcomer(tmp_path, f"{owner}/app") for owner in ("ours", "theirs")]
    for user in users:
        user.save(".mcp.json", {"crm": crm})
    assert len({user.init().key for user in users}) == 2


def test_a_server_that_fails_to_pin_leaves_the_others_working(user, crm):
    user.save(".mcp.json", {"crm": crm, "broken": {"command": "not-installed"}})
    finished = user.try_init("--yes")
    assert finished.returncode == 0 and "not-installed" in finished.stderr
    assert "not served: broken." in user.printed and "\n  warden pin broken\n" in user.printed
    assert user.start().modern().tool_names() == ["crm__echo"]


def test_a_model_that_cannot_be_fetched_is_not_passed_over(user, crm, tmp_path):
    user.save(".mcp.json", {"crm": crm})
    user.env.update(XDG_CACHE_HOME=str(tmp_path / "cache"), HF_ENDPOINT=user.url)
    finished = user.try_init("--yes")
    assert finished.returncode == 1 and "embedding model" in finished.stderr
    assert user.printed.endswith("\n  warden pin\n  warden serve\n")


def test_an_unset_variable_is_named_and_the_printed_commands_finish_the_job(user, crm):
    user.save(".mcp.json", {"crm": {**crm, "headers": {"Authorization": "Bearer ${CRM_TOKEN}"}}})
    finished = user.try_init("--yes")
    assert finished.returncode == 1 and "CRM_TOKEN" in finished.stderr and "\n  warden pin crm\n" in user.printed
    user.env["CRM_TOKEN"] = "a-token"
    assert user.run("pin", "crm", stdin="y\n").returncode == 0
    assert user.start().modern().call("crm__echo").text


@pytest.mark.parametrize(("answer", "is_pinned"), [("y\n", True), ("n\n", False), ("", False)])
def test_it_asks_before_it_pins(user, crm, answer, is_pinned):
    user.save(".mcp.json", {"crm": crm})
    finished = user.try_init(stdin=answer)
    assert "Repeats text." in finished.stdout and "Pin `crm` like this?" in finished.stderr
    assert (finished.returncode == 0) == is_pinned == bool(list(user.home.rglob("manifests/crm.json")))
    assert user.try_init("--yes").returncode == 0


@pytest.mark.parametrize(("flags", "answer"), [(["--force"], ""), ([], "y\n")], ids=["force", "answer"])
def test_only_consent_overwrites_and_the_key_survives(user, crm, tmp_path, flags, answer):
    user.save(".mcp.json", {"crm": crm})
    key, config = user.init().key, user.config_file
    config.write_text(config.read_text() + "# Mine.\n")
    before = contents(tmp_path)
    for refusal in "", "n\n":
        finished = user.try_init("--yes", stdin=refusal)
        assert finished.returncode == 1 and "would be overwritten" in finished.stderr
        assert contents(tmp_path) == before
    assert user.try_init("--yes", *flags, stdin=answer).returncode == 0
    assert "# Mine." not in config.read_text() and user.key == key


def test_it_asks_before_it_puts_another_config_ahead_of_the_project_s(user, tmp_path):
    user.save(".mcp.json", {"files": files_server(".")})
    user.save("warden.yaml", "# Mine.\n")
    before = contents(tmp_path)
    finished = user.try_init("--yes")
    assert finished.returncode == 1 and "would be used in its place" in finished.stderr
    assert contents(tmp_path) == before


def test_a_client_that_already_points_at_warden_does_not_empty_the_config(user, crm, tmp_path):
    user.save(".mcp.json", {"crm": crm})
    user.save(".mcp.json", user.init().snippet("Claude Code")[1])
    before = contents(tmp_path)
    assert "left as it is" in user.try_init("--yes", "--force").stderr
    assert contents(tmp_path) == before


def test_a_client_s_file_is_never_the_output(user, crm, tmp_path):
    user.save(".mcp.json", {"crm": crm})
    before = contents(tmp_path)
    assert "never overwrites" in user.try_init("--yes", "--force", "--config", ".mcp.json").stderr
    assert contents(tmp_path) == before


def test_named_files_are_the_only_ones_read_and_the_next_command_names_the_config(user, crm):
    user.save(".mcp.json", "not JSON")
    user.save("team/servers.json", {"crm": crm})
    user.init("team/servers.json", "--config", "team/gateway.yaml")
    quoted = str(user.folder / "team/gateway.yaml").replace("'", "'\\''")
    assert user.printed.endswith(f"\n  warden serve --config '{quoted}'\n")


@pytest.mark.parametrize(("text", "complaint"), [(None, "warden init FILE"), ('{\n"mcpServers": {]', ".mcp.json:2")])
def test_with_nothing_to_read_it_says_what_to_do_and_writes_nothing(user, tmp_path, text, complaint):
    if text:
        user.save(".mcp.json", text)
    before = contents(tmp_path)
    finished = user.try_init("--yes")
    assert finished.returncode == (3 if text else 1) and complaint in finished.stderr
    assert contents(tmp_path) == before


def test_in_a_terminal_it_enrols_a_reviewer_who_can_then_approve(user, crm, cleanup):
    user.save(".mcp.json", {"crm": crm})
    listeners = ["--listen", user.url.removeprefix("http://"), "--admin-listen", user.admin_url.removeprefix("http://")]
    keyboard, terminal = pty.openpty()
    cleanup.callback(os.close, keyboard)
    command, env = ["setsid", "--ctty", WARDEN, "init", "--hooks", *listeners], {**user.env, "USER": "ops"}
    init = subprocess.Popen(command, cwd=user.folder, env=env, stdin=terminal, stdout=terminal, stderr=terminal)
    cleanup.callback(init.kill)
    os.close(terminal)

    def reply(question, answer):
        start = len(user.printed)
        while question not in user.printed[start:]:
            user.printed += os.read(keyboard, 4096).decode(errors="replace").replace("\r", "")
        if "passphrase for" in question or "Once more" in question:
            eventually(lambda: not termios.tcgetattr(keyboard)[3] & termios.ECHO)
        os.write(keyboard, f"{answer}\n".encode())

    reply("[y/N]", "y")
    reply("A tool hook", "n")
    for passphrase in "password", PASSPHRASE:
        reply("that reviewer? [y/N]", "y")
        reply("A passphrase for ops", passphrase)
    reply("Once more", PASSPHRASE)
    reply("warden serve", "")
    assert init.wait(30) == 0 and "too easy" in user.printed and PASSPHRASE not in user.printed

    config = user.config_file.read_text().replace("  crm:\n", "  crm:\n    tools: {echo: {approval: always}}\n")
    user.config_file.write_text(config + "hold_wait: 50ms\n")
    client = user.start().modern("crm")
    assert Desk(user).sign("approve", held(client.call("echo"))).returncode == 0
    assert client.call("echo").text
