"""What needs Linux stays in the enforcer. A path into `/proc` would compile anywhere, so the source is searched."""

import re

from support.paths import ROOT

NEEDS_LINUX = re.compile(r'"/proc/|"/sys/|target_os|os::linux|rustix::thread')


def needing_linux(*folders: str) -> set[str]:
    sources = (file.relative_to(ROOT) for folder in folders for file in (ROOT / folder).rglob("*.rs"))
    return {str(file) for file in sources if "src" in file.parts and NEEDS_LINUX.search((ROOT / file).read_text())}


def test_only_the_enforcer_needs_linux() -> None:
    assert "enforcer-bpf/src/linux/host.rs" in needing_linux("enforcer-bpf")
    # That file picks a prebuilt engine where there is one.
    assert needing_linux("gateway", "config", "registry") == {"gateway/embedder/src/pinned.rs"}
