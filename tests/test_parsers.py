"""In whatever Warden forwards, Python and Node find the method, tool, keys and strings that Warden judged."""

import json
import subprocess
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from support.client import LEGACY, http
from support.lifecycle import serving
from support.paths import ROOT
from support.puppet import Puppet
from support.server import text, tool
from support.tricky_json import TOOLS, Writer

CALLS = 500


class Number(str):
    """As it was written."""


class Plain(Puppet):
    def call(self, params):
        return text("done")


def in_python(body):
    return json.loads(body.decode(), parse_int=Number, parse_float=Number)


def in_node(bodies):
    script, lines = Path(__file__).parent / "node/parse.ts", "\n".join(body.hex() for body in bodies)
    found = subprocess.run(["node", script], input=lines.encode(), capture_output=True, check=True).stdout
    return [json.loads(line, object_hook=lambda it: dict(it["pairs"])) for line in found.splitlines()]


def without_numbers(value):
    if isinstance(value, dict):
        return {key: without_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_numbers(item) for item in value]
    return 0 if isinstance(value, Number) else value


def canonical(value):
    """As docs/receipt-format.md defines it for `arguments_digest`."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{canonical(key)}:{canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def has_no_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a parser that keeps the first of two keys would differ: {pairs}"


@pytest.mark.parametrize(("transport", "seed"), [("http", 1), ("stdio", 2)])
def test_python_and_node_read_what_is_forwarded_as_warden_judged_it(tmp_path, transport, seed):
    tools = [tool(name, annotations={"readOnlyHint": True}) for name in TOOLS]
    with (
        closing(Plain(transport, LEGACY, tools)) as server,
        serving(tmp_path, mcpServers={"tools": server.settings()}) as gateway,
    ):
        client, writer, malformed = gateway.legacy("tools"), Writer(seed), 0
        for id in range(CALLS):
            with closing(client.post(writer.call(id))) as answer:
                malformed += answer.status == 400
                assert answer.status == 202 or {"result", "error"} & set(answer.last)
        # Over stdio each is a line, so one that became two would not parse.
        bodies = [request.body for request in server.heard("tools/call")]
        judged = [receipt for receipt in gateway.receipts() if receipt["verdict"] == "ALLOW"]

    assert len(bodies) > CALLS / 4 and malformed > CALLS / 4, (len(bodies), malformed)
    for body, by_node, receipt in zip(bodies, in_node(bodies), judged, strict=True):
        by_python = in_python(body)
        json.loads(body, object_pairs_hook=has_no_repeats)
        assert by_node == without_numbers(by_python), body
        params = by_python["params"]
        assert (by_python["method"], f"tools/{params['name']}") == (receipt["method"], receipt["action"]), body
        arguments = canonical(params.get("arguments", {}))
        assert sha256(arguments.encode()).hexdigest() == receipt["arguments_digest"], body
    for trick in [b"__proto__", b"\\u0000", b"\\ud83d", "\ufeff".encode(), "\u2028".encode(), b"1e400"]:
        assert any(trick in body for body in bodies), trick


def test_a_proof_cannot_pass_the_limit_on_depth_inside_a_string(serve):
    def nested(inside):
        return json.loads("[" * 100 + json.dumps(inside) + "]" * 100)

    gateway = serve(mcpServers={})
    proof = json.loads((ROOT / "fuzz/seeds/statement/proof").read_text())
    challenge = http("POST", f"{gateway.url}/v1/challenges").last["challenge"]
    proof["terms"] |= {"challenge": challenge, "audience": gateway.url}
    for plan, status in [(nested(0), 401), (nested({"$serde_json::private::RawValue": json.dumps(nested(0))}), 400)]:
        proof["terms"]["plan"] = plan
        assert http("POST", f"{gateway.url}/v1/proofs", body=proof).status == status
