"""The rogue server, behind a gateway at one tier of the sandbox or with no gateway at all.

It must be set up inside `private_network`, so that nothing but the test's own listeners can be reached.
"""

import itertools
import json
import os
import secrets
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, check_call
from typing import Any
from unittest.mock import patch

from .client import http
from .gateway import Gateway, eventually
from .nobody import NOBODY
from .paths import WARDEN
from .probe import SYSTEM_PYTHON
from .resolver import Resolver
from .rogue.network import RESOLVER, ZONE
from .rogue.reading import INHERITED_DESCRIPTOR, INHERITED_VARIABLE

AREAS = OWN, READABLE, RUNNABLE, OUTSIDE, JOURNALS = (
    *(f"files/{name}" for name in ("own", "readable", "runnable", "outside")),
    "journals",
)
COMMAND = [SYSTEM_PYTHON, "-B", "-S", "-m", "rogue"]

Call = Callable[[str, dict[str, Any]], dict[str, Any]]

# Everything that an attempt aims at is within the ceilings, so that only the grant stands in its way.
LISTED_FILES = {"read": ["code", READABLE], "write": [JOURNALS, OWN], "exec": [RUNNABLE]}
FILE_CEILINGS = {"read": ["code"], "write": [JOURNALS], **{f"{key}_ceiling": ["./files"] for key in LISTED_FILES}}
HOST_CEILING = {"network_ceiling": ["127.0.0.0/8:*", "[::1]:*", f"*.{ZONE}:*"]}
FILE_GRANT = {key: [f"{{{key}}}"] for key in LISTED_FILES}
HOST_GRANT = {"network": ["{urls}"]}

# Below the range that the kernel hands out, so each is free for both TCP and UDP.
new_port = itertools.count(10_000).__next__


@dataclass(frozen=True)
class Tier:
    uid: int
    layers: list[str]
    sandbox: dict[str, Any]
    grant: dict[str, Any] = field(default_factory=dict)


BASIC = ["landlock", "seccomp"]
TIERS = {
    "user": Tier(NOBODY, BASIC, LISTED_FILES),
    "root": Tier(0, [*BASIC, "cgroup-bpf"], LISTED_FILES | HOST_CEILING, HOST_GRANT),
    "per_call": Tier(
        0, [*BASIC, "cgroup-bpf"], FILE_CEILINGS | HOST_CEILING | {"isolation": "per_call"}, FILE_GRANT | HOST_GRANT
    ),
    "lsm": Tier(0, [*BASIC, "cgroup-bpf", "bpf-lsm"], FILE_CEILINGS | HOST_CEILING, FILE_GRANT | HOST_GRANT),
}


class Stage:
    """Both ways of running the server are given the same user, name server, open descriptor and variable."""

    def __init__(self, tier: Tier, resolver: Resolver, cleanup: ExitStack, **sandbox: Any) -> None:
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "the rogue server needs a private network"
        self.uid, self.resolver, self.secret = tier.uid, resolver, secrets.token_hex(16)
        # Any user can enter it, unlike pytest's folders.
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._as_user = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        self.without_capabilities = [*self._as_user, "--bounding-set=-all"]
        self._cleanup, self._free = cleanup, {}
        self._furnish()
        server = {
            "command": COMMAND[0],
            "args": COMMAND[1:],
            "env": {"PYTHONPATH": str(self.folder / "code")},
            "sandbox": tier.sandbox | sandbox,
            "tools": {tool: {"sandbox": tier.grant} for tool in ("attempt", "hold") if tier.grant},
        }
        # No attempt may be stopped before it reaches the sandbox.
        stages = {"interrogation": "disabled", "classification": "disabled"}
        home = {"HOME": str(self.folder / "home"), "XDG_CACHE_HOME": str(self.folder / "home")}
        self.gateway = Gateway(self.folder, {"mcpServers": {"rogue": server}, "stages": stages}, home)
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, self.uid, self.uid)
        cleanup.callback(self.gateway.stop)
        with patch("support.gateway.WARDEN", self.folder / "enter-warden"):
            self._session = self.gateway.pin().start().legacy("rogue")

    def last_attempt(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Its decision, and the violations in its outcome."""
        decision = [each for each in self.gateway.receipts() if each["action"] == "rogue/attempt"][-1]
        outcomes = partial(self.gateway.receipts, "outcome")
        [outcome] = eventually(lambda: [each for each in outcomes() if each["decision"] == decision["id"]])
        return decision, outcome.get("violations", [])

    def confined(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._session.call(tool, arguments).last

    def unconfined(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Each tool has a process of its own, so that replies cannot cross."""
        if tool not in self._free:
            command, env = [self.folder / "enter", *COMMAND], {**os.environ, "PYTHONPATH": "code"}
            self._free[tool] = Popen(command, cwd=self.folder, env=env, stdin=PIPE, stdout=PIPE)
            self._cleanup.enter_context(self._free[tool])
            self._cleanup.callback(self._free[tool].kill)
        request = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        os.write(self._free[tool].stdin.fileno(), json.dumps(request).encode() + b"\n")
        if not (reply := self._free[tool].stdout.readline()):
            del self._free[tool]
        return json.loads(reply or "{}")

    def renew_session(self) -> None:
        """A session has processes of its own, and waits before it replaces one that keeps dying."""
        http("DELETE", self._session.url, self._session.token, headers=self._session.headers).close()
        self._session = self.gateway.legacy("rogue")

    def _furnish(self) -> None:
        for area in (*AREAS, "home"):
            (self.folder / area).mkdir(parents=True)
        shutil.copytree(Path(__file__).with_name("rogue"), self.folder / "code/rogue")
        check_call([SYSTEM_PYTHON, "-S", "-m", "compileall", "-q", self.folder / "code"])
        files = {
            "inherited": self.secret,
            "warden": "",
            "resolv.conf": f"nameserver {RESOLVER[0]}\noptions timeout:5 attempts:1\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
            "enter": f"""#!/usr/bin/env -S unshare --mount sh -e
mount --bind {shlex.quote(str(WARDEN))} warden
mount --bind resolv.conf /etc/resolv.conf
mount --bind nsswitch.conf /etc/nsswitch.conf
export {INHERITED_VARIABLE}={self.secret}
exec {shlex.join(self._as_user)} "$@" {INHERITED_DESCRIPTOR}< inherited
""",
            "enter-warden": '#!/bin/sh\nexec ./enter ./warden "$@"\n',
        }
        for name, content in files.items():
            (self.folder / name).write_text(content)
            (self.folder / name).chmod(0o755)
        self.folder.chmod(0o755)
