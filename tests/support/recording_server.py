"""A stdio server that notes each call in a file, and does its best to outlive whoever started it."""

import json
import os
import signal
import sys
import time

LONGEST_LIFE = 100
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "r", "version": "1"}}

signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    time.sleep(LONGEST_LIFE)
    os._exit(0)

try:
    record = os.open(os.environ["RECORD"], os.O_WRONLY | os.O_APPEND)
    for request in map(json.loads, sys.stdin):
        if request["method"] == "tools/call":
            os.write(record, b"%d\n" % request["params"]["arguments"]["number"])
            time.sleep(0.01)
        results = {
            "initialize": GREETING,
            "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "Done."}]},
        }
        reply = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] in results:
            reply = {"result": results[request["method"]]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
finally:
    if not os.path.exists(os.environ["RECORD"] + ".polite"):
        time.sleep(LONGEST_LIFE)
