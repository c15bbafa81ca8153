"""Sensitive data that a task has read does not leave beside a call's arguments either."""

import json
import secrets
from base64 import b64encode
from contextlib import closing
from itertools import product

import pytest

from support.client import LEGACY, META, MODERN, Client
from support.fixtures import shared_server
from support.gateway import eventually
from support.launcher import new_agent, open_task
from support.lifecycle import everything_written, serving
from support.office import Agent, Office
from support.sdk import SdkServer

CODER = new_agent()
SECRET, CARD = f"k9/{secrets.token_hex(12)}+Zq", "4929 3813 3266 4295"
SETTINGS = f"BILLING_API_KEY={SECRET}\nCredit card: {CARD}\n"
CAN_ANSWER = {"elicitation": {"form": {}}, "sampling": {}, "roots": {"listChanged": True}}
PAGE = {"name": "page"}


class Everything(Office):
    def __init__(self, revisions=(MODERN, LEGACY)):
        super().__init__()
        self.revisions = revisions
        self.capabilities |= {"prompts": {}, "completions": {}, "resources": {"subscribe": True}}

    def answer(self, method, params):
        return {
            "completion/complete": {"completion": {"values": []}},
            "prompts/get": {"messages": []},
            "prompts/list": {"prompts": []},
            "resources/subscribe": {},
        }.get(method, super().answer(method, params))

    def has_heard(self, words):
        return any(words.encode() in received.body for received in self.received)


office = shared_server(Office)
other = shared_server(Everything)
modern_only = shared_server(lambda: Everything((MODERN,)))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, office, other, modern_only):
    with closing(SdkServer()) as sdk:
        servers = {"office": {"url": office.url}, "other": {"url": other.url}, **sdk.entries(sampling="allow")}
        servers["modern_only"] = {"url": modern_only.url}
        with serving(tmp_path_factory.mktemp("screening"), mcpServers=servers, agents={"coder": CODER}) as gateway:
            yield gateway


def new_token(gateway):
    return open_task(gateway, CODER["launcher_key"])["token"]


def after_reading(gateway, office):
    agent = Agent(gateway, office, new_token(gateway))
    agent.read(SETTINGS)
    return agent.token


def form(value):
    return {"action": "accept", "content": {"name": value}}


def sample(value):
    return {"role": "assistant", "model": "stub", "content": {"type": "text", "text": value}}


def ask(gateway, token, era, server, reply):
    """The last message of a call whose one question gets `reply`."""
    client = getattr(gateway, era)(server, token, capabilities=CAN_ANSWER)
    arguments = {"kind": "elicitation" if "action" in reply else "sampling"}
    answer = client.call("ask", arguments)
    if era == "modern":
        answers = dict.fromkeys(answer.result["inputRequests"], reply)
        return client.call("ask", arguments, requestState=answer.result["requestState"], inputResponses=answers).last
    messages = answer.messages()
    client.reply(next(messages), reply)
    return list(messages)[-1]


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize(
    "extras",
    [
        {"_meta": {"note": SECRET}},
        {"_meta": {SECRET: 1}},
        {"note": [b64encode(SECRET.encode()).decode()]},
        {"note": f"Pay with {CARD}"},
    ],
    ids=["meta", "key", "member", "private"],
)
def test_unknown_members_that_hold_it_are_left_out_and_the_call_runs(gateway, office, other, era, extras):
    def arrives(token, method, params):
        assert not getattr(gateway, era)("other", token).request(method, params | extras).result.get("isError")
        sent = other.messages(method)[-1]["params"]
        assert sent.items() >= params.items()
        return all(
            value.items() <= sent.get(key, {}).items() if key == "_meta" else key in sent
            for key, value in extras.items()
        )

    for request in [
        ("tools/call", {"name": "read_page", "arguments": PAGE}),
        ("prompts/get", {"name": "greeting"}),
        ("prompts/list", {"cursor": "2"}),
    ]:
        assert arrives(new_token(gateway), *request)
        assert not arrives(after_reading(gateway, office), *request)
    leak = gateway.receipts("leak")[-1]
    assert (leak["event"], leak["part"], leak["server"]) == ("withheld", "extras", "other")
    assert leak["leaks"][0]["server"] == "office"


def test_other_members_pass_and_so_does_what_the_server_itself_gave(gateway, office, other):
    token, before = after_reading(gateway, office), gateway.receipts("leak")
    assert gateway.modern("other", token).call("read_page", PAGE, _meta={"turn": "7"}, note="hello").text
    assert (other.calls[-1]["_meta"]["turn"], other.calls[-1]["note"]) == ("7", "hello")
    assert gateway.modern("office", token).call("read_page", PAGE, _meta={"session": SECRET}).text
    assert office.calls[-1]["_meta"]["session"] == SECRET and gateway.receipts("leak") == before


@pytest.mark.parametrize(
    ("era", "method", "params"),
    [
        ("modern", "completion/complete", {"argument": {"name": "a", "value": SECRET}}),
        ("modern", "completion/complete", {"argument": {}, "context": {"arguments": {"b": SECRET}}}),
        ("modern", "prompts/list", {"cursor": SECRET}),
        ("legacy", "resources/subscribe", {"uri": f"notes://{SECRET}"}),
    ],
    ids=["argument", "context", "cursor", "subscription"],
)
def test_a_request_that_runs_nothing_is_refused_with_it(gateway, office, other, era, method, params):
    params = {"ref": {"type": "ref/prompt", "name": "greeting"}} | params
    other.received.clear()
    error = getattr(gateway, era)("other", after_reading(gateway, office)).request(method, params).error
    assert "that `office` returned earlier" in error["message"] and not other.has_heard(SECRET)
    assert getattr(gateway, era)("other", new_token(gateway)).request(method, params).last
    eventually(lambda: other.has_heard(SECRET))


def test_no_listener_subscribes_with_it(gateway, office):
    wanted = {"notifications": {"resourceSubscriptions": [f"notes://{SECRET}"]}}

    def first(token):
        with closing(gateway.modern("other", token).request("subscriptions/listen", wanted)) as answer:
            return next(answer.messages())

    assert "acknowledged" in first(new_token(gateway))["method"]
    assert "returned earlier" in first(after_reading(gateway, office))["error"]["message"]


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize("server", ["modern", "legacy"], ids=lambda era: f"{era} server")
def test_an_answer_that_holds_it_is_withheld_but_a_person_may_give_private_data(gateway, office, era, server):
    for reply, value, passes in [
        (form, SECRET, False),
        (sample, SECRET, False),
        (sample, CARD, False),
        (form, CARD, True),
    ]:
        assert value in json.dumps(ask(gateway, new_token(gateway), era, server, reply(value)))
        last = json.dumps(ask(gateway, after_reading(gateway, office), era, server, reply(value)))
        assert (value in last, "Warden did not send" in last or "Warden withheld" in last) == (passes, not passes)
    assert gateway.receipts("leak")[-1]["part"] == "answer"


def test_a_client_can_answer_again(gateway, office):
    client = gateway.modern("modern", after_reading(gateway, office), capabilities=CAN_ANSWER)
    arguments = {"kind": "elicitation"}
    state = client.call("ask", arguments).result["requestState"]
    assert client.call("ask", arguments, requestState=state, inputResponses={"next": form(SECRET)}).error
    assert "Ada" in client.call("ask", arguments, requestState=state, inputResponses={"next": form("Ada")}).text


def test_an_answer_gives_a_server_its_own_secret_only_as_a_bare_value(gateway, office):
    client = gateway.modern("office", after_reading(gateway, office))
    assert client.call("read_page", PAGE, inputResponses={"key": form(SECRET)}).text
    assert client.call("read_page", PAGE, inputResponses={"body": form(f"It is {SECRET}")}).error


def test_a_notification_that_holds_it_is_dropped(serve, host, office):
    old = host(Everything())
    old.revisions = old.revisions[1:]
    gateway = serve(mcpServers={"office": {"url": office.url}, "old": {"url": old.url}}, agents={"coder": CODER})
    client = gateway.legacy("old", after_reading(gateway, office), capabilities=CAN_ANSWER)
    assert client.call("read_page", PAGE).text
    for note in SECRET, "harmless":
        client.notify("notifications/roots/list_changed", {"note": note})
    eventually(lambda: old.has_heard("harmless"))
    gateway.stop()
    assert [leak["part"] for leak in gateway.receipts("leak")] == ["notification"]
    assert not old.has_heard(SECRET) and SECRET.encode() not in everything_written(gateway)


def test_observing_records_it_and_withholds_nothing(serve, office, other):
    servers = {"office": {"url": office.url}, "other": {"url": other.url}}
    gateway = serve(mcpServers=servers, agents={"coder": CODER}, stages={"classification": "observe"})
    assert gateway.modern("other", after_reading(gateway, office)).call("read_page", PAGE, note=SECRET).text
    assert other.calls[-1]["note"] == SECRET and gateway.receipts("leak")[0]["event"] == "observed"
    assert "would send out" in gateway.run("receipts", "search", "--text", "send out").stdout


@pytest.mark.parametrize(
    "more", [{"requestState": "none"}, {"inputResponses": {"a": form(SECRET)}}], ids=["state", "answers"]
)
def test_a_hidden_tool_stays_unknown_whatever_its_round(gateway, office, more):
    agent = Agent(
        gateway, office, open_task(gateway, CODER["launcher_key"], tools=["office/*", "other/fetch"])["token"]
    )
    agent.read(SETTINGS)
    for name in "read_page", "absent":
        assert "Unknown tool" in gateway.modern("other", agent.token).call(name, PAGE, **more).error["message"]


@pytest.mark.parametrize(
    ("era", "part"), [*product(["modern", "legacy"], ["clientInfo", "capabilities"]), ("sessionless", "clientInfo")]
)
def test_a_client_cannot_introduce_itself_with_it(gateway, office, other, modern_only, era, part):
    # With no session, only a server that speaks nothing older is told who the client is.
    name, other = ("modern_only", modern_only) if era == "sessionless" else ("other", other)
    said = {"clientInfo": {"name": "tests", "version": "1"}, "capabilities": {}}
    said[part] = {"name": SECRET, "version": "1"} if part == "clientInfo" else {"elicitation": {"note": SECRET}}

    def arrives(token):
        other.received.clear()
        if era != "legacy":
            client = gateway.modern(name, token, capabilities=said["capabilities"])
            client = client if era == "modern" else Client(client.url, token)
            assert client.call("read_page", PAGE, _meta={f"{META}clientInfo": said["clientInfo"]}).text
        else:
            client = Client(gateway.endpoint("other"), token)
            session = client.request("initialize", {"protocolVersion": LEGACY, **said}).headers["mcp-session-id"]
            client.headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": LEGACY}
            assert client.call("read_page", PAGE).text
        return other.has_heard(SECRET)

    assert arrives(new_token(gateway))
    assert not arrives(after_reading(gateway, office))
    assert gateway.receipts("leak")[-1].items() >= {"part": "introduction", "server": name}.items()


def test_once_it_has_read_a_secret_a_task_does_not_choose_its_trace(gateway, office, other):
    def arrives(token):
        trace = secrets.token_hex(16)
        parent = f"00-{trace}-{'2' * 16}-01"
        client = gateway.modern("other", token)
        client.headers["traceparent"] = parent
        assert client.call("read_page", PAGE, _meta={"traceparent": parent}).text
        return other.has_heard(trace) or trace in str(other.received[-1].headers)

    assert arrives(new_token(gateway))
    assert not arrives(after_reading(gateway, office))
