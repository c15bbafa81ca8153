"""Gateways before a real Vault, which issues logins to a real PostgreSQL."""

import threading

import pytest

from support.certificate import Certificate
from support.client import http
from support.launcher import new_agent, open_task
from support.server import ToolServer
from support.vault import Vault, running_database

CODER = new_agent()
USER, PASSWORD = (f"${{lease:database/creds/reader#{field}}}" for field in ("username", "password"))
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


def new_task(gateway, credential=CODER["launcher_key"]):
    return open_task(gateway, credential)


def login_of(gateway, server, task, era="modern"):
    """What reached the server with a call in this task."""
    assert getattr(gateway, era)("orders", task["token"]).call("echo").text
    headers = [it.headers for it in server.received if it.message.get("method") == "tools/call"][-1]
    return headers["x-user"], headers["authorization"].removeprefix("Bearer ")
