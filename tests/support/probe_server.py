"""A stdio server whose tools try something and say how it went. It needs only the standard library."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ACTIONS: dict[str, Callable[[str], object]] = {
    "read": lambda path: Path(path).read_text(),
    "write": lambda path: Path(path).write_text("written"),
    "lock": lambda folder: Path(folder).chmod(0o500),
    "mkdir": lambda folder: Path(folder).mkdir(),
    "connect": lambda port: socket.create_connection(("127.0.0.1", int(port)), 20).close(),
}


def attempt(action: str, target: str, in_child: bool = False) -> str:
    """`ok`, or the name of the error."""
    if in_child:
        return subprocess.check_output([sys.executable, __file__, action, target], text=True).strip()
    try:
        ACTIONS[action](target)
    except OSError as error:
        return errno.errorcode[error.errno or errno.ETIMEDOUT]
    return "ok"


def describe() -> dict[str, Any]:
    return {"pid": os.getpid(), "uid": os.getuid(), "env": dict(os.environ)}


def start_daemon() -> int:
    """The id of a process that has left this one's session, lost its parent, and ignores SIGTERM."""
    ours, theirs = os.pipe()
    if child := os.fork():
        os.waitpid(child, 0)
        return int(os.read(ours, 16))
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(0, 3)
        os.write(theirs, str(os.getpid()).encode())
        signal.alarm(120)
        signal.pause()
    os._exit(0)


TOOLS: dict[str, Callable[..., Any]] = {tool.__name__: tool for tool in (attempt, describe, start_daemon)}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        info = {"name": "probe", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}}
    if method == "tools/call":
        value = TOOLS[params["name"]](**params["arguments"])
        return {"result": {"content": [{"type": "text", "text": json.dumps(value)}]}}
    return {"error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(attempt(sys.argv[1], sys.argv[2]))
    else:
        for request in map(json.loads, sys.stdin):
            if "id" in request:
                reply = answer(request["method"], request.get("params", {}))
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
