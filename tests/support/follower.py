"""Someone who types the manual's commands into a shell."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from .gateway import Gateway
from .paths import WARDEN

# An error from the gateway fails the script.
CURL = 'curl() { command curl --silent --show-error --fail-with-body --noproxy "*" "$@"; }\n'


class Follower:
    """Works in the gateway's folder. `words` says what to type for each placeholder and default address."""

    def __init__(self, gateway: Gateway, **variables: str) -> None:
        self.folder, self.programs = gateway.folder, gateway.folder / "bin"
        self.programs.mkdir()
        (self.programs / "warden").symlink_to(WARDEN)
        self.env = gateway.env | {"PATH": f"{self.programs}:{gateway.env['PATH']}", **variables}
        self.words = {"http://127.0.0.1:8420": gateway.url, "http://127.0.0.1:8421": gateway.admin_url}

    def install(self, name: str, script: str) -> None:
        """`name` is a command, or a path that starts with `./`."""
        file = self.folder / name if name.startswith("./") else self.programs / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh -e\n{CURL}{self.typed(script)}\n")
        file.chmod(0o755)

    def typed(self, text: str, words: dict[str, str] | None = None) -> str:
        for placeholder, word in (self.words | (words or {})).items():
            text = text.replace(placeholder, word)
        assert ":842" not in text, "a default port may be another gateway's"
        return text

    def run(self, script: str, words: dict[str, str] | None = None, stdin: str = "", **variables: str) -> str:
        command = ["bash", "-eo", "pipefail", "-c", CURL + self.typed(script, words)]
        finished = subprocess.run(
            command, cwd=self.folder, env=self.env | variables, input=stdin, text=True, capture_output=True, timeout=240
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    @contextmanager
    def running(self, line: str, words: dict[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
        """A command that does not end by itself. Both of its outputs are in `stdout`."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = ["bash", "-c", f"exec {self.typed(line, words)}"]
        with subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.terminate()
