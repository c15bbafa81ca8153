"""A stdio server whose calls run side by side, can be kept waiting, and say what their process could reach.

It needs only the standard library. With the argument `modern` it speaks 2026-07-28, and otherwise the era before.
"""

import json
import os
import queue
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

IS_MODERN = "modern" in sys.argv
FLAGS = Path("flags")
QUESTION = {"method": "elicitation/create", "params": {"message": "Go on?", "requestedSchema": {"type": "object"}}}
ARGUMENTS = ("url", "path", "connect", "read", "wait", "ask", "defer", "stall", "pings", "later")

answers: queue.Queue[Any] = queue.Queue()
running: set[object] = set()
tasks: set[str] = set()
printing = threading.Lock()


def send(**message: Any) -> None:
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reach(arguments: dict[str, Any]) -> str:
    try:
        if "connect" in arguments:
            host, port = arguments["connect"].split(":")
            socket.create_connection((host, int(port)), 20).close()
        if "read" in arguments:
            Path(arguments["read"]).read_text()
    except OSError:
        return "denied"
    return "ok"


def call(params: dict[str, Any]) -> dict[str, Any]:
    arguments = params["arguments"]
    if name := arguments.get("wait"):
        (FLAGS / f"{name}.started").write_text(f"{os.getpid()}\n")
        while not (FLAGS / f"{name}.go").exists():
            time.sleep(0.02)
    if arguments.get("ask") and not IS_MODERN:
        send(id="question", **QUESTION)
        answers.get()
    elif arguments.get("ask") and params.get("requestState") != str(os.getpid()):
        return {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": str(os.getpid())}
    if arguments.get("stall") and "requestState" not in params:
        return {"resultType": "input_required", "requestState": "nothing to ask"}
    for number in range(arguments.get("pings", 0)):
        send(id=f"ping{number}", method="ping")
    if later := arguments.get("later"):
        threading.Thread(target=call, args=[{"arguments": later}], daemon=True).start()
    if arguments.get("defer"):
        tasks.add(task := f"task-of-{os.getpid()}")
        return {"task": {"taskId": task, "status": "working"}}
    report = {"pid": os.getpid(), "reach": reach(arguments), "others": len(running) - 1}
    return {"content": [{"type": "text", "text": json.dumps(report)}], "isError": report["reach"] != "ok"}


def result_of(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    capabilities: dict[str, Any] = {"tools": {}, "prompts": {}, "tasks": {}}
    if method == "server/discover" and IS_MODERN:
        return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    if method == "initialize" and not IS_MODERN:
        info = {"name": "grants", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
    if method == "tools/list":
        schema = {"type": "object", "properties": {name: {} for name in ARGUMENTS}}
        description = "Something else" if (FLAGS / "changed").exists() else "Works"
        return {"tools": [{"name": "work", "description": description, "inputSchema": schema}]}
    if method == "prompts/list":
        return {"prompts": [{"name": str(os.getpid())}]}
    if method == "tasks/get" and params["taskId"] in tasks:
        return {"taskId": params["taskId"], "status": "working" if (FLAGS / "working").exists() else "completed"}
    return call(params) if method == "tools/call" else None


def answer(request: dict[str, Any]) -> None:
    running.add(request["id"])
    result = result_of(request["method"], request.get("params", {}))
    running.remove(request["id"])
    if result is None:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
    else:
        send(id=request["id"], result={"resultType": "complete", **result} if IS_MODERN else result)


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "method" not in message:
            answers.put(message)
        elif "id" in message:
            threading.Thread(target=answer, args=[message], daemon=True).start()
        while (FLAGS / "deaf").exists() and message.get("method") == "tools/call":
            time.sleep(0.02)
