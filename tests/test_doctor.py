"""`warden doctor` says what the kernel enforces here, and which servers that is enough for."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.fence import own_cgroup
from support.gateway import eventually
from support.machine import JOIN
from support.nobody import NOBODY
from support.paths import WARDEN
from support.probe import probe_server


def examine(gateway):
    finished = gateway.run("doctor", "--json")
    report = json.loads(finished.stdout)
    assert finished.returncode == (0 if report["ok"] else 1), finished.stderr
    return report


def proven(report):
    return {layer["name"] for layer in report["layers"] if layer["proven"]}


def problems(report):
    return {server["name"]: server["problem"] for server in report["servers"]}


@pytest.fixture
def as_nobody():
    """Runs `warden` as an ordinary user, in a folder that holds only the given config."""
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        warden = shutil.copy(WARDEN, folder)

        def run(*arguments, config=None):
            if config:
                Path(folder, "warden.yaml").write_text(json.dumps(config))
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": folder}}
            return subprocess.run([warden, *arguments], cwd=folder, text=True, capture_output=True, **user)

        yield run


def test_it_needs_no_config_and_no_root(as_nobody):
    finished = as_nobody("doctor")
    assert finished.returncode == 0, finished.stderr
    for text in ("is not root", "sudo warden executor", "isolation: per_call", "no config", "held by polling"):
        assert text in finished.stdout
    assert proven(json.loads(as_nobody("doctor", "--json").stdout)) == {"landlock", "seccomp"}


def test_it_names_the_layer_that_a_server_lacks(as_nobody):
    sandboxes = {"hosts": {"network": ["127.0.0.1:9"]}, "files": {"read_ceiling": ["/usr/share"]}, "plain": {}}
    servers = {name: {"command": "/usr/bin/true", "sandbox": sandbox} for name, sandbox in sandboxes.items()}
    finished = as_nobody("doctor", "--json", config={"mcpServers": servers})
    found = problems(json.loads(finished.stdout))
    assert finished.returncode == 1
    assert "cgroup eBPF" in found["hosts"] and "BPF LSM" in found["files"] and "warden pin" in found["plain"]


def test_it_judges_a_pinned_server_as_its_start_would(configure, tmp_path):
    (tmp_path / "docs").mkdir()
    servers = {
        "held": probe_server(tmp_path, sandbox={"read": ["docs"]}),
        "free": probe_server(tmp_path, sandbox="none"),
    }
    gateway = configure(mcpServers=servers).pin()
    report = examine(gateway)
    assert report["ok"] and proven(report) >= {"landlock", "seccomp", "cgroup-bpf"}
    assert "runs unconfined" in gateway.run("doctor").stdout

    (tmp_path / "docs").rmdir()
    (tmp_path / "docs").symlink_to("state")
    found = problems(examine(gateway))
    assert "exposes" in found["held"] and found["free"] is None


def test_it_asks_the_sidecar(configure, cleanup, tmp_path):
    servers = {"probe": probe_server(tmp_path, sandbox={"network": ["127.0.0.1:9"]})}
    gateway = configure(mcpServers=servers, executor={"socket": "executor.sock"}).pin()
    report = examine(gateway)
    assert "sudo warden executor" in report["problem"] and not report["ok"] and not proven(report)

    executor = subprocess.Popen([WARDEN, "executor"], cwd=gateway.folder)
    cleanup.callback(executor.wait)
    cleanup.callback(executor.terminate)
    eventually((tmp_path / "executor.sock").exists)
    report = examine(gateway)
    assert report["ok"] and "cgroup-bpf" in proven(report) and problems(report) == {"probe": None}


def test_a_broken_or_missing_config_fails(configure):
    gateway = configure(no_such_key=1)
    report = examine(gateway)
    assert "no_such_key" in report["problem"] and "landlock" in proven(report)
    assert gateway.run("doctor", "--config", "absent.yaml").returncode == 1


@pytest.mark.guest
def test_a_stock_debian_kernel_has_every_layer(configure):
    assert proven(examine(configure())) == {"landlock", "seccomp", "cgroup-bpf", "bpf-lsm"}


@pytest.mark.guest
@pytest.mark.parametrize(
    ("place", "holder"), [("service", "polling"), ("delegated", "cgroup-v2"), ("container", "cgroup-v2")]
)
def test_controllers_hold_the_limits_where_the_executors_cgroup_is_its_own(configure, cleanup, tmp_path, place, holder):
    gateway = configure(mcpServers={}, executor={"socket": "executor.sock"}).pin()
    cgroup = cleanup.enter_context(own_cgroup())
    if place == "delegated":
        os.setxattr(cgroup, "user.delegate", b"1")
    start = ["sh", "-c", JOIN, cgroup]
    if place == "container":
        start = ["unshare", "--pid", "--fork", "--mount-proc", *start, "unshare", "--cgroup"]
    executor = subprocess.Popen([*start, WARDEN, "executor"], cwd=gateway.folder)
    cleanup.callback(executor.wait)
    cleanup.callback((cgroup / "cgroup.kill").write_text, "1")
    eventually((tmp_path / "executor.sock").exists, 120)
    assert examine(gateway)["limits"] == {"memory": holder, "processes": holder}
