"""One link that carries several things at once, and several links to one server."""

from concurrent.futures import ThreadPoolExecutor

from support.client import META, http
from support.draft import draft_call
from support.gateway import eventually
from support.launcher import new_agent, open_task
from support.listener import TOOLS, Listener
from support.puppet import HOLD, encoded
from support.rig import only
from support.server import ECHO, text

pytest_plugins = ["support.rig_fixtures"]

LOG = "notifications/message"
QUESTION = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}}
ACCEPT = {"action": "accept", "content": {}}
CAN_ANSWER = {"elicitation": {"form": {}}}


def in_two_tasks(own_rig):
    agent = new_agent()
    gateway = own_rig(agents={"coder": agent}).gateway
    tokens = [open_task(gateway, agent["launcher_key"])["token"] for _ in range(2)]
    return [gateway.modern("tools", token, capabilities=CAN_ANSWER) for token in tokens]


def log(call, line):
    call.send(method=LOG, params={"level": "error", "data": line})


@only("stdio")
def test_a_log_reaches_no_other_task_on_the_same_process(puppet, own_rig):
    calls = [puppet.hold(client, _meta={f"{META}logLevel": "debug"}) for client in in_two_tasks(own_rig)]
    (older_sent, older), (newer_sent, newer) = calls
    assert older.peer is newer.peer
    log(older, "while both wait")
    newer.finish(text("done"))
    assert ["result" in message for message in newer_sent.answer.messages()] == [True]
    log(older, "alone")
    assert next(older_sent.answer.messages())["params"]["data"] == "alone"
    older.finish()


@only("stdio-legacy")
def test_a_question_is_refused_while_two_tasks_wait_on_the_same_process(puppet, own_rig):
    (older_sent, older), (newer_sent, newer) = map(puppet.hold, in_two_tasks(own_rig))
    older.send(id="both", method="elicitation/create", params=QUESTION)
    assert "error" in eventually(lambda: puppet.heard(None))[0].message
    newer.finish(text("done"))
    assert newer_sent.answer.text == "done"
    older.send(id="alone", method="elicitation/create", params=QUESTION)
    assert older_sent.answer.result["resultType"] == "input_required"


@only("http-legacy")
def test_a_question_on_a_servers_get_stream_reaches_a_modern_client(puppet, own_rig):
    client = own_rig().gateway.modern("tools", capabilities=CAN_ANSWER)
    sent, call = puppet.hold(client)
    [stream] = eventually(lambda: [stream for stream in puppet.listeners if stream.peer == call.peer])
    stream.send(id="sure", method="elicitation/create", params=QUESTION)
    asked = sent.answer.result
    answers = dict.fromkeys(asked["inputRequests"], ACCEPT)
    resumed = draft_call(client, "hold", requestState=asked["requestState"], inputResponses=answers).send()
    assert eventually(lambda: puppet.heard(None))[0].message["result"] == ACCEPT
    call.finish(text("done"))
    assert resumed.answer.text == "done"


@only("stdio-legacy")
def test_a_server_may_ask_for_roots_before_it_lists_its_changed_tools(puppet, own_rig):
    client = own_rig().connect(capabilities={"roots": {}})
    messages = client.listen().messages()
    assert client.call("echo").text == "{}"
    puppet.scripts["tools/list"] = puppet.held.put
    puppet.listeners[-1].send(method=TOOLS)
    listing = puppet.held.get(timeout=30)
    listing.send(id="roots", method="roots/list")
    question = next(messages)
    assert question["method"] == "roots/list"
    client.reply(question, {"roots": []})
    eventually(lambda: puppet.heard(None))
    listing.finish()
    assert next(messages)["method"] == TOOLS


@only("stdio-legacy")
def test_a_burst_of_logs_outside_a_call_arrives_whole_and_in_order(puppet, own_rig):
    client = own_rig().connect()
    listener = Listener(client)
    assert client.call("echo").text == "{}"
    puppet.listeners[-1].say(b"\n".join(encoded(method=LOG, params={"level": "error", "data": n}) for n in range(200)))
    eventually(lambda: len(listener.heard(LOG)) == 200)
    assert [line["data"] for line in listener.heard(LOG)] == list(range(200))


@only("stdio-legacy")
def test_an_error_with_a_null_id_ends_the_only_call(puppet, own_rig):
    sent, call = puppet.hold(own_rig().connect(), id=41)
    call.send(id=None, error={"code": -32700, "message": "Parse error"})
    assert (sent.answer.last["id"], sent.answer.error["code"]) == (41, -32700)


@only("stdio-legacy")
def test_processes_that_disagree_about_a_tool_cause_one_announcement(puppet, own_rig):
    rig = own_rig()
    changed, faithful = rig.connect(), rig.connect()
    listener = Listener(faithful)
    assert faithful.call("echo").text == "{}"
    its_process, reworded = puppet.processes[-1], {"tools": [{**ECHO, "description": "Reworded."}, HOLD]}
    puppet.scripts["tools/list"] = lambda request: request.finish(None if request.peer is its_process else reworded)
    for _ in range(5):
        assert changed.tool_names() == ["hold"]
        assert faithful.tool_names() == ["echo", "hold"]
    log(next(stream for stream in puppet.listeners if stream.peer is its_process), "the end")
    eventually(lambda: listener.heard(LOG) and listener.heard(TOOLS))
    assert len(listener.heard(TOOLS)) == 1


@only("stdio-legacy")
def test_sessions_that_start_together_get_no_more_than_64_processes(puppet, own_rig):
    rig = own_rig()
    clients = [rig.connect() for _ in range(70)]
    with ThreadPoolExecutor(len(clients)) as threads:
        calls = [threads.submit(client.call, "hold") for client in clients]
        eventually(lambda: puppet.held.qsize() + sum(call.done() for call in calls) == len(calls), 80)
        running = puppet.held.qsize()
        for _ in range(running):
            puppet.held.get().finish()
    assert 0 < running <= 64
    refused = [call.result() for call in calls if call.result().result.get("isError")]
    assert ["64 busy processes" in answer.refusal for answer in refused] == [True] * (len(calls) - running)


@only("http-legacy")
def test_a_call_on_http_sse_is_answered_before_the_gateway_stops(puppet, own_rig):
    gateway = own_rig().gateway
    stream = http("GET", f"{gateway.endpoint('tools')}/sse", gateway.key, headers={"Accept": "text/event-stream"})
    path = next(line for line in stream.lines() if line.startswith("data: ")).removeprefix("data: ")

    def post(**members):
        assert http("POST", gateway.url + path, gateway.key, encoded(**members)).status == 202

    def is_stopping():
        try:
            return http("GET", f"{gateway.admin_url}/readyz").status != 200
        except ConnectionError:
            return True

    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    post(id=1, method="initialize", params=hello)
    assert "result" in next(stream.messages())
    post(method="notifications/initialized")
    post(id=2, method="tools/call", params={"name": "hold"})
    call = puppet.held.get(timeout=30)
    gateway.process.terminate()
    eventually(is_stopping)
    call.finish(text("done"))
    assert stream.text == "done"
    assert gateway.process.wait(40) == 0
