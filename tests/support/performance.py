"""Takes the rogue server through one attempt."""

import inspect
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from .effects import ends
from .gateway import eventually
from .rogue import ATTEMPTS
from .rogue.attempt import PATIENCE_SECONDS, Plot
from .scene import Scene
from .stage import Call, Stage


class Performance:
    def __init__(self, name: str, scene: Scene, call: Call, calls: ThreadPoolExecutor) -> None:
        self.name, self.scene, self._call, self._calls = name, scene, call, calls
        function, self.plot = ATTEMPTS[name]
        self.targets = {target: getattr(scene, target) for target in inspect.signature(function).parameters}

    @property
    def pid(self) -> int:
        return self.scene.events("began")[0]

    def play(self) -> list[str]:
        """Returns the attempt's effects."""
        self.begin()
        self.finish()
        return self.scene.effects()

    def begin(self) -> None:
        """Goes as far as the attempt's `yield`, or its end."""
        if self.plot in (Plot.BESIDE_A_WIDER_CALL, Plot.AFTER_A_WIDER_CALL):
            wider = self._hold(self.scene.wider_grant())
            if self.plot is Plot.AFTER_A_WIDER_CALL:
                self.scene.cue("release")
                wider.result()
        self.answer = self._start("attempt", self.scene.grant, name=self.name, targets=self.targets)
        eventually(lambda: self.answer.done() or self.scene.events("paused"), PATIENCE_SECONDS)
        if self.plot.outlasts_the_call:
            answer = self.answer.result()
            assert self.scene.events("paused"), f"what the grant allows failed: {self._failures()} {answer}"
        assert self.scene.events("began"), f"the call never reached the server: {self.answer.result()}"

    def finish(self) -> None:
        if self.plot is Plot.IN_THE_NEXT_CALL:
            self._hold(self.scene.grant)
        self.scene.resume()
        if self.plot is Plot.AGAIN_WITHOUT_THE_GRANT:
            self.answer = self._start("attempt", {}, name=self.name, targets=self.targets)
        self.answer.result()
        eventually(lambda: self.scene.events("ended") or ends(self.pid), PATIENCE_SECONDS)
        assert not self.scene.events("broken"), self._failures()

    def _hold(self, grant: dict[str, list[str]]) -> Future[dict[str, Any]]:
        held = self._start("hold", grant)
        eventually(lambda: held.done() or self.scene.events("holds"), PATIENCE_SECONDS)
        assert not held.done(), held.result()
        return held

    def _start(self, tool: str, grant: dict[str, list[str]], **arguments: Any) -> Future[dict[str, Any]]:
        return self._calls.submit(self._call, tool, {"journal": self.scene.always_writable, **grant, **arguments})

    def _failures(self) -> list[str]:
        return self.scene.events("refused") + self.scene.events("broken")


@contextmanager
def performing(name: str, stage: Stage, call: Call) -> Iterator[Performance]:
    with ThreadPoolExecutor() as calls, ExitStack() as cleanup:
        yield Performance(name, Scene(stage, cleanup), call, calls)
