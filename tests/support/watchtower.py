"""A producer that signs by the manual, and a gateway that listens to it."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .client import Answer, http
from .gateway import Gateway
from .metrics import samples
from .review import decision_of, unpadded
from .server import ECHO, tool

KEY = Ed25519PrivateKey.generate()
LEVELS = ["public", "internal", "confidential", "secret"]
TOOLS = [ECHO, tool("send", {"text": {"type": "string"}}), *(ECHO | {"name": level} for level in LEVELS)]


def desk(url: str) -> dict[str, Any]:
    """For `mcpServers`. Each level of sensitivity has a tool of its name."""
    return {"url": url, "trust": "tool", "tools": {level: {"sensitivity": level} for level in LEVELS}}


def producer(agents: list[str], **settings: Any) -> dict[str, Any]:
    return {"key": unpadded(KEY.public_key().public_bytes_raw()), "planes": ["cloud"], "agents": agents, **settings}


def signed(number: int, key: Ed25519PrivateKey = KEY, ago: float = 0, **members: Any) -> dict[str, Any]:
    event = {
        "format": 1,
        "producer": "audit",
        "plane": "cloud",
        "agent": "coder",
        "number": number,
        "time": (datetime.now(UTC) - timedelta(seconds=ago)).isoformat(),
        "actor": "robot",
        "action": "list buckets",
        **members,
    }
    digest = hashlib.sha256(json.dumps(event).encode()).digest()
    return {"event": event, "signature": unpadded(key.sign(b"warden event\0" + digest))}


def post(gateway: Gateway, *events: dict[str, Any]) -> Answer:
    return http("POST", f"{gateway.url}/v1/events", body={"events": events})


def outcomes(gateway: Gateway, *events: dict[str, Any]) -> list[str]:
    answer = post(gateway, *events)
    assert answer.status == 200, answer.body
    return [result["outcome"] for result in answer.last["results"]]


def anomalies(gateway: Gateway, **members: Any) -> list[dict[str, Any]]:
    return [receipt for receipt in gateway.receipts("anomaly") if members.items() <= receipt.items()]


def verdict(gateway: Gateway, token: str, name: str = "send", **arguments: Any) -> str:
    answer = gateway.modern("desk", token).call(name, arguments)
    return decision_of(answer)["verdict"] if answer.result.get("isError") else "ALLOW"


def climb(gateway: Gateway, token: str) -> None:
    assert [verdict(gateway, token, level) for level in LEVELS] == ["ALLOW"] * 4


def counter(gateway: Gateway, name: str, *labels: str) -> float:
    series = [
        (found.values(), value) for it, found, value in samples(gateway) if it == f"warden_watchtower_{name}_total"
    ]
    return sum(value for found, value in series if set(labels) <= set(found))
