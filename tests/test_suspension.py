"""SUSPEND, at its default settings."""

import pytest

from support.client import http
from support.decisions import receipt_of
from support.launcher import new_agent, open_task, request_task
from support.lifecycle import crash_and_restart, listed, refusal_to
from support.registry import Registry
from support.server import ToolServer, tool

TOOLS = [*map(tool, ["work", "locked", "once", "pay", "canary"])]
POLICY = """
forbid (principal, action == Action::"desk/locked", resource);
@verdict("SUSPEND") forbid (principal, action == Action::"desk/canary", resource);
"""
CODER, OTHER = new_agent(), new_agent()


@pytest.fixture
def gateway(configure, host, tmp_path):
    (tmp_path / "team.cedar").write_text(POLICY)
    gateway = configure(
        mcpServers={"desk": {"url": host(ToolServer(TOOLS)).url, "tools": {"pay": {"approval": "always"}}}},
        agents={"coder": CODER, "other": OTHER},
        policies=["team.cedar"],
        limits=[{"tools": ["desk/once"], "max": 0, "per": "task"}],
    )
    del gateway.config["suspend_after"]
    gateway.configure()
    return gateway.pin().start()


def verdict(gateway, client, name, **arguments):
    return receipt_of(gateway, client.call(name, arguments))["verdict"]


def test_the_tenth_distinct_denial_ends_the_family_and_flags_the_agent(gateway):
    root, bystander = (open_task(gateway, CODER["launcher_key"])["token"] for _ in range(2))
    parent, child = gateway.modern("desk", root), gateway.modern("desk", open_task(gateway, root)["token"])
    assert [verdict(gateway, parent, "locked", n=n) for n in range(5)] == ["DENY"] * 5
    assert [verdict(gateway, child, f"guess_{n}") for n in range(5)] == ["DENY"] * 4 + ["SUSPEND"]
    assert (parent.call("work").status, child.call("work").status) == (401, 401)
    assert verdict(gateway, gateway.modern("desk", CODER["api_key"]), "work") == "SUSPEND"
    assert gateway.modern("desk", bystander).call("work").text
    assert gateway.modern("desk", OTHER["api_key"]).call("work").text


def test_retries_spent_limits_and_holds_do_not_count(gateway):
    client = gateway.modern("desk", CODER["api_key"])
    for n in range(12):
        verdicts = [verdict(gateway, client, "locked"), *(verdict(gateway, client, it, n=n) for it in ["once", "pay"])]
        assert verdicts == ["DENY", "DENY", "STEP_UP"]
    assert client.call("work").text


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_suspended_caller_cannot_start_afresh_until_it_is_resumed(gateway, era):
    def connect():
        return getattr(gateway, era)("desk", CODER["api_key"])

    assert "The task has ended" in connect().call("canary").refusal
    assert "warden agents resume coder" in connect().call("work").refusal
    crash_and_restart(gateway)
    assert verdict(gateway, connect(), "work") == "SUSPEND"

    assert http("POST", f"{gateway.admin_url}/v1/resumptions", CODER["api_key"], {"agent": "coder"}).status == 401
    assert "no such caller" in refusal_to(gateway, "agents", "resume", "other")
    assert "team.cedar:3" in gateway.run("agents", "suspended").stdout
    assert any("team.cedar:3" in suspension["reason"] for suspension in listed(gateway, "agents", "suspended"))
    assert gateway.run("agents", "resume", "coder").stdout == "Resumed coder.\n"
    assert [receipt["agent"] for receipt in gateway.receipts("resumption")] == ["coder"]
    crash_and_restart(gateway)
    assert connect().call("work").text


def test_a_launchers_suspended_user_gets_no_task_and_stops_nobody_else(gateway):
    def launch(user):
        return request_task(gateway, CODER["launcher_key"], user=user)

    assert "The task has ended" in gateway.modern("desk", launch("eve").last["token"]).call("canary").refusal
    assert launch("eve").status == 403 and "warden agents resume coder --user" in launch("eve").error["message"]
    assert all(gateway.modern("desk", it).call("work").text for it in (launch("ana").last["token"], CODER["api_key"]))
    assert gateway.run("agents", "resume", "coder", "--user", "launcher:eve").returncode == 0
    assert launch("eve").status == 201


def test_a_suspended_card_holder_cannot_start_afresh_by_signing_in_again(serve, host, tmp_path):
    (tmp_path / "team.cedar").write_text(POLICY)
    registry, servers = Registry(tmp_path / "authority"), {"desk": {"url": host(ToolServer(TOOLS)).url}}
    config = {"agents": {"coder": {"card": True, "tools": ["*"]}}, "policies": ["team.cedar"]}
    gateway = serve(env=registry.env, mcpServers=servers, registry=registry.settings(url=None), **config)
    card = registry.card("coder", "desk/*")

    def call(name):
        return gateway.modern("desk", registry.sign_in(gateway, card).last["token"]).call(name)

    assert "The task has ended" in call("canary").refusal
    assert "warden agents resume coder" in call("work").refusal
    gateway.run("agents", "resume", "coder")
    assert call("work").text
