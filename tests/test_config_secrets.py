"""A secret is one wherever in the config it stands, and keys do not cross the network in the clear by default."""

import secrets

import pytest

from support.gateway import new_key
from support.lifecycle import refusal_to
from support.parrots import parrot_process
from support.server import ToolServer

SECRET = "q7" + secrets.token_hex(12)
PLACES = {
    "a default": lambda value: {"admin_key": f"${{UNSET:-{value}}}" if value == SECRET else value},
    "a store": lambda value: {"store": f"redis://warden:{value}@${{HOST}}"},
    "a query": lambda value: {"remote": {"url": f"${{REMOTE}}?token={value}"}},
    "a path": lambda value: {"remote": {"url": f"${{REMOTE}}/{value}"}},
    "a flag": lambda value: {"args": ["--token", value]},
    "a variable": lambda value: {"env": {"DB": f"postgres://app:{value}@${{HOST}}/orders"}},
}


@pytest.fixture
def site(configure, host, tmp_path):
    """A config in a folder that a server may read, with a secret in one place."""
    (folder := tmp_path / "project").mkdir()
    env = {"HELD": SECRET, "HOST": "localhost", "REMOTE": host(ToolServer()).url, "KEY": new_key(), "AREA": "eu-west-1"}
    agents = {"coder": {"launcher_key": "${KEY}", "tools": ["*"]}}

    def with_secret(place, value):
        config = PLACES[place](value)
        variables = {"REGION": "${AREA}", "DB": "postgres://${HOST}:5432"} | config.pop("env", {})
        local = parrot_process(folder, *config.pop("args", []), sandbox={"read": ["."]}, env=variables)
        config["mcpServers"] = {"local": local, "remote": config.pop("remote", {"url": "${REMOTE}"})}
        stages = {"interrogation": "disabled"}
        return configure(folder, env, state_dir="../state", agents=agents, stages=stages, **config)

    return with_secret


@pytest.mark.parametrize("place", PLACES)
def test_no_sandbox_may_read_a_config_that_a_secret_is_typed_into(site, place):
    refusal = "".join(refusal_to(site(place, SECRET), "pin", "--yes").replace("│", "").split())
    assert "warden.yaml" in refusal and SECRET not in refusal
    site(place, "${HELD}").pin()


@pytest.mark.parametrize("place", ["a query", "a path", "a flag", "a variable"])
def test_an_agent_does_not_get_the_variable_that_one_is_read_from(site, place):
    gateway = site(place, "${HELD}").pin().start()
    variables = gateway.run("run", "--objective", "Show the variables", "--", "env").stdout
    assert SECRET not in variables
    assert all(f"\n{name}=" in f"\n{variables}" for name in ("HOST", "REMOTE", "AREA"))


@pytest.mark.parametrize(
    ("remedy", "is_enough"),
    [
        ({}, False),
        ({"public_url": "http://warden.example.com"}, False),
        ({"public_url": "https://warden.example.com"}, True),
        ({"listen_allow_plain": True}, True),
    ],
    ids=str,
)
def test_plain_http_beyond_this_machine_must_be_asked_for(configure, remedy, is_enough):
    pinned = configure(mcpServers={}, listen="0.0.0.0:8420", **remedy).run("pin", "--yes")
    assert (pinned.returncode == 0) == is_enough == ("listen_allow_plain" not in pinned.stderr)
