"""Records what this release stores, in `tests/stored`. Run it once for a release that changes a format."""

import subprocess
import tempfile
from pathlib import Path

from support.paths import ROOT, WARDEN
from support.sample import SITES, record

version = subprocess.check_output([WARDEN, "--version"], text=True).split()[-1]
for site in SITES:
    archive = ROOT / f"tests/stored/{version}-{site}.tar.xz"
    assert not archive.exists(), f"{archive} stands for a release, so it is never replaced"
    with tempfile.TemporaryDirectory() as folder:
        record(site, Path(folder), archive)
