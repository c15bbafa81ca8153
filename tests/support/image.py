"""Stand-ins for images, made of this machine's programs. Warden's takes its settings from the Dockerfile."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGQUIT, SIGTERM, Signals

from .paths import ROOT, TOOLS, WARDEN

PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass
class Image:
    """`files` are laid over the system's own: each path inside, and what is there."""

    files: dict[str, Path] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    entrypoint: list[str] = field(default_factory=list)
    folder: str = "/"
    stop_signal: Signals = SIGTERM


def stages() -> list[list[tuple[str, str]]]:
    """The Dockerfile's instructions, each with its arguments."""
    lines = re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    starts = [number for number, (word, _) in enumerate(lines) if word == "FROM"]
    return [lines[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def variables(stage: list[tuple[str, str]]) -> dict[str, str]:
    pairs = (pair.split("=", 1) for word, rest in stage if word == "ENV" for pair in shlex.split(rest))
    return {"PATH": PATH, **dict(pairs)}


def warden_image(cache: Path) -> Image:
    """`cache` holds the model, and in `servers` what `pin` installed."""
    last = stages()[-1]
    env, settings = variables(last), dict(last)
    files = {
        "/usr/local/bin/warden": WARDEN,
        "/usr/local/bin/uv": TOOLS / "venv/bin/uv",
        f"{env['XDG_CACHE_HOME']}/warden": cache,
    }
    return Image(files, env, json.loads(settings["ENTRYPOINT"]), settings["WORKDIR"])


def image_named(name: str) -> Image:
    """nginx or Redis, which must be of the version that the tests have. Any other has just the system's programs."""
    program, _, version = name.partition(":")
    if program not in ("nginx", "redis"):
        return Image()
    home = (TOOLS / program).resolve()
    assert list(home.glob(f"conda-meta/{program}*-{version}-*.json")), f"the tests do not have {name}"
    env = {"PATH": f"{home}/sbin:{home}/bin:{PATH}"}
    return Image({str(home): home}, env, stop_signal=SIGQUIT if program == "nginx" else SIGTERM)
