"""Limits hold exactly under a race, and no failure of a gateway, of Redis or of the link lets a call through."""

import binascii
import hashlib
import itertools
import json
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException

import pytest

from support.certificate import Certificate
from support.client import http
from support.gateway import eventually, unused_port
from support.launcher import close_task, new_agent, open_task, works
from support.lifecycle import everything_written, refusal_to
from support.redis import PASSWORD, Cluster, Redis, Wire
from support.replicas import copy_of, fleet
from support.review import Desk, held, reviewers
from support.server import ToolServer, tool

CODER = new_agent()
KEY, LAUNCHER = CODER["api_key"], CODER["launcher_key"]
MOVED_SLOTS = 400


@pytest.fixture
def upstream(host):
    return host(ToolServer([tool(name) for name in ("by_task", "by_agent", "twice", "many", "free")]))


@pytest.fixture
def settings(upstream):
    limits = [
        {"tools": ["crm/by_task"], "max": 100, "per": "task"},
        {"tools": ["crm/by_agent"], "max": 100, "per": "agent", "window": "1h"},
        {"tools": ["crm/twice"], "max": 2, "per": "task"},
        {"tools": ["crm/many"], "max": 100_000, "per": "task"},
    ]
    return {"mcpServers": {"crm": {"url": upstream.url}}, "agents": {"coder": CODER}, "limits": limits}


@pytest.fixture
def keep(cleanup):
    return lambda thing: cleanup.enter_context(closing(thing))


@pytest.fixture
def redis(keep):
    return keep(Redis())


@pytest.fixture
def start(tmp_path, cleanup, settings):
    return lambda count, **more: cleanup.enter_context(fleet(tmp_path, count, **settings, **more))


@pytest.fixture
def on_cluster(tmp_path, keep, start):
    certificate = Certificate(tmp_path, "redis").cert
    cluster = keep(Cluster(certificate))
    return cluster, start(3, store=cluster.url, store_ca_file=str(certificate))


def attempt(gateway, name, token=KEY):
    try:
        answer = gateway.modern("crm", token).call(name)
        return "away" if answer.status == 503 else "refused" if answer.result.get("isError") else "ran"
    except (OSError, HTTPException):
        return "dead"
    except AssertionError:
        return "withheld"


def race(replicas, name, count, token=KEY, midway=lambda: None):
    def call(number):
        if number == 40:
            midway()
        return attempt(replicas[number % len(replicas)], name, token)

    with ThreadPoolExecutor(24) as pool:
        return list(pool.map(call, range(count)))


def runs(upstream, name):
    return sum(call["params"]["name"] == name for call in upstream.messages("tools/call"))


def exhaust(replicas, name, token=KEY):
    """Service resumes by itself, and the limit runs out."""
    for replica in replicas:
        eventually(lambda replica=replica: attempt(replica, "free", token) == "ran", 60)
    turns = itertools.cycle(replicas)
    eventually(lambda: "has used the 100" in next(turns).modern("crm", token).call(name).body.decode(), 60)


def test_a_thousand_racing_calls_spend_a_limit_exactly(start, redis, upstream):
    outcomes = race(start(3, store=redis.url), "by_task", 1000)
    assert (outcomes.count("ran"), outcomes.count("refused"), runs(upstream, "by_task")) == (100, 900, 100)


def test_a_cluster_spends_exactly_spreads_tasks_and_outlives_its_primaries(on_cluster, upstream):
    cluster, replicas = on_cluster
    outcomes = race(replicas, "by_agent", 1000)
    assert (outcomes.count("ran"), outcomes.count("refused"), runs(upstream, "by_agent")) == (100, 900, 100)

    tasks = [open_task(replicas[0], LAUNCHER) for _ in range(40)]
    assert all(node.ask("KEYS", "*task-*:records") for node in cluster.primaries())
    task, closed = tasks[0], tasks[20:]
    assert all(close_task(replicas[1], LAUNCHER, it["id"]) == 204 for it in closed)
    [primary] = [node for node in cluster.primaries() if node.ask("KEYS", f"*{task['id'][16:]}*")]
    assert "away" in race(replicas, "by_task", 120, task["token"], primary.kill)
    exhaust(replicas, "by_task", task["token"])
    assert 100 - 24 <= runs(upstream, "by_task") <= 100
    assert [works(replicas[2], it) for it in tasks] == [True] * 20 + [False] * 20
    assert attempt(replicas[0], "by_agent") == "refused"
    assert PASSWORD.encode() not in everything_written(replicas[0])


def test_a_cluster_is_resharded_under_load_with_no_outage_and_nothing_overspent(on_cluster, upstream):
    cluster, replicas = on_cluster
    source, target = cluster.nodes[:2]
    source_id, target_id = (node.ask("CLUSTER", "MYID") for node in (source, target))

    def in_an_early_slot():
        task = open_task(replicas[0], LAUNCHER)
        part = hashlib.sha256(f"task-{task['id'][16:]}".encode()).digest()[0]
        return binascii.crc_hqx(str(part).encode(), 0) % 16384 < MOVED_SLOTS and task

    def call_until_moved(replica):
        outcomes = []
        while not is_moved.wait(0.02):
            outcomes += [attempt(replica, name, task["token"]) for name in ("many", "free")]
        return outcomes

    def holds_the_task(node):
        return bool(node.ask("KEYS", f"*{task['id'][16:]}:records"))

    task, is_moved = eventually(in_an_early_slot, 90), threading.Event()
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call_until_moved, replica) for replica in replicas]
        try:
            eventually(lambda: runs(upstream, "many") > 3)
            move = ["--cluster-from", source_id, "--cluster-to", target_id, "--cluster-slots", str(MOVED_SLOTS)]
            source.ask("--cluster", "reshard", f"127.0.0.1:{source.port}", *move, "--cluster-yes")
            assert holds_the_task(target) and not holds_the_task(source)
            source.ask("CLUSTER", "MIGRATION", "IMPORT", "0", str(MOVED_SLOTS - 1))
            eventually(lambda: holds_the_task(source) and not holds_the_task(target))
            before = runs(upstream, "many")
            eventually(lambda: runs(upstream, "many") > before + 6)
        finally:
            is_moved.set()
    outcomes = [outcome for caller in callers for outcome in caller.result()]
    assert not any("calls are refused" in replica.log() for replica in replicas), [it.log() for it in replicas]
    failed = len(outcomes) - outcomes.count("ran")
    assert failed <= 6, "at most the one call on each replica whose write each move overtook"
    [book] = source.ask("KEYS", f"*{task['id'][16:]}:records").split()
    [counter] = [field for field in source.ask("HKEYS", book).split("\n") if field.startswith("counters/")]
    [[_, spent]] = json.loads(source.ask("HGET", book, counter))["slices"]
    assert spent - failed <= runs(upstream, "many") <= spent


def test_a_cluster_may_grow_and_lose_the_node_that_the_config_names_first(on_cluster):
    cluster, replicas = on_cluster
    tasks = [open_task(replicas[0], LAUNCHER) for _ in range(12)]
    assert all(attempt(replicas[1], "twice", task["token"]) == "ran" for task in tasks)
    first, new = cluster.nodes[0], cluster.add_primary()
    new.ask("CLUSTER", "MIGRATION", "IMPORT", "0", "5460")
    eventually(lambda: new.ask("KEYS", "*:seal") and not first.ask("KEYS", "*:seal") or not first.is_primary())
    assert all(works(replica, task) for replica in replicas for task in tasks)
    first.kill()
    replicas[2].stop()
    replicas[2].start()
    eventually(lambda: all(attempt(replica, "free") == "ran" for replica in replicas))
    for task in tasks:
        assert [attempt(replica, "twice", task["token"]) for replica in replicas] == ["ran", "refused", "refused"]


def test_a_cluster_that_announces_addresses_may_have_one_certificate_for_its_name(tmp_path, keep, start):
    certificate = Certificate(tmp_path, "redis", "DNS:localhost").cert
    options = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1"]
    node = keep(Redis(*options, "--cluster-port", str(unused_port()), secure=certificate))
    node.ask("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
    eventually(lambda: "cluster_state:ok" in node.ask("CLUSTER", "INFO"))
    [gateway] = start(1, store=node.url.replace("127.0.0.1", "localhost"), store_ca_file=str(certificate))
    assert attempt(gateway, "twice") == "ran"
    gateway.stop()
    gateway.configure(store=node.url)
    assert "NotValidForName" in refusal_to(gateway, "serve")


def test_a_link_that_is_only_partly_made_leaves_no_connection_behind(start, redis, keep):
    def ask(command):
        admin.sendall(f"{command}\r\nECHO done\r\n".encode())
        return b"".join(iter(replies.readline, b"done\r\n")).decode()

    def count(name):
        return int(re.search(rf"{name}:(\d+)", ask("INFO"))[1])

    [gateway] = start(1, store=redis.url)
    admin = keep(socket.create_connection(("127.0.0.1", redis.port)))
    replies, usual = admin.makefile("rb"), 1 + 3
    eventually(lambda: count("connected_clients") == usual)
    # One too few, as a scout is connected while a link is made.
    ask(f"CONFIG SET maxclients {usual}\r\nCLIENT KILL USER default")
    eventually(lambda: count("rejected_connections") >= 8)
    ask("CONFIG SET maxclients 100")
    eventually(lambda: attempt(gateway, "free") == "ran")
    eventually(lambda: count("connected_clients") == usual, 10)


def test_a_replica_of_redis_that_is_behind_is_not_taken_for_lost_data(start, redis, keep):
    [gateway] = start(1, store=redis.url)
    follower = keep(redis.follower())
    assert attempt(gateway, "twice") == "ran"
    follower.ask("REPLICAOF", "127.0.0.1", str(unused_port()))
    eventually(lambda: not redis.has_replica())
    assert attempt(gateway, "twice") == "ran"
    gateway.stop()
    part = part_of_the_task(redis)
    follower.ask("CONFIG", "SET", "replica-read-only", "no")
    assert len({it.ask("HGET", f"warden:{{{part}}}:seal", "writes") for it in (redis, follower)}) == 2
    gateway.configure(store=follower.url)
    assert "it is a replica" in refusal_to(gateway, "serve")
    assert follower.ask("HGET", f"warden:{{{part}}}:seal", "id") != "broken"


def test_killing_a_gateway_lets_nothing_extra_through(start, redis, upstream):
    victim, *others = replicas = start(3, store=redis.url)
    assert "dead" in race(replicas, "by_task", 120, midway=victim.process.kill)
    exhaust([*others, victim.start()], "by_task")
    assert 100 - 24 <= runs(upstream, "by_task") <= 100


def test_cutting_the_link_refuses_calls_until_it_is_mended(start, redis, keep, upstream):
    wire = keep(Wire(redis))
    replicas = start(3, store=wire.url)
    assert "away" in race(replicas, "by_task", 120, midway=lambda: setattr(wire, "is_cut", True))
    before = len(upstream.calls)
    assert [attempt(replica, "free") for replica in replicas] == ["away"] * 3 and len(upstream.calls) == before
    assert http("GET", f"{replicas[0].admin_url}/readyz").status == 503
    wire.is_cut = False
    exhaust(replicas, "by_task")
    assert 100 - 24 <= runs(upstream, "by_task") <= 100


def test_spending_and_closing_wait_for_a_replica_of_redis(start, redis, keep, upstream):
    follower = keep(redis.follower())
    [gateway] = start(1, store=redis.url)
    task = open_task(gateway, LAUNCHER)
    assert attempt(gateway, "by_task", task["token"]) == "ran"
    follower.process.send_signal(signal.SIGSTOP)
    assert "no replica acknowledged" in gateway.modern("crm", task["token"]).call("by_task").refusal
    assert close_task(gateway, LAUNCHER, task["id"]) == 503
    follower.process.send_signal(signal.SIGCONT)
    assert attempt(gateway, "by_task") == "ran" and runs(upstream, "by_task") == 2


def test_an_approval_is_not_used_until_a_replica_of_redis_knows(configure, redis, keep, upstream):
    follower, crm = keep(redis.follower()), {"url": upstream.url, "tools": {"free": {"approval": "always"}}}
    gateway = configure(store=redis.url, mcpServers={"crm": crm}, reviewers=reviewers(), hold_wait="50ms").pin().start()
    client = gateway.modern("crm")
    Desk(gateway).answer(held(client.call("free")))
    follower.process.send_signal(signal.SIGSTOP)
    assert "no replica acknowledged" in client.call("free").refusal and not upstream.calls
    follower.process.send_signal(signal.SIGCONT)
    Desk(gateway).answer(held(client.call("free")))
    assert client.call("free").text and len(upstream.calls) == 1


def test_a_primary_can_be_told_to_spend_nothing_while_it_has_no_replica(start, redis, keep, upstream):
    [gateway] = start(1, store=redis.url)
    assert attempt(gateway, "twice") == "ran"
    redis.ask("CONFIG", "SET", "min-replicas-to-write", "1")
    assert attempt(gateway, "twice") != "ran" and runs(upstream, "twice") == 1
    keep(redis.follower())
    eventually(lambda: attempt(gateway, "twice") == "ran")
    assert attempt(gateway, "twice") == "refused"


def test_a_redis_that_keeps_its_data_may_restart(start, keep):
    redis = keep(Redis("--appendonly", "yes"))
    [gateway] = start(1, store=redis.url)
    assert attempt(gateway, "twice") == "ran"
    redis.kill()
    assert attempt(gateway, "free") == "away"
    redis.start()
    eventually(lambda: attempt(gateway, "free") == "ran")
    assert [attempt(gateway, "twice") for _ in range(2)] == ["ran", "refused"]


def accept_loss(gateway):
    accepted = gateway.run("store", "accept-loss", "--yes")
    assert accepted.returncode == 0, accepted.stderr
    return accepted.stdout


def part_of_the_task(redis):
    [book] = redis.ask("KEYS", "*task-*:records").split()
    return int(book.split(":")[1].strip("{}"))


def has_lost_data(replica):
    return "lost data" in replica.modern("crm", KEY).call("free").body.decode()


@pytest.mark.parametrize("loss", ["everything", "the latest"])
def test_a_redis_that_lost_data_is_refused_until_an_operator_accepts_that(start, redis, loss, tmp_path):
    replicas = start(2, store=redis.url)
    assert "nothing was changed" in accept_loss(replicas[0])
    if loss == "the latest":
        redis.ask("SAVE")
    assert [attempt(replicas[0], "twice") for _ in range(3)] == ["ran", "ran", "refused"]
    redis.kill()
    redis.start()
    for replica in replicas:
        eventually(lambda replica=replica: has_lost_data(replica))
        assert attempt(replica, "twice") == "away"
    replicas[1].stop()
    for gateway in (replicas[1], copy_of(replicas[0], tmp_path / "newcomer")):
        assert "warden store accept-loss" in refusal_to(gateway, "serve")
    assert "Restart every replica" in accept_loss(replicas[0])
    assert attempt(replicas[1].start(), "twice") == "ran" and has_lost_data(replicas[0])
    replicas[0].stop()
    replicas[0].start()
    assert [attempt(replicas[0], "twice") for _ in range(2)] == ["ran", "refused"]


@pytest.mark.parametrize("writer", ["is paused", "is stopped", "is killed"])
def test_an_older_copy_is_noticed_though_another_replica_has_written_more_since(start, redis, writer):
    first, second = start(2, store=redis.url)
    assert attempt(first, "by_task") == attempt(second, "by_task") == "ran"
    second.stop()
    redis.ask("SAVE")
    part = part_of_the_task(redis)
    saved = int(redis.ask("HGET", f"warden:{{{part}}}:seal", "writes"))
    assert attempt(first, "twice") == "ran"
    if writer == "is killed":
        eventually(lambda: json.loads((first.folder / "state/store.seal").read_text())["marks"][part][1] > saved)
    how = {"is paused": signal.SIGSTOP, "is stopped": signal.SIGTERM, "is killed": signal.SIGKILL}[writer]
    first.process.send_signal(how)
    if writer != "is paused":
        first.process.wait()
    redis.kill()
    redis.start()
    second.start()
    assert [attempt(second, "by_task") for _ in range(20)] == ["ran"] * 20
    if writer == "is paused":
        first.process.send_signal(signal.SIGCONT)
        eventually(lambda: has_lost_data(first))
    else:
        assert "lost data" in refusal_to(first, "serve")
    assert has_lost_data(second)


def test_a_seal_forgets_its_oldest_writers_without_a_false_alarm(start, redis):
    first, second = start(2, store=redis.url)
    assert attempt(first, "twice") == "ran"
    first.stop()
    seal = f"warden:{{{part_of_the_task(redis)}}}:seal"
    others = (
        "for n = 1, 1030 do redis.call('HSET', KEYS[1], 'by ' .. n, redis.call('HINCRBY', KEYS[1], 'writes', 1)) end"
    )
    redis.ask("EVAL", others, "1", seal)
    before = int(redis.ask("HLEN", seal))
    assert attempt(second, "twice") == "ran"
    assert redis.ask("HGET", seal, "forgotten") and int(redis.ask("HLEN", seal)) == before + 1
    assert attempt(first.start(), "twice") == "refused"


def test_setting_or_removing_the_store_drops_and_revives_nothing_silently(configure, settings, redis):
    gateway = configure(store=None, **settings).pin().start()
    task = open_task(gateway, LAUNCHER)
    assert [attempt(gateway, "twice") for _ in range(3)] == ["ran", "ran", "refused"]
    gateway.configure(store=redis.url)
    assert "stop the gateway first" in refusal_to(gateway, "store", "accept-loss", "--yes")
    gateway.stop()
    refusal = refusal_to(gateway, "serve")
    assert "spent limits" in refusal and "warden store accept-loss" in refusal
    assert "--yes" in refusal_to(gateway, "store", "accept-loss")
    gateway.configure(store=None)
    assert "nothing was changed" in accept_loss(gateway)
    assert attempt(gateway.start(), "twice") == "refused" and works(gateway, task)
    gateway.stop()

    gateway.configure(store=redis.url)
    assert "Erased" in accept_loss(gateway)
    assert attempt(gateway.start(), "twice") == "ran" and not works(gateway, task)
    gateway.stop()
    gateway.configure(store=None)
    assert "Set `store` again" in refusal_to(gateway, "serve")
    assert "has left Redis" in accept_loss(gateway)
    assert attempt(gateway.start(), "twice") == "ran" and not works(gateway, task)


def test_labels_alone_keep_a_gateway_from_starting_on_redis(configure, upstream, redis):
    notes = {"url": upstream.url, "memory": {"write": ["twice"], "read": ["free"]}}
    gateway = configure(store=None, mcpServers={"crm": notes}, agents={"coder": CODER}).pin().start()
    task = open_task(gateway, LAUNCHER)
    assert attempt(gateway, "free", task["token"]) == "ran" and close_task(gateway, LAUNCHER, task["id"]) == 204
    gateway.stop()
    gateway.configure(store=redis.url)
    assert "labels and quarantines" in refusal_to(gateway, "serve")
    assert "labels and quarantines" in accept_loss(gateway)
    assert attempt(gateway.start(), "free") == "ran"


def test_a_suspension_ends_no_task_until_its_flag_would_outlast_a_failover(start, redis, keep):
    follower = keep(redis.follower())
    [gateway] = start(1, store=redis.url, suspend_after=2)
    assert attempt(gateway, "free") == "ran"
    [book] = redis.ask("KEYS", "*task-*:records").split()
    birth, client = redis.ask("HGET", book, "birth"), gateway.modern("crm", KEY)
    follower.process.send_signal(signal.SIGSTOP)
    numbers = itertools.count()
    eventually(lambda: client.call(f"guess_{next(numbers)}").body and "cannot store the suspension" in gateway.log())
    assert redis.ask("HGET", book, "birth") == birth
    follower.process.send_signal(signal.SIGCONT)
    assert "suspended" in client.call("free").refusal


def test_a_fall_in_trust_whose_write_was_lost_is_counted_again(start, redis, keep, tmp_path, cleanup):
    def moves(replica):
        answer = Desk(replica).request("GET", "agents?agent=coder")
        return answer.status == 200 and len(json.loads(answer.body)[0]["moves"])

    wire = keep(Wire(redis))
    [first] = start(1, store=wire.url)
    second = copy_of(first, tmp_path / "second", store=redis.url)
    cleanup.callback(second.start().stop)
    wire.cut_at = b"standings/"
    assert first.modern("crm", KEY).call("guess_1").error
    eventually(lambda: wire.is_cut)
    assert second.modern("crm", KEY).call("guess_2").error
    eventually(lambda: redis.ask("KEYS", "*standings:records"))
    wire.is_cut = False
    eventually(lambda: moves(first) == moves(second) == 2)


def test_a_redis_or_a_replica_that_is_unfit_refuses_the_start(tmp_path, configure, settings, redis, keep, cleanup):
    def refusal(gateway, **changes):
        gateway.configure(**changes)
        return " ".join(refusal_to(gateway, "serve").replace("│", "").split())

    (tmp_path / "first").mkdir(), (tmp_path / "apart").mkdir()
    first = configure(tmp_path / "first", store=redis.url, **settings).pin().start()
    assert "other keys" in refusal(configure(tmp_path / "apart", store=redis.url, **settings).pin())
    copy, certificate = copy_of(first, tmp_path / "copy"), Certificate(tmp_path, "redis").cert
    secure = keep(Redis(secure=certificate))
    assert "noeviction" in refusal(
        copy, store=keep(Redis("--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")).url
    )
    assert "it is a replica" in refusal(copy, store=keep(redis.follower()).url)
    assert "store_allow_plain" in refusal(copy, store="redis://redis.invalid")
    assert "hunter2" not in (said := refusal(copy, store="http://:hunter2@127.0.0.1")) and "not a Redis URL" in said
    assert "UnknownIssuer" in refusal(copy, store=secure.url)
    assert "WRONGPASS" in refusal(copy, store=secure.url.replace("marks", "x"), store_ca_file=str(certificate))
    copy.configure(store=f"{secure.url}/2")
    cleanup.callback(copy.stop)
    assert attempt(copy.start(), "free") == "ran" and secure.ask("INFO", "keyspace").split()[2].startswith("db2:")
