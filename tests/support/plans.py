"""A shop for the plan in the manual, and a task that follows it."""

import json
from typing import Any

from .client import http
from .gateway import Gateway
from .launcher import new_agent, open_task
from .server import ToolServer, text, tool

CODER = new_agent()
STRING = {"type": "string"}
READS = {"annotations": {"readOnlyHint": True}}


class Shop(ToolServer):
    """Any call about the order `missing` fails."""

    def __init__(self) -> None:
        super().__init__(
            [
                tool("find_order", {"order": STRING}, **READS),
                tool("read_notes", **READS),
                tool("list_customers", **READS),
                tool("refund", {"order": STRING, "amount": {"type": "number"}}),
                tool("send", {"to": STRING, "cc": STRING}),
            ]
        )
        self.site = {"mcpServers": {"crm": {"url": self.url}, "mail": {"url": self.url}}, "agents": {"coder": CODER}}

    def call(self, params: dict[str, Any]) -> dict[str, Any]:
        return {**text("Done."), "isError": params["arguments"].get("order") == "missing"}


class Planned:
    def __init__(self, gateway: Gateway, *steps: dict[str, Any], ttl: int | None = None, **more: Any) -> None:
        self.gateway, self.plan = gateway, {"steps": steps, **more}
        task = open_task(gateway, CODER["launcher_key"], plan=self.plan, ttl=ttl)
        self.id, self.token = task["id"], task["token"]

    def call(self, action: str, token: str | None = None, **arguments: Any) -> str:
        """The verdict."""
        result = self.gateway.modern(token=token or self.token).call(action.replace("/", "__"), arguments).result
        return result["_meta"].get("warden/decision", {"verdict": "ALLOW"})["verdict"]

    def close(self, credential: str = CODER["launcher_key"]) -> dict[str, Any]:
        answer = http("DELETE", f"{self.gateway.url}/v1/tasks/{self.id}", credential)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def filed(self) -> list[dict[str, Any]]:
        return [receipt for receipt in self.gateway.receipts("plan") if receipt["task"] == self.id]
