"""Caps on delegation, signed chains, and asking which layer removed a tool."""

import json
from base64 import urlsafe_b64decode
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from support.client import http
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task, request_task
from support.lifecycle import refusal_to, serving
from support.registry import Registry
from support.review import digest, unpadded
from support.server import ToolServer, tool

CODER, GUEST = new_agent("notes/*"), new_agent("notes/read", "notes/erase")
LAUNCHER = CODER["launcher_key"]
POLICY = """
@id("no-guests") forbid (principal == Agent::"guest", action == Action::"notes/erase", resource);
@id("no-env") forbid (principal, action == Action::"notes/erase", resource)
when { context.args has path && context.args.path like "*.env" };
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delegation")
    (folder / "team.cedar").write_text(POLICY)
    tools = [tool(name, {"path": {"type": "string"}}) for name in ("read", "write", "erase", "publish", "once")]
    with closing(ToolServer(tools)) as server:
        config = {
            "mcpServers": {"notes": {"url": server.url, "tools": {"publish": {"approval": "always"}}}},
            "agents": {"coder": CODER, "guest": GUEST},
            "delegation": {"depth": 2, "children": 2},
            "limits": [{"tools": ["notes/once"], "max": 1, "per": "task"}],
            "policies": ["team.cedar"],
        }
        with serving(folder, **config) as gateway:
            yield gateway


@pytest.fixture
def line(gateway):
    root = open_task(gateway, LAUNCHER, tools=["notes/read", "notes/write"])
    child = open_task(gateway, root["token"], tools=["notes/read"], ttl=600)
    return root, child, open_task(gateway, child["token"])


def chain_of(gateway, task):
    return http("GET", f"{gateway.url}/v1/tasks/self/chain", task["token"]).last


def verify(gateway, chain, *flags):
    return gateway.run("tasks", "verify", "-", *flags, stdin=json.dumps(chain))


def explain(gateway, *flags):
    finished = gateway.run("policy", "explain", *flags)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_depth_and_fan_out_are_capped(gateway, line):
    root, child, grandchild = line
    too_deep = request_task(gateway, grandchild["token"])
    assert too_deep.status == 403 and "delegation.depth" in too_deep.error["message"]
    open_task(gateway, root["token"])
    too_many = request_task(gateway, root["token"])
    assert too_many.status == 429 and "delegation.children" in too_many.error["message"]
    assert close_task(gateway, root["token"], child["id"]) == 204
    open_task(gateway, root["token"])


def test_a_holders_chain_verifies_with_the_public_key_alone(gateway, line):
    chain, key = chain_of(gateway, line[-1]), (gateway.folder / "state/keys/tasks.pub").read_text().strip()
    assert [link["statement"]["task"] for link in chain] == [task["id"] for task in line]
    checked = verify(gateway, chain, "--key", key, "--config", "absent.yaml")
    assert (
        checked.returncode == 0 and f"The chain holds until {chain[1]['statement']['expires'][:19]}" in checked.stdout
    )
    for link in chain:
        message = b"warden delegation\0" + bytes.fromhex(digest(link["statement"]))
        public = Ed25519PublicKey.from_public_bytes(urlsafe_b64decode(key + "="))
        public.verify(urlsafe_b64decode(link["signature"] + "=="), message)
    assert http("GET", f"{gateway.url}/v1/tasks/{line[0]['id']}/chain", line[1]["token"]).status == 404


def test_a_chain_verifies_across_a_rotation_until_the_old_key_is_dropped(serve, host):
    gateway = serve(mcpServers={"notes": {"url": host(ToolServer()).url}}, agents={"coder": (coder := new_agent())})
    public, root = gateway.folder / "state/keys/tasks.pub", open_task(gateway, coder["launcher_key"])
    old, new = public.read_text().strip(), gateway.run("tasks", "rotate").stdout.strip()
    gateway.stop()
    child = open_task(gateway.start(), root["token"])
    recorded = json.loads(gateway.run("tasks", "show", child["id"], "--chain").stdout)
    assert public.read_text().split() == [new, old]
    assert verify(gateway, recorded).returncode == verify(gateway, recorded, "--key", new, "--key", old).returncode == 0
    assert "link 2" in verify(gateway, recorded, "--key", old).stderr
    public.write_text(new)
    assert "link 1" in verify(gateway, recorded).stderr
    assert verify(gateway, chain_of(gateway, child)).returncode == 0


def test_a_chain_that_was_tampered_with_or_has_expired_fails(gateway, line):
    root, child, grandchild = chain = chain_of(gateway, line[-1])
    widened = {**child, "statement": {**child["statement"], "tools": ["notes/write"]}}
    for tampered, flags, message in [
        ([root, widened], [], "link 2 was altered"),
        ([root, grandchild], [], "link 2 is out of place"),
        ([child, grandchild], [], "link 1 is out of place"),
        ([], [], "no links"),
        ({"chain": chain}, [], "cannot read a chain"),
        (chain, ["--key", unpadded(bytes(range(32)))], "another key"),
        (chain, ["--at", child["statement"]["expires"]], "expired"),
    ]:
        checked = verify(gateway, tampered, *flags)
        assert checked.returncode == 1 and message in checked.stderr and not checked.stdout


def test_a_calls_receipt_leads_to_its_chain_after_the_task_has_closed(gateway, line):
    held_chain = chain_of(gateway, line[-1])
    assert gateway.modern("notes", line[-1]["token"]).call("read").text
    receipt = gateway.receipts()[-1]
    assert close_task(gateway, LAUNCHER, line[0]["id"]) == 204
    logged = json.loads(gateway.run("tasks", "show", receipt["task"], "--chain").stdout)
    assert logged == held_chain and verify(gateway, logged, "--at", receipt["time"]).returncode == 0
    shown = gateway.run("tasks", "show", receipt["task"]).stdout
    assert f"{receipt['id']}  ALLOW notes/read" in shown and shown.endswith("closed\n")
    assert "do not record" in refusal_to(gateway, "tasks", "show", "unknown")
    assert gateway.run("receipts", "verify").returncode == 0


@pytest.mark.parametrize(
    ("agent", "name", "answer", "detail", "runs"),
    [
        ("coder", "notes/read", "can call `notes/read`.", "no policy objects", True),
        ("coder", "notes/erase", "policy layer may refuse", "no-env", True),
        ("coder", "note/read", "config layer removes", "did you mean `notes/read`", False),
        ("coder", "notes/reed", "manifest layer removes", "warden pin", False),
        ("guest", "notes/write", "agent layer removes", "agents.guest.tools", False),
        ("guest", "notes/erase", "policy layer removes", "no-guests", False),
        ("coder", "notes/publish", "approval layer removes", "`reviewers`", False),
    ],
)
def test_explain_names_the_layer_and_agrees_with_the_gateway(gateway, agent, name, answer, detail, runs):
    first, *layers = explain(gateway, "--agent", agent, "--tool", name).splitlines()
    assert answer in first and any(detail in layer for layer in layers)
    reply = gateway.modern(token=gateway.config["agents"][agent]["api_key"]).call(name.replace("/", "__")).last
    assert ("result" in reply and not reply["result"].get("isError")) == runs


def test_explain_finds_the_task_that_removed_a_tool_or_has_ended(gateway, line):
    root, child, grandchild = line
    shown = explain(gateway, "--task", grandchild["id"], "--tool", "notes/write")
    removals = [row for row in shown.splitlines()[1:] if "removes" in row]
    assert "task layer removes" in shown and child["id"] in removals[0] and root["id"] not in "".join(removals)
    question = ["--task", grandchild["id"], "--tool", "notes/read"]
    assert "can call" in explain(gateway, *question)
    close_task(gateway, LAUNCHER, root["id"])
    assert "token layer removes" in explain(gateway, *question)


def test_explain_points_to_a_refusal_that_no_file_shows(gateway):
    client, question = gateway.modern("notes", CODER["api_key"]), ["--agent", "coder", "--tool", "notes/once"]
    assert client.call("once").text and "was refused" not in explain(gateway, *question)
    assert client.call("once").refusal
    assert f"warden policy explain {gateway.receipts()[-1]['id']}" in explain(gateway, *question)


def test_explain_names_a_card_and_the_registry(serve, host, tmp_path):
    registry, servers = Registry(tmp_path / "authority"), {"notes": {"url": host(ToolServer()).url}}
    agents = {"coder": {"card": True, "tools": ["*"]}}
    gateway = serve(env=registry.env, mcpServers=servers, registry=registry.settings(url=None), agents=agents)
    card = registry.card("coder", "notes/other")
    task = registry.sign_in(gateway, card).last
    assert "card layer may refuse" in explain(gateway, "--tool", "notes/echo")
    for flags in (["--card", str(card)], ["--task", task["id"]]):
        assert "card layer removes" in explain(gateway, "--tool", "notes/echo", *flags)
    assert verify(gateway, json.loads(gateway.run("tasks", "show", task["id"], "--chain").stdout)).returncode == 0
    registry.do("revoke", "manifest", "notes")
    eventually(lambda: "registry layer removes" in explain(gateway, "--tool", "notes/echo"))


def test_explain_does_not_blame_a_stage_that_only_observes(gateway):
    (gateway.folder / "observing.yaml").write_text(json.dumps({**gateway.config, "stages": {"admittance": "observe"}}))
    shown = explain(gateway, "--agent", "guest", "--tool", "notes/write", "--config", "observing.yaml")
    assert "can call" in shown and "not enforced" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool", "read"], "SERVER/TOOL"),
        (["--tool", "a/b"], "coder, guest"),
        (["--tool=a/b", "--agent=x"], "no agent"),
    ],
)
def test_explain_says_what_a_question_lacks(gateway, flags, message):
    assert message in refusal_to(gateway, "policy", "explain", *flags)
