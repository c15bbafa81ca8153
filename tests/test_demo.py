"""The release archive, and `warden demo` with nothing but the binary from it."""

import os
import pty
import re
import signal
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from support.gateway import eventually
from support.network import private_network
from support.nobody import NOBODY
from support.paths import ROOT, WARDEN


@pytest.fixture(scope="module")
def archive():
    """Of the binary under test, in a folder that any user can enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        build = [ROOT / "release/build", "--binary", WARDEN, "--out", folder]
        yield Path(subprocess.check_output(build, text=True, umask=0o077).strip())


@pytest.fixture(scope="module")
def program(archive):
    subprocess.run(["tar", "--extract", "--file", archive], cwd=archive.parent, check=True)
    return archive.parent / archive.name.removesuffix(".tar.gz") / "warden"


@pytest.fixture
def scratch(program):
    """The demo's temporary folder, which it must leave empty and unused."""
    scratch = Path(tempfile.mkdtemp(dir=program.parent))
    scratch.chmod(0o1777)
    yield scratch
    eventually(lambda: not processes_of(program))
    assert list(scratch.iterdir()) == []


def processes_of(program):
    found = []
    for link in Path("/proc").glob("[0-9]*/exe"):
        with suppress(OSError):
            found += [link] if link.readlink() == program else []
    return found


def start(program, scratch, user=0, stdout=subprocess.PIPE, **variables):
    with private_network():
        return subprocess.Popen(
            [program, "demo"],
            cwd="/",
            env={"TMPDIR": str(scratch), **variables},
            user=user,
            group=user,
            extra_groups=[],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )


def test_the_archive_has_the_manual_and_the_licences_of_what_is_linked(archive, program):
    assert re.fullmatch(rf"warden-[\d.]+-{os.uname().machine}-linux\.tar\.gz", archive.name)
    subprocess.run(["sha256sum", "--check", f"{archive.name}.sha256"], cwd=archive.parent, check=True)
    top = program.parent
    for name in "LICENSE", "README.md", "docs/installing.md", "docs/console.png":
        assert (top / name).read_bytes() == (ROOT / name).read_bytes()
    assert (top / "warden.schema.json").read_text() == (ROOT / "config/warden.schema.json").read_text()
    assert "#compdef warden" in (top / "completions/_warden").read_text()
    assert "GNU GENERAL PUBLIC LICENSE" in (top / "licences/bpf-lsm-LICENSE-GPL-2.0").read_text()
    listing, *texts = (top / "licences/crates.txt").read_text().split("\n" + "=" * 80)
    crates = set(re.findall(r"^(\S+) \d\S*: ", listing, re.M))
    # The gateway's, one that is published with no licence file, and the probes'; then a test's and a macro.
    assert crates >= {"tokio", "cedar-policy-core", "aya-ebpf"} and not crates & {"proptest", "serde_derive", "warden"}
    assert crates == {name for text in texts for name in re.findall(r"^(\S+) \d\S*: ", text.split("-" * 80)[0], re.M)}
    assert any("libmimalloc-sys" in text and "Daan Leijen" in text for text in texts)


def test_the_archive_holds_nothing_of_its_packers(archive):
    committed = int(subprocess.check_output(["git", "log", "-1", "--format=%ct"], cwd=ROOT))
    with tarfile.open(archive) as tar:
        members = tar.getmembers()
    assert [it.name for it in members] == sorted((it.name for it in members), key=Path)
    assert {(it.uid, it.gid, it.uname, it.mtime) for it in members} == {(0, 0, "", committed)}
    assert {it.mode for it in members} == {0o644, 0o755}


@pytest.mark.parametrize(
    ("user", "layers"), [(0, "landlock, seccomp, cgroup-bpf."), (NOBODY, "landlock, seccomp.")], ids=["root", "nobody"]
)
def test_it_shows_each_step_and_names_the_layers(program, scratch, user, layers):
    demo = start(program, scratch, user)
    shown, complaints = demo.communicate()
    assert (demo.returncode, complaints) == (0, "")
    verdicts = re.findall(r"Warden +(.*) \(receipt", shown)
    assert verdicts == ["ALLOW", "DENY in rules", "DENY in interrogation", "ALLOW", "ALLOW"]
    assert len(re.findall(r"kernel +.*\(os error (?:1|13)\)", shown)) == 2
    for words in "U+0430", "The log is whole: 8 receipts", layers, "warden init":
        assert words in shown
    assert ("Root adds" in shown) == (user != 0)
    assert "\x1b" not in shown


@pytest.mark.parametrize(("variables", "has_colour"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_it_declines(program, scratch, variables, has_colour):
    screen, terminal = pty.openpty()
    demo, shown = start(program, scratch, stdout=terminal, TERM="xterm", **variables), b""
    os.close(terminal)
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert demo.communicate() == (None, "") and demo.returncode == 0
    assert (b"\x1b[" in shown) == has_colour


@pytest.fixture
def held(program, scratch):
    """A demo that has written its files, and that a full pipe holds at its first line until the test reads."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while os.write(writing, b"\n" * 4096):
            pass
    os.set_blocking(writing, True)
    with start(program, scratch, stdout=writing) as demo, open(reading) as demo.stdout:
        os.close(writing)
        eventually(lambda: list(scratch.glob("*/private/*")))
        yield demo


def test_it_fails_when_its_sandbox_is_taken_away(held, scratch):
    (config,) = scratch.glob("*/warden.yaml")
    config.write_text(re.sub(r'{"write":\["work"\][^}]*}', '"none"', config.read_text()))
    shown, complaints = held.communicate()
    assert held.returncode == 1 and "did not go as the demo says" in complaints
    assert "A key." in shown and "The log is whole" not in shown


def test_it_cleans_up_after_ctrl_c(held):
    held.send_signal(signal.SIGINT)
    assert "interrupted" in held.communicate()[1] and held.returncode == 1


def test_it_cleans_up_after_its_reader_quits(held):
    held.stdout.close()
    assert held.wait() == 1 and "panicked" not in held.stderr.read()
