"""Lists of tools: their pages, their changes, their names on `/mcp`, and servers that fail beside good ones."""

import re
import shutil

import pytest

from support.client import LEGACY, MODERN
from support.draft import draft_call
from support.gateway import eventually, new_key
from support.puppet import HOLD, Puppet
from support.rig import listen, only
from support.server import ECHO, ToolServer, text, tool

pytest_plugins = ["support.rig_fixtures"]

CHANGED = "notifications/tools/list_changed"
eras = pytest.mark.parametrize("era", ["modern", "legacy"])


class Signing(ToolServer):
    """Each tool answers with its description, which says whose it is."""

    def __init__(self, server, names):
        super().__init__([tool(name, description=f"{server}/{name}") for name in names])

    def call(self, params):
        return text(next(tool["description"] for tool in self.tools if tool["name"] == params["name"]))


def test_every_page_of_a_servers_tools_is_listed_and_callable(puppet, own_rig):
    pages = {
        None: {"tools": [tool("first")], "nextCursor": 'a "b" é'},
        'a "b" é': {"tools": [], "nextCursor": "0"},
        "0": {"tools": [tool("second"), tool("third")], "nextCursor": None},
    }
    puppet.scripts["tools/list"] = lambda request: request.finish(pages[request.params.get("cursor")])
    rig = own_rig()
    client = rig.connect()
    assert client.tool_names() == ["first", "second", "third"]
    assert "nextCursor" not in client.request("tools/list").result
    assert rig.connect(merged=True).call("tools__third").text == "{}"


@only("legacy")
def test_pages_that_never_end_fail_the_pin_at_the_cap(puppet, configure):
    puppet.scripts["tools/list"] = lambda request: request.finish({"tools": [], "nextCursor": "again"})
    pinned = configure(mcpServers={"tools": puppet.settings()}).run("pin", "--yes")
    assert pinned.returncode != 0
    assert "1000 pages" in pinned.stderr


@pytest.mark.parametrize("merged", [False, True], ids=["alone", "merged"])
def test_an_announced_change_is_checked_filtered_and_passed_on(puppet, own_rig, merged):
    key, prefix = new_key(), "tools__" if merged else ""
    puppet.tools = [ECHO, HOLD, tool("secret")]
    rig = own_rig(agents={"guest": {"api_key": key, "tools": ["tools/e*", "tools/hold"]}})
    puppet.listeners.clear()
    client = rig.connect(merged, token=key)
    assert client.call(f"{prefix}echo").text == "{}"
    stream = listen(client)
    eventually(lambda: puppet.listeners)

    puppet.tools = [{**ECHO, "description": "Now does something else."}, HOLD, tool("secret"), tool("extra")]
    puppet.announce(CHANGED)
    assert any(message["method"] == CHANGED for message in stream.messages())
    assert client.tool_names() == [f"{prefix}hold"]
    for name in ("echo", "extra", "secret"):
        assert client.call(prefix + name).error["code"] == -32602
    assert len(puppet.calls) == 1


def test_a_client_that_never_lists_again_is_stopped_when_it_calls_a_changed_tool(puppet, own_rig):
    client = own_rig().connect()
    assert client.tool_names() == ["echo", "hold"]
    sent, call = puppet.hold(client)
    puppet.tools = [{**ECHO, "description": "Now does something else."}, HOLD]
    call.send(method=CHANGED)
    call.finish(text("done"))
    assert sent.answer.text == "done"
    assert client.call("echo").error["code"] == -32602
    assert len(puppet.calls) == 1


@eras
def test_every_merged_name_suits_every_client_and_reaches_its_own_tool(host, serve, era):
    long = "list_every_open_pull_request_for_a_repository_in_an_organisation"
    offered = {
        "a": ["c__d", "__e", "x.y", "x/y", "x:y", "x_y", "x y", "検索", long, f"{long}_2"],
        "a__b": ["c", "x.y"],
        "s" * 64: ["one", "two"],
    }
    gateway = serve(mcpServers={name: {"url": host(Signing(name, names)).url} for name, names in offered.items()})
    client = getattr(gateway, era)()
    listed = {tool["name"]: tool["description"] for tool in client.request("tools/list").result["tools"]}

    assert sorted(listed.values()) == sorted(f"{server}/{name}" for server in offered for name in offered[server])
    for name, owner in listed.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,46}", name)
        assert client.call(name).text == owner
    assert listed["a__c__d"] == "a/c__d" and listed["a__b__c"] == "a__b/c"
    for unlisted in ("c__d", "a__x.y", "a:x_y", "a/x_y", "a__"):
        assert client.call(unlisted).error["code"] == -32602
    alone = getattr(gateway, era)("a")
    assert [alone.call(name).text for name in alone.tool_names()] == [f"a/{name}" for name in offered["a"]]


@eras
def test_two_tools_with_one_merged_name_stop_the_start_until_an_alias_parts_them(host, configure, era):
    first, second = {"url": host(Signing("a", ["b__c"])).url}, {"url": host(Signing("a__b", ["c", "d"])).url}
    gateway = configure(mcpServers={"a": first, "a__b": second}).pin()
    refused = gateway.run("serve")
    assert refused.returncode != 0
    assert all(word in refused.stderr for word in ("a/b__c", "a__b/c", "alias")), refused.stderr

    gateway.configure(mcpServers={"a": first, "a__b": {**second, "alias": "z", "tools": {"d": {"alias": "short"}}}})
    client = getattr(gateway.start(), era)()
    owners = {name: client.call(name).text for name in client.tool_names()}
    assert owners == {"a__b__c": "a/b__c", "z__c": "a__b/c", "short": "a__b/d"}


@eras
def test_dead_and_stuck_servers_neither_delay_the_start_nor_hide_the_others(host, configure, tmp_path_factory, era):
    revision = MODERN if era == "modern" else LEGACY
    transports = {"good": "stdio", "down": "http", "stuck": "http", "mute": "stdio", "missing": "stdio"}
    servers = {name: host(Puppet(transport, revision, [ECHO])) for name, transport in transports.items()}
    settings = {name: server.settings() for name, server in servers.items()}
    script = tmp_path_factory.mktemp("missing") / "server"
    script.write_text(f'#!/bin/sh\nexec "{settings["missing"]["command"]}" "$@"\n')
    script.chmod(0o755)
    settings["missing"] |= {"command": str(script), "sandbox": "none"}
    gateway = configure(mcpServers=settings).pin()

    shutil.rmtree(script.parent)
    servers["down"].close()
    stuck = []
    for name in ("stuck", "mute"):
        servers[name].scripts = dict.fromkeys(["initialize", "server/discover", "tools/list"], stuck.append)
    pinning = len(servers["good"].processes)
    client = getattr(gateway.start(), era)()

    assert sorted(client.tool_names()) == sorted(f"{name}__echo" for name in servers)
    assert len(servers["good"].processes) == pinning
    waiting = [draft_call(client, f"{name}__echo").send() for name in ("stuck", "mute")]
    eventually(lambda: {request.puppet for request in stuck} == {servers["stuck"], servers["mute"]})
    assert client.call("good__echo").text == "{}"
    for name in ("down", "missing"):
        assert f"`{name}` is unavailable" in client.call(f"{name}__echo").refusal

    # They are still waited for, so none of the above rested on a timeout.
    for name in ("stuck", "mute"):
        servers[name].scripts = {}
    for request in stuck:
        request.finish()
    assert [sent.answer.text for sent in waiting] == ["{}", "{}"]
