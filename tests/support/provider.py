"""The OpenID provider of gateway/oauth/tests/provider."""

import json
import subprocess
from base64 import urlsafe_b64decode
from typing import Any
from urllib.parse import urlencode

from .client import http
from .paths import NODE, ROOT

AUDIENCE = "https://warden.test/mcp"
CLIENT = {"client_id": "warden", "client_secret": "s3cret:+/%"}


def claims_of(token: str) -> dict[str, Any]:
    return json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))


class Provider:
    def __init__(self) -> None:
        command = [NODE, ROOT / "gateway/oauth/tests/provider/main.js"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.issuer = self._process.stdout.readline().strip()
        assert self.issuer, "the provider did not start; run `npm ci` in its folder"
        self.token_url = f"{self.issuer}/token"

    def close(self) -> None:
        self._process.communicate()

    def entry(self, **changes: Any) -> dict[str, Any]:
        """For `jwt`: its users sign in as the agent `coder`."""
        agents = {"coder-app": "coder"}
        return {"issuer": self.issuer, "audience": AUDIENCE, "agent_claim": "client_id", "agents": agents, **changes}

    def token(self, user: str, audience: str = AUDIENCE, scope: str = "mcp", **claims: Any) -> str:
        """`claims` are laid over the token's own, and None removes one."""
        form = {"grant_type": "password", "client_id": "coder-app", "username": user, "resource": audience}
        body = urlencode({**form, "scope": scope, "claims": json.dumps(claims)}).encode()
        answer = http("POST", self.token_url, None, body, {"Content-Type": "application/x-www-form-urlencoded"})
        return answer.last["access_token"]

    def control(self, action: str, **body: Any) -> None:
        assert http("POST", f"{self.issuer}/test/{action}", body=body).status == 200
