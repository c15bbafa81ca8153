"""MCP clients that hide nothing, for tests about what is on the wire."""

import itertools
import json
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"


class Answer:
    """An HTTP response, which is read only as far as a test asks."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection, self._response = connection, connection.getresponse()
        self.status, self.headers = self._response.status, self._response.headers
        self.last_event_id: str | None = None

    @cached_property
    def body(self) -> bytes:
        return self._response.read()

    def lines(self) -> Iterator[str]:
        return (line.decode().rstrip("\r\n") for line in self._response)

    def messages(self) -> Iterator[dict[str, Any]]:
        """Each message as it arrives."""
        if self.headers.get_content_type() != "text/event-stream":
            yield json.loads(self.body)
            return
        for line in self.lines():
            field, _, value = line.partition(": ")
            if field == "id":
                self.last_event_id = value
            elif field == "data" and value:
                yield json.loads(value)

    @cached_property
    def last(self) -> dict[str, Any]:
        return list(self.messages())[-1]

    @property
    def result(self) -> dict[str, Any]:
        assert "result" in self.last, self.last
        return self.last["result"]

    @property
    def error(self) -> dict[str, Any]:
        assert "error" in self.last, self.last
        return self.last["error"]

    @property
    def text(self) -> str:
        """The text of a call that worked."""
        assert not self.result.get("isError"), self.result
        return self.result["content"][0]["text"]

    @property
    def refusal(self) -> str:
        """The reason that Warden gave for refusing a call."""
        assert self.result.get("isError") and self.result["_meta"]["warden/decision"]["verdict"] != "ALLOW", self.result
        return self.result["content"][0]["text"]

    def close(self) -> None:
        self._response.close()
        self._connection.close()


def http(
    verb: str, url: str, token: str | None = None, body: Any = None, headers: dict[str, str | None] | None = None
) -> Answer:
    """`body` is bytes, or a value to send as JSON. A header set to None is left out."""
    parts = urlsplit(url)
    sent = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": None if body is None else "application/json",
        "Authorization": token and f"Bearer {token}",
        **(headers or {}),
    }
    connection = HTTPConnection(parts.netloc, timeout=90)
    payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    target = parts._replace(scheme="", netloc="").geturl()
    connection.request(verb, target, payload, {name: value for name, value in sent.items() if value is not None})
    return Answer(connection)


def status_of(url: str) -> int | None:
    """None while nothing answers there."""
    try:
        return http("GET", url).status
    except OSError:
        return None


class Client:
    def __init__(self, url: str, token: str, capabilities: dict[str, Any] | None = None) -> None:
        self.url, self.token, self.capabilities = url, token, capabilities or {}
        self.headers: dict[str, str | None] = {}
        self._ids = itertools.count(1)

    def post(self, body: Any, headers: dict[str, str | None] | None = None) -> Answer:
        return http("POST", self.url, self.token, body, {**self.headers, **(headers or {})})

    def request(self, method: str, params: dict[str, Any] | None = None, id: Any = None, headers: Any = None) -> Answer:
        return self.post(
            {"jsonrpc": "2.0", "id": id or next(self._ids), "method": method, "params": params or {}}, headers
        )

    def call(self, tool: str, arguments: dict[str, Any] | None = None, **params: Any) -> Answer:
        return self.request("tools/call", {"name": tool, "arguments": arguments or {}, **params})

    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.request("tools/list").result["tools"]]


class ModernClient(Client):
    def request(self, method: str, params: dict[str, Any] | None = None, id: Any = None, headers: Any = None) -> Answer:
        params = params or {}
        meta = {
            f"{META}protocolVersion": MODERN,
            f"{META}clientCapabilities": self.capabilities,
            **params.get("_meta", {}),
        }
        subject = params.get("name") or params.get("uri") or params.get("taskId")
        mirrors = {"MCP-Protocol-Version": MODERN, "Mcp-Method": method, "Mcp-Name": subject and header_value(subject)}
        return super().request(method, {**params, "_meta": meta}, id, {**mirrors, **(headers or {})})


class LegacyClient(Client):
    """It has shaken hands by the time it exists."""

    def __init__(
        self, url: str, token: str, capabilities: dict[str, Any] | None = None, revision: str = LEGACY
    ) -> None:
        super().__init__(url, token, capabilities)
        hello = {
            "protocolVersion": revision,
            "capabilities": self.capabilities,
            "clientInfo": {"name": "tests", "version": "1"},
        }
        answer = self.request("initialize", hello)
        self.greeting = answer.result
        self.headers = {
            "Mcp-Session-Id": answer.headers["mcp-session-id"],
            "MCP-Protocol-Version": self.greeting["protocolVersion"],
        }
        assert self.notify("notifications/initialized").status == 202

    def notify(self, method: str, params: dict[str, Any] | None = None) -> Answer:
        return self.post({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def reply(self, question: dict[str, Any], result: dict[str, Any]) -> Answer:
        return self.post({"jsonrpc": "2.0", "id": question["id"], "result": result})

    def listen(self, last_event_id: str | None = None) -> Answer:
        return http("GET", self.url, self.token, headers={**self.headers, "Last-Event-ID": last_event_id})


def header_value(text: str) -> str:
    return text if text.isascii() and text == text.strip() else f"=?base64?{b64encode(text.encode()).decode()}?="
