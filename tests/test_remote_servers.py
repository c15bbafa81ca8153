"""Servers on HTTP that redirect, sit behind a proxy, turn things down, are slow, or changed unseen."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from support.client import LEGACY
from support.gateway import eventually
from support.library import Library
from support.lifecycle import refusal_to
from support.listener import PROMPTS, RESOURCES, Listener
from support.puppet import encoded
from support.rig import failure, only
from support.server import ECHO, ToolServer, tool
from test_tls import Certificate, SecureServer

pytest_plugins = ["support.rig_fixtures"]

ERAS = ["modern", "legacy"]


class Moved(ToolServer):
    def __init__(self, status, location):
        super().__init__()
        self.status, self.location = status, location

    def handle(self, connection, received):
        if connection.path == "/mcp":
            return connection.whole(self.status, location=self.location)
        super().handle(connection, received)


class Choosy(Library):
    def answer(self, method, params):
        return None if params.get("uri") == "notes://refused" else super().answer(method, params)


class Beating(ToolServer):
    """On the HTTP+SSE of 2024, with a heartbeat before each answer."""

    def __init__(self):
        super().__init__(revisions=("2024-11-05",))
        self.streams = []

    def handle(self, connection, received):
        message, (path, _, number) = received.message, connection.path.partition("?")
        if received.verb == "GET":
            connection.open_stream()
            self.streams.append(connection)
            connection.wfile.write(b"event: endpoint\ndata: /messages?%d\n\n" % self.streams.index(connection))
            connection.rfile.read()
            return
        connection.whole(202 if path == "/messages" else 405)
        if path == "/messages" and "id" in message:
            stream = self.streams[int(number)]
            stream.wfile.write(b"event: ping\ndata: 2027-01-04 12:00:00\n\n")
            stream.event(id=message["id"], result=self.answer(message["method"], message["params"]))


class Tunnel(StreamRequestHandler):
    """Notes what a CONNECT asks for, and joins it to the proxy's one destination."""

    def handle(self):
        head = list(iter(lambda: self.rfile.readline().strip(), b""))
        self.server.asked.append(head[0].decode())
        with socket.create_connection(self.server.destination) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while chunk := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(chunk)


@pytest.fixture
def proxy(cleanup):
    proxy = cleanup.enter_context(ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    proxy.daemon_threads, proxy.asked = True, []
    threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
    cleanup.callback(proxy.shutdown)
    return proxy


@pytest.mark.parametrize("is_exempt", [False, True], ids=["proxied", "NO_PROXY"])
def test_an_https_server_is_reached_through_https_proxy(configure, host, proxy, tmp_path, is_exempt):
    certificate = Certificate(tmp_path, "crm")
    server = host(SecureServer(certificate))
    proxy.destination = server.server_address
    env = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}", "NO_PROXY": "127.0.0.1" if is_exempt else ""}
    env |= {name.lower(): value for name, value in env.items()}
    gateway = configure(env=env, mcpServers={"crm": {"url": server.url, "ca_file": certificate.cert.name}}).pin()
    proxy.asked.clear()
    assert gateway.start().modern("crm").call("echo").text == "{}"
    assert set(proxy.asked) == (set() if is_exempt else {f"CONNECT 127.0.0.1:{server.server_port} HTTP/1.1"})


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_within_the_servers_origin_is_followed(serve, host, status):
    gateway = serve(mcpServers={"crm": {"url": host(Moved(status, "/mcp/")).url}})
    assert [getattr(gateway, era)("crm").call("echo").text for era in ERAS] == ["{}", "{}"]


def test_a_redirect_to_another_origin_is_not_followed_and_the_error_says_what_to_do(configure, host):
    elsewhere = host(ToolServer())
    gateway = configure(mcpServers={"crm": {"url": host(Moved(307, elsewhere.url)).url}})
    assert "`url`" in refusal_to(gateway, "pin", "--yes")
    assert elsewhere.received == []


@only("http-legacy")
@pytest.mark.parametrize(("body", "times"), [(b"", 1), (b"No valid session ID", 2)], ids=["bare", "session"])
def test_a_400_gets_the_call_again_only_if_it_blames_the_session(puppet, own_rig, body, times):
    client = own_rig().connect()
    puppet.scripts["tools/call"] = lambda request: request.finish_with(body, 400)
    assert failure(client.call("echo"))
    assert len(puppet.calls) == times


@only("http-legacy")
@pytest.mark.parametrize(
    ("status", "code", "has_ended"),
    [(400, -32000, True), (404, -32001, True), (404, -32601, False), (200, -32000, False)],
)
def test_an_error_that_ends_the_session_under_the_calls_id_leads_to_a_new_one(rig, client, status, code, has_ended):
    sent, call = rig.server.hold(client)
    error = {"code": code, "message": "No valid session ID provided"}
    call.finish_with(encoded(id=call.id, error=error), status)
    assert sent.answer.error == error
    assert client.call("echo").text == "{}"
    assert [params["name"] for params in rig.server.calls] == ["hold", "echo"]
    assert (rig.server.heard("tools/call")[-1].peer != call.peer) == has_ended


def test_an_http_sse_servers_heartbeats_fail_no_call(serve, host):
    assert serve(mcpServers={"old": {"url": host(Beating()).url}}).legacy("old").call("echo").text == "{}"


@pytest.mark.parametrize("era", ERAS)
def test_a_tool_that_changed_while_the_gateway_was_stopped_leaves_the_merged_list_with_no_call(configure, host, era):
    server = host(ToolServer([ECHO, tool("kept")]))
    gateway = configure(mcpServers={"crm": {"url": server.url}}).pin()
    server.tools = [{**ECHO, "description": "Reworded."}, tool("kept")]
    gateway.start()
    eventually(lambda: gateway.log().count("no longer matches its pin") == len(ERAS))
    # Only the first list tells, as a list makes Warden look again.
    assert getattr(gateway, era)().tool_names() == ["crm__kept"]
    assert server.calls == []


@pytest.mark.parametrize("era", ERAS)
def test_a_list_that_comes_too_late_is_announced(serve, host, era):
    slow = host(Library("slow"))
    gateway = serve(mcpServers={"slow": {"url": slow.url}})
    client = getattr(gateway, era)()
    greeting = client.greeting if era == "legacy" else client.request("server/discover").result
    assert greeting["capabilities"]["prompts"]["listChanged"]
    listener = Listener(client)
    slow.awake.clear()
    assert client.request("prompts/list").result["prompts"] == []
    slow.awake.set()
    eventually(lambda: listener.heard(PROMPTS))
    assert client.request("prompts/list").result["prompts"] == [{"name": "slow__greet"}]


def test_a_reload_announces_prompts_and_resources(serve, host):
    gateway = serve(mcpServers={"notes": {"url": host(Library("notes")).url}})
    listeners = [Listener(getattr(gateway, era)()) for era in ERAS]
    gateway.configure(agents={"coder": {"api_key": gateway.key, "tools": []}})
    eventually(lambda: all(listener.heard(PROMPTS) and listener.heard(RESOURCES) for listener in listeners))


def test_only_the_subscriptions_that_took_are_acknowledged(serve, host):
    gateway = serve(mcpServers={"notes": {"url": host(Choosy("notes", revisions=(LEGACY,))).url}})
    listener = Listener(gateway.modern("notes"), "notes://refused", "notes://taken")
    [acknowledged] = listener.heard("notifications/subscriptions/acknowledged")
    assert acknowledged["notifications"]["resourceSubscriptions"] == ["notes://taken"]


def test_listening_to_many_unknown_resources_lists_each_server_once_and_stops_at_1024(serve, host):
    servers = [host(Library(name)) for name in ("notes", "wiki")]
    client = serve(mcpServers={server.name: {"url": server.url} for server in servers}).modern()
    uris = [f"unknown://{n}" for n in range(1025)]
    refused = client.request("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})
    assert "1024" in refused.error["message"]
    for server in servers:
        server.received.clear()
    Listener(client, *uris[:1024])
    assert [len(server.messages("resources/list")) for server in servers] == [1, 1]
