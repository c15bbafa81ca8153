"""An agent signs in by proving its card's key, alone or with a peer, and gets no more than every card allows."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.client import http
from support.decisions import receipt_of
from support.gateway import eventually, new_key
from support.launcher import events_of, expiry, open_task, request_task
from support.lifecycle import crash_and_restart, refusal_to
from support.registry import Registry, present
from support.review import held, reviewers
from support.server import ToolServer, tool

TOOLS = [tool(name, annotations={"readOnlyHint": True}) for name in ("find", "list", "note", "refund")]
CALL_AS_AGENT = """
import os, sys, time
from support.client import ModernClient
time.sleep(float(sys.argv[2]))
print(os.environ.get("WARDEN_KEYRING"), ModernClient(sys.argv[1], os.environ["WARDEN_API_KEY"]).tool_names())
"""


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "authority")


@pytest.fixture
def gateway(configure, registry, host):
    agents = {
        "coder": {"card": True, "tools": ["crm/*"]},
        "clerk": {"card": True, "tools": ["crm/find", "crm/note", "crm/refund"]},
        "plain": {"api_key": new_key(), "tools": ["*"]},
    }
    gateway = configure(
        env=registry.env | {"PYTHONPATH": str(Path(__file__).parent)},
        mcpServers={"crm": {"url": host(ToolServer(TOOLS)).url}},
        registry=registry.settings(url=None),
        agents=agents,
        limits=[{"tools": ["crm/note"], "max": 1, "per": "task"}],
    )
    return gateway.pin().start()


def token_of(answer):
    assert answer.status == 201, answer.body
    return answer.last["token"]


def reason(answer, status=401):
    assert answer.status == status, answer.body
    return answer.error["message"]


def status_of(gateway, token):
    return gateway.modern("crm", token).request("tools/list").status


def test_a_card_is_one_more_layer_and_its_chain_is_in_each_receipt(gateway, registry):
    card = registry.card("coder", "crm/find", "crm/list")
    client = gateway.modern("crm", token_of(registry.sign_in(gateway, card)))
    assert client.tool_names() == ["find", "list"] and client.call("find").text
    [finding] = receipt_of(gateway, client.call("refund"))["findings"]
    assert finding["reason"] == "the card of `coder` does not include it"
    chain = {"registry": registry.key, "list": 3, "cards": [json.loads(card.read_text())]}
    assert [receipt["card_chain"] for receipt in gateway.receipts() + gateway.receipts("task")[-1:]] == [chain] * 3

    assert "the card of `coder`" in reason(registry.sign_in(gateway, card, tools=["crm/*"]), 403)
    assert request_task(gateway, client.token, tools=["crm/refund"]).status == 403
    assert gateway.modern("crm", gateway.config["agents"]["plain"]["api_key"]).call("refund").text
    assert "card_chain" not in gateway.receipts()[-1]


def test_a_card_can_state_an_objective_so_it_needs_the_model(configure, registry):
    agents = {"coder": {"card": True, "tools": ["*"]}}
    gateway = configure(env=registry.env, mcpServers={}, registry=registry.settings(url=None), agents=agents).pin()
    gateway.configure(embedder={"folder": "empty"})
    assert "the embedding model is missing" in refusal_to(gateway, "serve")


def test_a_card_cannot_widen_the_operators_grant(gateway, registry):
    token = token_of(registry.sign_in(gateway, registry.card("clerk", "*")))
    assert gateway.modern("crm", token).tool_names() == ["find", "note", "refund"]
    assert "`agents.clerk.tools`" in reason(registry.sign_in(gateway, registry.card("clerk", "crm/list")), 403)
    assert "`agents.plain.card: true`" in reason(registry.sign_in(gateway, registry.card("plain", "*")))


def test_only_a_whole_card_and_its_own_key_sign_in(gateway, registry, tmp_path):
    card, other = registry.card("coder", "crm/find"), registry.card("clerk", "*")
    assert "card's key" in reason(present(gateway, registry.prove(gateway, card, signer=other)))
    proof = registry.prove(gateway, card, tools=["crm/find"])
    del proof["terms"]["tools"]
    assert "card's key" in reason(present(gateway, proof))

    forged = tmp_path / "forged.json"
    forged.write_text(card.read_text().replace("crm/find", "crm/*"))
    assert "changed after it was signed" in reason(registry.sign_in(gateway, forged))
    stranger = Registry(tmp_path / "stranger")
    assert "not enrolled" in reason(stranger.sign_in(gateway, stranger.card("coder", "*")))
    registry.do("enrol", "operator", "ops", "--deployments", "*")
    assert "`staging`" in reason(registry.sign_in(gateway, registry.card("coder", "*", deployment="staging")))
    assert token_of(registry.sign_in(gateway, card))


def test_narrowing_a_card_revokes_the_wider_one_and_widening_does_not(gateway, registry, tmp_path):
    def copy(name, *tools):
        return Path(shutil.copy(registry.card("coder", *tools), tmp_path / name))

    first, wide, narrow = copy("first", "crm/find"), copy("wide", "crm/*"), copy("narrow", "crm/list")
    eventually(lambda: registry.sign_in(gateway, wide).status == 401)
    assert "revoked" in reason(registry.sign_in(gateway, wide))
    assert token_of(registry.sign_in(gateway, first)) and token_of(registry.sign_in(gateway, narrow))


def test_the_developer_and_the_operator_each_sign_with_a_key_of_their_own(gateway, registry, tmp_path):
    theirs = tmp_path / "their-keyring"
    key = registry.do("keygen", keyring=theirs)
    registry.do("enrol", "operator", "remote", "--deployments", "prod", "--key", key)
    card = registry.card("coder", "*", operator="remote")
    assert "`remote` has not signed it" in reason(registry.sign_in(gateway, card))
    assert registry.run("sign", str(card), "--yes").returncode == 1
    assert "--yes" in registry.run("sign", str(card), keyring=theirs).stderr
    assert '"deployment": "prod"' in registry.do("sign", str(card), "--yes", keyring=theirs)
    eventually(lambda: registry.sign_in(gateway, card).status == 201)


def test_a_proof_works_once_and_not_after_a_restart_or_at_another_gateway(gateway, registry, configure, tmp_path):
    card = registry.card("coder", "*")
    (tmp_path / "twin").mkdir()
    shared = {key: gateway.config[key] for key in ("mcpServers", "registry", "agents")}
    twin = configure(tmp_path / "twin", **shared).start()

    proof, unused = registry.prove(gateway, card), registry.prove(gateway, card)
    assert "challenge" in reason(present(twin, proof))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: present(gateway, proof).status, range(4))) == [201, 401, 401, 401]
    crash_and_restart(gateway)
    assert "challenge" in reason(present(gateway, proof)) and "challenge" in reason(present(gateway, unused))

    # The twin passes this gateway's challenge on to a holder who dialled the twin.
    assert "another address" in reason(present(gateway, registry.prove(gateway, card, audience=twin.url)))
    assert token_of(registry.sign_in(twin, card))


@pytest.mark.parametrize("what", ["card", "dev", "ops"])
def test_revoking_ends_a_cards_tasks_their_children_and_their_streams(gateway, registry, what):
    registry.do("enrol", "publisher", "author", "--tier", "read")
    card = registry.card("coder", "*", developer="author")
    registry.do("enrol", "operator", "other", "--deployments", "prod")
    bystander = registry.card("clerk", "*", operator="other")
    eventually(lambda: registry.sign_in(gateway, bystander).status == 201)
    token, unrelated = (token_of(registry.sign_in(gateway, it)) for it in (card, bystander))
    child = open_task(gateway, token)["token"]
    crash_and_restart(gateway)
    stream = gateway.legacy("crm", child).listen()
    assert stream.status == 200

    registry.do("revoke", *{"card": ("card", str(card)), "dev": ("member", "author"), "ops": ("member", "ops")}[what])
    list(stream.lines())
    assert [status_of(gateway, it) for it in (token, child, unrelated)] == [401, 401, 200]
    assert "revoked" in reason(registry.sign_in(gateway, card))
    assert [receipt["event"] for receipt in gateway.receipts("task")][-2:] == ["revoked"] * 2


def test_a_task_does_not_outlive_its_card(gateway, registry):
    card = registry.card("coder", "*", valid_for="3s")
    token = token_of(registry.sign_in(gateway, card))
    eventually(lambda: status_of(gateway, token) == 401)
    assert "expired" in reason(registry.sign_in(gateway, card))


def test_neither_a_hold_nor_a_renewal_takes_a_task_past_its_card(gateway, registry):
    crm = gateway.config["mcpServers"]["crm"] | {"tools": {"refund": {"approval": "always"}}}
    gateway.configure(mcpServers={"crm": crm}, reviewers=reviewers(), hold_wait="10ms")
    crash_and_restart(gateway)
    card = registry.card("coder", "*", valid_for="5s")
    task = registry.sign_in(gateway, card).last
    assert held(gateway.modern("crm", task["token"]).call("refund"))
    assert registry.sign_in(gateway, card, renew=task["id"]).status == 200
    assert expiry(gateway, task) == datetime.fromisoformat(json.loads(card.read_text())["card"]["expires"])
    eventually(lambda: events_of(gateway, task)[-1] == "expired")


def test_a_list_that_is_too_old_pauses_a_cards_task(gateway, registry):
    card = registry.card("coder", "*")
    token = token_of(registry.sign_in(gateway, card))
    gateway.stop()
    gateway.configure(registry=registry.settings(url=None, max_age="4s"))
    registry.do("renew")
    gateway.start()
    eventually(lambda: status_of(gateway, token) == 503)
    assert "warden registry renew" in reason(registry.sign_in(gateway, card), 503)
    registry.do("renew")
    eventually(lambda: status_of(gateway, token) == 200)


def test_signing_in_again_resets_no_limit_and_only_a_launcher_states_an_objective(gateway, registry):
    def note(card, **terms):
        return gateway.modern("crm", token_of(registry.sign_in(gateway, card, **terms))).call("note")

    card = registry.card("coder", "*")
    assert note(card).text and note(card).refusal
    assert "--launcher" in reason(registry.sign_in(gateway, card, objective="Keep notes"), 403)
    gateway.configure(stages={"interrogation": "disabled"})
    crash_and_restart(gateway)
    launchers = registry.card("coder", "*", flags=("--launcher",))
    assert note(launchers).refusal and note(launchers, objective="Keep notes").text


def test_older_receipts_verify_after_every_key_has_been_rotated(gateway, registry, tmp_path):
    assert gateway.modern("crm", token_of(registry.sign_in(gateway, registry.card("coder", "*")))).call("find").text
    rotated = registry.do("rotate")
    for name in ("dev", "ops"):
        registry.do("revoke", "member", name)
    registry.do("enrol", "publisher", "dev", "--tier", "irreversible", "--servers", "*")
    registry.do("enrol", "operator", "ops", "--deployments", "prod")
    card = registry.card("coder", "*")
    gateway.pin().stop()
    assert gateway.run("receipts", "rotate").returncode == 0
    assert gateway.start().modern("crm", token_of(registry.sign_in(gateway, card))).call("find").text
    assert [receipt["card_chain"]["registry"] for receipt in gateway.receipts()] == [registry.key, rotated]
    assert len({receipt["key"] for receipt in gateway.receipts()}) == 2

    gateway.stop()
    log = str(gateway.folder / "state/receipts")
    assert gateway.run("receipts", "verify").returncode == 0
    assert "lead to this registry" in registry.do("verify", "--key", rotated, "--receipts", log)
    assert "never had" in Registry(tmp_path / "stranger").run("verify", "--receipts", log).stderr


def attest(gateway, *proofs):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda proof: present(gateway, proof), proofs))


def test_two_agents_attest_to_each_other_for_what_both_may_call(gateway, registry):
    coder, clerk = (
        registry.card("coder", "crm/find", "crm/list", "crm/note"),
        registry.card("clerk", "crm/f*", "crm/list"),
    )
    proofs = [registry.prove(gateway, coder, peer="clerk"), registry.prove(gateway, clerk, peer="coder")]
    answers = attest(gateway, *proofs)
    for answer, own, peer in zip(answers, ("coder", "clerk"), (clerk, coder), strict=True):
        client = gateway.modern(token=token_of(answer))
        assert client.tool_names() == ["crm__find"] and client.call("crm__find").text
        assert answer.last["peer"] == json.loads(peer.read_text())
        assert datetime.fromisoformat(answer.last["expires"]) <= datetime.now(UTC) + timedelta(minutes=10)
        receipt = gateway.receipts()[-1]
        assert receipt["agent"] == own and len(receipt["card_chain"]["cards"]) == 2
    refused = gateway.modern(token=token_of(answers[0])).call("crm__note")
    assert "the card of `clerk`" in receipt_of(gateway, refused)["findings"][0]["reason"]
    assert registry.sign_in(gateway, coder, renew=answers[0].last["id"]).status == 404

    assert [answer.status for answer in attest(gateway, *proofs)] == [401, 401]
    registry.do("revoke", "card", str(clerk))
    eventually(lambda: [status_of(gateway, token_of(answer)) for answer in answers] == [401, 401])


def test_an_empty_intersection_names_the_layer_that_emptied_it(gateway, registry):
    coder, clerk = registry.card("coder", "crm/list"), registry.card("clerk", "crm/find")
    proofs = [registry.prove(gateway, coder, peer="clerk"), registry.prove(gateway, clerk, peer="coder")]
    first, second = attest(gateway, *proofs)
    assert "the card of `clerk`" in reason(first, 403) and "the card of `coder`" in reason(second, 403)
    for peer in ("coder", "plain", "nobody"):
        assert "another agent" in reason(registry.sign_in(gateway, coder, peer=peer), 403)


def test_warden_attest_waits_for_its_peer(gateway, registry):
    def run(card, peer):
        return gateway.run("attest", "--url", gateway.url, "--card", str(card), "--peer", peer)

    coder, clerk = registry.card("coder", "*"), registry.card("clerk", "crm/find")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(run, coder, "clerk")
        time.sleep(0.5)
        assert not first.done()
        both = [json.loads(it.stdout) for it in (run(clerk, "coder"), first.result())]
    assert [gateway.modern("crm", it["token"]).tool_names() for it in both] == [["find"]] * 2


def test_warden_run_proves_the_key_renews_the_task_and_closes_it(gateway, registry):
    card = registry.card("coder", "crm/find")
    agent = [sys.executable, "-c", CALL_AS_AGENT, gateway.endpoint("crm"), "4"]
    finished = gateway.run("run", "--card", str(card), "--ttl", "3s", "--", *agent)
    assert finished.stdout == "None ['find']\n", finished.stderr
    events = [receipt["event"] for receipt in gateway.receipts("task")]
    assert "renewed" in events and events[-1] == "closed"


def test_warden_stdio_proves_the_key_for_the_code_on_the_card(gateway, registry, tmp_path):
    code = tmp_path / "agent.py"
    code.write_text("print('hello')")
    command = [
        "stdio",
        "--url",
        gateway.endpoint("crm"),
        "--card",
        str(registry.card("coder", "crm/find", code=str(code))),
    ]
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    requests = [{"id": 1, "method": "initialize", "params": hello}, {"id": 2, "method": "tools/list"}]
    finished = gateway.run(*command, stdin="".join(json.dumps({"jsonrpc": "2.0", **it}) + "\n" for it in requests))
    assert [it["name"] for it in json.loads(finished.stdout.splitlines()[-1])["result"]["tools"]] == ["find"]
    assert gateway.receipts("task")[-1]["event"] == "closed"
    code.write_text("print('changed')")
    assert "not the code that the card was issued for" in refusal_to(gateway, *command)


def test_what_is_no_proof_is_refused(gateway):
    for body in (b"", b"[]", b"{}", b'{"card": 1}', b"x" * 70_000):
        assert http("POST", f"{gateway.url}/v1/proofs", body=body).status in (400, 413)
