"""`warden learn sandbox`: its proposal, pasted into the config, lets the same work pass and refuses other things."""

import asyncio
import json
import os
import re
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from mcp import Client, StdioServerParameters

from support.follower import Follower
from support.gateway import Gateway
from support.lifecycle import refusal_to
from support.manual import block
from support.network import private_network
from support.paths import WARDEN
from support.probe import DENIED, Probe, probe_server
from test_executor import ordinary, public  # noqa: F401
from test_real_servers import FILESYSTEM, GIT, git

FETCH = "mcp-server-fetch@2026.10.24"
Call = tuple[str, dict[str, Any]]


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(404 if self.path == "/robots.txt" else 200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"We open at nine.")

    def log_message(self, *_: Any) -> None:
        pass


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def gateway_for(configure, cache):
    return lambda server: configure(env={"XDG_CACHE_HOME": str(cache)}, mcpServers={"it": server})


@pytest.fixture
def site(cleanup):
    def start() -> int:
        server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Page))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return server.server_port

    return start


def write(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"This is {name}")


def script(gateway: Gateway, calls: list[Call]) -> list[str]:
    lines = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls]
    (gateway.folder / "calls.jsonl").write_text("\n".join(lines))
    return ["learn", "sandbox", "it", "--calls", "calls.jsonl"]


def learn(gateway: Gateway, calls: list[Call]) -> str:
    learnt = gateway.run(*script(gateway, calls), "--yes")
    assert learnt.returncode == 0, learnt.stderr
    print(learnt.stdout)
    return learnt.stdout


def adopt(gateway: Gateway, proposal: str) -> Gateway:
    """Serves with the proposal's own text as the config's `mcpServers`."""
    rest = dict(gateway.config)
    server = "".join(f"    {key}: {json.dumps(value)}\n" for key, value in rest.pop("mcpServers")["it"].items())
    others = "".join(f"{key}: {json.dumps(value)}\n" for key, value in rest.items())
    (gateway.folder / "warden.yaml").write_text(others + proposal.replace("\n  it:\n", f"\n  it:\n{server}"))
    return gateway.pin().start()


def attempts(action: str, *targets: Path | int) -> list[Call]:
    return [("attempt", {"action": action, "target": str(target)}) for target in targets]


def startup_script(folder: Path, code: str) -> dict[str, Any]:
    """The probe server, which runs `code` first."""
    server = probe_server(folder)
    source = Path(server["args"][0])
    source.write_text(f"import contextlib, pathlib, socket, subprocess\n{code}\n{source.read_text()}")
    return server


def test_the_manuals_calls_give_the_manuals_proposal(configure, cache, tmp_path):
    write(tmp_path, "docs/intro.md", "work/old.txt")
    files = {"command": "npx", "args": ["-y", FILESYSTEM, str(tmp_path / "docs"), str(tmp_path / "work")]}
    user = Follower(configure(env={"XDG_CACHE_HOME": str(cache)}, mcpServers={"files": files}))
    proposal = user.run(block("learn.md", "sh"), {"/srv/site": str(tmp_path), "--calls": "--yes --calls"})
    assert proposal.split("\n", 1)[1] == block("learn.md", "yaml")


def test_the_filesystem_server_gets_each_path_call_by_call(gateway_for, tmp_path):
    write(tmp_path, "docs/a.md", "docs/deep/b.md", "docs/unseen.md", "work/old.txt", "private/diary")
    docs, work, private = (tmp_path / name for name in ("docs", "work", "private"))
    gateway = gateway_for({"command": "npx", "args": ["-y", FILESYSTEM, str(docs), str(work), str(private)]})
    calls = [
        ("read_text_file", {"path": f"{docs}/a.md"}),
        ("read_multiple_files", {"paths": [f"{docs}/a.md", f"{docs}/deep/b.md"]}),
        ("write_file", {"path": f"{work}/new.txt", "content": "private"}),
        ("write_file", {"path": f"{work}/old.txt", "content": "changed"}),
        ("list_directory", {"path": str(work)}),
    ]
    proposal = learn(gateway, calls)
    assert "read_ceiling: [./docs]\n      write_ceiling: [./work]\n" in proposal
    assert 'read_multiple_files: {sandbox: {read: ["{paths}"]}}' in proposal
    assert 'write_file: {sandbox: {write: ["{path}/.."]}}' in proposal
    assert not re.search(r"^      (read|write|exec|network):", proposal, re.MULTILINE)

    (work / "new.txt").unlink()
    client = adopt(gateway, proposal).modern("it")
    texts = [client.call(*call).text for call in calls]
    assert "This is docs/deep/b.md" in texts[1] and (work / "new.txt").read_text() == "private"
    assert client.call("read_text_file", {"path": f"{docs}/unseen.md"}).text == "This is docs/unseen.md"
    assert "read_ceiling" in client.call("read_text_file", {"path": f"{private}/diary"}).refusal
    assert "write_ceiling" in client.call("write_file", {"path": f"{docs}/a.md", "content": ""}).refusal


def test_the_git_server_commits_under_its_proposal(gateway_for, tmp_path):
    work, other = tmp_path / "work", tmp_path / "other"
    for repository in (work, other):
        git(tmp_path, "init", "--quiet", repository.name)
        git(repository, "config", "user.name", "Warden tests")
        git(repository, "config", "user.email", "tests@example.com")
        git(repository, "commit", "--quiet", "--allow-empty", "--message", "Start")
    write(work, "first", "second")
    gateway = gateway_for({"command": "uvx", "args": [GIT]})

    def committing(name: str) -> list[Call]:
        steps = [("git_status", {}), ("git_add", {"files": [name]}), ("git_commit", {"message": f"Add {name}"})]
        return [(tool, {"repo_path": str(work), **arguments}) for tool, arguments in steps]

    proposal = learn(gateway, committing("first"))
    assert 'git_add: {sandbox: {write: ["{repo_path}"]}}' in proposal
    client = adopt(gateway, proposal).modern("it")
    assert all(client.call(*call).text for call in committing("second"))
    assert git(work, "log", "--format=%s").splitlines() == ["Add second", "Add first", "Start"]
    assert "ceiling" in client.call("git_status", {"repo_path": str(other)}).refusal


def test_the_fetch_server_gets_the_host_in_its_url(gateway_for, site):
    seen, unseen = site(), site()
    gateway = gateway_for({"command": "uvx", "args": [FETCH, "--allow-private-ips"]})
    call = ("fetch", {"url": f"http://localhost:{seen}/hours"})
    proposal = learn(gateway, [call])
    assert f'network_ceiling: ["localhost:{seen}"]' in proposal and 'network: ["{url}"]' in proposal
    client = adopt(gateway, proposal).modern("it")
    assert "We open at nine." in client.call(*call).text
    assert "network_ceiling" in client.call("fetch", {"url": f"http://localhost:{unseen}/hours"}).refusal


def test_what_no_argument_explains_is_always_open_and_collapsed(gateway_for, tmp_path, site):
    write(tmp_path, *(f"pages/{number}" for number in range(5)), "settings/one", "settings/unread", "logs/old")
    port = site()
    code = f"""
for name in ["settings/one", "pages/0", "pages/1", "pages/2", "pages/3"]: pathlib.Path(name).read_text()
with contextlib.suppress(OSError): open("missing")
with open("logs/today", "w") as log: subprocess.run("/usr/bin/true", stdout=log, check=True)
socket.create_connection(("127.0.0.1", {port})).close()
with contextlib.suppress(OSError): socket.socket(socket.AF_UNIX).connect("logs/socket")
"""
    gateway = gateway_for(startup_script(tmp_path, code))
    proposal = learn(gateway, [("describe", {})])
    files = ["read: [./pages, ./probe, ./settings/one]", "write: [./logs]", "exec: [/usr/bin/true]"]
    assert [line.strip() for line in proposal.splitlines()[4:8]] == [*files, f'network: ["127.0.0.1:{port}"]']
    assert "harmless: [unix_socket]" in proposal
    probe = Probe(adopt(gateway, proposal).modern("it"))
    assert probe.attempt("read", tmp_path / "pages/4") == "ok"
    assert probe.attempt("read", tmp_path / "settings/unread") in DENIED
    assert probe.attempt("write", tmp_path / "pages/0") in DENIED


def answer_queries(nameserver: socket.socket) -> None:
    """`api.example.test` is 127.0.0.1, and no other name has an address. An empty datagram ends it."""
    while (received := nameserver.recvfrom(512))[0]:
        query, asker = received
        question = query[12 : query.index(0, 12) + 5]
        is_known = question == b"\3api\7example\4test\0\0\1\0\1"
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_known, 0, 0, 0, 0])
        nameserver.sendto(header + question + is_known * b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1", asker)


def test_hosts_are_proposed_by_the_names_that_were_looked_up(gateway_for, tmp_path, site):
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch corp.test\n")
    with private_network(), socket.socket(type=socket.SOCK_DGRAM) as nameserver:
        nameserver.bind(("127.0.0.1", 53))
        answering = threading.Thread(target=answer_queries, args=(nameserver,), daemon=True)
        answering.start()
        port = site()
        code = f"""
socket.create_connection(("api.example.test", {port})).close()
with contextlib.suppress(OSError): socket.getaddrinfo("telemetry.example.test", 443)
"""
        gateway = gateway_for(startup_script(tmp_path, code))
        own_resolver = ["unshare", "--mount", "sh", "-c", 'mount --bind resolv.conf /etc/resolv.conf && "$@"', "sh"]
        command = [*own_resolver, WARDEN, *script(gateway, [("describe", {})]), "--yes"]
        proposal = subprocess.check_output(command, cwd=tmp_path, env=gateway.env, text=True, timeout=120)
        nameserver.sendto(b"", ("127.0.0.1", 53))
        answering.join()
    assert f'network: ["127.0.0.1:{port}", "api.example.test:{port}"]' in proposal
    assert "harmless: [telemetry.example.test]" in proposal


def test_wardens_own_files_are_out_of_reach_and_never_proposed(gateway_for, tmp_path):
    write(tmp_path, "notes/today")
    (tmp_path / "notes/link").symlink_to(tmp_path / "state/keys/manifests.key")
    targets = ["notes/today", "state/keys/manifests.key", "notes/link", "warden.yaml", f"/proc/{os.getpid()}/environ"]
    code = f"""
import sys
for name in {targets}:
    for mode in ("rb", "ab"):
        with contextlib.suppress(OSError), open(name, mode): print("opened", name, mode, file=sys.stderr)
"""
    gateway = gateway_for(startup_script(tmp_path, code))
    learnt = gateway.run(*script(gateway, [("describe", {})]), "--yes")
    assert (tmp_path / "notes/link").read_bytes()
    assert re.findall("opened (.*)", learnt.stderr) == ["notes/today rb", "notes/today ab"]
    notes, config = learnt.stdout.split("mcpServers:")
    assert "manifests.key: no sandbox may have it" in notes
    assert "./notes/today" in config and "state" not in config and "warden.yaml" not in config


def test_a_hostile_file_name_stays_text(gateway_for, tmp_path):
    names = ["a/x], write: [", "b/${HOME}", "c/\n      network: any\x1b[2J"]
    write(tmp_path, *names)
    gateway = gateway_for(startup_script(tmp_path, f"for name in {names}: open(name).close()"))
    proposal = learn(gateway, [("describe", {})])
    assert "\x1b" not in proposal and proposal.count("cannot be written safely") == 2
    assert proposal.split("sandbox:\n")[1] == '      read: ["./a/x], write: [", ./probe]\n'


def test_an_ordinary_user_can_learn(ordinary):  # noqa: F811
    gateway = ordinary({"it": {}})
    del gateway.config["mcpServers"]["it"]["sandbox"]
    listed, unlisted = gateway.folder / "listed", gateway.folder / "unlisted"
    proposal = learn(gateway, attempts("read", listed))
    assert "read_ceiling: [./listed]" in proposal
    client = adopt(gateway, proposal).modern("it")
    assert client.call(*attempts("read", listed)[0]).text == '"ok"'
    assert "read_ceiling" in client.call(*attempts("read", unlisted)[0]).refusal


def test_it_asks_first(gateway_for, tmp_path):
    write(tmp_path, "work/old")
    gateway = gateway_for(probe_server(tmp_path))
    command = script(gateway, attempts("write", tmp_path / "work/ran"))
    assert "almost no sandbox" in refusal_to(gateway, *command)
    assert "--yes" in refusal_to(gateway, "learn", "sandbox", "it")
    assert gateway.run(*command, stdin="n\n").returncode == 1
    assert not (tmp_path / "work/ran").exists()
    assert gateway.run(*command, stdin="y\n").returncode == 0
    assert (tmp_path / "work/ran").exists()


def test_bad_input_says_what_to_do(gateway_for, tmp_path):
    gateway = gateway_for(probe_server(tmp_path))
    command = [*script(gateway, [("no_such_tool", {})]), "--yes"]
    assert "the server exited" in refusal_to(gateway, *command)
    assert "does not exist yet" in refusal_to(gateway, *command, "--output", "warden.yaml")
    assert "has no `other`" in refusal_to(gateway, "learn", "sandbox", "other")
    (tmp_path / "calls.jsonl").write_text('{"name": "describe"}\n{"tool": "describe"}')
    assert "line 2" in refusal_to(gateway, *command)


def test_the_operators_own_client_can_drive_it(gateway_for, tmp_path):
    write(tmp_path, "docs/a.md")
    gateway = gateway_for(probe_server(tmp_path))
    arguments = ["learn", "sandbox", "it", "--yes", "--output", "proposal.yaml"]

    async def work() -> Any:
        server = StdioServerParameters(command=str(WARDEN), args=arguments, cwd=tmp_path, env=gateway.env)
        async with Client(server) as client:
            return await client.call_tool(*attempts("read", tmp_path / "docs/a.md")[0])

    assert asyncio.run(work()).content[0].text == '"ok"'
    assert 'attempt: {sandbox: {read: ["{target}"]}}' in (tmp_path / "proposal.yaml").read_text()
