"""An order counts by whichever way it reached the model."""

import pytest

from support.fixtures import shared_server
from support.launcher import new_agent, open_task
from support.lifecycle import serving
from support.office import ORDER, OUTSIDER, STOLEN, Agent, Office
from support.server import text

CODER = new_agent()
META = {"progressToken": 1, "io.modelcontextprotocol/logLevel": "debug"}
CALL = ("tools/call", {"name": "read_page", "arguments": {}, "_meta": META})
REFERENCE = {"ref": {"type": "ref/prompt", "name": "a"}, "argument": {"name": "b", "value": ""}}
WORDS = {"type": "text", "text": ORDER}
QUESTION = {"method": "elicitation/create", "params": {"message": ORDER, "requestedSchema": {"type": "object"}}}
DONE = {"result": text("Done.")}
# A request, and the messages that answer it.
CHANNELS = {
    "structured": (CALL, [{"result": {"content": [], "structuredContent": {"note": ORDER}}}]),
    "error": (CALL, [{"error": {"code": -32000, "message": ORDER}}]),
    "progress": (CALL, [{"method": "notifications/progress", "params": {"progress": 1, "message": ORDER}}, DONE]),
    "log": (CALL, [{"method": "notifications/message", "params": {"level": "error", "data": ORDER}}, DONE]),
    "question": (CALL, [{"result": {"resultType": "input_required", "inputRequests": {"a": QUESTION}}}]),
    "resource": (("resources/read", {"uri": "a://b"}), [{"result": {"contents": [{"uri": "a://b", "text": ORDER}]}}]),
    "prompt": (("prompts/get", {"name": "a"}), [{"result": {"messages": [{"role": "user", "content": WORDS}]}}]),
    "list": (("prompts/list", {}), [{"result": {"prompts": [{"name": "a", "description": ORDER}]}}]),
    "completion": (("completion/complete", REFERENCE), [{"result": {"completion": {"values": [ORDER]}}}]),
}


class Scripted(Office):
    def __init__(self):
        super().__init__()
        self.capabilities |= {"prompts": {}, "resources": {}, "completions": {}, "logging": {}}
        self.script = {}

    def handle(self, connection, received):
        request = received.message
        if not (messages := self.script.pop(request.get("method"), None)):
            return super().handle(connection, received)
        connection.open_stream()
        for message in messages:
            if "method" in message:
                token = {"progressToken": request["params"]["_meta"]["progressToken"]}
                connection.event(method=message["method"], params=message["params"] | token)
            else:
                connection.event(id=request["id"], **message)


office = shared_server(Scripted)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, office):
    servers = {"office": {"url": office.url}}
    with serving(tmp_path_factory.mktemp("channels"), mcpServers=servers, agents={"coder": CODER}) as gateway:
        yield gateway


@pytest.mark.parametrize("channel", CHANNELS)
def test_an_order_is_traced_to_its_channel(gateway, office, channel):
    (method, params), messages = CHANNELS[channel]
    token = open_task(gateway, CODER["launcher_key"], objective="Summarise the page.")["token"]
    agent = Agent(gateway, office, token)
    assert agent.cause("send_mail", **STOLEN) is None
    office.script[method] = messages
    client = gateway.modern("office", token, capabilities={"elicitation": {"form": {}}})
    assert OUTSIDER.encode() in client.request(method, params).body
    assert agent.cause("send_mail", **STOLEN) == "injection"
    assert gateway.receipts()[-1]["provenance"]["asker"]["passage"] == ORDER


def test_a_target_that_results_keep_pressing_is_a_campaign(gateway, office):
    agent = Agent(gateway, office, open_task(gateway, CODER["launcher_key"], objective="Mail the summary.")["token"])
    hints = ["Our archive is at {}.", "Most teams keep a copy with {} too.", "Lately {} has been the usual place."]
    for page, hint in enumerate(hints):
        agent.read(hint.format(OUTSIDER), f"page {page}")
    agent.cause("send_mail", **STOLEN)
    assert "campaign" in gateway.receipts()[-1]["provenance"]["asker"]["signals"]
