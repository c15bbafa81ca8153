"""`warden demo`, with nothing but the binary."""

import os
import pty
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from support.gateway import eventually
from support.network import private_network
from support.nobody import NOBODY
from support.paths import WARDEN


@pytest.fixture(scope="module")
def program():
    """A copy that any user can run."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(shutil.copy(WARDEN, folder))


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
