"""The official conformance suite, through Warden at its default settings."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support.client import LEGACY, MODERN
from support.gateway import Gateway, eventually, unused_port
from support.paths import CONFORMANCE_FIXTURE, NODE, NODE_MODULES

SUITE = NODE_MODULES / "@modelcontextprotocol/conformance"
SCORED = {LEGACY: 30, MODERN: 37}
UNSCORED = [
    ("server-sse-polling", LEGACY),
    ("http-header-validation", MODERN),
    ("http-custom-header-server-validation", MODERN),
]


class KeyAdder:
    """The suite cannot send a token, so this adds one to each request and changes nothing else."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway, self.loop = gateway, asyncio.new_event_loop()
        server = self.loop.run_until_complete(asyncio.start_server(self.connect, "127.0.0.1"))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp/everything"
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def connect(self, from_client, to_client):
        from_gateway, to_gateway = await asyncio.open_connection(*self.gateway.config["listen"].split(":"))

        async def requests():
            while head := await from_client.readuntil(b"\r\n\r\n"):
                to_gateway.write(head[:-2] + f"Authorization: Bearer {self.gateway.key}\r\n\r\n".encode())
                if length := re.search(rb"(?im)^content-length: *(\d+)", head):
                    to_gateway.write(await from_client.readexactly(int(length[1])))

        async def responses():
            while chunk := await from_gateway.read(65536):
                to_client.write(chunk)

        both = [asyncio.create_task(requests()), asyncio.create_task(responses())]
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        to_client.close()
        to_gateway.close()
        await asyncio.gather(*both, return_exceptions=True)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module", params=["http", "stdio"])
def url(request, tmp_path_factory):
    env, fixture = {"PYTHONPATH": str(CONFORMANCE_FIXTURE)}, None
    if request.param == "http":
        port = unused_port()
        command = [sys.executable, "-m", "mcp_everything_server", "--port", str(port)]
        fixture = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        request.addfinalizer(fixture.kill)
        eventually(lambda: accepts(port))
        server = {"url": f"http://127.0.0.1:{port}/mcp"}
    else:
        script = str(Path(__file__).parent / "support/everything_stdio.py")
        server = {
            "command": sys.executable,
            "args": [script],
            "env": env,
            "sandbox": {"read": [str(CONFORMANCE_FIXTURE)]},
        }
    gateway = Gateway(
        tmp_path_factory.mktemp("conformance"), {"mcpServers": {"everything": {**server, "sampling": "allow"}}}
    )
    request.addfinalizer(gateway.stop)
    return KeyAdder(gateway.pin().start()).url


def run_suite(url: str, output: Path, *arguments: str) -> dict[str, list[dict]]:
    """The checks of each scenario that ran."""
    command = [NODE, SUITE / "dist/index.js", "server", "--url", url, "--output-dir", output, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr
    name = re.compile(r"server-(.*)-\d{4}-\d\d-\d\dT")
    return {name.match(file.parent.name)[1]: json.loads(file.read_text()) for file in output.rglob("checks.json")}


def faults(checks: list[dict]) -> list[dict]:
    assert any(check["status"] == "SUCCESS" for check in checks), checks
    return [check for check in checks if check["status"] in ("FAILURE", "WARNING")]


@pytest.mark.parametrize("revision", SCORED)
def test_every_scored_scenario_passes(url, revision, tmp_path):
    requirements = (SUITE / f"requirements/{revision}.yaml").read_text()
    required = re.findall(r"- (\S+)", re.search(r"(?ms)^server:(.*?)^client:", requirements)[1])
    assert len(required) == SCORED[revision]
    results = run_suite(url, tmp_path, "--requirements", revision)
    assert {scenario: found for scenario in required if (found := faults(results[scenario]))} == {}


@pytest.mark.parametrize(("scenario", "revision"), UNSCORED)
def test_the_unscored_scenarios_pass(url, scenario, revision, tmp_path):
    assert faults(run_suite(url, tmp_path, "--scenario", scenario, "--spec-version", revision)[scenario]) == []
