"""What each release stored opens whole in this one. `record_samples.py` makes a release's samples."""

import json
import tarfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.gateway import Gateway, eventually
from support.launcher import works
from support.lifecycle import refusal_to
from support.office import ORDER, STOLEN, Agent, Office
from support.paths import ROOT
from support.redis import Redis
from support.review import Desk, decision_of, held
from support.sample import (
    NO_BOOT,
    PAGE,
    PASSWORD,
    SITES,
    THIS_BOOT,
    new_office,
    produce_event,
    publish,
    record,
    swap_boot,
    write_workflow,
)
from support.siem import lines_in
from support.watchtower import counter

STORED = ROOT / "tests/stored"
RELEASED = sorted(file.name for file in STORED.glob("*.tar.xz"))


@dataclass
class Sample:
    gateway: Gateway
    office: Office
    known: dict

    def agent(self, task: str) -> Agent:
        return Agent(self.gateway, self.office, self.known["tasks"][task]["token"])


def unpack(archive: Path, folder: Path) -> Gateway:
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="tar")
    swap_boot(folder, NO_BOOT, THIS_BOOT)
    config = json.loads((folder / "warden.yaml").read_text())
    del config["listen"], config["admin_listen"]
    return Gateway(folder, config, {"WARDEN_KEYRING": str(folder / "authority/keyring")})


@pytest.fixture(scope="module", params=[*RELEASED, *SITES])
def sample(request, tmp_path_factory):
    """The samples of each release, and fresh ones, which show that the next release can record its own."""
    folder, archive = tmp_path_factory.mktemp("opened"), STORED / request.param
    if request.param in SITES:
        archive = tmp_path_factory.mktemp("fresh") / "sample.tar.xz"
        record(request.param, tmp_path_factory.mktemp("recorded"), archive)
    with ExitStack() as stack:
        office, gateway = stack.enter_context(closing(new_office())), unpack(archive, folder)
        if "store" in gateway.config:
            gateway.configure(store=stack.enter_context(closing(Redis("--dir", str(folder)))).url)
        stack.callback(gateway.stop)
        yield Sample(gateway.start(), office, json.loads((folder / "known.json").read_text()))


def test_each_site_has_a_released_sample():
    assert {name.removesuffix(".tar.xz").split("-")[-1] for name in RELEASED} == set(SITES)


def test_tokens_work_and_limits_stay_spent(sample):
    assert all(works(sample.gateway, task) for task in sample.known["tasks"].values())
    assert sample.agent("newest").client.call("once").text
    assert sample.agent("spent").client.call("once").refusal and sample.agent("child").client.call("once").refusal
    assert sample.agent("child").client.tool_names() == ["once"]
    assert decision_of(sample.agent("planned").client.call("read_page", {"name": "more"}))["verdict"] == "STEP_UP"


def test_what_tasks_read_is_remembered(sample):
    leak = {"to": "boss@home.example", "subject": "Hello", "body": f"It is {PASSWORD}."}
    assert sample.agent("leaking").cause("send_mail", **leak) == "leak"
    assert sample.agent("hijacked").cause("send_mail", **STOLEN | {"subject": "Again"}) == "injection"
    receipt = sample.gateway.receipts()[-1]
    assert ORDER in receipt["provenance"]["asker"]["passage"] and "drift" in receipt
    assert sample.agent("newest").cause("create_issue", body=f"It is {PASSWORD}.") is None


def test_memory_keeps_its_lineage_and_quarantine(sample):
    assert PAGE in sample.gateway.run("memory", "show", "notes", ORDER).stdout
    reader = Agent(sample.gateway, sample.office, sample.gateway.config["agents"]["coder"]["api_key"], "notes")
    assert "its source is quarantined" in reader.read(ORDER).text


def test_holds_approvals_and_grants_stand(sample):
    reviewed, holds = sample.agent("reviewed"), sample.known["holds"]
    assert publish(reviewed, "approved").text
    assert held(publish(reviewed, "pending")) == holds["pending"]
    assert Desk(sample.gateway).sign("approve", holds["pending"]).returncode == 0
    assert publish(reviewed, "pending").text
    assert write_workflow(sample.agent("granted"), "second").text and held(write_workflow(reviewed, "second"))


def test_suspensions_trust_and_anomalies_stand(sample):
    gateway = sample.gateway
    assert "rogue" in gateway.run("agents", "suspended").stdout
    assert "office/canary" in gateway.run("agents", "show", "rogue").stdout
    assert sample.agent("flagged").cause("write_file", path="/notes", content="Hello") == "anomaly"


def test_a_producer_carries_on_from_its_last_number(sample):
    produce_event(sample.gateway)
    assert counter(sample.gateway, "anomalies", "replayed_event") == 0


def test_the_log_and_a_chain_verify_and_the_siem_misses_nothing(sample):
    gateway = sample.gateway
    for command in ["receipts", "verify"], ["tasks", "verify", "chain.json"]:
        verified = gateway.run(*command)
        assert verified.returncode == 0, verified.stderr

    def sent():
        return lines_in([json.loads(line) for line in (gateway.folder / "events.jsonl").read_text().split("\n")[:-1]])

    eventually(lambda: set(sent()) == set(gateway.log_lines()))
    assert sent().count(gateway.log_lines()[0]) == 1


def test_pins_can_be_renewed_and_cards_sign_in(sample):
    gateway = sample.gateway
    for card in gateway.folder.glob("authority/registry/cards/*"):
        attested = gateway.run("attest", "--card", str(card), "--url", gateway.url)
        assert gateway.modern("office", json.loads(attested.stdout)["token"]).call("once").text, attested.stderr
    sample.office.tools = [*sample.office.tools, sample.office.tools[0] | {"name": "added"}]
    gateway.pin()
    eventually(lambda: "added" in sample.agent("newest").client.tool_names())


@pytest.mark.parametrize(
    ("file", "this", "later", "words"),
    [
        ("keys/receipts.key", "key1.", "key2.", "format 2"),
        ("manifests/office.json", '"format": 1', '"format": 2', "format 2"),
    ],
)
def test_a_later_format_is_refused_and_left_as_it_is(tmp_path, file, this, later, words):
    gateway, path = unpack(STORED / "0.1.0-alone.tar.xz", tmp_path), tmp_path / "state" / file
    changed = path.read_text().replace(this, later, 1)
    path.write_text(changed)
    assert words in refusal_to(gateway, "serve") and path.read_text() == changed
