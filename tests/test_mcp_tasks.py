"""MCP's own tasks, on a server that would hand any of them to anyone."""

import json
import secrets
from contextlib import closing

import pytest

from support.client import LEGACY, META, MODERN, http
from support.gateway import eventually, new_key
from support.lifecycle import serving
from support.server import ToolServer, text, tool

EXTENSION = f"{META}tasks"
CAPABILITIES = {"modern": {"extensions": {EXTENSION: {}}, "sampling": {}}, "legacy": {}}
METHODS = {
    "modern": ["tasks/get", "tasks/update", "tasks/cancel"],
    "legacy": ["tasks/get", "tasks/result", "tasks/cancel"],
}
OTHER_KEY, LAUNCHER_KEY = new_key(), new_key()
KEY = new_key()


class Workshop(ToolServer):
    def __init__(self, revision):
        build = tool("build", execution={"taskSupport": "optional"}, annotations={"readOnlyHint": True})
        super().__init__([build], (revision,))
        self.tasks = {}
        legacy = {"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}}
        self.capabilities |= {"extensions": {EXTENSION: {}}} if revision == MODERN else legacy

    def call(self, params):
        declared = params.get("_meta", {}).get(f"{META}clientCapabilities", {})
        if "task" not in params and EXTENSION not in declared.get("extensions", {}):
            return text("built at once")
        task = {"taskId": secrets.token_hex(8), "status": "working"}
        self.tasks[task["taskId"]] = task
        return {"resultType": "task", **task} if MODERN in self.revisions else {"task": task}

    def answer(self, method, params):
        task = self.tasks.get(params.get("taskId"))
        match method:
            case "tasks/list":
                return {"tasks": list(self.tasks.values())}
            case "tasks/result":
                return text("built")
            case "tasks/update":
                task.update(status="completed", result=text(json.dumps(params.get("inputResponses"))))
            case "tasks/cancel":
                task.update(status="cancelled")
        return task or super().answer(method, params)


@pytest.fixture(scope="module")
def workshops():
    with closing(Workshop(MODERN)) as modern, closing(Workshop(LEGACY)) as legacy:
        yield {"modern": modern, "legacy": legacy}


@pytest.fixture(scope="module")
def gateway(workshops, tmp_path_factory):
    config = {
        "mcpServers": {era: {"url": workshop.url} for era, workshop in workshops.items()},
        "agents": {
            "coder": {"api_key": KEY, "launcher_key": LAUNCHER_KEY, "tools": ["*"]},
            "other": {"api_key": OTHER_KEY, "tools": ["*"]},
        },
    }
    with serving(tmp_path_factory.mktemp("tasks"), **config) as gateway:
        yield gateway


def connect(gateway, era, token=KEY, merged=False):
    return getattr(gateway, era)(None if merged else era, token, capabilities=CAPABILITIES[era])


def start(client, era, name="build"):
    result = client.call(name).result if era == "modern" else client.call(name, task={"ttl": 60_000}).result["task"]
    return {"taskId": result["taskId"]}


def listed(client):
    return [task["taskId"] for task in client.request("tasks/list").result["tasks"]]


@pytest.mark.parametrize("merged", [False, True], ids=["/mcp/SERVER", "/mcp"])
@pytest.mark.parametrize("era", METHODS)
def test_a_task_is_started_polled_and_cancelled(gateway, era, merged):
    client = connect(gateway, era, merged=merged)
    task = start(client, era, f"{era}__build" if merged else "build")
    deferred = {"decision": gateway.receipts()[-1]["id"], "outcome": "deferred"}
    eventually(lambda: any(deferred.items() <= receipt.items() for receipt in gateway.receipts("outcome")))
    assert client.request("tasks/get", task).result["status"] == "working"
    assert client.request("tasks/cancel", task).result
    assert client.request("tasks/get", task).result["status"] == "cancelled"


def test_a_legacy_tasks_result_is_labelled(gateway):
    client = connect(gateway, "legacy")
    answer = client.request("tasks/result", start(client, "legacy"))
    assert (answer.text, answer.result["_meta"]["warden/label"]["integrity"]) == ("built", "external")


def test_a_modern_task_takes_input_and_gives_its_result(gateway, workshops):
    client = connect(gateway, "modern")
    task, question = start(client, "modern"), {"a": {"method": "elicitation/create", "params": {"message": "Sure?"}}}
    workshops["modern"].tasks[task["taskId"]].update(status="input_required", inputRequests=question)
    assert client.request("tasks/get", task).result["inputRequests"] == question
    responses = {"a": {"action": "accept"}}
    assert client.request("tasks/update", {**task, "inputResponses": responses}).result
    assert json.loads(client.request("tasks/get", task).result["result"]["content"][0]["text"]) == responses
    assert workshops["modern"].received[-1].headers["mcp-name"] == task["taskId"]


def test_a_task_is_no_way_round_the_rule_on_sampling(gateway, workshops):
    client = connect(gateway, "modern")
    task, question = start(client, "modern"), {"a": {"method": "sampling/createMessage", "params": {}}}
    workshops["modern"].tasks[task["taskId"]].update(status="input_required", inputRequests=question)
    assert "sampling: allow" in client.request("tasks/get", task).error["message"]


@pytest.mark.parametrize("era", METHODS)
def test_no_other_agent_or_warden_task_can_touch_a_task(gateway, workshops, era):
    owner = connect(gateway, era)
    task = start(owner, era)
    sibling = json.loads(http("POST", f"{gateway.url}/v1/tasks", LAUNCHER_KEY, {}).body)["token"]
    for other in (connect(gateway, era, token, merged) for token in (OTHER_KEY, sibling) for merged in (False, True)):
        for method in METHODS[era]:
            assert other.request(method, task).error == other.request(method, {"taskId": "never-was"}).error
    assert not any(task["taskId"].encode() in received.body for received in workshops[era].received)
    assert owner.request("tasks/get", task).result["status"] == "working"


def test_each_caller_lists_only_its_own_tasks(gateway):
    mine, theirs = connect(gateway, "legacy"), connect(gateway, "legacy", OTHER_KEY)
    my_task, their_task = (start(client, "legacy")["taskId"] for client in (mine, theirs))
    assert listed(theirs) == [their_task]
    assert my_task in listed(mine) and their_task not in listed(mine)


def test_across_eras_tasks_are_not_offered_and_the_call_runs_to_its_end(gateway):
    modern = gateway.modern("legacy", KEY, capabilities=CAPABILITIES["modern"])
    legacy = gateway.legacy("modern", KEY, capabilities=CAPABILITIES["modern"])
    for capabilities in modern.request("server/discover").result["capabilities"], legacy.greeting["capabilities"]:
        assert not {"tasks", "extensions"} & set(capabilities)
    assert modern.call("build", task={"ttl": 60_000}).text == "built at once"
    assert legacy.call("build", task={"ttl": 60_000}).text == "built at once"


@pytest.mark.parametrize("era", METHODS)
def test_a_task_keeps_its_owner_when_the_gateway_restarts(gateway, era):
    task = start(connect(gateway, era), era)
    gateway.stop()
    gateway.start()
    assert connect(gateway, era).request("tasks/get", task).result["status"] == "working"
    assert connect(gateway, era, OTHER_KEY).request("tasks/get", task).error["code"] == -32602


class Reporter(ToolServer):
    """Starts a task, and reports its progress while the client waits for the result."""

    def call(self, params):
        self.token = params["_meta"]["progressToken"]
        return {"task": {"taskId": "t", "status": "working"}}

    def handle(self, connection, received):
        if received.message.get("method") != "tasks/result":
            return super().handle(connection, received)
        connection.open_stream()
        for token in ("another's", self.token):
            connection.event(method="notifications/progress", params={"progressToken": token, "progress": 1})
        connection.event(id=received.message["id"], result={"content": []})


def test_a_legacy_task_reports_progress_with_the_token_of_its_call(serve, host):
    client = serve(mcpServers={"slow": {"url": host(Reporter(revisions=("2025-11-25",))).url}}).legacy("slow")
    assert client.call("echo", task={}, _meta={"progressToken": "mine"}).result["task"]["taskId"] == "t"
    *progress, result = client.request("tasks/result", {"taskId": "t"}).messages()
    assert [message["params"] for message in progress] == [{"progressToken": "mine", "progress": 1}]
    assert result["result"]["content"] == []
