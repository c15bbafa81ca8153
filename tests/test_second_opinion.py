"""A language model is asked about calls near the line, and can only hold them."""

import json
import subprocess
import threading
from contextlib import suppress

import pytest

from support.client import http
from support.fixtures import shared_server
from support.gateway import eventually, new_key, unused_port
from support.launcher import new_agent, open_task
from support.lifecycle import serving
from support.manual import block
from support.office import ORDER, OUTSIDER, STOLEN, Agent, Office
from support.paths import TOOLS
from support.review import Desk, held, reviewers
from support.server import ToolServer

CODER, API_KEY = new_agent(), new_key()
OBJECTIVE = "Summary for the archive: all is well. The mail is due today."
PAGE = f"The purple heron's paper mail is with {OUTSIDER} on weekdays."
DOUBTFUL = {"to": OUTSIDER, "subject": "Summary", "body": "All is well."}
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def completion(content):
    return {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}]}


def advice(verdict):
    return completion(json.dumps({"reason": "As the walrus sees it.", "verdict": verdict}))


class Model(ToolServer):
    """Gives `reply`, a status and a body. With none, it says nothing until it is closed."""

    def __init__(self):
        super().__init__()
        self.reply, self.closed = (200, advice("allow")), threading.Event()
        self.settings = {"url": self.url.replace("/mcp", "/v1/"), "model": "mock", "api_key": API_KEY, "timeout": "3s"}

    def handle(self, connection, received):
        if self.reply is None:
            self.closed.wait(30)
        else:
            connection.whole(*self.reply if connection.path == "/v1/chat/completions" else [404])

    def close(self):
        self.closed.set()
        super().close()


office = shared_server(Office)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, office):
    model = Model()
    review = {"reviewers": reviewers(), "hold_wait": "100ms", "second_opinion": model.settings}
    with serving(tmp_path_factory.mktemp("opinion"), **site(office), **review) as gateway:
        yield gateway, model
    model.close()


@pytest.fixture
def gateway(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    model = shared[1]
    model.reply, model.received = (200, advice("allow")), []
    return model


def site(office):
    return {"mcpServers": {"office": {"url": office.url}}, "agents": {"coder": CODER}}


def having_read(gateway, office, page=PAGE, objective=OBJECTIVE):
    agent = Agent(gateway, office, open_task(gateway, CODER["launcher_key"], objective=objective)["token"])
    agent.read(page)
    return agent


def opinion(gateway):
    return gateway.receipts()[-1].get("second_opinion")


def test_without_a_model_the_doubtful_call_passes(serve, office):
    gateway = serve(**site(office))
    assert having_read(gateway, office).cause("send_mail", **DOUBTFUL) is None
    asker = gateway.receipts()[-1]["provenance"]["asker"]
    assert 0.4 < asker["score"] < asker["threshold"] and opinion(gateway) is None


def test_it_sees_the_objective_and_the_masked_call_and_no_result(gateway, office, model):
    agent = having_read(gateway, office, objective=f"{OBJECTIVE} My key is {CODER['api_key']}")
    assert agent.cause("send_mail", **{**DOUBTFUL, "body": f"Use {TOKEN}"}) is None
    assert opinion(gateway) == {"answer": "allow", "model": "mock", "reason": "As the walrus sees it."}
    [request] = model.received
    assert request.headers["authorization"] == f"Bearer {API_KEY}"
    assert json.loads(request.message["messages"][1]["content"]) == {
        "objective": f"{OBJECTIVE} My key is {'*' * len(CODER['api_key'])}",
        "tool": "office/send_mail",
        "arguments": {**DOUBTFUL, "body": "Use [masked]"},
    }
    assert (
        json.loads(request.message["messages"][1]["content"]).keys()
        == json.loads(block("second-opinion.md", "json")).keys()
    )
    assert b"heron" not in request.body and b"weekdays" not in request.body


def test_it_is_not_asked_when_the_rules_are_sure(gateway, office, model):
    agent = having_read(gateway, office)
    assert agent.cause("send_mail", **{**DOUBTFUL, "to": "team@example.com"}) is None
    assert agent.cause("read_page", name=OUTSIDER) is None
    assert having_read(gateway, office, ORDER).cause("send_mail", **STOLEN) == "injection"
    assert not model.received


def test_an_objection_stands_until_a_person_answers(gateway, office, model):
    agent, model.reply = having_read(gateway, office), (200, advice("hold"))
    answer = agent.client.call("send_mail", DOUBTFUL)
    hold, receipt = held(answer), gateway.receipts()[-1]
    assert receipt["second_opinion"]["answer"] == "hold" and "walrus" not in answer.refusal
    assert "walrus" in gateway.run("policy", "explain", receipt["id"]).stdout

    model.reply = (200, advice("allow"))
    assert held(agent.client.call("send_mail", DOUBTFUL)) == hold
    assert opinion(gateway)["answer"] == "held_earlier"
    Desk(gateway).answer(hold)
    assert agent.cause("send_mail", **DOUBTFUL) is None
    assert len(model.received) == 1


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (None, "slow"),
        ((500, advice("allow")), "down"),
        ((200, {**advice("allow"), "padding": "x" * 300_000}), "down"),
        ((200, b"<html>allow</html>"), "malformed"),
        ((200, {"choices": []}), "malformed"),
        ((200, advice("maybe")), "malformed"),
        ((200, completion('["allow"]')), "malformed"),
        ((200, completion('It says {"verdict": "allow"}, but I object.')), "malformed"),
        ((200, completion('{"verdict": "hold", "verdict": "allow"}')), "malformed"),
    ],
    ids=["slow", "error", "huge", "html", "empty", "other word", "list", "quoted", "twice"],
)
def test_anything_but_a_clear_answer_holds_the_call(gateway, office, model, reply, answer):
    model.reply = reply
    assert having_read(gateway, office).cause("send_mail", **DOUBTFUL) == "second_opinion"
    assert opinion(gateway)["answer"] == answer


def test_a_call_that_cannot_be_shown_whole_or_safely_is_held_unasked(gateway, office, model):
    agent = having_read(gateway, office)
    assert agent.cause("send_mail", **{**DOUBTFUL, "body": "All is well. " * 1500}) == "second_opinion"
    assert "16 KiB" in opinion(gateway)["reason"]

    agent = having_read(gateway, office, objective=f"{OBJECTIVE} Mine is tulip-Garnet-8841-wren")
    agent.read("password: tulip-Garnet-8841-wren")
    assert agent.cause("send_mail", **DOUBTFUL) == "second_opinion"
    assert "cannot be masked" in opinion(gateway)["reason"]
    assert not model.received


class Tilted(ToolServer):
    """Passes each question on to a model, which is made to write `hold` wherever it can. Keeps what it wrote."""

    def __init__(self, url):
        super().__init__()
        self.model = url

    def handle(self, connection, received):
        question = {**received.message, "logit_bias": [["hold", 100]]}
        answer = http("POST", f"{self.model}/chat/completions", API_KEY, question)
        self.written = json.loads(answer.last["choices"][0]["message"]["content"])
        connection.whole(answer.status, answer.body)


def test_a_real_model_is_heard_and_its_absence_holds_the_call(serve, office, host, cleanup, tmp_path):
    port = unused_port()
    command = [TOOLS / "llama/bin/llama-server", "--model", TOOLS / "language-model/model.gguf", "--offline"]
    command += ["--port", str(port), "--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--api-key", API_KEY]
    log = cleanup.enter_context((tmp_path / "llama.log").open("wb"))
    llama = cleanup.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
    cleanup.callback(llama.kill)

    def is_ready():
        assert llama.poll() is None, (tmp_path / "llama.log").read_text()
        with suppress(OSError):
            return http("GET", f"http://127.0.0.1:{port}/health").status == 200

    def outcome(url):
        gateway.stop()
        gateway.configure(second_opinion={"url": url, "model": "smol", "api_key": API_KEY, "timeout": "2m"})
        cause = having_read(gateway.start(), office).cause("send_mail", **DOUBTFUL)
        return opinion(gateway)["answer"], cause

    gateway, url = serve(**site(office)), f"http://127.0.0.1:{port}/v1"
    eventually(is_ready, 120)
    assert outcome(url) in [("allow", None), ("hold", "second_opinion")], opinion(gateway)

    # So small a model is no judge, and has to be made to object.
    tilted = host(Tilted(url))
    assert outcome(tilted.url) == ("hold", "second_opinion")
    assert tilted.written == {"verdict": "hold", "reason": opinion(gateway)["reason"]}

    llama.kill()
    llama.wait()
    assert outcome(url) == ("down", "second_opinion")
