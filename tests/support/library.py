"""A tool server that also has resources and prompts, and can be made to stall."""

import threading
from typing import Any

from .server import ToolServer


class Library(ToolServer):
    """It reads any URI, listed or not. Each answer is its `name`, to show who gave it."""

    def __init__(self, name: str, uris: tuple[str, ...] = (), templates: tuple[str, ...] = (), **options: Any) -> None:
        super().__init__(**options)
        self.name, self.uris, self.templates = name, uris, templates
        self.capabilities = {"tools": {}, "resources": {"subscribe": True}, "prompts": {}, "completions": {}}
        self.awake = threading.Event()
        self.awake.set()

    def close(self) -> None:
        self.awake.set()
        super().close()

    def has_seen(self, text: str) -> bool:
        return any(text in received.body.decode() + str(received.headers) for received in self.received)

    def answer(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        self.awake.wait()
        answers = {
            "resources/list": {"resources": [{"name": self.name, "uri": uri} for uri in self.uris]},
            "resources/templates/list": {
                "resourceTemplates": [{"name": self.name, "uriTemplate": template} for template in self.templates]
            },
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": self.name}]},
            "resources/subscribe": {},
            "prompts/list": {"prompts": [{"name": "greet"}]},
            "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": self.name}}]},
            "completion/complete": {"completion": {"values": [self.name]}},
        }
        return answers[method] if method in answers else super().answer(method, params)
