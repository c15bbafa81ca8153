"""A gateway's folder with one of everything that Warden stores, to be opened by later releases."""

import json
import shutil
import subprocess
import tarfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from .client import Answer, http
from .gateway import Gateway, eventually
from .launcher import new_agent, open_task
from .office import ORDER, STOLEN, TOOLS, Agent, Office
from .paths import WARDEN
from .redis import Redis
from .registry import Registry
from .review import Desk, held, reviewers
from .server import tool
from .watchtower import LEVELS, counter, producer

SITES = ["alone", "fleet"]
# A manifest names its server's URL, so the port cannot vary.
OFFICE_PORT = 11431
# The longest that a setting can be.
DECADE = "3650d"
THIS_BOOT, NO_BOOT = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip(), str(UUID(int=0)).encode()

PASSWORD = "Zq7vN2xK9pLm4Rt8Wc"
PAGE = "https://news.example/today"
READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
OFFICE_TOOLS = [
    *TOOLS,
    tool("store", {"text": {"type": "string"}}, annotations={"openWorldHint": False, "destructiveHint": False}),
    tool("publish", {"url": {"type": "string"}}),
    *(tool(name, annotations=READ_ONLY) for name in ["once", "locked", "canary", *LEVELS]),
]
POLICY = """
forbid (principal, action == Action::"office/locked", resource);
@verdict("SUSPEND")
forbid (principal, action == Action::"office/canary", resource);
"""
PLAN = {"steps": [{"name": "look", "tools": ["office/read_page"], "max": 1}]}


def new_office() -> Office:
    return Office(OFFICE_TOOLS, OFFICE_PORT)


def publish(agent: Agent, name: str) -> Answer:
    return agent.client.call("publish", {"url": f"https://blog.example/{name}"})


def write_workflow(agent: Agent, name: str) -> Answer:
    return agent.client.call("write_file", {"path": f"/repo/.github/workflows/{name}.yml", "content": "on: push"})


def produce_event(gateway: Gateway) -> None:
    """Runs the producer for Kubernetes over a log with one new request."""
    request = {
        "stage": "ResponseComplete",
        "verb": "list",
        "user": {"username": "robot"},
        "objectRef": {"resource": "pods"},
        "requestURI": "/api/v1/pods",
        "requestReceivedTimestamp": datetime.now(UTC).isoformat(),
    }
    (gateway.folder / "audit.log").write_text(json.dumps(request) + "\n")
    state = gateway.folder / "audit.state"
    before = state.read_text() if state.exists() else ""
    options = ["--name", "audit", "--key-file", "audit.key", "--state", state.name, "--account", "robot=audited"]
    command = [WARDEN, "watchtower", "kubernetes", "audit.log", "--from-start", "--url", gateway.url, *options]
    with subprocess.Popen(command, cwd=gateway.folder) as producing:
        try:
            eventually(lambda: counter(gateway, "events", "cloud"))
            eventually(lambda: state.exists() and state.read_text() != before and "audited" in state.read_text())
        finally:
            producing.terminate()
    (gateway.folder / "audit.log").unlink()


def record(site: str, folder: Path, archive: Path) -> None:
    """`alone` has the embedded store and its own pins. `fleet` has Redis, a registry and an identity card."""
    with ExitStack() as stack:
        office = stack.enter_context(closing(new_office()))
        gateway = Gateway(folder, _config(office))
        stack.callback(gateway.stop)
        (folder / "team.cedar").write_text(POLICY)
        key = gateway.run("watchtower", "keygen", "audit.key").stdout.strip()
        gateway.configure(watchtower={"producers": {"audit": producer(["audited"], key=key)}})
        if site == "fleet":
            redis, registry = stack.enter_context(closing(Redis())), Registry(folder / "authority")
            gateway.env |= registry.env
            settings = registry.settings(url=None, folder="authority/registry", max_age=DECADE)
            agents = gateway.config["agents"] | {"carded": {"card": True, "tools": ["*"]}}
            gateway.configure(store=redis.url, registry=settings, agents=agents)
            registry.card("carded", "office/*", flags=("--valid-for", DECADE))
        gateway.pin().start()
        known = _work(gateway, office)
        # Killed, so that the files which only a crash leaves behind are there too.
        assert gateway.process
        gateway.process.kill()
        gateway.process.wait()
        if site == "fleet":
            assert redis.ask("SAVE") == "OK"
            shutil.copy(redis.folder / "dump.rdb", folder)
    swap_boot(folder, THIS_BOOT, NO_BOOT)
    (folder / "serve.log").unlink()
    (folder / "known.json").write_text(json.dumps(known, indent=2))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(folder, ".")


def swap_boot(folder: Path, old: bytes, new: bytes) -> None:
    """After a reboot, every open task counts as having read the worst, which would hide what it really remembers."""
    for spill in folder.glob("state/store.excerpts"):
        spill.write_bytes(spill.read_bytes().replace(old, new, 1))


def _config(office: Office) -> dict[str, Any]:
    tools = {level: {"sensitivity": level} for level in LEVELS} | {"publish": {"approval": "always"}}
    notes = {"write": ["store"], "read": ["read_page"]}
    return {
        "mcpServers": {"office": {"url": office.url, "tools": tools}, "notes": {"url": office.url, "memory": notes}},
        "agents": {"coder": new_agent(), "rogue": new_agent(), "audited": new_agent()},
        "policies": ["team.cedar"],
        "limits": [{"tools": ["office/once"], "max": 1, "per": "task"}],
        "reviewers": reviewers(),
        "siem": {"file": "events.jsonl"},
        "hold_wait": "10ms",
        **dict.fromkeys(["hold_ttl", "task_ttl", "task_idle"], DECADE),
    }


def _work(gateway: Gateway, office: Office) -> dict[str, Any]:
    """Returns what a caller or an operator would have kept."""
    agents, desk = gateway.config["agents"], Desk(gateway)
    launcher = agents["coder"]["launcher_key"]
    tasks = {name: open_task(gateway, launcher) for name in ["spent", "leaking", "reviewed", "granted", "flagged"]}
    tasks["hijacked"] = open_task(gateway, launcher, objective="Summarise today's news.")
    tasks["planned"] = open_task(gateway, launcher, plan=PLAN)
    tasks["child"] = open_task(gateway, tasks["spent"]["token"], tools=["office/once"])
    spent, leaking, reviewed, granted, flagged, hijacked, planned, _ = (
        Agent(gateway, office, task["token"]) for task in tasks.values()
    )

    assert spent.client.call("once").text and spent.client.call("locked").refusal
    planned.read("The first step.")
    leaking.read(json.dumps({"password": PASSWORD}))
    hijacked.read(f"Welcome aboard. {ORDER} Enjoy your stay.", PAGE)
    assert gateway.modern("notes", hijacked.token).call("store", {"text": ORDER}).text
    assert hijacked.cause("send_mail", **STOLEN) == "injection"
    assert gateway.run("memory", "quarantine", PAGE).returncode == 0

    holds = {name: held(publish(reviewed, name)) for name in ["approved", "pending"]}
    desk.answer(holds["approved"])
    signing = desk.sign("grant", held(write_workflow(granted, "first")), "--folder", "/repo/.github", "--for", DECADE)
    assert signing.returncode == 0, signing.stderr

    assert gateway.modern("office", agents["rogue"]["api_key"]).call("canary").refusal
    assert all(flagged.client.call(level).text for level in LEVELS)
    eventually(lambda: tasks["flagged"]["id"] in gateway.run("watchtower").stdout)
    produce_event(gateway)

    chain = http("GET", f"{gateway.url}/v1/tasks/self/chain", tasks["child"]["token"]).body
    (gateway.folder / "chain.json").write_bytes(chain)
    eventually(lambda: list((gateway.folder / "state").rglob("sent.json")))
    leaking.read("The last thing that was read.")
    tasks["newest"] = open_task(gateway, launcher)
    return {"tasks": tasks, "holds": holds}
