"""Requests that a test can alter before they are sent, and leave in flight afterwards."""

import copy
import json
from dataclasses import dataclass, replace
from functools import cached_property
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from .client import Answer, Client


@dataclass
class Sent:
    connection: HTTPConnection

    @cached_property
    def answer(self) -> Answer:
        """Waits for the response's head."""
        return Answer(self.connection)


@dataclass(frozen=True)
class Draft:
    url: str
    body: bytes
    headers: dict[str, str | None]

    def edited(self, old: str, new: str | bytes) -> "Draft":
        assert self.body.count(old.encode()) == 1, self.body
        return replace(self, body=self.body.replace(old.encode(), new if isinstance(new, bytes) else new.encode()))

    def with_headers(self, headers: dict[str, str | None]) -> "Draft":
        return replace(self, headers={**self.headers, **headers})

    def send(self) -> Sent:
        parts = urlsplit(self.url)
        connection = HTTPConnection(parts.netloc, timeout=60)
        headers = {name: value for name, value in self.headers.items() if value is not None}
        connection.request("POST", parts.path, self.body, headers)
        return Sent(connection)

    def answer(self) -> Answer:
        return self.send().answer


def draft(client: Client, method: str, params: dict[str, Any] | None = None, id: Any = None) -> Draft:
    """What `client.request` would send."""
    usual = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "Authorization": f"Bearer {client.token}",
        **client.headers,
    }
    writer: Any = copy.copy(client)
    writer.post = lambda body, headers: Draft(client.url, json.dumps(body).encode(), {**usual, **(headers or {})})
    return writer.request(method, params, id)


def draft_call(client: Client, tool: str, arguments: dict[str, Any] | None = None, id: Any = 7, **params: Any) -> Draft:
    return draft(client, "tools/call", {"name": tool, "arguments": arguments or {}, **params}, id)
