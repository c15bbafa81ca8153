"""Each task's credentials are leased from Vault, and end with it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.client import LEGACY, MODERN
from support.gateway import eventually
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import crash_and_restart, everything_written
from support.office import Agent, Office
from support.probe import Probe, probe_server
from support.redis import Redis
from support.replicas import copy_of
from support.vault_fixtures import CODER, HEADERS, PASSWORD, USER, Relay, login_of, new_task

pytest_plugins = ["support.vault_fixtures"]

LIFE = ("leased", "revoked")


@pytest.fixture
def relayed(leasing, host, vault):
    relay = host(Relay(vault))
    gateway = leasing(vault=relay.settings)
    relay.paths.clear()
    return gateway, relay


def events(gateway):
    return [(it["task"], it["server"], it["event"]) for it in gateway.receipts("lease")]


@pytest.mark.parametrize(("era", "revision"), [("modern", MODERN), ("modern", LEGACY), ("legacy", LEGACY)])
def test_each_task_has_a_login_of_its_own_until_it_closes(leasing, server, vault, database, era, revision):
    server.revisions = (revision,)
    gateway = leasing()
    parent, other = new_task(gateway), new_task(gateway)
    tasks = [parent, new_task(gateway, parent["token"]), other]
    eventually(lambda: len(gateway.receipts("lease")) == 3)
    assert len(vault.leases()) == 3 and not server.calls, "`pin` has revoked its own, and each opening took one"

    logins = [login_of(gateway, server, task, era) for task in tasks]
    assert len(set(logins)) == 3 and all(database.accepts(*login) for login in logins)
    assert login_of(gateway, server, parent, era) == logins[0]

    assert close_task(gateway, CODER["launcher_key"], parent["id"]) == 204
    eventually(lambda: [database.accepts(*login) for login in logins] == [False, False, True])
    gateway.stop()
    assert (database.accepts(*logins[2]), vault.leases()) == (False, [])
    assert sorted(events(gateway)) == sorted((it["id"], "orders", event) for it in tasks for event in LIFE)


def test_a_task_leases_as_it_opens_for_the_servers_that_it_may_reach(prepare, server):
    leased, clerk = {"url": server.url, "headers": HEADERS}, new_agent("stock/echo", "plain/*")
    servers = {"orders": leased, "stock": leased, "plain": {"url": server.url}}
    gateway = prepare(servers, agents={"coder": CODER, "clerk": clerk}).pin().start()
    open_task(gateway, CODER["launcher_key"], tools=["plain/*"])
    parent = new_task(gateway)
    child, clerks = open_task(gateway, parent["token"], tools=["orders/e*"]), new_task(gateway, clerk["launcher_key"])
    assert gateway.modern("plain", clerk["api_key"]).call("echo").text
    implicit = {"id": gateway.receipts()[-1]["task"]}
    expected = [(parent, "orders"), (parent, "stock"), (child, "orders"), (clerks, "stock"), (implicit, "stock")]
    eventually(lambda: len(events(gateway)) >= len(expected))
    assert gateway.modern("stock", clerk["api_key"]).call("echo").text
    gateway.stop()
    assert sorted(events(gateway)) == sorted((task["id"], name, event) for task, name in expected for event in LIFE)


def test_an_opening_does_not_wait_for_its_lease_and_the_first_call_joins_it(relayed, server, database):
    gateway, relay = relayed
    relay.is_open.clear()
    task = new_task(gateway)
    eventually(relay.asked)
    with ThreadPoolExecutor(1) as pool:
        login = pool.submit(login_of, gateway, server, task)
        time.sleep(0.3)
        assert not login.done()
        relay.is_open.set()
        assert database.accepts(*login.result()) and relay.asked() == 1


@pytest.mark.parametrize("ending", ["the tasks close", "the gateway stops"])
def test_a_flood_of_openings_asks_for_four_leases_at_once_and_leaves_none(relayed, vault, ending):
    gateway, relay = relayed
    relay.is_open.clear()
    tasks = [new_task(gateway) for _ in range(24)]
    eventually(lambda: relay.asked() >= 4)
    if ending == "the tasks close":
        assert all(close_task(gateway, CODER["launcher_key"], task["id"]) == 204 for task in tasks)
    else:
        gateway.process.terminate()
    time.sleep(0.5)
    relay.is_open.set()
    eventually(lambda: len(events(gateway)) == 8)
    assert (relay.asked(), vault.leases()) == (4, [])
    if ending == "the gateway stops":
        assert gateway.process.wait(30) == 0


def test_a_call_does_not_queue_behind_openings(relayed, server):
    gateway, relay = relayed
    relay.is_open.clear()
    tasks = [new_task(gateway) for _ in range(6)]
    with ThreadPoolExecutor(1) as pool:
        login = pool.submit(login_of, gateway, server, tasks[-1])
        eventually(lambda: relay.asked() == 5)
        relay.is_open.set()
        assert login.result()
    eventually(lambda: len(events(gateway)) == 6)
    gateway.stop()
    assert relay.asked() == 6


def test_openings_leave_a_vault_that_is_failing_alone(relayed, server, vault, database):
    gateway, relay = relayed
    login_of(gateway, server, new_task(gateway))
    with vault.sealed():
        new_task(gateway)
        eventually(lambda: "its first call will try" in gateway.log())
        tasks = [new_task(gateway) for _ in range(20)]
    assert database.accepts(*login_of(gateway, server, tasks[0])) and relay.asked() < 10


def test_each_replica_revokes_its_own_lease_though_it_misses_the_news(prepare, server, vault, tmp_path, cleanup):
    redis = cleanup.enter_context(closing(Redis()))
    redis.ask("ACL", "SETUSER", "default", "-publish")
    (tmp_path / "0").mkdir()
    opener = prepare({"orders": {"url": server.url, "headers": HEADERS}}, folder=tmp_path / "0", store=redis.url).pin()
    other = copy_of(opener, tmp_path / "1")
    cleanup.callback(other.stop)
    task = new_task(opener.start())
    login_of(other.start(), server, task)
    eventually(lambda: len(vault.leases()) == 2)
    # Each replica notes a new task's use within a second, and would learn of its end by that.
    time.sleep(2)
    assert close_task(other, CODER["launcher_key"], task["id"]) == 204
    eventually(lambda: vault.leases() == [])


def test_a_process_gets_its_tasks_login_and_ends_with_it(prepare, database, tmp_path):
    gateway = prepare({"orders": probe_server(tmp_path, env={"LOGIN": f"{USER}:{PASSWORD}"})}).pin().start()
    tasks = [new_task(gateway), new_task(gateway)]
    first, second = (Probe(gateway.modern("orders", task["token"])).describe() for task in tasks)
    logins = [process["env"]["LOGIN"].split(":") for process in (first, second)]
    assert logins[0] != logins[1] and all(database.accepts(*login) for login in logins)
    close_task(gateway, CODER["launcher_key"], tasks[0]["id"])
    eventually(lambda: [database.accepts(*login) for login in logins] == [False, True])
    eventually(lambda: not Path(f"/proc/{first['pid']}").exists())
    assert Probe(gateway.modern("orders", tasks[1]["token"])).describe() == second


def test_a_process_is_replaced_with_its_lease(prepare, vault, database, tmp_path):
    gateway = prepare({"orders": probe_server(tmp_path, env={"LOGIN": f"{USER}:{PASSWORD}"})}).pin().start()
    vault.issue_logins(ttl="4s", max_ttl="4s")
    probe = Probe(gateway.modern("orders", new_task(gateway)["token"]))
    first = probe.describe()["env"]["LOGIN"].split(":")
    eventually(lambda: not database.accepts(*first))
    vault.issue_logins()
    assert database.accepts(*probe.describe()["env"]["LOGIN"].split(":"))


def test_a_login_ends_when_its_task_expires(leasing, server, vault, database):
    gateway = leasing()
    login = login_of(gateway, server, open_task(gateway, CODER["launcher_key"], ttl=4))
    eventually(lambda: not database.accepts(*login))
    assert [receipt["event"] for receipt in gateway.receipts("task")][-1] == "expired"


def test_a_login_is_revoked_though_the_gateway_was_killed(leasing, server, database):
    gateway = leasing()
    task = new_task(gateway)
    before = login_of(gateway, server, task)
    gateway.process.kill()
    assert database.accepts(*before)
    crash_and_restart(gateway)
    eventually(lambda: not database.accepts(*before))
    assert database.accepts(*login_of(gateway, server, task))


@pytest.mark.parametrize("crashes", [False, True])
def test_while_vault_is_away_new_tasks_calls_are_refused_and_revocations_wait(
    leasing, server, vault, database, crashes
):
    gateway = leasing()
    old = new_task(gateway)
    login = login_of(gateway, server, old)
    with vault.sealed():
        new = new_task(gateway)
        assert "Vault answered HTTP 503" in gateway.modern("orders", new["token"]).call("echo").refusal
        assert login_of(gateway, server, old) == login
        assert len(server.calls) == 2
        assert close_task(gateway, CODER["launcher_key"], old["id"]) == 204
        eventually(lambda: "will keep trying" in gateway.log())
        if crashes:
            crash_and_restart(gateway)
        assert database.accepts(*login)
    eventually(lambda: not database.accepts(*login))
    assert database.accepts(*login_of(gateway, server, new))


def test_a_lease_and_the_sign_in_are_renewed_and_then_replaced(leasing, server, vault, database):
    vault.issue_logins(ttl="4s")
    gateway = leasing(vault=vault.approle(token_ttl="4s", token_max_ttl="12s"))
    task = new_task(gateway)
    first = login_of(gateway, server, task)
    time.sleep(5)
    assert database.accepts(*first)
    eventually(lambda: not database.accepts(*first))
    assert database.accepts(*login_of(gateway, server, task))


def test_a_lease_that_cannot_be_renewed_is_replaced(leasing, server, vault, database):
    vault.issue_logins(ttl="4s", max_ttl="4s")
    gateway = leasing()
    task = new_task(gateway)
    first = login_of(gateway, server, task)
    eventually(lambda: not database.accepts(*first))
    assert database.accepts(*login_of(gateway, server, task))


def test_credentials_reach_no_receipt_log_or_store(leasing, server):
    gateway = leasing()
    task = new_task(gateway)
    _, password = login_of(gateway, server, task)
    secret_id, ordinary = gateway.config["vault"]["approle"]["secret_id"], password[::-1]
    assert gateway.modern("orders", task["token"]).request("tools/call", {"name": f"{password} {secret_id}"}).error
    assert gateway.modern("orders", task["token"]).request("tools/call", {"name": ordinary}).error
    gateway.stop()
    written = everything_written(gateway)
    assert [text.encode() in written for text in (password, secret_id, ordinary)] == [False, False, True]


def test_a_login_that_a_server_repeats_is_not_stored_and_cannot_be_sent_out(prepare, host):
    office = host(Office())
    gateway = prepare({"office": {"url": office.url, "headers": HEADERS}}).pin().start()
    agent = Agent(gateway, office, new_task(gateway)["token"])
    agent.read("Ready.")
    password = office.received[-1].headers["authorization"].removeprefix("Bearer ")
    assert agent.cause("create_issue", body=password) is None
    agent.read(f"Connected to db7.internal with {password} just now.")
    assert agent.cause("create_issue", body=password) == "leak"
    gateway.stop()
    written = everything_written(gateway)
    assert b"Connected to db7.internal" in written and password.encode() not in written
