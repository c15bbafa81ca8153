"""The Python SDK on both sides of the gateway."""

import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from .client import status_of
from .gateway import Gateway, eventually, unused_port

SCRIPT = Path(__file__).with_name("sdk_server.py")
WAYS = ["modern", "legacy", "http-sse"]
ON_STDIO = {"command": sys.executable, "args": [str(SCRIPT)], "sandbox": {"read": [str(SCRIPT)]}}

# The SDK warns of each feature that the modern era dropped, and these tests are about both eras.
QUIET = "ignore::mcp.shared.exceptions.MCPDeprecationWarning"


class SdkServer:
    """`sdk_server.py` on HTTP."""

    def __init__(self) -> None:
        self.port = unused_port()
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen([sys.executable, SCRIPT, str(self.port)])
        eventually(self._is_up, 90)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def url(self, way: str) -> str:
        return f"http://127.0.0.1:{self.port}/{way}"

    def entries(self, suffix: str = "", **settings: Any) -> dict[str, Any]:
        """For `mcpServers`: a server named after each way to reach this one."""
        return {way + suffix: {"url": self.url(way), **settings} for way in WAYS}

    def _is_up(self) -> bool:
        assert self.process.poll() is None
        return status_of(self.url("")) == 400


class Person:
    """Answers every kind of question, and keeps the kinds that were asked."""

    def __init__(self, *roots: Path) -> None:
        self.roots, self.asked = list(roots), []
        self.callbacks = {
            "elicitation_callback": self._elicit,
            "sampling_callback": self._sample,
            "list_roots_callback": self._list_roots,
        }

    async def _elicit(self, *_: Any) -> types.ElicitResult:
        self.asked.append("elicitation")
        return types.ElicitResult(action="accept", content={"name": f"answer {len(self.asked)}"})

    async def _sample(self, *_: Any) -> types.CreateMessageResult:
        self.asked.append("sampling")
        return types.CreateMessageResult(role="assistant", model="stub", content=types.TextContent(text="Because."))

    async def _list_roots(self, *_: Any) -> types.ListRootsResult:
        self.asked.append("roots")
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri()) for root in self.roots])


@asynccontextmanager
async def connect(gateway: Gateway, server: str | None, way: str, **options: Any) -> AsyncIterator[Client]:
    url, headers = gateway.endpoint(server), {"Authorization": f"Bearer {gateway.key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False) as session:
        if way == "http-sse":
            transport = sse_client(f"{url}/sse", headers, timeout=90)
        else:
            transport = streamable_http_client(url, http_client=session)
        mode = "auto" if way == "modern" else "legacy"
        async with Client(transport, mode=mode, cache=None, read_timeout_seconds=60, **options) as client:
            yield client


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    """What a tool of `sdk_server.py` returned."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return json.loads(result.content[0].text)
