"""The official SDKs' clients, behind one signature."""

import asyncio
import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .client import LEGACY, MODERN
from .gateway import Gateway
from .paths import NODE, NODE_MODULES
from .sdk import connect

Call = tuple[str, dict[str, Any]]


@dataclass
class Session:
    """What a client saw when it connected, listed the tools and made some calls."""

    revision: str
    tools: list[str]
    results: list[dict[str, Any]]

    @property
    def texts(self) -> list[str]:
        assert not any(result.get("isError") for result in self.results), self.results
        return [result["content"][0]["text"] for result in self.results]


@dataclass
class OfficialClient:
    name: str
    revision: str
    run: Callable[[Gateway, str, list[Call]], Session]


def _typescript(sdk: str, gateway: Gateway, server: str, calls: list[Call], negotiate: bool = False) -> Session:
    plan = {
        "sdk": sdk,
        "negotiate": negotiate,
        "url": gateway.endpoint(server),
        "token": gateway.key,
        "calls": [{"name": name, "arguments": arguments} for name, arguments in calls],
    }
    script = NODE_MODULES.with_name("session.ts")
    finished = subprocess.run([NODE, script], input=json.dumps(plan), text=True, capture_output=True)
    assert finished.returncode == 0, finished.stderr
    return Session(**json.loads(finished.stdout))


def _python(way: str, gateway: Gateway, server: str, calls: list[Call]) -> Session:
    async def session() -> Session:
        async with connect(gateway, server, way) as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
            results = [(await client.call_tool(*call)).model_dump(by_alias=True) for call in calls]
            return Session(client.protocol_version, tools, results)

    return asyncio.run(session())


OFFICIAL_CLIENTS = [
    OfficialClient("typescript-1", LEGACY, partial(_typescript, "sdk")),
    OfficialClient("typescript-2", LEGACY, partial(_typescript, "client")),
    OfficialClient("typescript-2-negotiating", MODERN, partial(_typescript, "client", negotiate=True)),
    OfficialClient("python", MODERN, partial(_python, "modern")),
    OfficialClient("python-legacy", LEGACY, partial(_python, "legacy")),
]
