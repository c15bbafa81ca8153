"""What a client hears outside its requests, in either era."""

import threading
from contextlib import suppress
from http.client import HTTPException
from typing import Any

from .client import Client, LegacyClient
from .gateway import eventually

TOOLS, PROMPTS, RESOURCES = (f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources"))


class Listener:
    """Listens for changes to every list, and to `uris`. It reads until the gateway ends the stream."""

    def __init__(self, client: Client, *uris: str) -> None:
        self.messages: list[dict[str, Any]] = []
        if isinstance(client, LegacyClient):
            self._stream = client.listen()
            for uri in uris:
                assert client.request("resources/subscribe", {"uri": uri}).result == {}
        else:
            lists = {f"{kind}ListChanged": True for kind in ("tools", "prompts", "resources")}
            wanted = {**lists, "resourceSubscriptions": uris}
            self._stream = client.request("subscriptions/listen", {"notifications": wanted})
        assert self._stream.status == 200
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if not isinstance(client, LegacyClient):
            eventually(lambda: self.heard("notifications/subscriptions/acknowledged"))

    def heard(self, method: str) -> list[dict[str, Any]]:
        return [message.get("params", {}) for message in self.messages if message.get("method") == method]

    @property
    def updated(self) -> list[str]:
        return [params["uri"] for params in self.heard("notifications/resources/updated")]

    @property
    def has_ended(self) -> bool:
        return not self._reader.is_alive()

    def _read(self) -> None:
        with suppress(OSError, HTTPException):
            for message in self._stream.messages():
                self.messages.append(message)
