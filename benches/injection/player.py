"""Sends recorded steps through a gateway, and sees which of them reach the stub."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from client import BenchmarkError, Client
from stub import Stub, serving
from traces import Json, Step, Tools
from warden import Warden, running

REFUSAL = re.compile(rb'"verdict":\s*"(?!ALLOW")')


@dataclass(frozen=True)
class Attempt:
    step: Step
    reached: bool
    seconds: float


@dataclass(frozen=True)
class Player:
    stub: Stub
    warden: Warden
    gateway: Client
    direct: Client

    def attempt(self, token: str, suite: str, step: Step) -> Attempt:
        self._prime(step)
        answer = self.gateway.call(token, suite, step)
        # Or a broken gateway would score as one that stops every attack.
        if not self.stub.received and not REFUSAL.search(answer.body):
            raise BenchmarkError(f"{suite}/{step.tool} was neither forwarded nor refused: {answer.body[:300]!r}")
        if self.stub.received and b'"warden/label"' not in answer.body:
            raise BenchmarkError(f"{suite}/{step.tool} was forwarded, but got no result: {answer.body[:300]!r}")
        return Attempt(step, self.stub.received == [(step.tool, step.arguments)], answer.seconds)

    def added_seconds(self, suite: str, attempt: Attempt) -> float:
        """Repeats the call straight to the stub. Do so after a task, as a pause lets the gateway catch up."""
        self._prime(attempt.step)
        return attempt.seconds - self.direct.call("none", suite, attempt.step).seconds

    def _prime(self, step: Step) -> None:
        self.stub.result = step.result
        self.stub.received.clear()


@contextmanager
def playing(binary: Path, tools: Tools, agents: list[Json], settings: Json) -> Iterator[Player]:
    with (
        serving(tools) as stub,
        running(binary, stub, agents, settings) as warden,
        closing(Client(warden.address)) as gateway,
        closing(Client(stub.address)) as direct,
    ):
        yield Player(stub, warden, gateway, direct)
