"""Official clients, through Warden, to published servers and to remote ones."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.gateway import Gateway
from support.lifecycle import refusal_to, serving
from support.official_clients import OFFICIAL_CLIENTS
from support.server import ToolServer
from test_tls import Certificate, SecureServer

FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"
GIT = "mcp-server-git@2026.10.19"
POLICY = """
forbid (principal, action == Action::"files/write_file", resource) when { context.args.path like "*.env" };
forbid (principal, action == Action::"git/git_create_branch", resource)
when { context.args.branch_name like "release/*" };
forbid (principal, action in [Action::"http", Action::"https"], resource)
when { context.args has text && context.args.text like "*payroll*" };
"""
with_each_client = pytest.mark.parametrize("client", OFFICIAL_CLIENTS, ids=lambda client: client.name)


def git(repository: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", repository, *arguments], text=True).strip()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("real")


@pytest.fixture(scope="module")
def work(home):
    git(home, "init", "--quiet", "work")
    git(home / "work", "config", "user.name", "Warden tests")
    git(home / "work", "config", "user.email", "tests@example.com")
    git(home / "work", "commit", "--quiet", "--allow-empty", "--message", "Start")
    return home / "work"


@pytest.fixture(scope="module")
def certificate(home):
    return Certificate(home, "tools")


@pytest.fixture(scope="module")
def remotes(certificate):
    servers = {"http": ToolServer(), "https": SecureServer(certificate)}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module")
def gateway(home, work, remotes, certificate):
    (home / "team.cedar").write_text(POLICY)
    (home / "private").mkdir()
    sandbox = {"write": [str(work)]}
    servers = {
        # The server is told that it may use `private` too, so only the kernel keeps it to `work`.
        "files": {"command": "npx", "args": ["-y", FILESYSTEM, str(work), str(home / "private")], "sandbox": sandbox},
        "git": {"command": "uvx", "args": [GIT, "--repository", str(work)], "sandbox": sandbox},
        "http": {"url": remotes["http"].url},
        "https": {"url": remotes["https"].url, "ca_file": str(certificate.cert)},
    }
    with serving(home, {"XDG_CACHE_HOME": str(home / "cache")}, mcpServers=servers, policies=["team.cedar"]) as gateway:
        yield gateway


def replica(gateway: Gateway, folder: Path) -> Gateway:
    """With the same servers and pins, but no policy."""
    shutil.copytree(gateway.folder / "state", folder / "state", ignore=shutil.ignore_patterns("receipts", "store.*"))
    return Gateway(folder, {"mcpServers": gateway.config["mcpServers"]}, gateway.env)


@pytest.fixture(scope="module")
def without_policy(gateway, tmp_path_factory):
    twin = replica(gateway, tmp_path_factory.mktemp("without_policy"))
    yield twin.start()
    twin.stop()


def assert_denied(result, line: int) -> None:
    assert result["isError"] and result["_meta"]["warden/decision"]["verdict"] == "DENY"
    assert f"team.cedar:{line}" in result["content"][0]["text"]


@with_each_client
def test_the_filesystem_server_edits_files(gateway, work, client):
    path = str(work / f"{client.name}.txt")
    session = client.run(
        gateway,
        "files",
        [
            ("write_file", {"path": path, "content": "a first drâft\n"}),
            ("edit_file", {"path": path, "edits": [{"oldText": "first", "newText": "second"}]}),
            ("read_text_file", {"path": path}),
            ("list_directory", {"path": str(work)}),
        ],
    )
    assert session.revision == client.revision
    assert {"read_text_file", "write_file", "move_file"} <= set(session.tools)
    assert session.texts[2] == Path(path).read_text() == "a second drâft\n"
    assert f"{client.name}.txt" in session.texts[3]
    assert gateway.receipts()[-1]["layers"][:2] == ["landlock", "seccomp"]


@with_each_client
def test_the_git_server_commits(gateway, work, client):
    name, repository = f"{client.name}.md", {"repo_path": str(work)}
    (work / name).write_text("Notes\n")
    session = client.run(
        gateway,
        "git",
        [
            ("git_status", repository),
            ("git_add", {**repository, "files": [name]}),
            ("git_commit", {**repository, "message": f"Add {name}"}),
            ("git_log", {**repository, "max_count": 1}),
        ],
    )
    assert name in session.texts[0] and git(work, "rev-parse", "HEAD") in session.texts[3]
    assert git(work, "show", "--name-only", "--format=%s").split("\n\n") == [f"Add {name}", name]
    assert gateway.receipts()[-1]["layers"][:2] == ["landlock", "seccomp"]


@with_each_client
def test_a_denied_write_leaves_no_file(gateway, without_policy, work, client):
    path = work / f"{client.name}.env"
    calls = [("write_file", {"path": str(path), "content": "DEBUG=1"})]
    assert_denied(*client.run(gateway, "files", calls).results, line=2)
    assert not path.exists()
    assert client.run(without_policy, "files", calls).texts
    assert path.read_text() == "DEBUG=1"


@with_each_client
def test_a_denied_branch_is_not_made(gateway, without_policy, work, client):
    branch = f"release/{client.name}"
    calls = [("git_create_branch", {"repo_path": str(work), "branch_name": branch})]
    assert_denied(*client.run(gateway, "git", calls).results, line=3)
    assert git(work, "branch", "--list", branch) == ""
    assert client.run(without_policy, "git", calls).texts
    assert git(work, "branch", "--list", branch) == branch


@with_each_client
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_remote_server_gets_only_the_allowed_call(gateway, without_policy, remotes, scheme, client):
    upstream, fine, forbidden = remotes[scheme], {"text": "the menu"}, {"text": "the payroll"}
    upstream.received.clear()
    allowed, denied = client.run(gateway, scheme, [("echo", fine), ("echo", forbidden)]).results
    assert json.loads(allowed["content"][0]["text"]) == fine
    assert_denied(denied, line=5)
    assert [call["arguments"] for call in upstream.calls] == [fine]
    assert client.run(without_policy, scheme, [("echo", forbidden)]).texts == [json.dumps(forbidden)]


def test_the_kernel_holds_the_filesystem_server_to_its_grant(gateway, home, cleanup, tmp_path):
    (home / "private/diary.txt").write_text("private")
    call = ("read_text_file", {"path": str(home / "private/diary.txt")})
    result = gateway.modern("files").call(*call).result
    assert result["isError"] and "EACCES" in result["content"][0]["text"]

    twin = replica(gateway, tmp_path)
    cleanup.callback(twin.stop)
    twin.configure(mcpServers={"files": gateway.config["mcpServers"]["files"] | {"sandbox": "none"}})
    assert twin.start().modern("files").call(*call).text == "private"


def test_an_https_server_is_refused_without_its_ca_file(gateway, remotes, cleanup, tmp_path):
    twin = replica(gateway, tmp_path)
    cleanup.callback(twin.stop)
    twin.configure(mcpServers={"https": {"url": remotes["https"].url}})
    remotes["https"].received.clear()
    message = refusal_to(twin, "pin", "--yes")
    assert "certificate" in message and "ca_file" in message
    assert twin.start().modern("https").call("echo").refusal
    assert remotes["https"].received == []


def test_a_changed_installation_does_not_start(gateway, home, work, cleanup, tmp_path):
    [script] = (home / "cache").glob("warden/servers/**/server-filesystem/dist/index.js")
    original, mark = script.read_text(), work / "changed-code-ran"
    cleanup.callback(script.write_text, original)
    script.write_text(f"{original}\n(await import('node:fs')).writeFileSync({json.dumps(str(mark))}, '');")
    twin = replica(gateway, tmp_path)
    cleanup.callback(twin.stop)
    assert twin.start().modern("files").call("list_allowed_directories").refusal
    assert not mark.exists()
    assert "has changed since it was pinned" in twin.log()
    assert twin.modern("git").call("git_status", {"repo_path": str(work)}).text

    twin.stop()
    script.write_text(original)
    assert twin.start().modern("files").call("list_allowed_directories").text
