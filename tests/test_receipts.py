"""Receipts come first, tell the outcome, keep no secret, and cannot be altered unseen."""

import hashlib
import json
import shutil
import socket
import subprocess
from base64 import urlsafe_b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from uuid import uuid4

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.client import http
from support.gateway import Gateway, eventually, new_key
from support.launcher import new_agent, open_task
from support.lifecycle import crash_and_restart, refusal_to, serving
from support.metrics import total
from support.probe import Probe, probe_server
from support.review import unpadded
from support.server import ECHO, ToolServer, text, tool

SEGMENT = "state/receipts/00000000000000000001.jsonl"


class Server(ToolServer):
    """`wait` runs until the test releases it, and `vanish` hangs up without an answer."""

    def __init__(self):
        super().__init__([ECHO, tool("wait"), tool("fail"), tool("vanish")])
        self.entered, self.released = Event(), Event()

    def handle(self, connection, received):
        if received.message.get("params", {}).get("name") == "vanish":
            connection.close_connection = True
        else:
            with suppress(ConnectionError):
                super().handle(connection, received)

    def call(self, params):
        if params["name"] == "wait":
            self.entered.set()
            self.released.wait(60)
        return text("Done.") | {"isError": params["name"] == "fail"}


@pytest.fixture
def upstream(host, cleanup):
    server = host(Server())
    cleanup.callback(server.released.set)
    return server


@pytest.fixture
def pinned(configure, upstream):
    return configure(mcpServers={"desk": {"url": upstream.url}}).pin()


@pytest.fixture
def gateway(pinned):
    return pinned.start()


@pytest.fixture
def in_flight(gateway, upstream):
    """The future text of a call that has reached its server."""
    with ThreadPoolExecutor() as pool:
        call = pool.submit(lambda: gateway.modern("desk").call("wait").text)
        assert upstream.entered.wait(30)
        yield call
        upstream.released.set()


def outcomes(gateway: Gateway) -> list[str]:
    """The outcome of each decision, once all have one."""
    decisions = [receipt["id"] for receipt in gateway.receipts() if receipt["verdict"] == "ALLOW"]
    eventually(lambda: [receipt["decision"] for receipt in gateway.receipts("outcome")] == decisions)
    return [receipt["outcome"] for receipt in gateway.receipts("outcome")]


@pytest.mark.parametrize("name", ["echo", "fail"], ids=["read", "irreversible"])
def test_the_decision_is_on_file_when_the_server_gets_the_call(gateway, upstream, name):
    upstream.call = lambda _: text(json.dumps(gateway.receipts()[-1:]))
    for number in range(20):
        arguments = {"text": f"call {number}"}
        [receipt] = json.loads(gateway.modern("desk").call(name, arguments).text)
        assert (receipt["verdict"], receipt["action"], receipt["arguments"]) == ("ALLOW", f"desk/{name}", arguments)
        assert receipt["arguments_digest"] == hashlib.sha256(b'{"text":"call %d"}' % number).hexdigest()


def test_calls_that_run_together_share_signatures_and_each_is_on_file_first(gateway, upstream):
    segment = gateway.folder / SEGMENT
    upstream.call = lambda params: text(str(params["arguments"]["text"].encode() in segment.read_bytes()))

    def call(_):
        return gateway.modern("desk").call("echo", {"text": f"call {uuid4()}"}).text

    def signatures_after_a_burst():
        with ThreadPoolExecutor(16) as pool:
            assert set(pool.map(call, range(64))) == {"True"}
        signatures = [receipt["signature"] for receipt in gateway.receipts()]
        return len(set(signatures)) < len(signatures)

    eventually(signatures_after_a_burst)
    gateway.stop()
    assert len(gateway.receipts()) == len(gateway.receipts("outcome")) == len(upstream.calls)
    lines = segment.read_text().splitlines(keepends=True)
    assert f"{len(lines)} receipts" in gateway.run("receipts", "verify").stdout.replace(",", "")

    shared = next(at for at, line in enumerate(lines) if '"proof":' in line and "ALLOW" in line)
    lines[shared] = lines[shared].replace("ALLOW", "DEFER")
    segment.write_text("".join(lines))
    assert f"line {shared + 1}: changed" in refusal_to(gateway, "receipts", "verify")


def test_each_forwarded_call_gets_its_outcome_and_none_is_sent_twice(gateway, upstream):
    client = gateway.modern("desk")
    answers = [client.call(name).last for name in ("echo", "fail", "absent", "vanish")]
    assert outcomes(gateway) == ["ok", "error", "unknown"]
    assert "outcome of this call is unknown" in answers[-1]["result"]["content"][0]["text"]
    assert [call["name"] for call in upstream.calls] == ["echo", "fail", "vanish"]


@pytest.mark.parametrize(("era", "outcome"), [("legacy", "ok"), ("modern", "unknown")])
def test_the_outcome_is_written_though_the_client_left(gateway, upstream, monkeypatch, era, outcome):
    """Leaving cancels a call only in the stateless era."""
    client = getattr(gateway, era)("desk")
    with monkeypatch.context() as patch:
        patch.setattr("support.client.Answer", lambda connection: connection)
        connection = client.call("wait")
    assert upstream.entered.wait(30)
    connection.sock.shutdown(socket.SHUT_WR)
    while connection.sock.recv(4096):
        pass
    connection.close()
    if era == "legacy":
        upstream.released.set()
    assert outcomes(gateway) == [outcome]


def test_sigterm_finishes_a_call_in_flight(gateway, upstream, in_flight):
    def is_closed():
        try:
            return http("GET", gateway.url).status == 503
        except OSError:
            return True

    gateway.process.terminate()
    eventually(is_closed)
    assert not in_flight.done()
    upstream.released.set()
    assert in_flight.result(30) == "Done."
    assert gateway.process.wait(30) == 0
    assert outcomes(gateway) == ["ok"]


def test_a_crash_keeps_the_decision_and_the_chain_goes_on(gateway, in_flight):
    crash_and_restart(gateway)
    assert gateway.modern("desk").call("echo").text
    assert [receipt["action"] for receipt in gateway.receipts()] == ["desk/wait", "desk/echo"]
    assert gateway.run("receipts", "verify").returncode == 0


def test_a_full_disk_refuses_calls_until_there_is_room(pinned, upstream, cleanup):
    disk = pinned.folder / "state/receipts"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k,mode=700", "tmpfs", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    client = pinned.start().modern("desk")
    assert client.call("echo").text

    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(256 * 1024))
    # The log's last page may still have room for a few receipts.
    answers = [client.call("echo", {"text": "x" * 1000}).last for _ in range(100)]
    assert "cannot write a receipt" in answers[-1]["error"]["message"]
    assert len(upstream.calls) == len(pinned.receipts()) == 1 + sum("result" in answer for answer in answers)
    assert total(pinned, "warden_decisions_total") == len(upstream.calls)
    assert "No space left" in pinned.log()
    assert total(pinned, "warden_receipts_unwritten_total") >= sum("error" in answer for answer in answers)

    (disk / "filler").unlink()
    assert client.call("echo").text
    pinned.stop()
    assert pinned.run("receipts", "verify").returncode == 0


def test_secrets_are_in_no_receipt_log_or_state_file(configure, upstream, tmp_path):
    agent, header, variable, password, guess = new_agent(), new_key(), new_key(), new_key(), new_key()
    servers = {
        "desk": {"url": upstream.url, "headers": {"Authorization": "Bearer ${DESK_TOKEN}"}},
        "probe": probe_server(tmp_path, env={"PROBE_TOKEN": variable}),
    }
    gateway = configure(env={"DESK_TOKEN": header}, mcpServers=servers, agents={"coder": agent})
    # So that the calls with secrets in them run, and have outcomes too.
    gateway.configure(stages={"classification": "observe"})
    pinning = gateway.run("pin", "--yes", "--verbose")
    token = open_task(gateway.start(), agent["launcher_key"])["token"]
    known = [agent["api_key"], agent["launcher_key"], token, header, variable]

    client = gateway.modern("desk", token)
    assert Probe(gateway.modern("probe", token)).describe()["env"]["PROBE_TOKEN"] == variable
    assert client.call("echo", {"text": "harmless", "password": password}).text
    for secret in known:
        assert client.call("echo", {"text": f"see {secret} here", secret: 1}).text
        assert client.call("echo", {"text": [secret]}).refusal
        assert client.call(secret).error
    assert gateway.modern("desk", guess).call("echo").status == 401
    gateway.stop()

    assert upstream.calls[0]["arguments"]["password"] == password
    assert gateway.receipts()[1]["arguments"] == {"text": "harmless", "password": "[masked]"}
    written = {path.name: path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()}
    written |= {"serve": gateway.log().encode(), "pin": (pinning.stdout + pinning.stderr).encode()}
    secrets = [*known, password, guess]
    assert [(name, secret) for name, data in written.items() for secret in secrets if secret.encode() in data] == []


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder of a gateway that wrote eight receipts and stopped."""
    folder, upstream = tmp_path_factory.mktemp("receipts"), ToolServer()
    with serving(folder, mcpServers={"desk": {"url": upstream.url}}) as gateway:
        for number in range(4):
            assert gateway.modern("desk").call("echo", {"text": f"call {number}"}).text
            eventually(lambda count=number + 1: len(gateway.receipts("outcome")) == count)
    upstream.close()
    return folder


@pytest.fixture
def copy(finished, configure, tmp_path):
    shutil.copytree(finished / "state", tmp_path / "state")
    gateway = configure(mcpServers={})
    assert "8 receipts" in gateway.run("receipts", "verify").stdout
    return gateway


@pytest.mark.parametrize(
    ("tamper", "line", "fault"),
    [
        (lambda lines: [line.replace("call 1", "call 7") for line in lines], 3, "changed"),
        (lambda lines: [*lines[:7], lines[7].replace('"ok"', '"error"')], 8, "changed"),
        (lambda lines: lines[:4] + lines[5:], 5, "removed"),
        (lambda lines: lines[1:], 1, "removed"),
        (lambda lines: lines[:6], 7, "removed"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], 2, "reordered"),
        (lambda lines: lines[:4] + lines[3:], 5, "repeated"),
    ],
    ids=["changed", "changed-last", "removed", "removed-first", "removed-last", "reordered", "repeated"],
)
def test_verify_names_the_line_that_was_tampered_with(copy, tamper, line, fault):
    segment = copy.folder / SEGMENT
    segment.write_text("".join(tamper(segment.read_text().splitlines(keepends=True))))
    assert f"{segment}, line {line}: {fault}" in refusal_to(copy, "receipts", "verify")


def test_a_copy_verifies_with_only_the_public_key(copy, finished):
    keys = finished / "state/keys"
    (copy.folder / "warden.yaml").unlink()
    command = ["receipts", "verify", "--folder", "state/receipts", "--key"]
    assert copy.run(*command, (keys / "receipts.pub").read_text().strip()).returncode == 0
    assert "other key" in refusal_to(copy, *command, (keys / "manifests.pub").read_text().strip())


def rotate(gateway):
    rotated = gateway.run("receipts", "rotate")
    assert rotated.returncode == 0, rotated.stderr
    return rotated.stdout.strip()


def test_older_receipts_and_checkpoints_verify_after_the_key_is_rotated(copy):
    keys = copy.folder / "state/keys"
    kept = shutil.copy(copy.folder / "state/receipts/checkpoint.json", copy.folder)
    first, second, third = (keys / "receipts.pub").read_text().strip(), rotate(copy), rotate(copy)
    assert (keys / "receipts.pub").read_text().split() == [third, second, first]
    copy.start()
    assert "stop it first" in refusal_to(copy, "receipts", "rotate") and not (keys / "receipts.next").exists()
    copy.stop()
    assert [(it["former_key"], it["key"]) for it in copy.receipts("rotation")] == [(first, second), (second, third)]
    assert "10 receipts" in copy.run("receipts", "verify", "--checkpoint", kept).stdout
    assert "line 9: other key" in refusal_to(copy, "receipts", "verify", f"--key={first}")


def test_a_retired_key_can_add_no_receipt_and_replace_no_log(copy, finished):
    rotate(copy)
    segment, seed = copy.folder / SEGMENT, (finished / "state/keys/receipts.key").read_text().strip()
    *_, old, last = segment.read_text().splitlines()
    line = json.loads(old) | {"id": json.loads(last)["id"][:-1] + "10"}
    line["prev"] = hashlib.sha256(last.rsplit(',"signature":')[0].encode()).hexdigest()
    signed = json.dumps(line, separators=(",", ":")).rsplit(',"signature":')[0]
    key = Ed25519PrivateKey.from_private_bytes(urlsafe_b64decode(seed.removeprefix("key1.") + "="))
    signature = unpadded(key.sign(b"warden receipt\0" + hashlib.sha256(signed.encode()).digest()))
    segment.write_text(f'{segment.read_text()}{signed},"signature":"{signature}"}}\n')
    assert "line 10: retired key" in refusal_to(copy, "receipts", "verify")
    assert "other key" in refusal_to(copy, "serve")

    shutil.copytree(finished / "state/receipts", segment.parent, dirs_exist_ok=True)
    assert "checkpoint.json: other key" in refusal_to(copy, "receipts", "verify")
    assert "other key" in refusal_to(copy, "serve")


def test_a_log_adopts_the_key_that_was_rotated_elsewhere(copy, finished):
    assert "not been rotated" in refusal_to(copy, "receipts", "rotate", "--adopt")
    state, new = copy.folder / "state", rotate(copy)
    shutil.copytree(finished / "state/receipts", state / "receipts", dirs_exist_ok=True)
    keys = {file: file.read_bytes() for file in (state / "keys").iterdir()}
    assert "other key" in refusal_to(copy, "serve")
    assert copy.run("receipts", "rotate", "--adopt").stdout.strip() == new
    copy.start().stop()
    assert "9 receipts" in copy.run("receipts", "verify").stdout
    assert keys == {file: file.read_bytes() for file in (state / "keys").iterdir()}


def test_a_rotation_that_was_cut_short_is_finished_by_the_next(copy, finished):
    keys, new = copy.folder / "state/keys", rotate(copy)
    (keys / "receipts.key").rename(keys / "receipts.next")
    shutil.copytree(finished / "state/keys", keys, dirs_exist_ok=True)
    assert "other key" in refusal_to(copy, "serve")
    assert rotate(copy) == new
    copy.start().stop()
    assert copy.run("receipts", "verify").returncode == 0
