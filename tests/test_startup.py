"""What stops `warden serve` from starting, and what it says then."""

import stat

import pytest

from support.gateway import new_key, unused_port
from support.lifecycle import refusal_to
from support.server import ToolServer

CONFIG = """\
listen: 127.0.0.1:${PORT}
admin_listen: 127.0.0.1:${ADMIN_PORT}
state_dir: state
policies: [team.cedar]
mcpServers:
  desk:
    url: ${DESK_URL}
    trust: tool
    tools:
      echo: {risk: read}
agents:
  coder:
    api_key: ${CODER_KEY}
    tools: [desk/echo]
limits:
  - {tools: [desk/*], max: 3, per: task}
"""
POLICY = """\
// The team's rules.
forbid (
  principal == Agent::"coder",
  action == Action::"desk/echo",
  resource
)
when { context.args has text && context.args.text like "*rm -rf*" }
unless { context.risk == "reversible" };
"""


@pytest.fixture
def upstream(host):
    return host(ToolServer())


@pytest.fixture
def gateway(configure, upstream):
    """Pinned, with files as a person would write them."""
    gateway = configure()
    ports = {"PORT": gateway.url.rpartition(":")[2], "ADMIN_PORT": gateway.admin_url.rpartition(":")[2]}
    gateway.env |= {**ports, "DESK_URL": upstream.url, "CODER_KEY": gateway.key}
    (gateway.folder / "warden.yaml").write_text(CONFIG)
    (gateway.folder / "team.cedar").write_text(POLICY)
    return gateway.pin()


def test_the_files_start_as_they_are(gateway):
    assert gateway.start().modern("desk").call("echo", {"text": "hello"}).text
    assert stat.S_IMODE((gateway.folder / "state").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("file", "right", "wrong", "line", "suggestion"),
    [
        ("warden.yaml", "policies:", "polices:", 4, "policies"),
        ("warden.yaml", "trust:", "turst:", 8, "trust"),
        ("warden.yaml", "risk: read", "risk: raed", 10, "read"),
        ("warden.yaml", "echo: {", "ecko: {", 10, "echo"),
        ("warden.yaml", "${CODER_KEY}", "${UNSET_KEY}", 13, "UNSET_KEY"),
        ("warden.yaml", "[desk/echo]", "[dsek/echo]", 14, "desk"),
        ("warden.yaml", "per: task", "per: agent", 16, "window"),
        ("warden.yaml", "[desk/*]", "[desk/ecko]", 16, "echo"),
        ("team.cedar", '"coder"', '"codr"', 3, "coder"),
        ("team.cedar", "desk/echo", "desk/ecko", 4, "desk/echo"),
        ("team.cedar", "args.text", "args.txet", 7, "text"),
        ("team.cedar", "context.args has text && ", "", 7, "has"),
        ("team.cedar", "reversible", "reversable", 8, "reversible"),
    ],
)
def test_a_mistake_gets_its_file_its_line_and_a_suggestion(gateway, file, right, wrong, line, suggestion):
    path = gateway.folder / file
    path.write_text(path.read_text().replace(right, wrong))
    message = refusal_to(gateway, "serve")
    assert f"{file}:{line}:" in message
    assert suggestion in message.partition("help:")[2]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "line"),
    [("warden.yaml", "trust: tool", "trust: tool: 1", 8), ("team.cedar", "unless", "unles", 8)],
)
def test_a_syntax_error_gets_its_file_and_its_line(gateway, file, right, wrong, line):
    path = gateway.folder / file
    path.write_text(path.read_text().replace(right, wrong))
    assert f"{file}:{line}:" in refusal_to(gateway, "serve")


def test_an_error_shows_no_key_from_a_line_nearby(gateway):
    key = new_key()
    (gateway.folder / "warden.yaml").write_text(CONFIG.replace("${CODER_KEY}\n    tools", f"{key}\n    tols"))
    message = refusal_to(gateway, "serve")
    assert "warden.yaml:14:" in message and key not in message


def test_a_missing_config_points_to_init(gateway):
    (gateway.folder / "warden.yaml").unlink()
    assert "warden init" in refusal_to(gateway, "serve")


def test_serving_before_pinning_points_to_pin(configure, upstream):
    assert "warden pin" in refusal_to(configure(mcpServers={"desk": {"url": upstream.url}}), "serve")


def test_a_port_in_use_names_its_key(gateway, upstream):
    gateway.env["ADMIN_PORT"] = str(upstream.server_port)
    assert "change `admin_listen`" in refusal_to(gateway, "serve")


def test_a_second_gateway_on_one_state_folder_is_refused(gateway):
    client = gateway.start().modern("desk")
    gateway.env |= {"PORT": str(unused_port()), "ADMIN_PORT": str(unused_port())}
    message = refusal_to(gateway, "serve")
    assert "another" in message and str(gateway.folder / "state") in message
    assert client.call("echo").text
    assert gateway.run("receipts", "verify").returncode == 0
