"""A collector on loopback, the published OCSF schema, and ways to give a log a past."""

import json
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from .gateway import Gateway, eventually
from .server import Connection, Received, ToolServer

Event = dict[str, Any]
published = cache(get_ocsf_schema)


class Collector(ToolServer):
    """Keeps the events of each batch that it answers with 200."""

    def __init__(self) -> None:
        self.status, self.events = 200, list[Event]()
        super().__init__()

    def handle(self, connection: Connection, received: Received) -> None:
        status = self.status
        answer = self.take(received) if status == 200 else {}
        connection.whole(status, answer)

    def take(self, received: Received) -> dict[str, Any]:
        assert received.headers["content-type"] == "application/json"
        self.events += json.loads(received.body)
        return {}


@cache
def validator(version: str, name: str, profiles: tuple[str, ...]) -> Draft202012Validator:
    return Draft202012Validator(OcsfJsonSchemaEmbedded(published(version)).get_class_schema(name, list(profiles)))


def validate(event: Event) -> Event:
    """Also checks what JSON Schema cannot: that each caption, and the type, go with their numbers."""
    metadata = event["metadata"]
    [kind] = [it for it in published(metadata["version"])["classes"].values() if it["uid"] == event["class_uid"]]
    validator(metadata["version"], kind["name"], tuple(metadata["profiles"])).validate(event)
    assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
    for name, attribute in kind["attributes"].items():
        if attribute.get("sibling") in event and event[name] != 99:
            assert event[attribute["sibling"]] == attribute["enum"][str(event[name])]["caption"]
    return event


def is_checkpoint(event: Event) -> bool:
    return event["activity_name"] == "checkpoint"


def lines_in(events: list[Event]) -> list[str]:
    return [event["raw_data"] for event in events if not is_checkpoint(event)]


def echo(gateway: Gateway, *texts: str) -> None:
    """Returns once each call has its outcome."""
    before = len(gateway.receipts("outcome"))
    for text in texts:
        assert gateway.modern("desk").call("echo", {"text": text}).text
    eventually(lambda: len(gateway.receipts("outcome")) == before + len(texts))


def start_segment(gateway: Gateway) -> int:
    """Stops the gateway and leaves its log as 64 MiB or a day would. Returns the number of the last receipt."""
    gateway.stop()
    last = int(json.loads(gateway.log_lines()[-1])["id"].split("-")[1])
    (gateway.folder / f"state/receipts/{last + 1:020}.jsonl").touch(0o600)
    return last
