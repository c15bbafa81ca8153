"""More connections, requests and bytes than there is room for, and what is left for other callers."""

import json
import os
import resource
import signal
from contextlib import ExitStack

import pytest

from support import metrics
from support.client import MODERN, http
from support.crowd import MIB, Crowd, has_news, head, open_connections, picture, response
from support.draft import Draft, draft, draft_call
from support.gateway import Gateway, eventually
from support.launcher import new_agent, open_task
from support.puppet import Puppet
from support.rig import listen
from support.server import text

DESCRIPTORS = 512
# What docs/limits.md gives for that many.
CONNECTIONS, HEAVY, CALLERS_REQUESTS, CALLERS_STREAMS, CALLERS_UNREAD = 416, 104, 55, 280, 17
AGENTS = {name: new_agent() for name in ["greedy", "second", "third", "modest"]}
LISTEN = {"notifications": {"toolsListChanged": True}}


@pytest.fixture(scope="module")
def server():
    server = Puppet("http", MODERN)
    # It is then sent no request for a stream, which would count as one of its caller's.
    server.capabilities = {"tools": {}}
    yield server
    server.close()


def one_core_gateway(folders, server, descriptors):
    gateway = Gateway(folders.mktemp("overload"), {"mcpServers": {"tools": server.settings()}, "agents": AGENTS}).pin()
    core = str(min(os.sched_getaffinity(0)))
    with ExitStack() as stack:
        stack.callback(gateway.stop)
        yield gateway.start(under=("prlimit", f"--nofile={descriptors}", "taskset", "--cpu-list", core))


@pytest.fixture(scope="module")
def small(tmp_path_factory, server):
    yield from one_core_gateway(tmp_path_factory, server, DESCRIPTORS)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory, server):
    yield from one_core_gateway(tmp_path_factory, server, 8192)


@pytest.fixture
def crowd(small, roomy):
    with Crowd() as crowd:
        eventually(lambda: open_connections(small) + open_connections(roomy) == 0)
        yield crowd


def client(gateway, agent):
    return gateway.modern("tools", AGENTS[agent]["api_key"])


def is_served(gateway, agent):
    answer = client(gateway, agent).call("echo")
    is_echoed = answer.status == 200 and answer.text == "{}"
    answer.close()
    return is_echoed


def shed(gateway, what):
    return metrics.total(gateway, "warden_shed_total", warden_resource=what)


def refusal(connection):
    answer = response(connection)
    assert answer.headers["retry-after"] == "1"
    return answer.status, json.load(answer)["error"]["message"]


@pytest.mark.parametrize(
    "sent", [b"", b"POST /mcp HTTP/1.1\r\nHo", b"POST /mcp HTTP/1.1\r\n\r\n"], ids=["silent", "half a head", "refused"]
)
def test_connections_that_never_sign_in_lock_nobody_out(small, server, crowd, sent):
    waiting, call = server.hold(client(small, "modest"))
    before = shed(small, "connections")
    for _ in range(CONNECTIONS - 1):
        crowd.connect(small.url, sent)
    eventually(lambda: open_connections(small) == CONNECTIONS)
    assert shed(small, "connections") == before

    for url in [small.url] * DESCRIPTORS + [small.admin_url] * DESCRIPTORS:
        crowd.connect(url, sent)
    assert is_served(small, "modest")
    assert http("GET", f"{small.admin_url}/readyz").status == 200
    assert shed(small, "connections") > before + DESCRIPTORS
    assert "cannot accept" not in small.log()
    call.finish(text("done"))
    assert waiting.answer.text == "done"
    waiting.answer.close()


def test_a_callers_idle_connections_make_room_and_an_open_stream_does_not(small, crowd):
    stream = crowd.send(draft(client(small, "modest"), "subscriptions/listen", LISTEN))
    assert b"acknowledged" in response(stream).read1()
    discover, idle = draft(client(small, "greedy"), "server/discover"), []
    for _ in range(DESCRIPTORS):
        idle.append(crowd.send(discover))
        assert b"supportedVersions" in response(idle[-1]).read()
    assert is_served(small, "modest")
    assert idle[0].recv(1) == b"" and not has_news(idle[-1])
    assert open_connections(small) <= CONNECTIONS
    stream.setblocking(False)
    with pytest.raises(BlockingIOError):
        while stream.recv(4096):
            pass


def test_few_connections_may_hold_many_bytes_before_they_sign_in(small, crowd):
    request = Draft(f"{small.url}/v1/proofs", b" " * 60_000, {"Content-Type": "application/json"})
    uploads = [crowd.connect(small.url, head(request) + request.body[:-1]) for _ in range(HEAVY + 10)]
    eventually(lambda: sum(map(has_news, uploads)) == 10)
    assert open_connections(small) == HEAVY
    assert client(small, "modest").call("echo", {"text": "word " * 20_000}).status == 200


def test_with_no_descriptor_left_an_idle_connection_gives_up_its_own(serve, server, crowd):
    gateway = serve(mcpServers={"tools": server.settings()})
    silent = [crowd.connect(gateway.url) for _ in range(200)]
    eventually(lambda: open_connections(gateway) == len(silent))
    _, most = resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (100, most))
    # These take any descriptors that the scrapes have left free.
    silent += [crowd.connect(gateway.url) for _ in range(20)]
    assert gateway.modern("tools").request("server/discover").status == 200
    assert has_news(silent[0]) and "cannot accept a connection" in gateway.log()
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (most, most))
    assert gateway.modern("tools").call("echo").text == "{}"


def test_at_twice_its_capacity_it_sheds_the_excess_unrun_and_recovers(small, server, crowd):
    decisions, before = len(small.receipts()), shed(small, "requests")
    # With no stream to keep alive, nothing comes on a connection before its answer.
    held, refused = {}, {}
    for agent, count in [("greedy", 2 * CALLERS_REQUESTS), ("second", 10), ("third", 10)]:
        request = draft_call(client(small, agent), "hold").with_headers({"Accept": "application/json"})
        connections = [crowd.send(request) for _ in range(count)]
        eventually(lambda: server.held.qsize() + sum(map(has_news, connections)) == count)  # noqa: B023
        held[agent] = [server.held.get() for _ in range(server.held.qsize())]
        refused[agent] = [refusal(connection) for connection in connections if has_news(connection)]
        if agent == "greedy":
            assert is_served(small, "modest")
            assert open_task(small, AGENTS["greedy"]["launcher_key"])

    assert [len(calls) for calls in held.values()] == [CALLERS_REQUESTS, 7, 1]
    assert set(refused["greedy"]) == {(429, "this caller has too many requests open, or too large ones")}
    assert set(refused["third"]) == {(503, "the gateway has too many requests open, or too large ones")}
    assert shed(small, "requests") - before == sum(map(len, refused.values()))
    assert len(small.receipts()) - decisions == sum(map(len, held.values())) + 1

    for calls in held.values():
        for call in calls:
            call.finish(text("done"))
    eventually(lambda: all(is_served(small, agent) for agent in AGENTS))


def test_a_caller_with_no_room_can_still_cancel_a_call_and_end_its_session(small, server, crowd):
    legacy = small.legacy("tools", AGENTS["greedy"]["api_key"])
    requests = [draft_call(legacy, "hold", id=number + 1) for number in range(CALLERS_REQUESTS)]
    calls = [(crowd.send(request), server.held.get(timeout=30))[1] for request in requests]
    before = shed(small, "requests")
    assert legacy.call("echo").status == 429
    assert legacy.notify("notifications/cancelled", {"requestId": 1}).status == 202
    assert shed(small, "requests") == before + 1
    eventually(calls[0].is_cancelled)
    eventually(lambda: is_served(small, "greedy"))

    crowd.send(requests[0])
    calls.append(server.held.get(timeout=30))
    assert legacy.call("echo").status == 429
    assert http("DELETE", legacy.url, legacy.token, headers=legacy.headers).status == 200
    eventually(lambda: all(call.is_cancelled() for call in calls))


def test_one_callers_streams_leave_room_for_anothers_and_for_its_own_calls(small, crowd):
    request = draft(client(small, "greedy"), "subscriptions/listen", LISTEN)
    with Crowd() as greedy:
        assert {response(greedy.send(request)).status for _ in range(CALLERS_STREAMS)} == {200}
        assert refusal(crowd.send(request)) == (429, "this caller has too many streams and processes open")
        assert listen(small.legacy("tools", AGENTS["greedy"]["api_key"])).status == 429
        assert listen(client(small, "modest")).status == 200
        assert is_served(small, "greedy")
    eventually(lambda: response(crowd.send(request)).status == 200)


def test_bodies_on_their_way_are_bounded_whether_or_not_their_length_is_declared(roomy, crowd):
    def announce(agent):
        request = draft_call(client(roomy, agent), "echo")
        connection = crowd.connect(roomy.url, head(request, Content_Length=str(32 * MIB), Expect="100-continue"))
        return int(connection.recv(4096).split()[1])

    assert [announce("greedy") for _ in range(15)] == [100] * 13 + [429] * 2
    call = draft_call(client(roomy, "greedy"), "echo")
    chunked = head(call, Content_Length=None, Transfer_Encoding="chunked")
    short = crowd.connect(roomy.url, chunked + b"".join(b"1\r\n%c\r\n" % byte for byte in call.body) + b"0\r\n\r\n")
    assert json.load(response(short))["result"]["content"][0]["text"] == "{}"
    assert refusal(crowd.connect(roomy.url, chunked + b"%x\r\n" % (31 * MIB) + b" " * (31 * MIB)))[0] == 429
    assert announce("modest") == 100
    crowd.close()
    eventually(lambda: announce("greedy") == 100)


def test_replies_that_are_not_read_stop_their_callers_requests_and_are_bounded(roomy, server, crowd):
    request = draft_call(client(roomy, "greedy"), "hold").with_headers({"Accept": "application/json"})
    calls, result = [(crowd.send(request), server.held.get(timeout=30)) for _ in range(15)], picture(31 * MIB)
    answers = []
    for connection, call in calls:
        assert is_served(roomy, "greedy") == (len(answers) * 31 < 128)
        call.finish(result)
        answers.append(response(connection))
    assert (
        "its answer is lost, as this caller has too many replies unread" in json.load(answers.pop())["error"]["message"]
    )
    assert is_served(roomy, "modest")
    assert json.load(answers[-1])["result"]["content"] == result["content"]
    for answer in answers:
        answer.close()
    crowd.close()
    eventually(lambda: is_served(roomy, "greedy"))


def test_few_replies_may_be_unread_where_descriptors_are_few(small, server, crowd):
    request, result = draft_call(client(small, "greedy"), "hold"), picture(5 * MIB)
    for _ in range(CALLERS_UNREAD):
        connection = crowd.send(request)
        server.held.get(timeout=30).finish(result)
        eventually(lambda: has_news(connection))  # noqa: B023
    assert refusal(crowd.send(request)) == (429, "this caller has too many replies unread")
    assert is_served(small, "modest")


@pytest.mark.embedded
def test_a_call_does_not_wait_behind_all_of_another_callers(roomy, crowd):
    requests = [draft_call(client(roomy, agent), "missing") for agent in ["greedy"] * 600 + ["modest"]]
    connections = [crowd.connect(roomy.url) for _ in requests]
    eventually(lambda: open_connections(roomy) == len(requests))
    # Stopped, so that it finds them all waiting.
    roomy.process.send_signal(signal.SIGSTOP)
    try:
        for connection, request in zip(connections, requests, strict=True):
            connection.sendall(head(request) + request.body)
    finally:
        roomy.process.send_signal(signal.SIGCONT)
    assert {json.load(response(connection))["error"]["code"] for connection in connections} == {-32602}
    assert [receipt["agent"] for receipt in roomy.receipts()[-len(requests) :]].index("modest") < 300


def test_one_caller_does_not_take_the_embedder(roomy, crowd):
    def opening(agent, number):
        objective = f"Summarise report {number}. " + "It is about the harbour and its budget. " * 12
        headers = {"Authorization": f"Bearer {AGENTS[agent]['launcher_key']}", "Content-Type": "application/json"}
        return crowd.send(Draft(f"{roomy.url}/v1/tasks", json.dumps({"objective": objective}).encode(), headers))

    assert response(opening("modest", 0)).status == 201
    greedy = [opening("greedy", number) for number in range(200)]
    eventually(lambda: sum(map(has_news, greedy)) > 2)
    assert response(opening("modest", 1)).status == 201
    assert sum(map(has_news, greedy)) < 150
