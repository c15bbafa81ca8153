"""A puppet behind a gateway, with clients of the puppet's own era."""

from dataclasses import dataclass
from typing import Any

import pytest

from .client import LEGACY, MODERN, Answer, Client, LegacyClient
from .gateway import Gateway
from .puppet import Puppet
from .server import text

KINDS = {
    "http-modern": ("http", MODERN),
    "http-legacy": ("http", LEGACY),
    "stdio-modern": ("stdio", MODERN),
    "stdio-legacy": ("stdio", LEGACY),
}


@dataclass
class Rig:
    gateway: Gateway
    name: str
    server: Puppet

    def connect(self, merged: bool = False, **options: Any) -> Client:
        connect = self.gateway.modern if self.server.is_modern else self.gateway.legacy
        return connect(None if merged else self.name, **options)

    def ask(self, meta: dict[str, Any]) -> dict[str, Any]:
        """Has the server put a question with this `_meta`, and gives it as the client gets it."""
        sent, call = self.server.hold(self.connect(capabilities={"elicitation": {}}))
        params = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}, "_meta": meta}
        question = {"method": "elicitation/create", "params": params}
        if self.server.is_modern:
            call.finish({"resultType": "input_required", "inputRequests": {"q": question}})
            return sent.answer.result["inputRequests"]["q"]
        call.send(id=1, **question)
        asked = next(sent.answer.messages())
        call.finish(text("done"))
        return asked

    def outcome(self, decision: str) -> str | None:
        outcomes = self.gateway.receipts("outcome")
        return next((receipt["outcome"] for receipt in outcomes if receipt["decision"] == decision), None)

    def last_decision(self) -> dict[str, Any]:
        return self.gateway.receipts()[-1]


def only(word: str) -> pytest.MarkDecorator:
    """Runs a test for the kinds of server that have `word` in their name."""
    return pytest.mark.parametrize("kind", [kind for kind in KINDS if word in kind], indirect=True)


def listen(client: Client) -> Answer:
    """The stream on which a client hears that its tools have changed."""
    if isinstance(client, LegacyClient):
        return client.listen()
    return client.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})


def failure(answer: Answer) -> str:
    """What a call that gave no result says instead."""
    assert answer.result.get("isError"), answer.result
    return answer.result["content"][0]["text"]
