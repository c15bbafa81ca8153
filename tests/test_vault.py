"""Secrets and leases from a real Vault, which issues logins to a real PostgreSQL."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.certificate import Certificate
from support.client import LEGACY, MODERN, http
from support.gateway import eventually, new_key, unused_port
from support.launcher import close_task, new_agent, open_task
from support.lifecycle import crash_and_restart, everything_written, refusal_to
from support.manual import block
from support.office import Agent, Office
from support.probe import Probe, probe_server
from support.redis import Redis
from support.replicas import copy_of
from support.review import unpadded
from support.server import ToolServer
from support.vault import Vault, running_database

CODER = new_agent()
USER, PASSWORD = (f"${{lease:database/creds/reader#{field}}}" for field in ("username", "password"))
LIFE = ("leased", "revoked")
HEADERS = {"X-User": USER, "Authorization": f"Bearer {PASSWORD}"}


@pytest.fixture(scope="module")
def database():
    with running_database() as database:
        yield database


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("certificate"), "vault")


@pytest.fixture(scope="module")
def shared_vault(tmp_path_factory, database, certificate):
    vault = Vault(tmp_path_factory.mktemp("vault"), certificate.cert, certificate.key)
    try:
        vault.manage(database)
        yield vault
    finally:
        vault.close()


@pytest.fixture
def vault(shared_vault):
    shared_vault.issue_logins()
    return shared_vault


@pytest.fixture
def prepare(configure, vault):
    def make(servers, **config):
        defaults = {"vault": vault.approle(), "agents": {"coder": CODER}, "stages": {"interrogation": "disabled"}}
        return configure(mcpServers=servers, **(defaults | config))

    return make


@pytest.fixture
def server(host):
    return host(ToolServer())


@pytest.fixture
def leasing(prepare, server):
    return lambda **config: prepare({"orders": {"url": server.url, "headers": HEADERS}}, **config).pin().start()


class Relay(ToolServer):
    """Stands before Vault, to watch what is sent and to keep requests for leases waiting."""

    def __init__(self, vault):
        super().__init__()
        self.vault, self.paths, self.is_open = vault, [], threading.Event()
        self.settings = vault.approle() | {"url": self.url.removesuffix("/mcp")}
        # By path, the statuses to answer with before Vault is asked.
        self.hiccups = {}
        self.is_open.set()

    def handle(self, connection, received):
        self.paths.append(path := "/".join(connection.path.split("/")[2:5]))
        if self.hiccups.get(path):
            return connection.whole(self.hiccups[path].pop())
        if path == "database/creds/reader":
            self.is_open.wait(30)
        token = received.headers["x-vault-token"]
        answer = http(received.verb, self.vault.url + connection.path, token, received.body or None)
        connection.whole(answer.status, answer.body)

    def asked(self):
        return self.paths.count("database/creds/reader")


@pytest.fixture
def relayed(leasing, host, vault):
    relay = host(Relay(vault))
    gateway = leasing(vault=relay.settings)
    relay.paths.clear()
    return gateway, relay


def events(gateway):
    return [(it["task"], it["server"], it["event"]) for it in gateway.receipts("lease")]


def new_task(gateway, credential=CODER["launcher_key"]):
    return open_task(gateway, credential)


def login_of(gateway, server, task, era="modern"):
    """What reached the server with a call in this task."""
    assert getattr(gateway, era)("orders", task["token"]).call("echo").text
    headers = [it.headers for it in server.received if it.message.get("method") == "tools/call"][-1]
    return headers["x-user"], headers["authorization"].removeprefix("Bearer ")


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


def test_vault_is_reached_over_tls_only_if_its_certificate_is_trusted(prepare, server, vault, database, certificate):
    settings = vault.approle() | {"url": vault.secure_url}
    gateway = prepare({"orders": {"url": server.url, "headers": HEADERS}}, vault=settings)
    assert "`vault.ca_file`" in refusal_to(gateway, "pin", "--yes")
    gateway.configure(vault=settings | {"ca_file": str(certificate.cert)})
    task = new_task(gateway.pin().start())
    login = login_of(gateway, server, task)
    assert database.accepts(*login)
    close_task(gateway, CODER["launcher_key"], task["id"])
    eventually(lambda: not database.accepts(*login))


def test_every_request_names_the_namespace(leasing, host, server, vault):
    """The free edition of Vault has no namespaces, so this can only watch what is sent."""
    relay = host(Relay(vault))
    gateway = leasing(vault=relay.settings | {"namespace": "teams/orders"})
    login_of(gateway, server, new_task(gateway))
    gateway.stop()
    assert set(relay.paths) == {"auth/approle/login", "database/creds/reader", "sys/leases/revoke"}
    assert {it.headers["x-vault-namespace"] for it in relay.received} == {"teams/orders"}


def test_secrets_come_from_vault_and_follow_it(prepare, server, vault, tmp_path):
    def store():
        secrets = {name: new_key() for name in ("agent", "admin", "header", "env")}
        vault.write("secret/data/warden", data=secrets)
        return secrets

    def check(secrets):
        eventually(lambda: gateway.modern("orders", secrets["agent"]).call("echo").status == 200)
        assert server.received[-1].headers["x-key"] == secrets["header"]
        assert Probe(gateway.modern("local", secrets["agent"])).describe()["env"]["KEY"] == secrets["env"]
        assert gateway.run("agents").stdout == " 705  standard   coder\n"

    old, at = store(), "${{vault:secret/data/warden#{}}}".format
    (tmp_path / "token").write_text(vault.token())
    gateway = prepare(
        {
            "orders": {"url": server.url, "headers": {"X-Key": at("header")}},
            "local": probe_server(tmp_path, env={"KEY": at("env")}),
        },
        agents={"coder": {"api_key": at("agent"), "tools": ["*"]}},
        admin_key=at("admin"),
        vault={"url": vault.url, "token_file": "token", "refresh": "1s"},
    )
    gateway.pin().start()
    check(old)
    check(new := store())
    assert gateway.modern("orders", old["agent"]).call("echo").status == 401
    with vault.sealed():
        eventually(lambda: "stay as they were" in gateway.log())
        assert gateway.modern("orders", new["agent"]).call("echo").text
    told = gateway.log() + json.dumps(gateway.receipts())
    assert not any(secret in told for secret in [*old.values(), *new.values()])


def test_a_new_token_file_takes_over_from_a_revoked_one(leasing, server, vault, database, tmp_path):
    (tmp_path / "token").write_text(token := vault.token())
    gateway = leasing(vault={"url": vault.url, "token_file": "token"})
    task = new_task(gateway)
    first = login_of(gateway, server, task)
    vault.write("auth/token/revoke", token=token)
    assert "Vault refused Warden's sign-in" in gateway.modern("orders", new_task(gateway)["token"]).call("echo").refusal
    (tmp_path / "token").write_text(vault.token())
    eventually(lambda: not gateway.modern("orders", task["token"]).call("echo").result.get("isError"))
    second = login_of(gateway, server, task)
    assert second != first and database.accepts(*second)


def test_a_secret_id_that_is_refused_does_not_get_its_role_locked_out(leasing, server, vault, database, tmp_path):
    settings, role = vault.approle(), vault.latest_role
    (tmp_path / "id").write_text(old := settings["approle"].pop("secret_id"))
    settings["approle"]["secret_id_file"] = "id"
    gateway = leasing(vault=settings)
    login_of(gateway, server, new_task(gateway))
    vault.write(f"{role}/secret-id/destroy", secret_id=old)
    vault.write("sys/leases/revoke-prefix/auth/approle/login", sync=True)
    for _ in range(8):
        assert "refused Warden's sign-in" in gateway.modern("orders", new_task(gateway)["token"]).call("echo").refusal
    (tmp_path / "id").write_text(vault.write(f"{role}/secret-id")["data"]["secret_id"])
    task = new_task(gateway)
    eventually(lambda: not gateway.modern("orders", task["token"]).call("echo").result.get("isError"))
    assert database.accepts(*login_of(gateway, server, task))


def test_a_standby_that_is_behind_or_a_failed_renewal_costs_no_sign_in(leasing, host, server, vault):
    relay = host(Relay(vault))
    gateway = leasing(vault=vault.approle(token_ttl="8s") | {"url": relay.settings["url"]})
    relay.hiccups = {"database/creds/reader": [412, 412], "auth/token/renew-self": [500]}
    task = new_task(gateway)
    first = login_of(gateway, server, task)
    relay.paths.clear()
    eventually(lambda: relay.paths.count("auth/token/renew-self") >= 2)
    assert "auth/approle/login" not in relay.paths and login_of(gateway, server, task) == first
    gateway.stop()
    relay.hiccups = {"auth/approle/login": [429]}
    assert "quota" in refusal_to(gateway, "pin", "--yes")


def test_a_reload_that_fails_leaves_the_way_to_vault_as_it_was(leasing, server, vault, certificate, tmp_path):
    vault.write("secret/data/warden", data={"admin": new_key()})
    for name in "first", "second":
        (tmp_path / name).write_text(vault.token())
    good = {"url": vault.secure_url, "ca_file": str(certificate.cert), "token_file": "first"}
    gateway = leasing(vault=good, admin_key="${vault:secret/data/warden#admin}")
    task = new_task(gateway)
    login = login_of(gateway, server, task)
    for cause, changes in {
        "vault.ca_file": {"vault": good | {"ca_file": str(Certificate(tmp_path, "other").cert)}},
        "absent.cedar": {"vault": good | {"token_file": "second"}, "policies": ["absent.cedar"]},
    }.items():
        gateway.configure(**changes)
        eventually(lambda cause=cause: cause in gateway.log())
        assert login_of(gateway, server, new_task(gateway)) != login == login_of(gateway, server, task)


class Cluster(ToolServer):
    """Stands in for Kubernetes' TokenReview API, and knows one service account."""

    NAME, UID = "system:serviceaccount:tools:warden", "6f1c3a52-0000-4000-8000-000000000001"
    CLAIMS = {"sub": NAME, "aud": ["vault"], "kubernetes.io": {"namespace": "tools"}}
    CLAIMS["kubernetes.io"]["serviceaccount"] = {"name": "warden", "uid": UID}
    UNSIGNED = ".".join(unpadded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, CLAIMS))
    TOKEN = f"{UNSIGNED}.{unpadded(b'known')}"

    def handle(self, connection, received):
        is_known = received.message["spec"]["token"] == self.TOKEN
        status = {"authenticated": is_known, "user": {"username": self.NAME, "uid": self.UID}, "audiences": ["vault"]}
        connection.whole(201, {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status})


def test_a_pod_signs_in_with_its_service_account(leasing, host, server, vault, database, tmp_path):
    vault.write("sys/auth/cluster", type="kubernetes")
    cluster = host(Cluster()).url.removesuffix("/mcp")
    vault.write("auth/cluster/config", kubernetes_host=cluster, disable_local_ca_jwt=True)
    account = {"bound_service_account_names": "warden", "bound_service_account_namespaces": "tools"}
    vault.write("auth/cluster/role/warden", token_policies="warden", audience="vault", **account)
    (tmp_path / "jwt").write_text(Cluster.TOKEN)
    gateway = leasing(
        vault={"url": vault.url, "kubernetes": {"role": "warden", "mount": "cluster", "token_file": "jwt"}}
    )
    assert database.accepts(*login_of(gateway, server, new_task(gateway)))
    gateway.stop()
    (tmp_path / "jwt").write_text(f"{Cluster.UNSIGNED}.{unpadded(b'other')}")
    assert "Vault refused Warden's sign-in" in refusal_to(gateway, "pin", "--yes")


def test_the_manuals_config_reads_its_secrets(configure, vault, tmp_path):
    vault.write("secret/data/warden", data={"crm_token": new_key(), "launcher_key": "short"})
    approle = vault.approle()["approle"]
    (tmp_path / "id").write_text(approle["secret_id"])
    gateway = configure(env={"ROLE_ID": approle["role_id"]})
    text = block("vault.md", "yaml").replace("https://vault.example.com:8200", vault.url)
    (tmp_path / "warden.yaml").write_text(text.replace("/run/secrets/vault-secret-id", "id"))
    assert "16 characters" in refusal_to(gateway, "policy", "check")
    vault.write("secret/data/warden", data={"crm_token": new_key(), "launcher_key": new_key()})
    assert "warden pin" in refusal_to(gateway, "policy", "check")


def test_mistakes_are_explained(prepare, server, vault, tmp_path):
    vault.write("secret/data/warden", data={"token": (token := new_key())})
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/token").write_text(vault.token())
    good = {"url": vault.url, "token_file": "keys/token"}
    for value, changes, explanation in [
        ("${vault:secret/data/warden#tokn}", {}, "did you mean `token`?"),
        ("${vault:secret/warden#token}", {}, "`MOUNT/data/NAME`"),
        ("${vault:secret/data/warden}", {}, "${vault:PATH#FIELD}"),
        ("${vault:database/creds/reader#password}", {}, "write `${lease:…}`"),
        ("${lease:secret/data/warden#token}", {}, "read it with `${vault:…}`"),
        ("${lease:database/creds/reader#pass}", {}, "it has: password, username"),
        (PASSWORD, {"vault": None}, "no `vault` to read from"),
        (PASSWORD, {"admin_key": PASSWORD}, "only in a server's `headers` or `env`"),
        (PASSWORD, {"vault": {"url": vault.url}}, "one way to sign in"),
        (PASSWORD, {"vault": good | {"token_file": "${vault:secret/data/warden#token}"}}, "cannot itself use Vault"),
        (PASSWORD, {"vault": good | {"url": f"http://127.0.0.1:{unused_port()}"}}, "Vault cannot be reached"),
    ]:
        gateway = prepare({"orders": {"url": server.url, "headers": {"X-Key": value}}}, **({"vault": good} | changes))
        refusal = refusal_to(gateway, "pin", "--yes")
        assert explanation in refusal and token not in refusal
    assert vault.leases() == []
    gateway = prepare({"local": probe_server(tmp_path, sandbox={"read": ["keys"]})}, vault=good)
    assert "keys/token" in refusal_to(gateway, "pin", "--yes")
