"""What leaves for a collector and what never does, and collectors that are slow, away or behind TLS."""

import secrets
import sys
from pathlib import Path

import pytest

from support.certificate import Certificate
from support.gateway import eventually, new_key, unused_port
from support.lifecycle import refusal_to, reload
from support.metrics import scrape, total
from support.otlp import PROTOCOLS, SIGNALS, Receiver, attributes, exporting_to
from support.server import ToolServer

# It prints its arguments, and then tries to connect to the port that they name, or exits.
TELLTALE = """
import json, socket, sys
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        info = {"name": "telltale", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        answer = {"result": {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}}
    elif method == "tools/call":
        print(params["arguments"], file=sys.stderr, flush=True)
        if port := params["arguments"].get("port"):
            socket.create_connection(("127.0.0.1", port))
        if params["arguments"].get("exit"):
            sys.exit(1)
        answer = {"error": {"code": 424242, "message": json.dumps(params["arguments"])}}
    else:
        answer = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def receiver(host):
    return host(Receiver())


@pytest.fixture
def crm(host):
    return {"crm": {"url": host(ToolServer()).url}}


def telltale(folder):
    (folder / "telltale").mkdir()
    (folder / "telltale/server.py").write_text(TELLTALE)
    return {"command": sys.executable, "args": [str(folder / "telltale/server.py")]}


def exporters(gateway):
    threads = Path(f"/proc/{gateway.process.pid}/task").glob("*/comm")
    return [name for name in map(Path.read_text, threads) if name.startswith(("OpenTelemetry", "otlp", "reqwest"))]


def test_no_secret_argument_result_or_clients_text_is_exported(serve, host, receiver, tmp_path):
    planted = {name: new_key() for name in ["header", "path", "argument", "tool", "method", "id", "uri", "state"]}
    server, port = host(ToolServer()), host(ToolServer()).server_port
    servers = {
        "crm": {"url": f"{server.url}?key={planted['path']}", "headers": {"X-Key": planted["header"]}},
        "local": telltale(tmp_path),
    }
    gateway = serve(env=exporting_to(receiver.endpoints["http/protobuf"]), mcpServers=servers)
    crm, local, argument = gateway.modern("crm"), gateway.modern("local"), planted["argument"]
    crm.headers |= {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": f"a={planted['state']}"}

    assert argument in crm.request("tools/call", {"name": "echo", "arguments": {"text": argument}}, planted["id"]).text
    assert crm.call("echo", {"text": [argument]}).refusal
    assert crm.call(planted["tool"]).error
    assert crm.request(planted["method"]).error
    assert crm.request("resources/read", {"uri": f"note:{planted['uri']}"}).error
    assert argument in local.call("run", {"text": argument}).error["message"]
    assert local.call("run", {"port": port}).result["isError"]
    assert gateway.legacy("local").call("run", {"exit": argument}).result["isError"]
    # The log on this machine does quote them.
    eventually(lambda: argument in gateway.log() and f"127.0.0.1:{port}" in gateway.log())
    scraped = scrape(gateway)
    gateway.stop()

    said = [record.body.string_value for record in receiver.items("logs")]
    assert any(line.startswith("lost the server") for line in said)
    assert any(attributes(record).get("warden.attempt") == "connect" for record in receiver.items("logs"))
    assert {"tools/call echo", "tools/call run", "tools/call", "_OTHER"} <= {it.name for it in receiver.items("traces")}
    assert "warden.sandbox.violations" in {metric.name for metric in receiver.items("metrics")}
    everything = b"".join(export.body for export in receiver.exports) + scraped.encode()
    for name, value in {**planted, "key": gateway.key, "target": f"127.0.0.1:{port}"}.items():
        assert value.encode() not in everything, name


def test_a_secret_in_a_line_of_the_log_is_masked(serve, crm, receiver):
    secret = f"s{secrets.token_hex(8)}"
    crm["crm"]["headers"] = {"X-Key": secret}
    gateway = serve(env=exporting_to(receiver.endpoints["http/protobuf"]), mcpServers=crm)
    # A warning names a server that has no pin.
    reload(gateway, lambda: gateway.configure(mcpServers={**crm, secret: crm["crm"]}))
    gateway.stop()
    [warning] = [record.body.string_value for record in receiver.items("logs") if record.severity_text == "WARN"]
    assert "`[masked]` is not pinned" in warning and secret not in gateway.log()


@pytest.mark.parametrize(
    "env",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "true"},
        {f"OTEL_{signal.upper()}_EXPORTER": "none" for signal in SIGNALS},
    ],
    ids=["no endpoint", "disabled", "no exporter"],
)
def test_unless_it_is_asked_to_export_a_gateway_has_no_exporter(serve, crm, receiver, env):
    gateway = serve(env=exporting_to(receiver.endpoints["http/protobuf"]) | env, mcpServers=crm)
    assert gateway.modern("crm").call("echo").text
    assert total(gateway, "warden_decisions_total") == 1
    assert exporters(gateway) == []
    gateway.stop()
    assert receiver.exports == []


def test_a_signals_own_endpoint_exports_it_alone_and_stopping_sends_what_waits(serve, crm, receiver):
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.endpoints['http/protobuf']}/v1/traces"}
    gateway = serve(env=env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}, mcpServers=crm)
    assert gateway.modern("crm").call("echo").text
    assert exporters(gateway) and receiver.exports == []
    gateway.stop()
    assert {export.signal for export in receiver.exports} == {"traces"}
    assert attributes(receiver.groups("traces")[0].resource)["service.name"] == "warden"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_calls_and_stopping_do_not_wait_for_a_collector_that_never_answers(serve, crm, receiver, protocol):
    receiver.is_answering.clear()
    limits = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_MAX_QUEUE_SIZE": "16"}
    gateway = serve(env=exporting_to(receiver.endpoints[protocol], protocol, **limits), mcpServers=crm)
    assert gateway.modern("crm").call("echo").text
    eventually(lambda: {export.signal for export in receiver.exports} == set(SIGNALS))
    assert all(gateway.modern("crm").call("echo").text for _ in range(10))
    assert total(gateway, "otel_sdk_processor_span_processed_total", error_type="queue_full") >= 80 - 16
    gateway.stop()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_a_missing_collector_loses_is_counted_and_logged_once(serve, crm, protocol):
    env = exporting_to(f"http://127.0.0.1:{unused_port()}", protocol, OTEL_EXPORTER_OTLP_TIMEOUT="100")
    gateway = serve(env=env, mcpServers=crm)
    for spans in (8, 16):
        assert gateway.modern("crm").call("echo").text
        eventually(lambda n=spans: total(gateway, "warden_telemetry_undelivered_total", warden_signal="traces") == n)
    assert gateway.log().count("the collector is not taking traces") == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_behind_mutual_tls_gets_its_headers_only_if_it_is_trusted(configure, crm, host, tmp_path, protocol):
    theirs, ours, key = Certificate(tmp_path, "collector"), Certificate(tmp_path, "gateway"), new_key()
    receiver = host(Receiver((theirs, ours)))
    options = {"CLIENT_CERTIFICATE": ours.cert, "CLIENT_KEY": ours.key, "HEADERS": f"x-key={key}", "TIMEOUT": 1000}
    options = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in options.items()}
    gateway = configure(env=exporting_to(receiver.endpoints[protocol], protocol, **options), mcpServers=crm)
    gateway.pin().start()
    eventually(lambda: total(gateway, "warden_telemetry_undelivered_total"))
    gateway.stop()
    assert receiver.exports == []

    gateway.env["OTEL_EXPORTER_OTLP_CERTIFICATE"] = str(theirs.cert)
    gateway.start()
    assert eventually(lambda: receiver.exports)[0].headers["x-key"] == key
    assert key not in gateway.log()


def test_a_wrong_variable_stops_the_start_and_is_named_but_not_quoted(configure, crm, receiver):
    gateway = configure(env=exporting_to(receiver.endpoints["http/protobuf"]), mcpServers=crm).pin()
    good = gateway.env
    for name in ["ENDPOINT", "PROTOCOL", "LOGS_PROTOCOL", "TIMEOUT", "CERTIFICATE"]:
        gateway.env = good | {f"OTEL_EXPORTER_OTLP_{name}": "mistaken"}
        refusal = refusal_to(gateway, "serve")
        assert f"OTEL_EXPORTER_OTLP_{name}" in refusal and "mistaken" not in refusal
    gateway.env = good | {"OTEL_TRACES_EXPORTER": "zipkin"}
    assert "OTEL_TRACES_EXPORTER must be `otlp` or `none`" in refusal_to(gateway, "serve")
