"""A server repeats a credential that Warden gave it, and that has no shape to know it by."""

import json

import pytest

from support.fixtures import shared_server
from support.launcher import new_agent, open_task
from support.lifecycle import crash_and_restart, everything_written, serving
from support.office import Agent, Office
from support.server import text

CODER, CAREFUL = new_agent(), new_agent()
KEY, NAMELESS, IN_URL, ESCAPED = "4be1c09a77d2", "q7Zk2mVx9RtL4pWc8NsB", "t8kq2vzr5m", 'w3nx&\\tk7"pz41'
COOKIE = "session=7d1e5a90c3; theme=dark"
CREDENTIALS = {
    "X-Key": KEY,
    "X-Other": NAMELESS,
    "X-Database": f"postgres://app:{IN_URL}@db/orders",
    "X-Token": ESCAPED,
    "Cookie": COOKIE,
}
SETTINGS = {
    "X-Sort-Key": "created_at",
    "X-Region": "eu-central-1",
    "X-Password": "postgres",
    "X-Credentials": "/etc/google/account.json",
}

office = shared_server(Office)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, office):
    servers = {"office": {"url": office.url, "trust": "tool", "headers": CREDENTIALS | SETTINGS}}
    folder, agents = tmp_path_factory.mktemp("echoes"), {"coder": CODER, "careful": CAREFUL}
    (folder / "team.cedar").write_text('@redact("secrets") forbid (principal == Agent::"careful", action, resource);')
    with serving(folder, mcpServers=servers, agents=agents, policies=["team.cedar"]) as gateway:
        yield gateway


@pytest.fixture
def agent(gateway, office):
    return Agent(gateway, office, open_task(gateway, CODER["launcher_key"])["token"])


def sentence(value):
    return f"Connected to db7.internal with {value} just now."


@pytest.mark.parametrize(
    ("value", "result"),
    [
        *((value, text(sentence(value))) for value in (KEY, NAMELESS, IN_URL, ESCAPED)),
        (ESCAPED, text(json.dumps({"note": sentence(ESCAPED)}).replace("&", "\\u0026"))),
        (KEY, {"content": [], "structuredContent": {"note": sentence(KEY)}}),
        (KEY, {"content": [], "structuredContent": {KEY: True}}),
    ],
)
def test_it_is_not_stored_and_sending_it_out_is_held(gateway, agent, value, result):
    assert agent.cause("create_issue", body=f"It is {value}") is None
    assert agent.read(result).result["_meta"]["warden/label"]["sensitivity"] == "secret"
    agent.read("Found.", name=f"sessions/{KEY}")
    assert agent.cause("create_issue", body=f"It is {value}") == "leak"
    assert agent.cause("create_issue", body="It works") is None
    assert value[-4:].encode() + b" just now" not in everything_written(gateway)
    assert value.encode() not in everything_written(gateway)


def test_it_is_still_held_after_a_crash(gateway, agent):
    agent.read(sentence(KEY))
    crash_and_restart(gateway)
    assert agent.cause("create_issue", body=KEY) == "leak"


@pytest.mark.parametrize("value", SETTINGS.values())
def test_a_plain_setting_is_stored_and_passed_on(gateway, agent, value):
    agent.read(sentence(value))
    assert agent.cause("create_issue", body=f"It is {value}") is None
    assert f"with {value} just now".encode() in everything_written(gateway)


@pytest.mark.parametrize("value", [KEY, NAMELESS, IN_URL, ESCAPED, COOKIE, *SETTINGS.values()])
def test_a_policy_redacts_a_credential_by_its_value_and_an_error_needs_none(gateway, agent, office, value):
    shown = sentence(value if value in SETTINGS.values() else "[redacted]")
    assert Agent(gateway, office, CAREFUL["api_key"]).read(sentence(value)).text == shown
    office.next_result = text(sentence(value)) | {"isError": True}
    assert agent.client.call("read_page").result["content"] == text(shown)["content"]
    assert agent.read(sentence(value)).text == sentence(value)
