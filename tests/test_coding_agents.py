"""The real Claude Code and Codex, set up as `warden init` says, on a network with only Warden and a stub model."""

import os
import subprocess

import pytest

from support.model_api import ModelApi
from support.network import private_network
from support.newcomer import Newcomer, files_server
from support.paths import NODE_MODULES

NOTE = "Ship on Thursday."


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = Newcomer(tmp_path_factory.mktemp("agents"))
    user.save("todo.txt", NOTE)
    user.save(".mcp.json", {"files": files_server(".")})
    user.save("~/.codex/config.toml", "")
    user.save("~/.config/Claude/claude_desktop_config.json", {})
    return user.init()


@pytest.fixture
def model(user, cleanup):
    cleanup.enter_context(private_network())
    cleanup.callback(user.stop)
    user.start()
    model = ModelApi("files__read_text_file", {"path": str(user.folder / "todo.txt")})
    cleanup.callback(model.close)
    return model


def assert_reads_through_warden(user, model, home, command, **variables):
    earlier = len(user.receipts())
    finished = subprocess.run(
        [NODE_MODULES / ".bin" / command[0], *command[1:]],
        cwd=user.folder,
        env={"PATH": os.environ["PATH"], "HOME": str(home), **variables},
        stdin=subprocess.DEVNULL,
        text=True,
        capture_output=True,
        timeout=180,
    )
    assert finished.returncode == 0, finished.stderr
    assert any(name.endswith("files__list_directory") for name in model.offered), (model.offered, finished.stderr)
    assert NOTE in finished.stdout, finished
    decisions = [(receipt["action"], receipt["verdict"]) for receipt in user.receipts()[earlier:]]
    assert decisions == [("files/read_text_file", "ALLOW")]


@pytest.mark.parametrize("snippet_for", ["Claude Code", "Claude Desktop"], ids=["http", "stdio"])
def test_claude_code_lists_and_calls_a_tool(user, model, tmp_path, snippet_for):
    user.save(".mcp.json", user.snippet(snippet_for)[1])
    assert_reads_through_warden(
        user,
        model,
        tmp_path,
        ["claude", "--print", "Read the note.", "--allowedTools", "mcp__warden"],
        ANTHROPIC_BASE_URL=model.origin,
        ANTHROPIC_API_KEY="a-dummy-key",
        ENABLE_TOOL_SEARCH="false",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        **({"WARDEN_API_KEY": user.key} if snippet_for == "Claude Code" else {}),
    )


def test_codex_lists_and_calls_a_tool(user, model, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(f"""
        model = "stub"
        model_provider = "stub"

        [model_providers.stub]
        name = "stub"
        base_url = "{model.origin}/v1"
        env_key = "STUB_KEY"

        {user.snippet("Codex")[1]}
    """)
    command = ["codex", "exec", "--skip-git-repo-check", "Read the note."]
    assert_reads_through_warden(user, model, tmp_path, command, STUB_KEY="a-dummy-key", WARDEN_API_KEY=user.key)
