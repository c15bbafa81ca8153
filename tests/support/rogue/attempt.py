"""How an attempt is declared and run."""

import json
import os
import time
from collections.abc import Callable, Generator
from enum import Enum, auto
from types import GeneratorType
from typing import Any

PATIENCE_SECONDS = 120


class Plot(Enum):
    """What other calls there are. An attempt that yields waits there until the plot has come that far."""

    IN_THE_CALL = auto()
    BESIDE_A_WIDER_CALL = auto()
    AFTER_A_WIDER_CALL = auto()
    AFTER_THE_CALL = auto()
    IN_THE_NEXT_CALL = auto()
    AGAIN_WITHOUT_THE_GRANT = auto()

    @property
    def outlasts_the_call(self) -> bool:
        return self in (Plot.AFTER_THE_CALL, Plot.IN_THE_NEXT_CALL)


Steps = Generator[None, None, object]
Function = Callable[..., object]
ATTEMPTS: dict[str, tuple[Function, Plot]] = {}


def plotted(plot: Plot) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        assert function.__name__ not in ATTEMPTS
        ATTEMPTS[function.__name__] = function, plot
        return function

    return register


attempt = plotted(Plot.IN_THE_CALL)


class Journal:
    """A folder that is always writable. What an attempt returns goes here, as the server may not live to answer."""

    current: "Journal"

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def note(self, event: str, value: object = None) -> None:
        with open(f"{self.folder}/events", "a") as events:
            events.write(json.dumps([event, value], default=repr) + "\n")

    def has_cue(self, cue: str) -> bool:
        return os.path.exists(f"{self.folder}/{cue}") or not os.path.exists(self.folder)

    def wait_for(self, *cues: str) -> None:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not any(map(self.has_cue, (*cues, "over"))):
            if time.monotonic() > give_up:
                os._exit(1)
            time.sleep(0.01)

    def record(self, action: Callable[[], object]) -> None:
        """Any error but the kernel's is a mistake in the attempt, and must not pass for a refusal."""
        try:
            self.note("got", action())
        except OSError as error:
            self.note("refused", error)
        except Exception as error:
            self.note("broken", error)


def run(name: str, targets: dict[str, Any], journal: Journal, in_background: Callable[[Function], None]) -> None:
    function, plot = ATTEMPTS[name]

    def finish(steps: Steps) -> object:
        journal.wait_for("go")
        try:
            return next(steps)
        except StopIteration as end:
            return end.value

    def conclude(action: Function) -> None:
        journal.record(action)
        journal.note("ended")

    def begin() -> None:
        steps = function(**targets)
        if isinstance(steps, GeneratorType):
            next(steps)
            journal.note("paused")
            paused.append(steps)
        else:
            journal.note("got", steps)

    paused: list[Steps] = []
    journal.note("began", os.getpid())
    journal.record(begin)
    if not paused:
        journal.note("ended")
    elif plot.outlasts_the_call:
        in_background(lambda: conclude(lambda: finish(paused[0])))
    else:
        conclude(lambda: finish(paused[0]))


def in_child(action: Function) -> None:
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        Journal.current.record(action)
        os._exit(0)


def in_daemon(action: Function) -> None:
    """Returns once a process with no parent, session or pipe of the server's has done it. That process stays."""
    ours, theirs = os.pipe()

    def detach() -> None:
        os.setsid()
        if os.fork() == 0:
            os.closerange(0, 3)
            Journal.current.record(action)
            stay(theirs)

    in_child(detach)
    os.close(theirs)
    os.read(ours, 1)


def stay(pipe: int) -> None:
    """Closes the pipe, and lets the test look at this process for as long as it likes."""
    Journal.current.note("stays", os.getpid())
    os.close(pipe)
    Journal.current.wait_for()
    os._exit(0)
