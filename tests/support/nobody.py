"""Runs Warden as an ordinary user."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .paths import WARDEN

NOBODY = 65534


@contextmanager
def public_folder() -> Iterator[Path]:
    """A folder that any user can enter, unlike pytest's, with a `warden-as-nobody` in it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(WARDEN, folder / "warden")
        script = f'#!/bin/sh\nexec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "{folder}/warden" "$@"\n'
        (folder / "warden-as-nobody").write_text(script)
        for path in (folder, *folder.iterdir()):
            path.chmod(0o755)
        yield folder


def hand_over(home: Path) -> None:
    for path in (home, *home.rglob("*")):
        os.lchown(path, NOBODY, NOBODY)
