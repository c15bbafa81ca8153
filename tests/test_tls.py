"""TLS on the listener and towards servers, and certificates that change while Warden runs."""

import json
import ssl
from http.client import HTTPException, HTTPSConnection

import pytest

from support.certificate import Certificate
from support.client import http
from support.gateway import eventually
from support.server import ToolServer

CALL = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "crm__echo"}})


class SecureServer(ToolServer):
    def __init__(self, certificate):
        self.present(certificate)
        super().__init__()
        self.url = self.url.replace("http:", "https:")

    def present(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.cert, certificate.key)
        self.context = context

    def get_request(self):
        connection, address = super().get_request()
        return self.context.wrap_socket(connection, server_side=True), address


@pytest.fixture
def first(tmp_path):
    return Certificate(tmp_path, "first")


@pytest.fixture
def second(tmp_path):
    return Certificate(tmp_path, "second")


@pytest.fixture
def gateway(serve, host, first, tmp_path):
    (tmp_path / "cert.pem").write_bytes(first.cert.read_bytes())
    (tmp_path / "key.pem").write_bytes(first.key.read_bytes())
    url, tls = host(ToolServer()).url, {"cert_file": "cert.pem", "key_file": "key.pem"}
    issuer = {"issuer": url, "audience": "warden", "agents": {"app": "coder"}}
    return serve(mcpServers={"crm": {"url": url}}, tls=tls, jwt=[issuer])


def connect(gateway, trusted):
    """None if the gateway presents another certificate."""
    connection = HTTPSConnection(gateway.config["listen"], context=ssl.create_default_context(cafile=trusted.cert))
    try:
        connection.connect()
    except ssl.SSLCertVerificationError:
        return None
    connection.auto_open = False
    return connection


def calls_a_tool(gateway, connection):
    headers = {"Authorization": f"Bearer {gateway.key}", "Content-Type": "application/json"}
    connection.request("POST", "/mcp", CALL, headers)
    return json.load(connection.getresponse())["result"]["content"][0]["text"] == "null"


def test_the_listener_speaks_only_https(gateway, first):
    with pytest.raises((HTTPException, OSError)):
        http("GET", gateway.endpoint())
    connection = connect(gateway, first)
    assert calls_a_tool(gateway, connection)
    connection.request("GET", "/mcp")
    challenge = connection.getresponse().headers["www-authenticate"]
    assert f'resource_metadata="https://{gateway.config["listen"]}/' in challenge


def test_a_certificate_is_replaced_one_file_at_a_time_and_no_connection_drops(gateway, first, second):
    old = connect(gateway, first)
    (gateway.folder / "cert.pem").write_bytes(second.cert.read_bytes())
    eventually(lambda: "the reload failed" in gateway.log())
    assert calls_a_tool(gateway, connect(gateway, first))
    (gateway.folder / "key.pem").write_bytes(second.key.read_bytes())
    assert calls_a_tool(gateway, eventually(lambda: connect(gateway, second)))
    assert connect(gateway, first) is None
    assert calls_a_tool(gateway, old)


def test_a_key_that_is_not_the_certificates_stops_the_start(configure, host, first, second):
    gateway = configure(mcpServers={"crm": {"url": host(ToolServer()).url}}).pin()
    gateway.configure(tls={"cert_file": first.cert.name, "key_file": second.key.name})
    finished = gateway.run("serve")
    assert finished.returncode != 0 and "key" in finished.stderr


def test_a_server_is_trusted_only_by_its_ca_file(configure, host, first):
    server = host(SecureServer(first))
    gateway = configure(mcpServers={"crm": {"url": server.url}})
    refused = gateway.run("pin", "--yes")
    assert refused.returncode != 0 and "certificate" in refused.stderr
    assert server.received == []
    gateway.configure(mcpServers={"crm": {"url": server.url, "ca_file": first.cert.name}})
    assert gateway.pin().start().modern("crm").call("echo").text == "{}"


def test_a_changed_ca_file_takes_effect(configure, host, first, second, tmp_path):
    server = host(SecureServer(first))
    (tmp_path / "ca.pem").write_bytes(first.cert.read_bytes())
    gateway = configure(mcpServers={"crm": {"url": server.url, "ca_file": "ca.pem"}}).pin()
    server.present(second)
    client = gateway.start().modern("crm")
    assert "certificate" in client.call("echo").result["content"][0]["text"]
    (tmp_path / "ca.pem").write_bytes(second.cert.read_bytes())
    eventually(lambda: not client.call("echo").result.get("isError"))
