"""What a reviewer is shown, where secrets may not end up, what is recorded, and what input may cost."""

from pathlib import Path

import pytest

from support.gateway import new_key
from support.launcher import new_agent, open_task, request_task
from support.lifecycle import refusal_to
from support.probe import Probe, probe_server
from support.server import ToolServer, tool


def test_a_first_pin_shows_all_the_text_that_a_model_will_read(configure, host):
    argument = {"default": "DEFAULT", "enum": ["DEFAULT", "CHOICE"], "examples": ["EXAMPLE"], "$comment": "COMMENT"}
    server = host(ToolServer([tool("note", {"ARGUMENT": {"type": "string", **argument}}, title="TITLE")]))
    pinned = configure(mcpServers={"crm": {"url": server.url}}).run("pin", "--yes")
    shown = pinned.stdout + pinned.stderr
    assert [
        word for word in ("TITLE", "ARGUMENT", "DEFAULT", "CHOICE", "EXAMPLE", "COMMENT") if word not in shown
    ] == []


def test_secrets_in_a_url_are_not_printed_stored_or_recorded_and_can_be_rotated(configure, host, tmp_path):
    # Of no shape that masking would find unaided.
    secrets = in_path, in_query = "plainwordsinthepath", "plainwordsinthequery"
    (tmp_path / "token").write_text(in_path)
    url = host(ToolServer()).url + "/${file:token}?k=${QUERY}"
    gateway = configure(env={"QUERY": in_query}, mcpServers={"crm": {"url": url}})
    pinned = gateway.run("pin", "--yes")
    assert gateway.start().modern("crm").call("echo", {"text": f"visible {in_path} {in_query}"}).text
    gateway.stop()
    assert "visible" in str(gateway.receipts()[-1]["arguments"])

    (tmp_path / "token").write_text("someotherplainwords")
    assert gateway.start().modern("crm").call("echo").text == "{}"
    stored = [file.read_text("latin-1") for file in (tmp_path / "state").rglob("*") if file.is_file()]
    written = "".join([pinned.stdout, pinned.stderr, gateway.log(), *stored])
    assert [secret for secret in secrets if secret in written] == []


@pytest.mark.parametrize("command", [("pin", "--yes"), ("serve",)], ids=["pin", "serve"])
def test_a_tool_may_read_the_config_only_if_no_key_is_typed_in_it(configure, tmp_path, command):
    key, servers = new_key(), {"probe": probe_server(tmp_path, sandbox={"read": ["warden.yaml"]})}
    agents = {"coder": {"api_key": "${KEY}", "tools": ["*"]}}
    gateway = configure(env={"KEY": key}, mcpServers=servers, agents=agents, stages={"classification": "observe"})
    gateway.pin().start()
    assert Probe(gateway.modern("probe", key)).attempt("read", tmp_path / "warden.yaml") == "ok"
    gateway.stop()
    gateway.configure(agents={"coder": {"api_key": key, "tools": ["*"]}})
    assert "exposes" in refusal_to(gateway, *command)


@pytest.mark.parametrize("mismatch", ["header", "requestState"])
def test_a_header_or_a_state_that_does_not_belong_with_its_call_gets_a_receipt(serve, host, mismatch):
    server = host(ToolServer([tool("query", {"region": {"type": "string", "x-mcp-header": "Region"}})]))
    gateway = serve(mcpServers={"crm": {"url": server.url}})
    client, call = gateway.modern("crm"), {"name": "query", "arguments": {"region": "north"}}
    assert client.request("tools/call", call, headers={"Mcp-Param-Region": "north"}).text
    region, state = ("south", {}) if mismatch == "header" else ("north", {"requestState": "made up"})
    assert client.request("tools/call", call | state, headers={"Mcp-Param-Region": region}).error
    _, receipt = gateway.receipts()
    assert (receipt["verdict"], receipt["findings"][0]["cause"]) == ("DENY", "mismatch")
    assert len(server.calls) == 1


def test_deep_arguments_that_fail_a_recursive_schema_are_refused(serve, host):
    operands = {"type": "array", "items": {"$ref": "#/$defs/filter"}}
    nodes = [{"type": "object", "properties": {"args": operands, "op": {"const": op}}} for op in ("and", "or")]
    search = tool("search", {"filter": {"$ref": "#/$defs/filter"}})
    search["inputSchema"]["$defs"] = {"filter": {"anyOf": [*nodes, {"type": "string"}]}}
    client = serve(mcpServers={"crm": {"url": host(ToolServer([search])).url}}).modern("crm")

    def nested(leaf, depth):
        return {"args": [nested(leaf, depth - 1)], "op": "or"} if depth else leaf

    assert client.call("search", {"filter": nested("word", 12)}).text
    assert "at /filter" in client.call("search", {"filter": nested(1, 1)}).refusal
    assert "nest too deeply" in client.call("search", {"filter": nested(1, 12)}).refusal


def test_a_tasks_scope_is_limited_and_a_child_does_not_rewrite_its_family(serve, host):
    agent, size, children = new_agent(), 15_000, 40
    gateway = serve(mcpServers={"crm": {"url": host(ToolServer()).url}}, agents={"coder": agent})
    root = open_task(gateway, agent["launcher_key"])
    assert request_task(gateway, root["token"], tools=["crm/" + "x" * 17_000]).status == 413
    parent = open_task(gateway, root["token"], tools=["crm/" + "x" * size])

    def bytes_written():
        return int(Path(f"/proc/{gateway.process.pid}/io").read_text().partition("wchar:")[2].split()[0])

    before = bytes_written()
    for _ in range(children):
        open_task(gateway, parent["token"])
    # Writing the family for each child would take twenty times a scope, on average.
    assert bytes_written() - before < 5 * size * children
