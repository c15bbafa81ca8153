"""What a launcher does: opening and closing Warden tasks."""

from typing import Any

from .client import Answer, http
from .gateway import Gateway, new_key


def new_agent(*tools: str, **settings: Any) -> dict[str, Any]:
    return {"api_key": new_key(), "launcher_key": new_key(), "tools": list(tools or ["*"]), **settings}


def request_task(gateway: Gateway, credential: str | None, **task: Any) -> Answer:
    return http("POST", f"{gateway.url}/v1/tasks", credential, task)


def open_task(gateway: Gateway, credential: str, **task: Any) -> dict[str, str]:
    answer = request_task(gateway, credential, **task)
    assert answer.status == 201, answer.body
    return answer.last


def close_task(gateway: Gateway, credential: str | None, id: str) -> int:
    return http("DELETE", f"{gateway.url}/v1/tasks/{id}", credential).status
