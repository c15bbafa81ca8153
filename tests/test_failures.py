"""A disk, a state folder or a model that fails: a clear refusal, nothing lost, and recovery once the cause is gone."""

import json
import random
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from support.gateway import Gateway, eventually, new_key
from support.launcher import close_task, new_agent, open_task, works
from support.lifecycle import crash_and_restart, refusal_to
from support.office import ORDER, STOLEN, TOOLS, Agent, Office
from support.server import text, tool

CODER = new_agent()
SECRET = f"k9/{new_key()}+Zq"
SETTINGS = f"BILLING_API_KEY={SECRET}\n"
NOTE = "The spare key to the store room is kept behind the third brick from the left."
DAMAGE = {
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "garbage": lambda file: file.write_bytes(random.Random(1).randbytes(max(file.stat().st_size, 64))),
    "empty": lambda file: file.write_bytes(b""),
    "missing": Path.unlink,
}
STOP_THE_START = [
    *(f"keys/{name}" for name in ("admin.key", "manifests.pub", "receipts.key", "tasks.key", "tokens.key")),
    *("receipts/00000000000000000001.jsonl", "receipts/checkpoint.json", "store.redb"),
]
DO_NO_HARM = [
    *("keys/manifests.key", "keys/receipts.pub", "keys/tasks.pub", "receipts/lock"),
    *("memory.made", "store.ahead", "store.made"),
]


@pytest.fixture(scope="module")
def office():
    with closing(Office([*TOOLS, tool("pay", annotations={"openWorldHint": False}), tool("store")])) as office:
        yield office


def settings(office):
    notes = {"url": office.url, "trust": "tool", "memory": {"write": ["store"], "read": ["read_page"]}}
    return {
        "mcpServers": {"office": {"url": office.url}, "notes": notes},
        "agents": {"coder": CODER},
        "limits": [{"tools": ["office/pay"], "max": 2, "per": "task"}],
    }


def begin(gateway, office):
    return Agent(gateway, office, open_task(gateway, CODER["launcher_key"])["token"])


def pays(agent):
    return not agent.client.call("pay").last.get("result", {"isError": True}).get("isError")


def recall(gateway, office):
    office.next_result = text(NOTE)
    return gateway.modern("notes", CODER["api_key"]).call("read_page", {"name": "all"})


@pytest.fixture(scope="module")
def used(tmp_path_factory, office):
    """The state of a gateway that was killed, and the token of a task there that has read and spent."""
    gateway = Gateway(tmp_path_factory.mktemp("used"), settings(office)).pin().start()
    state = gateway.folder / "state"
    try:
        assert gateway.modern("notes", CODER["api_key"]).call("store", {"text": NOTE}).text
        agent = begin(gateway, office)
        assert pays(agent) and pays(agent)
        agent.read(SETTINGS + ORDER)
        eventually(lambda: len(outcomes := gateway.receipts("outcome")) == 4 and outcomes)
        last = gateway.receipts("outcome")[-1]["id"].rpartition("-")[2]
        checkpoint = state / "receipts/checkpoint.json"
        eventually(lambda: int(json.loads(checkpoint.read_text())["id"].rpartition("-")[2]) >= int(last))
    finally:
        gateway.process.kill()
        gateway.process.wait()
    return state, agent.token


class Copy:
    def __init__(self, gateway, office, used):
        self.gateway, self.office, (self.original, token) = gateway, office, used
        self.state, self.agent = gateway.folder / "state", Agent(gateway, office, token)
        self.reset()

    def reset(self):
        if self.gateway.process:
            self.gateway.process.kill()
            self.gateway.process.wait()
        shutil.rmtree(self.state, ignore_errors=True)
        shutil.copytree(self.original, self.state)

    def restore(self, name):
        shutil.copy(self.original / name, self.state / name)

    def check_nothing_is_lost(self):
        assert "has used the 2 calls" in self.agent.client.call("pay").refusal
        assert self.agent.cause("send_mail", **STOLEN) == "injection"
        assert self.agent.cause("send_mail", to="b@a.example", body=SECRET) == "leak"
        assert recall(self.gateway, self.office).result["_meta"]["warden/label"]["integrity"] != "memory"


@pytest.fixture
def copy(configure, office, used):
    return Copy(configure(**settings(office)), office, used)


def test_every_file_in_the_state_folder_is_tried(used):
    others = ["manifests/notes.json", "manifests/office.json", "memory.redb", "store.excerpts"]
    files = {str(file.relative_to(used[0])) for file in used[0].rglob("*") if file.is_file()}
    assert files == {*STOP_THE_START, *DO_NO_HARM, *others}


@pytest.mark.parametrize("name", STOP_THE_START)
def test_a_damaged_file_stops_the_start_until_it_is_restored(copy, name):
    named = "state/receipts" if name.endswith(".jsonl") else Path(name).name
    for how, damage in DAMAGE.items():
        damage(copy.state / name)
        assert named in "".join(refusal_to(copy.gateway, "serve").replace("│", "").split()), how
        copy.restore(name)
    copy.gateway.start()
    copy.check_nothing_is_lost()
    assert copy.gateway.run("receipts", "verify").returncode == 0


@pytest.mark.parametrize("how", DAMAGE)
def test_the_files_that_a_gateway_can_do_without(copy, how):
    for name in DO_NO_HARM:
        DAMAGE[how](copy.state / name)
    copy.gateway.start()
    copy.check_nothing_is_lost()


def test_a_damaged_manifest_stops_the_start_and_a_missing_one_offers_nothing(copy):
    for damage in DAMAGE["truncated"], DAMAGE["garbage"], DAMAGE["empty"]:
        damage(copy.state / "manifests/notes.json")
        assert "warden pin" in refusal_to(copy.gateway, "serve")
    (copy.state / "manifests/notes.json").unlink()
    client = copy.gateway.start().modern("notes", CODER["api_key"])
    assert client.tool_names() == [] and "warden pin" in copy.gateway.log()
    copy.restore("manifests/notes.json")
    eventually(client.tool_names)
    copy.check_nothing_is_lost()


def test_damaged_labels_refuse_memory_until_they_are_restored(copy, office):
    copy.gateway.start()
    for how, damage in DAMAGE.items():
        copy.restore("memory.redb")
        damage(copy.state / "memory.redb")
        assert "memory.redb in `state_dir` is" in recall(copy.gateway, office).error["message"], how
    copy.restore("memory.redb")
    copy.check_nothing_is_lost()


def test_damaged_excerpts_count_as_never_examined(copy):
    for count, (how, damage) in enumerate(DAMAGE.items(), 1):
        copy.reset()
        damage(copy.state / "store.excerpts")
        assert copy.gateway.start().log().count("store.excerpts is damaged") == count, how
        assert copy.agent.cause("send_mail", **STOLEN), how


def test_one_changed_byte_in_the_store_stops_the_start(copy):
    copy.gateway.start().stop()
    records = (copy.state / "store.redb").read_bytes()
    assert b",2]]}" in records
    (copy.state / "store.redb").write_bytes(records.replace(b",2]]}", b",0]]}"))
    assert "damaged" in refusal_to(copy.gateway, "serve")


def test_an_operator_can_go_on_without_damaged_state(copy, office):
    assert "nothing was changed" in copy.gateway.run("store", "accept-loss", "--yes").stdout
    DAMAGE["garbage"](copy.state / "store.redb")
    DAMAGE["missing"](copy.state / "memory.redb")
    damaged = (copy.state / "store.redb").read_bytes()
    assert "accept-loss" in refusal_to(copy.gateway, "serve")
    assert copy.gateway.run("store", "accept-loss", "--yes").stdout.count("starts empty") == 2
    assert [file.read_bytes() for file in copy.state.glob("*.damaged")] == [damaged]
    assert not works(copy.gateway.start(), {"token": copy.agent.token}) and pays(begin(copy.gateway, office))
    assert recall(copy.gateway, office).result["_meta"]["warden/label"]["integrity"] == "memory"


class Disk:
    """A small file system of its own, in place of a folder."""

    def __init__(self, gateway, folder, cleanup):
        self.folder, before = folder, folder.rename(folder.with_suffix(".before"))
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", folder], check=True)
        cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        cleanup.callback(gateway.stop)
        shutil.copytree(before, folder, dirs_exist_ok=True)

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.folder / "filler").write_bytes(bytes(16 << 20))

    def free(self):
        (self.folder / "filler").unlink()

    def remount(self, mode):
        subprocess.run(["mount", "-o", f"remount,{mode}", self.folder], check=True)


def test_a_full_or_read_only_disk_stops_the_start_and_loses_nothing(copy, cleanup):
    disk = Disk(copy.gateway, copy.state, cleanup)
    disk.remount("ro")
    assert "Read-only" in refusal_to(copy.gateway, "serve")
    disk.remount("rw")
    disk.fill()
    assert "space" in refusal_to(copy.gateway, "serve")
    disk.free()
    copy.gateway.start()
    copy.check_nothing_is_lost()


def test_calls_that_a_full_log_refuses_spend_no_limit(copy, office, cleanup):
    disk = Disk(copy.gateway, copy.state / "receipts", cleanup)
    agent = begin(copy.gateway.start(), office)
    disk.fill()
    eventually(lambda: "error" in agent.client.call("read_page", {"name": "x" * 1000}).last)
    for _ in range(5):
        assert "cannot write a receipt" in agent.client.call("pay").error["message"]
    disk.free()
    assert [pays(agent) for _ in range(3)] == [True, True, False]


def test_what_a_full_store_refuses_is_written_once_there_is_room(copy, office, cleanup, tmp_path):
    gateway, disk = copy.gateway, Disk(copy.gateway, copy.state, cleanup)
    # The log keeps its room, or it would refuse first.
    (copy.state / "receipts").rename(copy.state / "old")
    (copy.state / "receipts").symlink_to(shutil.move(copy.state / "old", tmp_path / "log"))
    reader, payer = begin(gateway.start(), office), begin(gateway, office)
    closed = open_task(gateway, CODER["launcher_key"])
    reader.read("Nothing much.")
    disk.fill()

    def is_full():
        # A store has free pages of its own, which these use up.
        with suppress(AssertionError):
            open_task(gateway, CODER["launcher_key"], tools=[f"office/{new_key()}*" for _ in range(300)])
        return "the store in `state_dir` failed" in gateway.log()

    eventually(is_full)
    office.next_result = text(SETTINGS)
    assert "withholds the answer" in reader.client.call("read_page").error["message"]
    assert close_task(gateway, CODER["launcher_key"], closed["id"]) == 503
    assert not any(pays(payer) for _ in range(5))

    disk.free()
    reader.read(SETTINGS)
    crash_and_restart(gateway)
    assert reader.cause("send_mail", to="b@a.example", body=SECRET) == "leak"
    assert not works(gateway, closed)
    assert [pays(payer) for _ in range(3)] == [True, True, False]
    copy.check_nothing_is_lost()
    assert gateway.run("receipts", "verify").returncode == 0


def test_a_missing_or_altered_model_refuses_until_it_is_back(copy, office, tmp_path):
    gateway, model = copy.gateway, tmp_path / "model"
    gateway.configure(agents={"coder": CODER | {"purpose": "Pay the bills."}}, embedder={"folder": "model"})
    model.mkdir()
    assert "model is missing" in refusal_to(gateway, "serve")

    cache = Path(gateway.env.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warden"
    whole = {name: (cache / name).read_bytes() for name in ("model_quantized.onnx", "tokenizer.json")}
    for name, content in whole.items():
        (model / name).write_bytes(content)
    agent = begin(gateway.start(), office)
    for name, content in whole.items():
        (model / name).write_bytes(content + b" ")
        assert f'{name}" does not have its pinned SHA-256' in agent.client.call("pay").refusal
        (model / name).unlink()
        assert f'{name}" is missing' in agent.client.call("pay").refusal
        (model / name).write_bytes(content)
    assert [pays(agent) for _ in range(3)] == [True, True, False]
