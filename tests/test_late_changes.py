"""Changes that land at an awkward moment: under a request, during a reload, or in an edit that is rejected."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

from support.client import Answer
from support.draft import draft_call
from support.gateway import eventually, new_key
from support.launcher import close_task, new_agent, open_task
from support.nobody import NOBODY
from support.probe import Probe, probe_server
from support.rig import only
from support.server import ToolServer

pytest_plugins = ["support.rig_fixtures"]

QUESTION = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}}


def logs(gateway, sign):
    eventually(lambda: sign in gateway.log())


def in_new_process(gateway):
    return Probe(gateway.legacy("probe"))


def signed_in(gateway, token):
    """Sends a call's head and waits until its body is wanted. Gives a function that sends the body."""
    call = draft_call(gateway.modern("crm", token), "echo")
    connection = HTTPConnection(gateway.config["listen"], timeout=30)
    head = {**call.headers, "Content-Length": str(len(call.body)), "Expect": "100-continue"}
    connection.request("POST", "/mcp/crm", headers=head)
    assert connection.sock.recv(64) == b"HTTP/1.1 100 Continue\r\n\r\n"

    def finish():
        connection.send(call.body)
        return Answer(connection)

    return finish


@pytest.fixture
def crm(host):
    return host(ToolServer())


@pytest.fixture
def for_nobody(configure, cleanup):
    """Root serves a config that an ordinary user owns. Its tool is given that user's secret, `own`."""
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    (home / "secret").write_text("own")
    gateway = configure(home, mcpServers={"probe": probe_server(home, env_files={"GIVEN": "secret"})}).pin()
    for path in (home, *home.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    return gateway.start()


def test_closing_a_task_refuses_its_requests_that_have_signed_in(serve, crm):
    agent, limit = new_agent(), {"tools": ["crm/echo"], "max": 1, "per": "task"}
    gateway = serve(mcpServers={"crm": {"url": crm.url}}, agents={"coder": agent}, limits=[limit])
    task = open_task(gateway, agent["launcher_key"])
    early, late = (signed_in(gateway, task["token"]) for _ in range(2))
    assert early().text == "{}"
    assert close_task(gateway, task["token"], task["id"]) == 204
    assert late().status == 401
    assert len(crm.calls) == 1


def test_removing_a_key_refuses_its_requests_that_have_signed_in(serve, crm):
    gateway = serve(mcpServers={"crm": {"url": crm.url}})
    early, late = (signed_in(gateway, gateway.key) for _ in range(2))
    assert early().text == "{}"
    gateway.configure(agents={"coder": new_agent()})
    eventually(lambda: gateway.modern("crm").request("tools/list").status == 401)
    assert late().status == 401


@only("http-modern")
@pytest.mark.parametrize("is_forbidden", [False, True])
def test_a_legacy_clients_later_round_is_judged_by_the_policy_then_in_force(puppet, own_rig, tmp_path, is_forbidden):
    (tmp_path / "team.cedar").write_text("")
    gateway = own_rig().gateway
    client = gateway.legacy("tools", capabilities={"elicitation": {}})
    sent, call = puppet.hold(client)
    question = {"method": "elicitation/create", "params": QUESTION}
    call.finish({"resultType": "input_required", "inputRequests": {"sure": question}})
    asked = next(sent.answer.messages())

    policy = '@reason("Not now.") forbid (principal, action == Action::"tools/hold", resource);'
    (tmp_path / "team.cedar").write_text(policy if is_forbidden else "")
    gateway.configure(policies=["team.cedar"])
    logs(gateway, "reloaded")
    puppet.scripts["tools/call"] = lambda request: request.finish()
    client.reply(asked, {"action": "accept", "content": {}})
    assert "Not now" in sent.answer.refusal if is_forbidden else sent.answer.text == "{}"
    assert len(puppet.calls) == (1 if is_forbidden else 2)


@pytest.mark.parametrize("during", ["start", "reload"])
def test_a_key_that_is_replaced_while_the_config_loads_stops_working(configure, crm, tmp_path, during):
    gateway, key, policy = configure(mcpServers={"crm": {"url": crm.url}}).pin(), new_key(), tmp_path / "team.cedar"
    if during == "reload":
        gateway.start()
    # Warden waits at this pipe, with the config already read.
    os.mkfifo(policy)
    gateway.configure(policies=[policy.name])
    with ThreadPoolExecutor() as threads:
        starting = threads.submit(gateway.start if during == "start" else lambda: None)
        with policy.open("w"):
            policy.unlink()
            policy.write_text("")
            gateway.configure(agents={"coder": {"api_key": key, "tools": ["*"]}})
        starting.result()
    eventually(lambda: gateway.modern("crm", key).call("echo").status == 200)
    assert gateway.modern("crm").call("echo").status == 401


@pytest.mark.parametrize("edit", ["wider", "unconfined", "removed"])
def test_a_rejected_edit_changes_no_sandbox_until_it_is_mended(serve, tmp_path, edit):
    notes, policy = tmp_path / "notes", tmp_path / "team.cedar"
    notes.write_text("notes")
    policy.write_text("not a policy")
    gateway = serve(mcpServers={"probe": probe_server(tmp_path)})
    wider = {"probe": probe_server(tmp_path, sandbox="none" if edit == "unconfined" else {"read": ["notes"]})}
    gateway.configure(mcpServers={} if edit == "removed" else wider, policies=[policy.name])
    logs(gateway, "the reload failed")
    assert in_new_process(gateway).attempt("read", notes) == "EACCES"

    gateway.configure(mcpServers=wider, policies=[])
    eventually(lambda: "reloaded" in gateway.log().rpartition("the reload failed")[2])
    assert in_new_process(gateway).attempt("read", notes) == "ok"


@pytest.mark.parametrize("is_valid", [False, True], ids=["no config", "a config"])
def test_tools_keep_their_user_when_the_config_becomes_a_link_to_roots_file(for_nobody, is_valid):
    config, roots, link = (for_nobody.folder / name for name in ("warden.yaml", "roots.yaml", "link"))
    assert in_new_process(for_nobody).describe()["uid"] == NOBODY
    roots.write_text(json.dumps(for_nobody.config) if is_valid else "not a config")
    link.symlink_to(roots)
    link.replace(config)
    assert in_new_process(for_nobody).describe()["uid"] == NOBODY


@pytest.mark.parametrize(
    "reference", [{"env_files": {"GIVEN": "roots"}}, {"env": {"GIVEN": "${file:roots}"}}], ids=["env_files", "file"]
)
def test_root_does_not_read_its_own_secret_for_the_configs_owner(for_nobody, reference):
    roots = for_nobody.folder / "roots"
    roots.touch(0o600)
    roots.write_text("root's")
    for_nobody.configure(mcpServers={"probe": probe_server(for_nobody.folder, **reference)})
    logs(for_nobody, "the reload failed")
    assert in_new_process(for_nobody).describe()["env"]["GIVEN"] == "own"

    os.chown(roots, NOBODY, NOBODY)
    eventually(lambda: in_new_process(for_nobody).describe()["env"]["GIVEN"] == "root's")
