"""A reviewer: through `warden holds`, and signing by the manual with other libraries."""

import hashlib
import json
import subprocess
from base64 import urlsafe_b64encode
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from .client import Answer, http
from .gateway import Gateway, eventually

PASSPHRASE = "gravel opera tundra whisk lantern"
SALT = bytes(range(16))


def unpadded(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


@cache
def private_key(passphrase: str = PASSPHRASE) -> Ed25519PrivateKey:
    argon2 = Argon2id(salt=SALT, length=32, iterations=3, lanes=4, memory_cost=64 * 1024)
    return Ed25519PrivateKey.from_private_bytes(argon2.derive(passphrase.encode()))


def reviewers(passphrase: str = PASSPHRASE) -> dict[str, str]:
    """For the config: one reviewer, `ops`."""
    return {"ops": f"reviewer1.{unpadded(SALT)}.{unpadded(private_key(passphrase).public_key().public_bytes_raw())}"}


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def resolution(hold: dict[str, Any], decision: str = "approve", passphrase: str = PASSPHRASE) -> dict[str, Any]:
    arguments = hold["call"]["arguments"]
    hashed = arguments["cut"]["digest"] if "cut" in arguments else digest(json.loads(arguments["whole"]))
    statement = {
        "hold": hold["id"],
        "decision": decision,
        "call": digest([hold["call"]["route"], hashed]),
        "grounds": digest(hold["grounds"]),
        "expires": hold["expires"],
        "reviewer": "ops",
    }
    signature = private_key(passphrase).sign(b"warden resolution\0" + bytes.fromhex(digest(statement)))
    return {"statement": statement, "signature": unpadded(signature)}


def decision_of(answer: Answer) -> dict[str, str]:
    return answer.result["_meta"]["warden/decision"]


def held(answer: Answer) -> str:
    """The hold of a call that is pending."""
    assert "retry this same call" in answer.refusal, answer.result
    return decision_of(answer)["hold"]


class Desk:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway

    def request(self, verb: str, path: str, body: Any = None) -> Answer:
        key = self.gateway.config.get("admin_key") or (self.gateway.folder / "state/keys/admin.key").read_text().strip()
        return http(verb, f"{self.gateway.admin_url}/v1/{path}", key, body)

    def hold(self, id: str) -> dict[str, Any]:
        return self.request("GET", f"holds/{id}").last

    def pending(self, task: str | None = None) -> list[dict[str, Any]]:
        holds = json.loads(self.request("GET", "holds").body)
        return [hold for hold in holds if hold["status"] == "pending" and task in (None, hold["call"]["route"]["task"])]

    def next_hold(self, task: str | None = None) -> str:
        return eventually(lambda: self.pending(task))[0]["id"]

    def send(self, id: str, signed: dict[str, Any]) -> int:
        return self.request("POST", f"holds/{id}/resolution", signed).status

    def answer(self, id: str, decision: str = "approve") -> dict[str, Any]:
        signed = resolution(self.hold(id), decision)
        assert self.send(id, signed) == 204
        return signed

    def sign(self, *words: str, passphrase: str = PASSPHRASE) -> subprocess.CompletedProcess[str]:
        return self.gateway.run("holds", *words, "--reviewer", "ops", "--passphrase-stdin", stdin=passphrase + "\n")

    def events(self, id: str) -> list[str]:
        return [receipt["event"] for receipt in self.gateway.receipts("hold") if receipt["hold"] == id]
