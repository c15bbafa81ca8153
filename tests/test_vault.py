"""Signing in to Vault, and reading the gateway's own secrets from it."""

import json

from support.certificate import Certificate
from support.gateway import eventually, new_key, unused_port
from support.launcher import close_task
from support.lifecycle import refusal_to
from support.manual import block
from support.probe import Probe, probe_server
from support.review import unpadded
from support.server import ToolServer
from support.vault_fixtures import CODER, HEADERS, PASSWORD, Relay, login_of, new_task

pytest_plugins = ["support.vault_fixtures"]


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
