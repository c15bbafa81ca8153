"""`/metrics` as promtool and Prometheus read it, and the dashboard's queries."""

import json
import re
import subprocess
from contextlib import closing
from urllib.parse import urlencode

import pytest

from support.client import http
from support.gateway import eventually, new_key, unused_port
from support.lifecycle import reload
from support.metrics import samples, scrape, total
from support.otlp import exporting_to
from support.paths import ROOT, TOOLS
from support.redis import Redis
from support.review import Desk, held, reviewers
from support.server import ECHO, ToolServer, tool
from test_telemetry_export import telltale

BIN, EXAMPLE = TOOLS / "prometheus/usr/bin", ROOT / "examples/observability"
SERVED, SENT = (f"mcp_{side}_operation_duration_seconds_count" for side in ("server", "client"))


class Failing(ToolServer):
    """`fail` answers with the error code that it is given."""

    def __init__(self):
        super().__init__([ECHO, tool("refund"), tool("fail", annotations={"readOnlyHint": True})])

    def handle(self, connection, received):
        if code := received.message.get("params", {}).get("arguments", {}).get("code"):
            error = {"code": code, "message": "no"}
            return connection.whole(200, {"jsonrpc": "2.0", "id": received.message["id"], "error": error})
        return super().handle(connection, received)


@pytest.fixture
def office(serve, host):
    def start(more=None, **config):
        crm = {"url": host(Failing()).url, "tools": {"refund": {"approval": "always"}}}
        return serve(mcpServers={"crm": crm, **(more or {})}, reviewers=reviewers(), hold_wait="10ms", **config)

    return start


def test_requests_decisions_holds_and_sessions_are_counted_exactly_and_across_a_reload(office):
    gateway = office()
    client = gateway.legacy("crm")
    assert client.call("echo").text and gateway.modern().call("crm__echo").text
    reload(gateway, lambda: gateway.configure(hold_wait="20ms"))
    assert client.call("echo").text
    assert client.call("fail", {"code": -32602}).error and client.call("nothing").error
    hold = held(client.call("refund"))

    echo = {"gen_ai_tool_name": "echo", "warden_server": "crm", "error_type": ""}
    for metric in (SERVED, SENT):
        assert total(gateway, metric, mcp_method_name="tools/call", **echo) == 3
        assert (
            total(gateway, metric, gen_ai_tool_name="fail", error_type="-32602", rpc_response_status_code="-32602") == 1
        )
    assert (total(gateway, SERVED), total(gateway, SENT)) == (7, 4)
    assert total(gateway, SERVED, gen_ai_tool_name="refund", error_type="tool_error") == 1
    assert total(gateway, "warden_decisions_total") == len(gateway.receipts())
    assert total(gateway, "warden_decisions_total", warden_verdict="ALLOW") == 4
    grounds = {"warden_verdict": "STEP_UP", "warden_stage": "rules", "warden_cause": "approval_required"}
    assert total(gateway, "warden_decisions_total", **grounds) == 1
    assert (total(gateway, "warden_holds_pending"), total(gateway, "warden_tasks_open")) == (1, 1)

    Desk(gateway).answer(hold, "deny")
    assert total(gateway, "warden_holds_pending") == 0
    assert http("DELETE", client.url, client.token, headers=client.headers).status == 200
    eventually(lambda: total(gateway, "mcp_server_session_duration_seconds_count") == 1)


def test_no_name_or_code_that_a_client_or_server_makes_up_makes_a_series(office):
    gateway = office()
    client = gateway.modern("crm")

    def series_after_making_up(codes):
        for code in codes:
            assert client.call(new_key()).error and client.request(new_key()).error
            assert client.request("prompts/get", {"name": new_key()}).error
            assert client.request("resources/read", {"uri": f"note:{code}"}).error
            assert client.call("fail", {"code": code}).error
        return [(name, labels) for name, labels, _ in samples(gateway)]

    assert series_after_making_up([1]) == series_after_making_up(range(2, 12))
    assert total(gateway, SENT, error_type="_OTHER") == 11
    assert "coder" not in scrape(gateway)
    assert http("GET", f"{gateway.url}/metrics").status == 404


def test_the_store_is_down_while_redis_is(office):
    with closing(Redis()) as redis:
        gateway = office(store=redis.url)
        assert total(gateway, "warden_store_up") == 1
        redis.kill()
        eventually(lambda: "\nwarden_store_up 0\n" in scrape(gateway))


def test_promtool_accepts_the_metrics_and_each_of_the_dashboards_queries_has_data(office, host, cleanup, tmp_path):
    env = exporting_to(f"http://127.0.0.1:{unused_port()}", OTEL_BSP_MAX_QUEUE_SIZE="1")
    gateway = office({"local": telltale(tmp_path)}, env=env, stages={"interrogation": "observe"})
    client, address = gateway.modern("crm"), f"127.0.0.1:{unused_port()}"
    config = (EXAMPLE / "prometheus.yml").read_text().replace("127.0.0.1:8421", gateway.config["admin_listen"])
    (tmp_path / "prometheus.yml").write_text(config.replace("15s", "200ms"))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    prometheus = subprocess.Popen([BIN / "prometheus", *options], cwd=tmp_path)
    cleanup.callback(prometheus.wait)
    cleanup.callback(prometheus.kill)

    assert (
        client.call("echo", {"text": 1}).text and held(client.call("refund")) and client.call("fail", {"code": 1}).error
    )
    assert gateway.modern("local").call("run", {"port": host(ToolServer()).server_port}).result["isError"]

    def has_data(query):
        assert client.call("echo").text and prometheus.poll() is None
        try:
            answer = http("GET", f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        except OSError:
            return False
        assert answer.status in (200, 503), answer.body
        return answer.status == 200 and [it for it in answer.last["data"]["result"] if it["value"][1] != "NaN"]

    dashboard = json.loads((EXAMPLE / "dashboard.json").read_text())
    variables = {it["name"]: it for it in dashboard["templating"]["list"] if it["type"] == "query"}
    values = {"__rate_interval": "1m", "__range": "1h"} | {name: it["allValue"] for name, it in variables.items()}
    for variable in variables.values():
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        eventually(lambda query=f'{metric}{{{label}!=""}}': has_data(query))
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = re.sub(r"\$(\w+)", lambda name: values[name[1]], target["expr"])
        found = eventually(lambda query=query: has_data(query))
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(found[0]["metric"]), query

    scraped = scrape(gateway)
    checked = subprocess.run([BIN / "promtool", "check", "metrics"], input=scraped, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr
    manual = (ROOT / "docs/telemetry.md").read_text()
    assert [name for name in re.findall(r"^# TYPE (\w+)", scraped, re.M) if f"`{name}`" not in manual] == []
