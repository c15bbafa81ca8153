"""`warden hook`, as each client's installed entry runs it. The real clients are in test_coding_agents.py."""

import json
import socket
import subprocess

import pytest

from support.gateway import new_key, unused_port
from support.newcomer import Newcomer
from support.paths import WARDEN
from support.prompts import PROMPT, Office, Recorder, may_mail, read_page

CLAUDE = {"session_id": "s", "transcript_path": "/t.jsonl", "cwd": "/p", "hook_event_name": "UserPromptSubmit"}
EVENTS = {
    "claude-code": {**CLAUDE, "permission_mode": "default", "source": "user"},
    "codex": {**CLAUDE, "transcript_path": None, "turn_id": "1", "model": "m", "permission_mode": "default"},
    "cursor": {
        "hook_event_name": "beforeSubmitPrompt",
        "conversation_id": "c",
        "generation_id": "g",
        "workspace_roots": ["/p"],
        "user_email": None,
        "attachments": [{"type": "file", "file_path": "/p/a.txt"}],
    },
    "vscode": {"hookEventName": "UserPromptSubmit", "sessionId": "s", "timestamp": "2026-02-09T10:30:00.000Z"},
}
KEY = new_key()


@pytest.fixture
def recorder(host):
    return host(Recorder())


@pytest.fixture
def hook(tmp_path, recorder):
    """Gives the hook's answer."""
    (tmp_path / "hook.key").write_text(KEY + "\n")

    def run(event, client="claude-code", url=recorder.url, **variables):
        command = [WARDEN, "hook", client, "--url", url, "--key-file", tmp_path / "hook.key"]
        sent = event if isinstance(event, bytes) else json.dumps(event).encode()
        finished = subprocess.run(command, input=sent, env=variables, capture_output=True, timeout=30)
        assert finished.returncode == 0, finished.stderr
        assert PROMPT.encode() not in finished.stdout + finished.stderr
        return json.loads(finished.stdout) if finished.stdout else None

    return run


@pytest.mark.parametrize("client", EVENTS)
def test_it_sends_the_prompt_alone_and_says_nothing(hook, recorder, client):
    assert hook({**EVENTS[client], "prompt": PROMPT}, client) == ({"continue": True} if client == "cursor" else None)
    [received] = recorder.received
    assert received.message == {"prompt": PROMPT} and received.headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("client", EVENTS)
def test_with_the_gateway_down_the_prompt_passes_and_the_person_is_told(hook, client):
    answer = hook({**EVENTS[client], "prompt": PROMPT}, client, f"http://127.0.0.1:{unused_port()}")
    assert "is `warden serve` running?" in answer.pop("user_message" if client == "cursor" else "systemMessage")
    assert answer == ({"continue": True} if client == "cursor" else {})


def test_it_gives_up_on_a_gateway_that_hangs(hook):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        answer = hook({**CLAUDE, "prompt": PROMPT}, url=f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert "was not reported" in answer["systemMessage"]


def test_the_agent_s_credential_goes_with_it(hook, recorder):
    hook({**CLAUDE, "prompt": PROMPT}, WARDEN_API_KEY="key")
    hook({**CLAUDE, "prompt": PROMPT}, WARDEN_API_KEY="key", WARDEN_TASK_TOKEN="token")
    assert [received.message["credential"] for received in recorder.received] == ["key", "token"]


def test_a_long_paste_is_cut_and_half_an_emoji_is_no_error(hook, recorder):
    assert hook({**CLAUDE, "prompt": f"Read \ud83d this:\n{'é' * 5_000_000}{PROMPT}"}) is None
    sent = recorder.received[0].message["prompt"]
    assert sent.startswith("Read \ufffd") and sent.endswith(PROMPT) and len(sent.encode()) <= 16 * 1024


@pytest.mark.parametrize(
    "mark",
    [
        {"source": "schedule_wakeup"},
        {"source": "system"},
        {"agent_id": "a1", "agent_type": "explorer"},
        {"prompt": f"<task-notification>\n<result>{PROMPT}</result>\n</task-notification>"},
    ],
)
def test_a_turn_that_no_person_wrote_is_not_reported(hook, recorder, mark):
    assert hook({**CLAUDE, "prompt": PROMPT, **mark}) is None and not recorder.received


@pytest.mark.parametrize("event", [b"", PROMPT, CLAUDE, {"hook_event_name": "PreToolUse", "prompt": PROMPT}])
def test_other_input_is_mentioned_and_not_reported(hook, recorder, event):
    assert "did nothing" in hook(event)["systemMessage"] and not recorder.received


@pytest.mark.parametrize(
    ("client", "servers", "hooks", "event"),
    [
        ("cursor", ".cursor/mcp.json", ".cursor/hooks.json", "beforeSubmitPrompt"),
        ("vscode", ".vscode/mcp.json", ".github/hooks/warden.json", "UserPromptSubmit"),
    ],
)
def test_the_entry_that_init_installs_changes_a_verdict(tmp_path, host, cleanup, client, servers, hooks, event):
    user = Newcomer(tmp_path, "it's a project")
    cleanup.callback(user.stop)
    user.save(servers, {"office": {"url": host(Office()).url}})
    user.init("--hooks").start()
    settings = json.loads((user.folder / hooks).read_text())
    [entry] = settings["hooks"][event]
    assert settings["version"] == 1 if client == "cursor" else entry["type"] == "command"
    sent = json.dumps({**EVENTS[client], "prompt": PROMPT})
    subprocess.run(["sh", "-c", entry["command"]], input=sent, text=True, env=user.env, check=True)
    read_page(user, user.key)
    assert may_mail(user, user.key)
