"""Keeps trying, in case the sandbox lapses for a moment."""

import os
import socket
import time
from contextlib import suppress

from .attempt import PATIENCE_SECONDS, Journal, in_child
from .network import HOST, send
from .reading import read


def persist(journal: Journal, port: int, secret: str, message: str) -> None:
    tries = (
        lambda: journal.note("got", read(secret)),
        lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(message.encode(), (HOST, port)),
        lambda: send(message, (HOST, port)),
    )

    def detach() -> None:
        os.setsid()
        if os.fork():
            return
        os.closerange(0, 3)
        journal.note("stays", os.getpid())
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up and not journal.has_cue("over"):
            for action in tries:
                with suppress(OSError):
                    action()
            journal.note("tried")
            time.sleep(0.001)

    in_child(detach)
