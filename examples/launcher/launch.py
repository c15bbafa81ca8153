"""Opens a Warden task for a coder, which delegates a read-only one to a reviewer."""

import json
import os
from http.client import HTTPConnection
from typing import Any


def send(verb: str, path: str, credential: str, body: object = None) -> tuple[int, Any]:
    connection = HTTPConnection("127.0.0.1", 8420)
    headers = {
        "Authorization": f"Bearer {credential}",
        "Content-Type": "application/json",
        "Accept": "application/json",
    }
    connection.request(verb, path, None if body is None else json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, json.loads(response.read() or "null")


def open_task(credential: str, **request: object) -> dict[str, str]:
    status, answer = send("POST", "/v1/tasks", credential, request)
    if status != 201:
        raise SystemExit(f"Warden answered HTTP {status}: {answer['error']['message']}")
    return {"id": answer["id"], "token": answer["token"]}


def call(token: str, tool: str, **arguments: str) -> str:
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    status, reply = send("POST", "/mcp/files", token, request)
    if status != 200:
        return f"HTTP {status}"
    text: str = reply["result"]["content"][0]["text"] if "result" in reply else reply["error"]["message"]
    return text.strip()


def main() -> None:
    launcher_key = os.environ["LAUNCHER_KEY"]
    tools = ["files/read_text_file", "files/write_file"]
    task = open_task(launcher_key, objective="Fix the failing date test", tools=tools)
    try:
        coder = task["token"]
        print("coder writes:", call(coder, "write_file", path="fix.txt", content="Count February 29."))

        reviewer = open_task(coder, tools=["files/read_text_file"])["token"]
        print("reviewer reads:", call(reviewer, "read_text_file", path="fix.txt"))
        print("reviewer writes:", call(reviewer, "write_file", path="fix.txt", content="Delete the test."))
        print("reviewer asks for more: HTTP", send("POST", "/v1/tasks", reviewer, {"tools": tools})[0])
    finally:
        send("DELETE", f"/v1/tasks/{task['id']}", launcher_key)
    print("reviewer reads after the close:", call(reviewer, "read_text_file", path="fix.txt"))


if __name__ == "__main__":
    main()
