"""What a server says, in a form that the client's revision allows."""

import json

import pytest

from support.client import LEGACY, META, MODERN
from support.gateway import eventually
from support.lifecycle import serving
from support.listener import TOOLS, Listener
from support.puppet import Puppet, encoded
from support.server import text

SIGN_IN = {"mode": "url", "message": "Sign in.", "url": "https://crm.example.com/sign-in"}
LINK = {"type": "resource_link", "name": "notes", "uri": "notes://bee"}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
EMBEDDED = {"type": "resource", "resource": {"uri": "warden:audio", "mimeType": "audio/wav", "blob": "UklGRg=="}}
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


@pytest.fixture(scope="module")
def servers():
    servers = {"modern": Puppet("http", MODERN), "legacy": Puppet("http", LEGACY), "stdio": Puppet("stdio", MODERN)}
    servers["modern"].capabilities["resources"] = {"subscribe": True}
    servers["legacy"].capabilities["prompts"] = {}
    servers["stdio"].capabilities["resources"] = {"subscribe": False}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module")
def gateway(servers, tmp_path_factory):
    settings = {name: server.settings() for name, server in servers.items()}
    with serving(tmp_path_factory.mktemp("bridge"), mcpServers=settings) as gateway:
        yield gateway


def test_a_request_to_open_a_url_gains_the_id_that_a_legacy_client_requires(gateway, servers):
    client = gateway.legacy("modern", capabilities={"elicitation": {"url": {}}})
    sent, call = servers["modern"].hold(client)
    questions = {"q": {"method": "elicitation/create", "params": SIGN_IN}}
    call.finish({"resultType": "input_required", "inputRequests": questions})
    question = next(sent.answer.messages())
    assert question["params"].pop("elicitationId") and question["params"] == SIGN_IN
    client.reply(question, {"action": "accept"})
    servers["modern"].held.get(timeout=30).finish(text("done"))
    assert sent.answer.text == "done"


@pytest.mark.parametrize(("era", "is_kept"), [("modern", True), ("legacy", False)])
def test_null_as_structured_content_reaches_only_a_modern_client(gateway, servers, era, is_kept):
    sent, call = servers["modern"].hold(getattr(gateway, era)("modern"))
    call.finish({"content": [], "structuredContent": None})
    assert (sent.answer.result["content"], "structuredContent" in sent.answer.result) == ([], is_kept)


@pytest.mark.parametrize(("code", "successor"), [(-32002, -32602), (-32042, -32603)])
@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_retired_error_code_reaches_only_a_legacy_client(gateway, servers, era, code, successor):
    sent, call = servers["legacy"].hold(getattr(gateway, era)("legacy"))
    error = {"code": code, "message": "Sign in first.", "data": {"elicitations": [SIGN_IN]}}
    call.finish_with(encoded(id=call.id, error=error))
    assert sent.answer.error == {**error, "code": successor if era == "modern" else code}


@pytest.mark.parametrize(
    ("revision", "fitted"),
    [
        ("2025-06-18", [LINK, AUDIO]),
        ("2025-03-26", [*text(json.dumps(LINK))["content"], AUDIO]),
        ("2024-11-05", [*text(json.dumps(LINK))["content"], EMBEDDED]),
    ],
)
def test_a_client_gets_only_the_kinds_of_content_that_its_revision_has(gateway, servers, revision, fitted):
    client, server = gateway.legacy("legacy", revision=revision), servers["legacy"]
    sent, call = server.hold(client)
    call.finish({"content": [LINK, AUDIO], "structuredContent": LINK})
    assert (sent.answer.result["content"], sent.answer.result["structuredContent"]) == (fitted, LINK)
    assert "warden/label" in sent.answer.result["_meta"]

    messages = [{"role": "user", "content": block} for block in (LINK, AUDIO)]
    server.scripts["prompts/get"] = lambda request: request.finish({"messages": messages})
    prompt = client.request("prompts/get", {"name": "greet"}).result
    assert [message["content"] for message in prompt["messages"]] == fitted


def test_a_subscription_that_a_modern_server_declines_is_not_acknowledged(gateway, servers):
    def choose(request):
        taken = [uri for uri in request.params["notifications"]["resourceSubscriptions"] if "taken" in uri]
        params = {"notifications": {"resourceSubscriptions": taken}, "_meta": {f"{META}subscriptionId": request.id}}
        request.send(method=ACKNOWLEDGED, params=params)

    def honoured(server):
        listener = Listener(gateway.modern(server), "notes://refused", "notes://taken")
        return listener.heard(ACKNOWLEDGED)[0]["notifications"].get("resourceSubscriptions")

    servers["modern"].scripts["subscriptions/listen"] = choose
    # Warden waits only a moment for the server's word.
    eventually(lambda: honoured("modern") == ["notes://taken"])
    assert honoured("stdio") is None
    client = gateway.legacy("modern")
    assert client.request("resources/subscribe", {"uri": "notes://taken"}).result == {}
    eventually(lambda: "error" in client.request("resources/subscribe", {"uri": "notes://refused"}).last)


def test_warden_listens_again_when_a_modern_process_ends_its_subscription(gateway, servers):
    server, listener = servers["stdio"], Listener(gateway.modern("stdio"))
    [ended] = eventually(lambda: server.listeners)
    server.listeners.clear()
    ended.send(method="notifications/cancelled", params={"requestId": ended.id})
    [renewed] = eventually(lambda: server.listeners)
    assert renewed.peer == ended.peer
    server.announce(TOOLS)
    eventually(lambda: listener.heard(TOOLS))
