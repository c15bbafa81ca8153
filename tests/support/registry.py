"""A real `warden registry`, with its own folder, keyring and port, and a card's holder written from the manual."""

import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .client import Answer, http, status_of
from .gateway import Gateway, eventually, unused_port
from .paths import WARDEN
from .review import digest, unpadded

IMAGE = "sha256:" + "ab" * 32


class Registry:
    """It starts with the publisher `dev`, who may sign anything, and the operator `ops`, of `prod`."""

    def __init__(self, home: Path) -> None:
        self.home, self.folder, self.keyring = home, home / "registry", home / "keyring"
        self.env = {"WARDEN_KEYRING": str(self.keyring)}
        self.url, self.list = f"http://127.0.0.1:{unused_port()}", self.folder / "registry.json"
        self.process: subprocess.Popen[bytes] | None = None
        self.printed = ""
        home.mkdir()
        self.key = self.do("init")
        self.do("enrol", "publisher", "dev", "--tier", "irreversible", "--servers", "*")
        self.do("enrol", "operator", "ops", "--deployments", "prod")

    def run(self, *arguments: str, keyring: Path | None = None) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, "WARDEN_KEYRING": str(keyring or self.keyring)}
        command = [WARDEN, "registry", *arguments]
        finished = subprocess.run(command, cwd=self.home, env=env, input="", text=True, capture_output=True, timeout=60)
        self.printed += finished.stdout + finished.stderr
        return finished

    def do(self, *arguments: str, keyring: Path | None = None) -> str:
        finished = self.run(*arguments, keyring=keyring)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout.strip()

    def settings(self, **changes: Any) -> dict[str, Any]:
        """For `registry` in a config."""
        return {"key": self.key, "url": self.url, "folder": str(self.folder), "deployment": "prod", **changes}

    def card(self, agent: str, *tools: str, flags: tuple[str, ...] = (), **changes: str) -> Path:
        named = {"developer": "dev", "operator": "ops", "deployment": "prod", "code": IMAGE, **changes}
        options = [f"--{name.replace('_', '-')}={value}" for name, value in named.items()]
        return Path(self.do("card", agent, "--tools", ",".join(tools), *options, *flags))

    def put_back(self, text: str) -> None:
        """An earlier list, for a signer who has seen no later one."""
        self.list.write_text(text)
        (self.keyring / f"{self.key}.list").unlink()

    def serve(self) -> "Registry":
        command = [str(WARDEN), "registry", "serve", "--listen", self.url.removeprefix("http://")]
        with open(self.home / "serve.log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self.home, stderr=log)
        eventually(lambda: status_of(f"{self.url}/healthz") == 200)
        return self

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(10) == 0

    def prove(self, gateway: Gateway, file: Path, signer: Path | None = None, **terms: Any) -> dict[str, Any]:
        """A proof for the card in `file`, made with the key of the card in `signer`, or else with its own."""
        card, public = json.loads(file.read_text()), json.loads((signer or file).read_text())["card"]["key"]
        seed = base64.urlsafe_b64decode(
            (self.keyring / f"{public}.key").read_text().strip().removeprefix("key1.") + "="
        )
        challenge = http("POST", f"{gateway.url}/v1/challenges").last["challenge"]
        terms = {"challenge": challenge, "audience": gateway.url, **terms}
        message = b"warden proof\0" + bytes.fromhex(digest([card["id"], terms]))
        signature = unpadded(Ed25519PrivateKey.from_private_bytes(seed).sign(message))
        return {"card": card, "terms": terms, "signature": signature}

    def sign_in(self, gateway: Gateway, file: Path, **terms: Any) -> Answer:
        return present(gateway, self.prove(gateway, file, **terms))


def present(gateway: Gateway, proof: dict[str, Any]) -> Answer:
    return http("POST", f"{gateway.url}/v1/proofs", body=proof)
