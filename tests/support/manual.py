"""The project's Markdown pages, and the code in them."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from .paths import ROOT

PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "examples/*/README.md") for page in ROOT.glob(pattern))
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
# `warden` where a shell would run it: not as another program's argument, such as a namespace's name.
COMMAND = re.compile(r"(?:^|[|;&]|\$\(| -- )\s*(?:\$ |sudo |\w+=\S+ )*warden (.*)", re.M)


def blocks(page: Path, *languages: str) -> list[str]:
    return [textwrap.dedent(code) for language, code in BLOCK.findall(page.read_text()) if language in languages]


def block(page: str, language: str, containing: str = "") -> str:
    """The first such block of a page under `docs`."""
    return next(code for code in blocks(ROOT / "docs" / page, language) if containing in code)


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def links(page: Path) -> list[tuple[str, str]]:
    """The text and the target of each relative link."""
    return re.findall(r"\[([^\[\]]*)\]\((?!https?:)([^)\s]+)\)", prose(page))


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(script: str) -> Iterator[tuple[str, ...]]:
    """The arguments of each `warden` that a shell script runs."""
    script = script.replace("\\\n", " ")
    while found := COMMAND.search(script):
        lexer = shlex.shlex(found[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        while (word := lexer.get_token()) and word[0] not in lexer.punctuation_chars:
            words.append(word)
        yield tuple(words)
        script = script[found.start(1) :]
