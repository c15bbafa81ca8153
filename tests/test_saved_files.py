"""Files as editors, Windows and copying leave them."""

import json

import pytest

from support.certificate import Certificate
from support.gateway import new_key
from support.launcher import new_agent, open_task
from support.lifecycle import refusal_to
from support.registry import Registry
from support.review import PASSPHRASE, held
from support.server import ToolServer

POLICY = """forbid (principal, action == Action::"crm/echo", resource)
when { context.args has text && context.args.text == "é" };
"""
CASES = "- name: no accents\n  agent: coder\n  action: crm/echo\n  args: {text: é}\n  verdict: DENY\n"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
STAGES = {"interrogation": "disabled"}


def save(file, text, encoding):
    file.write_text(text + " \n", encoding=encoding, newline="\r\n")
    return file.name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_they_mean_what_clean_ones_do(configure, host, tmp_path, encoding):
    upstream, tls, key, token = host(ToolServer()), Certificate(tmp_path, "tls"), new_key(), new_key()
    cert_file, key_file = (save(file, file.read_text(), encoding) for file in (tls.cert, tls.key))
    agent = {"api_key_file": save(tmp_path / "agent.key", key + " \n", encoding), "tools": ["*"]}
    headers = {"X-Key": f"<${{file:{save(tmp_path / 'crm.key', token, encoding)}}}>"}
    gateway = configure(
        mcpServers={"crm": {"url": upstream.url, "headers": headers}},
        agents={"coder": agent},
        policies=[save(tmp_path / "team.cedar", POLICY, encoding)],
        tls={"cert_file": cert_file, "key_file": key_file},
        stages=STAGES,
    )
    save(tmp_path / "warden.yaml", json.dumps(gateway.config, indent="\t"), encoding)
    gateway.pin().start()
    url = gateway.endpoint("crm").replace("http:", "https:")
    assert {received.headers["x-key"] for received in upstream.received} == {f"<{token}>"}
    assert "All 1 cases pass" in gateway.run("policy", "test", save(tmp_path / "cases", CASES, encoding)).stdout

    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
    bridged = gateway.run("stdio", "--url", url, "--key-file", "agent.key", "--ca-file", cert_file, stdin=ping)
    assert "result" in json.loads(bridged.stdout)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_registry_that_was_saved_again_still_verifies(tmp_path, encoding):
    registry = Registry(tmp_path / "authority")
    for file in registry.card("coder", "*"), registry.list, *registry.keyring.glob("*.key"):
        save(file, file.read_text(), encoding)
    assert "cards/coder.prod.json" in registry.do("verify")
    registry.do("renew")


def test_a_kept_chain_or_checkpoint_and_a_piped_passphrase_may_have_a_byte_order_mark(configure, host, tmp_path):
    gateway, agent = configure(), new_agent()
    key = gateway.run("reviewer", "keygen", "ops", "--passphrase-stdin", stdin=f"\ufeff{PASSPHRASE}\r\n").stdout.strip()
    servers = {"crm": {"url": host(ToolServer()).url, "tools": {"echo": {"approval": "always"}}}}
    gateway.configure(
        mcpServers=servers, agents={"coder": agent}, reviewers={"ops": key}, hold_wait="1ms", stages=STAGES
    )
    task = open_task(gateway.pin().start(), agent["launcher_key"])
    hold = held(gateway.modern("crm", task["token"]).call("echo"))
    assert gateway.run("holds", "approve", hold, "--passphrase-stdin", stdin=PASSPHRASE).returncode == 0
    gateway.stop()
    chain = save(tmp_path / "chain", gateway.run("tasks", "show", task["id"], "--chain").stdout, "utf-16")
    kept = save(tmp_path / "kept", (tmp_path / "state/receipts/checkpoint.json").read_text(), "utf-8-sig")
    for command in ["tasks", "verify", chain], ["receipts", "verify", "--checkpoint", kept]:
        verified = gateway.run(*command)
        assert verified.returncode == 0, verified.stderr


def test_calls_to_learn_from_are_read_past_a_byte_order_mark(configure, tmp_path):
    gateway = configure(mcpServers={"it": {"command": "true"}})
    calls = save(tmp_path / "calls.jsonl", '{"name": "echo"}\n', "utf-8-sig")
    assert "nobody is there to answer" in refusal_to(gateway, "learn", "sandbox", "it", "--calls", calls)


def test_a_file_that_is_unclear_is_refused_with_the_cause(configure, host, tmp_path):
    gateway = configure(mcpServers={"crm": {"url": host(ToolServer()).url}}, stages=STAGES).pin()
    policy = save(tmp_path / "team.cedar", POLICY, "cp1252")
    assert "save it as UTF-8" in refusal_to(gateway, "policy", "check", "--policy", policy)
    for old, new, cause in [(": no", ":\u00a0no", "no-break space"), (": coder", ":", "this has no value")]:
        assert cause in refusal_to(
            gateway, "policy", "test", save(tmp_path / "cases", CASES.replace(old, new), "utf-8")
        )
