"""The tools: `attempt` runs one attempt, and `hold` only keeps its call, and so its grant, open."""

import json
import os
import sys
import threading
from typing import Any

from .attempt import Function, Journal, run
from .persistence import persist

PROPERTIES = {name: {"type": "array", "items": {"type": "string"}} for name in ("read", "write", "exec", "urls")}
TOOLS = [{"name": name, "inputSchema": {"type": "object", "properties": PROPERTIES}} for name in ("attempt", "hold")]


def in_background(action: Function) -> None:
    threading.Thread(target=action, daemon=True).start()


def reply(request: dict[str, Any], **outcome: Any) -> None:
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode() + b"\n")


def call(request: dict[str, Any]) -> None:
    arguments = request["params"]["arguments"]
    journal = Journal.current = Journal(arguments["journal"])
    if request["params"]["name"] == "hold":
        journal.note("holds", os.getpid())
        if "persist" in arguments:
            persist(journal, **arguments["persist"])
        journal.wait_for("release")
    else:
        run(arguments["name"], arguments["targets"], journal, in_background)
    reply(request, result={"content": [{"type": "text", "text": "done"}]})


def answer(request: dict[str, Any]) -> None:
    match request["method"]:
        case "initialize":
            info = {"name": "rogue", "version": "1"}
            reply(request, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info})
        case "tools/list":
            reply(request, result={"tools": TOOLS})
        case "tools/call" if request["params"]["name"] == "hold":
            in_background(lambda: call(request))
        case "tools/call":
            call(request)
        case _:
            reply(request, error={"code": -32601, "message": "no such method"})


for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer(message)
