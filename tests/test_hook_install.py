"""`warden init` and `warden hook --install`, on clients' settings as people save them."""

import json
import shlex
import stat

import pytest

from support.newcomer import Newcomer
from support.paths import WARDEN
from support.server import ToolServer

CLAUDE = ".claude/settings.local.json"
THEIRS = {"hooks": [{"type": "command", "command": "notify-send é"}]}
SETTINGS = {"env": {"TOKEN": "s3cret"}, "hooks": {"UserPromptSubmit": [THEIRS], "Stop": [THEIRS]}}
SAVED = {
    "two spaces": json.dumps(SETTINGS, indent=2) + "\n",
    "tabs": json.dumps(SETTINGS, indent="\t", ensure_ascii=False),
    "one line": json.dumps(SETTINGS),
    "windows": "\ufeff" + json.dumps(SETTINGS, indent=4).replace("\n", "\r\n"),
    "comments": '// Mine.\n{\n  "big": 12345678901234567890.10, /* exact */\n  "hooks": {},  // none yet\n}\n',
    "empty": "",
}


@pytest.fixture
def user(tmp_path, host):
    user = Newcomer(tmp_path, "it's a project")
    user.save(".mcp.json", {"desk": {"url": host(ToolServer()).url}})
    return user


@pytest.fixture
def operator(tmp_path):
    """Has written a config, and pinned nothing."""
    operator = Newcomer(tmp_path)
    agent = {"api_key": "${UNSET}", "hook_key_file": "it's a.key", "tools": []}
    operator.save("warden.yaml", json.dumps({"listen": "0.0.0.0:9000", "mcpServers": {}, "agents": {"coder": agent}}))
    return operator


def install(user, *flags):
    return user.run("hook", "claude-code", "--install", *flags)


def backups(user):
    return [file.read_bytes() for file in user.home.glob(".config/warden/backups/*")]


@pytest.mark.parametrize("form", SAVED)
def test_the_rest_of_the_file_is_kept_and_a_second_time_changes_nothing(operator, form):
    file, before = operator.save(CLAUDE, SAVED[form]), SAVED[form].encode()
    file.chmod(0o664)
    assert install(operator).returncode == 0
    after = file.read_bytes()
    rest = iter(after)
    assert all(byte in rest for byte in before), "something was dropped or moved"
    assert after.count(b"\r\n") == (after.count(b"\n") if form == "windows" else 0)
    assert after.count(b" hook claude-code ") == 1 and stat.S_IMODE(file.stat().st_mode) == 0o664
    if form not in ("comments", "empty"):
        settings = json.loads(after)
        [ours] = settings["hooks"]["UserPromptSubmit"].pop()["hooks"]
        address = ["--url", "http://127.0.0.1:9000/", "--key-file", str(operator.folder / "it's a.key")]
        assert settings == SETTINGS and shlex.split(ours["command"]) == [str(WARDEN), "hook", "claude-code", *address]
    assert "already" in install(operator).stdout
    assert file.read_bytes() == after and backups(operator) == [before]


def test_a_new_address_replaces_the_old_one(operator):
    install(operator)
    before = (operator.folder / CLAUDE).read_text()
    operator.save("warden.yaml", (operator.folder / "warden.yaml").read_text().replace(":9000", ":9001"))
    install(operator)
    assert (operator.folder / CLAUDE).read_text() == before.replace(":9000", ":9001") != before


@pytest.mark.parametrize(
    ("client", "variable", "name"),
    [("claude-code", "CLAUDE_CONFIG_DIR", "settings.json"), ("codex", "CODEX_HOME", "hooks.json")],
)
def test_a_hook_goes_where_its_client_has_been_told_to_look(operator, client, variable, name):
    operator.env[variable] = str(operator.home / "work")
    assert operator.run("hook", client, "--install", "--user").returncode == 0
    assert list(operator.home.rglob("*.json")) == [operator.home / "work" / name]


def test_a_link_to_dotfiles_stays_a_link(operator):
    real, link = operator.save("~/dotfiles/claude.json", "{}"), operator.home / ".claude/settings.json"
    link.parent.mkdir()
    link.symlink_to(real)
    assert install(operator, "--user").returncode == 0
    assert link.is_symlink() and " hook claude-code " in real.read_text()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{\n"env": {"TOKEN": "s3cret"]', "line 2"),
        ("[]", "not a JSON object"),
        ('{"hooks": []}', "`hooks` is not an object"),
        ('{"hooks": {"UserPromptSubmit": {}}}', "`UserPromptSubmit` is not a list"),
        ('{"hooks": {}, "hooks": {}}', "`hooks` appears twice"),
    ],
)
def test_a_file_that_is_unclear_is_left_alone(operator, text, complaint):
    file = operator.save(CLAUDE, text)
    finished = install(operator)
    assert finished.returncode == 1 and complaint in finished.stderr and "s3cret" not in finished.stderr
    assert file.read_text() == text


@pytest.mark.parametrize(("flags", "answers"), [(["--yes"], ""), ([], "y\nn\n"), ([], "y\n")])
def test_without_consent_init_only_prints_the_command(user, flags, answers):
    assert user.try_init(*flags, stdin=answers).returncode == 0
    assert not (user.folder / CLAUDE).exists() and "\n  warden hook claude-code --install\n" in user.printed
    assert install(user).returncode == 0 and (user.folder / CLAUDE).exists()


def test_init_asks_and_a_broken_file_does_not_stop_it(user):
    user.save(".cursor/mcp.json", {})
    user.save(".cursor/hooks.json", "{]")
    finished = user.try_init(stdin="y\ny\n")
    assert finished.returncode == 0 and "cannot be added" in finished.stderr
    assert (user.folder / CLAUDE).exists() and "\n  warden hook cursor --install\n" in user.printed


def test_each_hook_reaches_as_far_as_its_client_s_servers(user):
    user.save("~/.codex/config.toml", "")
    user.save(".vscode/mcp.json", "{}")
    user.init("--hooks")
    assert (user.home / ".codex/hooks.json").exists() and (user.folder / ".github/hooks/warden.json").exists()
    assert not (user.folder / ".codex").exists() and not (user.folder / ".cursor").exists()
    keys = {file: file.read_text() for file in user.home.glob(".config/warden/*/secrets/*.key")}
    assert len(set(keys.values())) == 3
    user.init("--hooks")
    assert user.printed.count("is already in") == 3 and all(file.read_text() == key for file, key in keys.items())
