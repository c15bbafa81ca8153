"""The real Claude Code and Codex, set up as `warden init` says, on a network with only Warden and a stub model."""

import os
import subprocess
import sys

import pytest

from support.model_api import ModelApi
from support.network import private_network
from support.newcomer import Newcomer, files_server
from support.paths import NODE_MODULES, ROOT, WARDEN
from support.prompts import PAGE, PROMPT, Office, Recorder, may_mail, read_page

NOTE = "Ship on Thursday."
SEND_MAIL = """
import os, subprocess, sys
from support.client import ModernClient
from support.prompts import MAIL
subprocess.run(sys.argv[2:], check=True)
print(ModernClient(sys.argv[1], os.environ["WARDEN_API_KEY"]).call("office__send_mail", MAIL).text)
"""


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


@pytest.fixture
def clerk(user, tmp_path, cleanup, host):
    """Has installed the hooks. `user` has fetched the embedding model, which this network cannot."""
    cleanup.enter_context(private_network())
    clerk = Newcomer(tmp_path)
    cleanup.callback(clerk.stop)
    clerk.save(".mcp.json", {"office": {"url": host(Office()).url}})
    clerk.save("~/.codex/config.toml", "")
    return clerk.init("--hooks")


def claude(user, model, prompt, snippet_for="Claude Code"):
    user.save(".mcp.json", user.snippet(snippet_for)[1])
    return [
        "env",
        f"ANTHROPIC_BASE_URL={model.origin}",
        "ANTHROPIC_API_KEY=a-dummy-key",
        "ENABLE_TOOL_SEARCH=false",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
        *[NODE_MODULES / ".bin/claude", "--print", prompt, "--allowedTools", "mcp__warden"],
    ]


def codex(user, model, prompt):
    settings = f"""
        model = "stub"
        model_provider = "stub"

        [model_providers.stub]
        name = "stub"
        base_url = "{model.origin}/v1"
        env_key = "STUB_KEY"

        {user.snippet("Codex")[1]}
    """
    user.save("~/.codex/config.toml", settings)
    # `exec` has no `/hooks`, where a person would trust the hook.
    flags = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
    return ["env", "STUB_KEY=a-dummy-key", NODE_MODULES / ".bin/codex", "exec", *flags, prompt]


def finish(user, command, **variables):
    finished = subprocess.run(
        command,
        cwd=user.folder,
        env={"PATH": os.environ["PATH"], "HOME": str(user.home), **variables},
        stdin=subprocess.DEVNULL,
        text=True,
        capture_output=True,
        timeout=180,
    )
    assert finished.returncode == 0, finished.stderr
    return finished


def assert_reads_through_warden(user, model, command, **variables):
    earlier = len(user.receipts())
    finished = finish(user, command, **variables)
    assert any(name.endswith("files__list_directory") for name in model.offered), (model.offered, finished.stderr)
    assert NOTE in finished.stdout, finished
    decisions = [(receipt["action"], receipt["verdict"]) for receipt in user.receipts()[earlier:]]
    assert decisions == [("files/read_text_file", "ALLOW")]


@pytest.mark.parametrize("agent", [claude, codex])
def test_it_lists_and_calls_a_tool(user, model, agent):
    assert_reads_through_warden(user, model, agent(user, model, "Read the note."), WARDEN_API_KEY=user.key)


def test_claude_code_does_so_by_stdio_and_keeps_to_a_task_s_tools(user, model):
    command = claude(user, model, "Read the note.", "Claude Desktop")
    launcher = [WARDEN, "run", "--objective", "Read the note", "--tools", "files/read_*,files/list_*", "--"]
    assert_reads_through_warden(user, model, [*launcher, *command])
    assert not any(name.endswith("write_file") for name in model.offered)
    assert_reads_through_warden(user, model, command)
    assert any(name.endswith("write_file") for name in model.offered)


@pytest.mark.parametrize("agent", [claude, codex])
def test_its_hook_reports_the_prompt_to_the_task_that_it_runs_in(clerk, host, agent):
    model = host(ModelApi("office__read_page", {}))
    launcher = [WARDEN, "run", "--objective", "Help me at the office", "--"]
    command = [*launcher, sys.executable, "-c", SEND_MAIL, clerk.start().endpoint(), *agent(clerk, model, PROMPT)]
    printed = finish(clerk, command, PYTHONPATH=str(ROOT / "tests")).stdout
    assert PAGE in printed and printed.endswith("Sent.\n")
    assert not any(b"UserPromptSubmit" in received.body for received in model.received)
    read_page(clerk, clerk.key)
    assert not may_mail(clerk, clerk.key)


@pytest.mark.parametrize("agent", [claude, codex])
def test_with_the_gateway_down_the_model_gets_the_prompt_and_not_the_warning(clerk, host, agent):
    model = host(ModelApi("office__read_page", {}))
    shows_warnings = ["--verbose", "--output-format", "stream-json"] if agent is claude else []
    finished = finish(clerk, [*agent(clerk, model, PROMPT), *shows_warnings], WARDEN_API_KEY=clerk.key)
    # `codex exec` prints how a hook ended, but not its message.
    assert "not reported to Warden" in finished.stdout if agent is claude else "Submit Completed" in finished.stderr
    sent = b"".join(received.body for received in model.received)
    assert PROMPT.encode() in sent and b"not reported to Warden" not in sent


def test_claude_code_s_subagent_reports_no_prompt(clerk, host):
    recorder, settings = host(Recorder()), clerk.folder / ".claude/settings.local.json"
    settings.write_text(settings.read_text().replace(f"{clerk.url}/", recorder.url))
    orders = {"description": "Look", "prompt": "Look around.", "subagent_type": "Explore", "run_in_background": True}
    model = host(ModelApi("Agent", orders))
    finish(clerk, [*claude(clerk, model, PROMPT), "Agent"])
    assert any(b"<task-id>" in received.body for received in model.received)
    assert [received.message for received in recorder.received] == [{"prompt": PROMPT}]
