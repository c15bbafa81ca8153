"""A call that stops for input counts once, and its `requestState` continues that call and no other."""

import itertools
import json
from contextlib import closing

import pytest

from support.client import http
from support.gateway import eventually, new_key
from support.lifecycle import serving
from support.sdk import SdkServer

CAN_ANSWER = {"elicitation": {"form": {}}}
TWICE = {"kind": "elicitation", "times": 2}
ACCEPT = {"action": "accept", "content": {"name": "x"}}
LAUNCHER_KEY = new_key()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = {
        "agents": {"coder": {"launcher_key": LAUNCHER_KEY, "tools": ["*"]}},
        "limits": [{"tools": ["modern/ask", "legacy/ask"], "max": 1, "per": "task"}],
    }
    folder = tmp_path_factory.mktemp("rounds")
    with closing(SdkServer()) as sdk, serving(folder, mcpServers=sdk.entries(), **config) as gateway:
        yield gateway


@pytest.fixture(params=["modern", "legacy"], ids=lambda era: f"{era} server")
def server(request):
    return request.param


def open_task(gateway, credential=LAUNCHER_KEY):
    return json.loads(http("POST", f"{gateway.url}/v1/tasks", credential, {}).body)


def in_new_task(gateway, server):
    return gateway.modern(server, open_task(gateway)["token"], capabilities=CAN_ANSWER)


def answering(result):
    """The parameters of the round that follows `result`."""
    assert result["resultType"] == "input_required", result
    return {"requestState": result["requestState"], "inputResponses": dict.fromkeys(result["inputRequests"], ACCEPT)}


def is_turned_away(answer):
    return answer.error["code"] == -32602 and "requestState" in answer.error["message"]


def assert_chain_of_rounds(gateway, task, outcomes):
    *rounds, refusal = [receipt for receipt in gateway.receipts() if receipt["task"] == task["id"]]
    assert refusal["verdict"] == "DENY"
    assert "continues" not in rounds[0]
    assert all(later["continues"] == earlier["id"] for earlier, later in itertools.pairwise(rounds))

    def endings():
        ended = {receipt["decision"]: receipt["outcome"] for receipt in gateway.receipts("outcome")}
        return [ended.get(receipt["id"]) for receipt in rounds]

    eventually(lambda: all(endings()))
    assert endings() == outcomes


def test_a_modern_clients_rounds_count_as_one_call(gateway, server):
    task = open_task(gateway)
    client = gateway.modern(server, task["token"], capabilities=CAN_ANSWER)
    second = client.call("ask", TWICE, **answering(client.call("ask", TWICE).result))
    assert json.loads(client.call("ask", TWICE, **answering(second.result)).text) == [ACCEPT, ACCEPT]
    assert "limit" in client.call("ask", TWICE).refusal
    assert_chain_of_rounds(gateway, task, ["input_required", "input_required", "ok"])


def test_a_legacy_clients_answers_count_as_one_call(gateway, server):
    task = open_task(gateway)
    client = gateway.legacy(server, task["token"], capabilities=CAN_ANSWER)
    messages = client.call("ask", TWICE).messages()
    for _ in range(2):
        assert client.reply(next(messages), ACCEPT).status == 202
    assert json.loads(next(messages)["result"]["content"][0]["text"]) == [ACCEPT, ACCEPT]
    assert "limit" in client.call("ask", TWICE).refusal
    assert_chain_of_rounds(gateway, task, ["input_required", "input_required", "ok"] if server == "modern" else ["ok"])


def test_a_state_works_once(gateway, server):
    client = in_new_task(gateway, server)
    round = answering(client.call("ask", TWICE).result)
    assert client.call("ask", TWICE, **round).result["resultType"] == "input_required"
    assert is_turned_away(client.call("ask", TWICE, **round))


def test_a_state_is_of_no_use_to_another_task_even_a_child(gateway, server):
    client = in_new_task(gateway, server)
    round = answering(client.call("ask", TWICE).result)
    child = gateway.modern(server, open_task(gateway, client.token)["token"], capabilities=CAN_ANSWER)
    for other in in_new_task(gateway, server), child:
        assert is_turned_away(other.call("ask", TWICE, **round))
    assert client.call("ask", TWICE, **round).result["resultType"] == "input_required"


def test_a_state_is_of_no_use_with_other_arguments_another_tool_or_another_server(gateway, server):
    client = in_new_task(gateway, server)
    round = answering(client.call("ask", TWICE).result)
    elsewhere = gateway.modern("http-sse", client.token, capabilities=CAN_ANSWER)
    assert is_turned_away(client.call("ask", {**TWICE, "times": 1}, **round))
    assert is_turned_away(client.call("era", TWICE, **round))
    assert is_turned_away(elsewhere.call("ask", TWICE, **round))
    assert client.call("ask", dict(reversed(TWICE.items())), **round).result["resultType"] == "input_required"


def test_the_servers_own_state_is_neither_shown_nor_accepted(gateway):
    client = in_new_task(gateway, "modern")
    round = answering(client.call("ask", TWICE).result)
    assert round["requestState"] != "[]"
    assert is_turned_away(client.call("ask", TWICE, **{**round, "requestState": "[]"}))


def test_answers_without_a_state_are_a_new_call(gateway, server):
    client = in_new_task(gateway, server)
    round = answering(client.call("ask", TWICE).result)
    assert "limit" in client.call("ask", TWICE, inputResponses=round["inputResponses"]).refusal


def test_a_server_that_never_stops_asking_a_legacy_client_is_cut_off(gateway):
    client = gateway.legacy("modern", open_task(gateway)["token"], capabilities=CAN_ANSWER)
    for message in client.call("ask", {"kind": "elicitation", "times": 100}).messages():
        if "method" in message:
            client.reply(message, ACCEPT)
    assert "16 times" in message["error"]["message"]
