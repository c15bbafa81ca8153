"""Starts and stops of a gateway, other than the usual ones."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .gateway import Gateway, eventually


@contextmanager
def serving(folder: Path, env: dict[str, str] | None = None, **config: Any) -> Iterator[Gateway]:
    """For a gateway that a module's tests share."""
    gateway = Gateway(folder, config, env)
    try:
        yield gateway.pin().start()
    finally:
        gateway.stop()


def crash_and_restart(gateway: Gateway) -> None:
    assert gateway.process
    gateway.process.kill()
    gateway.process.wait()
    gateway.start()


def reload(gateway: Gateway, change: Callable[[], object]) -> None:
    before = gateway.log().count("reloaded")
    change()
    eventually(lambda: gateway.log().count("reloaded") > before)


def refusal_to(gateway: Gateway, *arguments: str) -> str:
    """What a command says as it fails."""
    finished = gateway.run(*arguments)
    assert finished.returncode in (1, 3, 4), finished
    return finished.stderr


def everything_written(gateway: Gateway) -> bytes:
    files = [gateway.folder / "serve.log", *(gateway.folder / "state").rglob("*")]
    return b"".join(file.read_bytes() for file in files if file.is_file())


def listed(gateway: Gateway, *arguments: str) -> list[dict[str, Any]]:
    """What a command prints with `--json`."""
    finished = gateway.run(*arguments, "--json")
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]
