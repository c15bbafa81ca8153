"""`warden stdio`, line by line: order, cancellation, and a gateway that is not as it should be."""

import json
import os
import subprocess
import threading
from queue import Queue

import pytest

from support.client import LEGACY, META, MODERN
from support.gateway import eventually, new_key
from support.lifecycle import crash_and_restart
from support.paths import WARDEN
from support.puppet import Puppet
from support.server import ToolServer, text

HELLO = {"protocolVersion": LEGACY, "capabilities": {"elicitation": {}}, "clientInfo": {"name": "t", "version": "1"}}
MODERN_META = {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}
ERAS = pytest.mark.parametrize("revision", [MODERN, LEGACY])


class Pipe:
    def __init__(self, url, key, revision, *flags):
        self.meta, self.lines = {"_meta": MODERN_META} if revision == MODERN else {}, Queue()
        self.process = subprocess.Popen(
            [WARDEN, "stdio", "--url", url, *flags],
            env={**os.environ, "WARDEN_API_KEY": key},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.reader = threading.Thread(target=lambda: list(map(self.lines.put, self.process.stdout)), daemon=True)
        self.reader.start()

    def send(self, method, id=None, **params):
        request = {} if id is None else {"id": id, "params": {**params, **self.meta}}
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **request}))

    def write(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def next(self):
        return json.loads(self.lines.get(timeout=30))

    def until(self, key, value):
        return next(message for message in iter(self.next, None) if message.get(key) == value)

    def ask(self, method, id, **params):
        self.send(method, id, **params)
        return self.until("id", id)

    def greet(self):
        if not self.meta:
            self.send("initialize", "hello", **HELLO)
            self.send("notifications/initialized")
            assert "result" in self.next()
        return self

    def close(self):
        """Gives the messages that were not yet read."""
        self.process.stdin.close()
        assert self.process.wait(40) == 0
        self.reader.join()
        return [self.next() for _ in range(self.lines.qsize())]


@pytest.fixture
def spawn(cleanup):
    def spawn(*arguments):
        pipe = Pipe(*arguments)
        cleanup.enter_context(pipe.process)
        cleanup.callback(pipe.reader.join)
        cleanup.callback(pipe.process.terminate)
        return pipe

    return spawn


@pytest.fixture
def revision():
    return LEGACY


@pytest.fixture
def puppet(host, revision):
    return host(Puppet("http", revision))


@pytest.fixture
def gateway(serve, puppet):
    return serve(mcpServers={"tools": puppet.settings()})


@pytest.fixture
def pipe(spawn, gateway, revision):
    return spawn(gateway.endpoint("tools"), gateway.key, revision).greet()


@ERAS
def test_a_slow_call_holds_up_no_other_and_is_answered_after_the_input_ends(pipe, puppet):
    pipe.send("tools/call", "slow", name="hold")
    held = puppet.held.get(timeout=30)
    assert "result" in pipe.ask("tools/call", "quick", name="echo")
    pipe.process.stdin.close()
    held.finish(text("late"))
    assert [message["result"]["content"][0]["text"] for message in pipe.close()] == ["late"]


@ERAS
def test_cancellation_reaches_the_server_and_no_reply_follows(pipe, puppet):
    pipe.send("tools/call", 7, name="hold")
    held = puppet.held.get(timeout=30)
    assert not held.is_cancelled()
    pipe.send("notifications/cancelled", requestId=7)
    eventually(held.is_cancelled)
    assert pipe.close() == []


@ERAS
def test_changes_arrive_unasked_and_listening_does_not_outlast_the_input(pipe, gateway, revision):
    if revision == MODERN:
        pipe.send("subscriptions/listen", 1, notifications={"toolsListChanged": True})
        pipe.until("method", "notifications/subscriptions/acknowledged")
    gateway.configure(agents={"coder": {"api_key": gateway.key, "tools": ["tools/echo"]}})
    pipe.until("method", "notifications/tools/list_changed")
    pipe.close()


@pytest.mark.parametrize("end", [Pipe.close, lambda pipe: pipe.process.terminate()], ids=["end-of-input", "sigterm"])
def test_the_session_ends_with_the_command(pipe, puppet, end):
    pipe.ask("tools/call", 1, name="echo")
    session = puppet.heard("tools/call")[0].peer
    assert session in puppet.sessions
    end(pipe)
    eventually(lambda: session not in puppet.sessions)


@ERAS
def test_a_call_that_a_crash_cuts_off_is_not_sent_again_and_the_next_works(pipe, gateway, puppet):
    pipe.send("tools/call", "cut", name="hold")
    puppet.held.get(timeout=30)
    crash_and_restart(gateway)
    assert "outcome is unknown" in pipe.until("id", "cut")["error"]["message"]
    assert "result" in pipe.ask("tools/call", "next", name="echo")
    assert [call.params["name"] for call in puppet.heard("tools/call")] == ["hold", "echo"]


def test_a_new_session_is_opened_unseen_with_the_old_one_s_log_level(pipe, gateway, puppet):
    puppet.scripts["logging/setLevel"] = lambda request: request.finish({})
    assert "result" in pipe.ask("logging/setLevel", "level", level="error")
    crash_and_restart(gateway)
    for id in range(5):
        pipe.send("tools/call", id, name="echo")
    messages = [pipe.next() for _ in range(6)]
    assert sorted(message["id"] for message in messages if "result" in message) == list(range(5))
    (session,) = {call.peer for call in puppet.heard("tools/call")}
    assert len(puppet.heard("tools/call")) == 5
    eventually(lambda: [request for request in puppet.heard("logging/setLevel") if request.peer == session])


def test_a_question_of_a_lost_session_is_withdrawn(pipe, gateway, puppet):
    pipe.send("tools/call", "cut", name="hold")
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    puppet.held.get(timeout=30).send(id=1, method="elicitation/create", params=form)
    question = pipe.until("method", "elicitation/create")
    crash_and_restart(gateway)
    assert pipe.until("method", "notifications/cancelled")["params"]["requestId"] == question["id"]


def test_a_broken_stream_is_resumed_and_its_call_is_not_repeated(spawn, puppet):
    """The puppet stands in for a gateway behind a proxy that cuts streams."""
    pipe = spawn(puppet.url, new_key(), LEGACY).greet()
    eventually(lambda: puppet.listeners)
    pipe.send("tools/call", 1, name="hold")
    held = puppet.held.get(timeout=30)
    puppet.scripts["GET"] = lambda get: get.say(held.response(text(get.headers["last-event-id"])))
    held.write(b"id: 4-1\ndata: \n\n")
    held.hang_up()
    assert pipe.next()["result"] == text("4-1")
    assert len(puppet.heard("tools/call")) == 1


@ERAS
def test_a_bad_key_a_wrong_url_and_a_stopped_gateway_each_get_an_error_that_says_so(spawn, gateway, revision):
    def complaint(url, key):
        method, params = ("server/discover", {}) if revision == MODERN else ("initialize", HELLO)
        return spawn(url, key, revision).ask(method, 1, **params)["error"]["message"]

    assert "does not accept the key" in complaint(gateway.endpoint(), new_key())
    assert "no server of this name" in complaint(gateway.endpoint("typo"), gateway.key)
    gateway.stop()
    assert "is `warden serve` running?" in complaint(gateway.endpoint(), gateway.key)


def test_bad_lines_get_errors_and_the_next_is_served(pipe):
    for line in "{", "", "[]", '{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":{"b":1,"b":2}}}':
        pipe.write(line)
    errors = [pipe.next() for _ in range(3)]
    assert [(error["id"], error["error"]["code"]) for error in errors] == [(None, -32700), (None, -32600), (1, -32600)]
    pipe.process.stdin.write(b'{"jsonrpc":"2.0","id":2,"method":"ping"}')
    assert pipe.close() == [{"jsonrpc": "2.0", "id": 2, "result": {}}]


def test_https_needs_its_root_and_the_key_can_come_from_a_file(spawn, serve, host, tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=gateway"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*make.split(), *extensions], cwd=tmp_path, check=True, capture_output=True)
    tls = {"cert_file": "cert.pem", "key_file": "key.pem"}
    gateway = serve(mcpServers={"tools": {"url": host(ToolServer()).url}}, tls=tls)
    (tmp_path / "agent.key").write_text(gateway.key + "\n")
    arguments = gateway.endpoint().replace("http", "https"), "overruled", MODERN, "--key-file", tmp_path / "agent.key"
    assert "certificate" in spawn(*arguments).ask("tools/list", 1)["error"]["message"]
    assert spawn(*arguments, "--ca-file", tmp_path / "cert.pem").ask("tools/list", 1)["result"]["tools"]


@pytest.mark.parametrize(
    ("userinfo", "flags", "complaint"),
    [("", [], "no key"), ("", ["--key-file", "hunter2"], "cannot read"), ("me:hunter2@", [], "no credential")],
)
def test_it_does_not_start_without_a_key_or_with_one_in_its_arguments(puppet, userinfo, flags, complaint):
    command = [WARDEN, "stdio", "--url", puppet.url.replace("//", f"//{userinfo}"), *flags]
    finished = subprocess.run(command, env={}, input="", text=True, capture_output=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert complaint in finished.stderr and "hunter2" not in finished.stderr
