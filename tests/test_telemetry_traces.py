"""Spans as a real collector passes them on, and the trace context that servers and clients are given."""

import json
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import pairwise

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from support.gateway import eventually, new_key
from support.lifecycle import serving
from support.manual import block
from support.otlp import PROTOCOLS, Collector, Receiver, attributes, exporting_to
from support.puppet import HOLD, Puppet
from support.review import Desk, reviewers
from support.rig import KINDS, Rig, only
from support.server import ECHO, ToolServer, tool

pytest_plugins = ["support.rig_fixtures"]

STAGES = ["admittance", "interrogation", "classification", "rules"]


class Parent:
    def __init__(self, flags="01"):
        self.trace, self.span = secrets.token_hex(16), secrets.token_hex(8)
        self.text = f"00-{self.trace}-{self.span}-{flags}"
        self.meta = {"traceparent": self.text}


@pytest.fixture(scope="module")
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def collector(receiver):
    with closing(Collector(receiver)) as collector:
        yield collector


@pytest.fixture(scope="module")
def rigs(tmp_path_factory, collector):
    with ExitStack() as stack:
        tools = [ECHO, HOLD, tool("refund")]
        servers = {name: stack.enter_context(closing(Puppet(*kind, tools))) for name, kind in KINDS.items()}
        settings = {name: it.settings() | {"tools": {"refund": {"approval": "always"}}} for name, it in servers.items()}
        folder, env = tmp_path_factory.mktemp("traced"), exporting_to(collector.endpoints["grpc"], "grpc")
        env |= {"OTEL_METRICS_EXPORTER": "none"}
        gateway = stack.enter_context(serving(folder, env, mcpServers=settings, reviewers=reviewers()))
        yield {name: Rig(gateway, name, server) for name, server in servers.items()}


def by_name(spans):
    """The request's own span is `server`, and the one for its forwarding is `client`."""
    names = {Span.SPAN_KIND_SERVER: "server", Span.SPAN_KIND_CLIENT: "client"}
    named = {names.get(span.kind, span.name): span for span in spans}
    assert len(named) == len(spans)
    return named


def last_call(server):
    return server.heard("tools/call")[-1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_takes_all_three_signals(serve, host, collector, receiver, protocol):
    name = new_key()
    env = exporting_to(collector.endpoints[protocol], protocol, OTEL_SERVICE_NAME=name)
    env |= {"OTEL_RESOURCE_ATTRIBUTES": "team=plat%66orm", "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    gateway = serve(env=env, mcpServers={"crm": {"url": host(ToolServer()).url}})
    assert gateway.modern("crm").call("echo").text

    for signal, expected in {
        "traces": "tools/call echo",
        "metrics": "mcp.server.operation.duration",
        "logs": "Warden is serving",
    }.items():
        groups = eventually(
            lambda s=signal, e=expected: [g for g in receiver.groups(s) if name in str(g) and e in str(g)]
        )
        assert attributes(groups[0].resource).items() >= {"service.name": name, "team": "platform"}.items()


def test_a_call_has_a_span_for_each_stage_between_its_clients_and_its_servers(rig, client, receiver):
    parent = Parent()
    assert client.call("echo", _meta=parent.meta).text
    spans, receipt = by_name(receiver.trace(parent.trace)), rig.last_decision()
    served, sent = spans.pop("server"), spans["client"]

    assert set(spans) == {*STAGES, "receipt", "client", "perception"}
    drawn = re.findall(r"─ (\S+)", block("telemetry.md", "text"))
    assert sorted(drawn) == sorted(span.name.split()[0] for span in spans.values())
    assert (served.parent_span_id.hex(), receipt["trace_id"]) == (parent.span, parent.trace)
    assert {span.parent_span_id for span in spans.values()} == {served.span_id}
    assert all(span.start_time_unix_nano < span.end_time_unix_nano for span in spans.values())
    for earlier, later in pairwise(spans[stage] for stage in STAGES):
        assert earlier.end_time_unix_nano == later.start_time_unix_nano

    assert served.name == sent.name == "tools/call echo"
    shared = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "echo", "gen_ai.operation.name": "execute_tool"}
    own = {"warden.verdict": "ALLOW", "warden.receipt.id": receipt["id"], "warden.task.id": receipt["task"]}
    assert attributes(served).items() >= (shared | own | {"mcp.protocol.version": rig.server.revisions[0]}).items()
    is_http, call = rig.server.transport == "http", last_call(rig.server)
    place = (
        {"network.transport": "tcp", "server.port": rig.server.server_port}
        if is_http
        else {"network.transport": "pipe"}
    )
    assert attributes(sent).items() >= (shared | place | {"jsonrpc.request.id": str(call.id)}).items()
    assert served.status.code == sent.status.code == Status.STATUS_CODE_UNSET

    passed = f"00-{parent.trace}-{sent.span_id.hex()}-01"
    assert call.params["_meta"]["traceparent"] == passed
    assert call.headers["traceparent"] == (passed if is_http else None)


@only("http-modern")
def test_the_header_is_the_parent_unless_meta_names_one_and_then_it_is_linked(client, receiver):
    alone, in_header, in_meta = Parent(), Parent(), Parent()
    assert client.request("tools/list", headers={"traceparent": alone.text}).result
    listed = by_name(receiver.trace(alone.trace))["server"]
    assert (listed.name, listed.parent_span_id.hex(), list(listed.links)) == ("tools/list", alone.span, [])

    assert client.request("tools/list", {"_meta": in_meta.meta}, headers={"traceparent": in_header.text}).result
    assert [link.span_id.hex() for link in by_name(receiver.trace(in_meta.trace))["server"].links] == [in_header.span]


@only("http-modern")
@pytest.mark.parametrize("malformed", ["00-not-a-trace", f"00-{'0' * 32}-{'1' * 16}-01", 7, {"a": "b"}])
def test_with_a_malformed_parent_a_new_trace_begins(rig, client, receiver, malformed):
    assert client.call("echo", _meta={"traceparent": malformed}).text
    trace = rig.last_decision()["trace_id"]
    assert by_name(receiver.trace(trace))["server"].parent_span_id == b""
    assert last_call(rig.server).params["_meta"]["traceparent"].startswith(f"00-{trace}-")


@only("http-modern")
def test_a_trace_that_is_not_sampled_is_passed_on_and_has_no_spans(rig, client, receiver):
    unsampled, later = Parent("00"), Parent()
    assert client.call("echo", _meta=unsampled.meta).text
    _, trace, _, flags = last_call(rig.server).headers["traceparent"].split("-")
    assert (trace, flags) == (unsampled.trace, "00")
    assert client.call("echo", _meta=later.meta).text
    receiver.trace(later.trace)
    assert unsampled.trace not in {span.trace_id.hex() for span in receiver.items("traces")}


@only("http-modern")
def test_a_refusal_names_its_stage_and_is_logged_in_its_trace(client, receiver):
    parent = Parent()
    assert client.call("echo", {"Text": "a twin"}, _meta=parent.meta).refusal
    spans = by_name(receiver.trace(parent.trace))
    grounds = {"warden.stage": "interrogation", "warden.cause": "invalid_arguments"}
    assert attributes(spans["interrogation"])["warden.cause"] == grounds["warden.cause"]
    assert attributes(spans["server"]).items() >= (grounds | {"error.type": "tool_error"}).items()
    assert spans["server"].status.code == Status.STATUS_CODE_ERROR
    assert set(spans) == {"server", "admittance", "interrogation", "receipt"}
    [logged] = eventually(
        lambda: [record for record in receiver.items("logs") if record.trace_id.hex() == parent.trace]
    )
    assert attributes(logged).items() >= (grounds | {"warden.action": "http-modern/echo"}).items()


@only("http-modern")
def test_a_held_call_shows_its_wait_and_both_decisions(rig, client, receiver):
    parent, desk = Parent(), Desk(rig.gateway)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(lambda: client.call("refund", _meta=parent.meta).text)
        desk.answer(desk.next_hold())
        assert answer.result()
    spans = receiver.trace(parent.trace)
    names = [span.name for span in spans]
    assert (names.count("rules"), names.count("hold"), names.count("sync receipt")) == (2, 1, 1)
    [served] = [attributes(span) for span in spans if span.kind == Span.SPAN_KIND_SERVER]
    assert served["warden.verdict"] == "ALLOW" and "error.type" not in served


@only("http-modern")
def test_a_call_that_its_server_or_its_client_abandons_says_which(rig, client, receiver):
    def errors(parent):
        spans = by_name(receiver.trace(parent.trace))
        return [attributes(spans[side])["error.type"] for side in ("server", "client")]

    lost, cancelled = Parent(), Parent()
    _still_waiting, call = rig.server.hold(client, _meta=lost.meta)
    call.hang_up()
    assert errors(lost) == ["tool_error", "unanswered"]
    rig.server.hold(client, _meta=cancelled.meta)[0].connection.close()
    assert errors(cancelled) == ["cancelled", "unanswered"]


def test_baggage_and_tracestate_pass_in_neither_direction_and_arguments_are_untouched(rig, client):
    private, parent = new_key(), Parent()
    smuggled = dict.fromkeys(["baggage", "Baggage", "tracestate", "TraceParent"], f"a={private}")
    meta = {**smuggled, "traceparent": f"01{parent.text[2:]}-{private}", "kept": 1}
    client.headers |= {"baggage": f"a={private}", "tracestate": f"a={private}"}
    arguments = {"_meta": {"baggage": "one bag", "traceparent": "mine"}}
    sent, call = rig.server.hold(client, arguments=arguments, _meta=meta)
    assert private not in f"{call.headers}{call.body}"
    assert json.dumps(arguments).encode() in call.body
    assert call.params["_meta"]["kept"] == 1 and parent.trace in call.params["_meta"]["traceparent"]

    call.finish(
        {"content": [{"type": "text", "text": "", "_meta": meta}], "structuredContent": arguments, "_meta": meta}
    )
    result = sent.answer.result
    assert private not in json.dumps(result)
    assert (result["_meta"]["kept"], result["structuredContent"]) == (1, arguments)


def test_a_servers_question_keeps_its_parent_for_the_client(rig):
    parent = Parent()
    asked = rig.ask({**parent.meta, "baggage": "a=b"})
    assert asked["params"]["_meta"] == parent.meta


@pytest.mark.parametrize("propagators", ["", "none"])
def test_with_no_exporter_the_clients_own_context_passes_unless_propagation_is_off(serve, host, propagators):
    server, parent = host(ToolServer()), Parent()
    gateway = serve(env={"OTEL_PROPAGATORS": propagators}, mcpServers={"crm": {"url": server.url}})
    assert gateway.modern("crm").call("echo", _meta=parent.meta).text
    assert gateway.modern("crm").call("echo").text
    passed, trace = (None, None) if propagators else (parent.text, parent.trace)
    assert [call["_meta"].get("traceparent") for call in server.calls] == [passed, None]
    assert [receipt.get("trace_id") for receipt in gateway.receipts()] == [trace, None]
