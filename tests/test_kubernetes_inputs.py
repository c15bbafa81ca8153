"""What goes into a cluster: the image's context, what `warden export` prints, and the chart's values."""

import json
import os
import re
import secrets
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest

from support.gateway import new_key
from support.image import stages, variables
from support.kubernetes import BIN
from support.paths import ROOT, WARDEN
from support.release import EXAMPLE
from support.server import ToolServer


def is_in_context(file: Path) -> bool:
    """As Docker decides it: by the last pattern that matches the file or a folder above it."""
    is_kept = True
    for line in re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        pattern = re.escape(line.lstrip("!")).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
        if re.fullmatch(f"{pattern}(/.*)?", str(file)):
            is_kept = line.startswith("!")
    return is_kept


def test_the_images_context_has_what_the_build_reads_and_no_examples_state(tmp_path):
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    for file in filter(is_in_context, map(Path, tracked)):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, tmp_path / file)
    subprocess.run(["cargo", "tree", "--locked", "--offline", "--depth=0"], cwd=tmp_path, check=True)
    subprocess.run(["release/licences.py", "licences"], cwd=tmp_path, check=True)
    assert (tmp_path / "LICENSE").exists() and (tmp_path / "licences/crates.txt").exists()
    read = [Path(file).resolve() for file in WARDEN.with_suffix(".d").read_text().split()[1:]]
    assert ROOT / "enforcer-bpf/probes/probes.o" in read
    assert [file for file in read if not (tmp_path / file.relative_to(ROOT)).exists()] == []
    assert not is_in_context(Path("examples/kubernetes/state/keys/manifests.key"))
    rust = re.search(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    assert stages()[0][0][1].startswith(f"rust:{rust}-")


def test_the_images_model_step_leaves_the_model_and_its_runtime(tmp_path):
    stage = stages()[1]
    cache = variables(stage)["XDG_CACHE_HOME"]
    env = {**os.environ, "PATH": f"{WARDEN.parent}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run(stage[-1][1].replace(cache, str(tmp_path)), shell=True, env=env, cwd=tmp_path, check=True)
    assert sorted(file.name.split(".")[0] for file in (tmp_path / "warden").iterdir()) == [
        "libonnxruntime",
        "model_quantized",
        "tokenizer",
    ]
    # They are root's in the image.
    assert all(file.stat().st_mode & 0o004 for file in [tmp_path / "warden", *(tmp_path / "warden").iterdir()])
    assert ("COPY", f"--from=model {cache}/warden {variables(stages()[-1])['XDG_CACHE_HOME']}/warden") in stages()[-1]


@pytest.fixture
def pinned(configure, host):
    agents = {"coder": {"api_key": "${KEY}", "tools": ["*"]}}
    return configure(mcpServers={"crm": {"url": host(ToolServer()).url}}, agents=agents, env={"KEY": new_key()}).pin()


def test_exported_keys_leave_out_the_one_that_signs_manifests_and_stay_the_same(pinned):
    own = {file.name: file.read_bytes() for file in (pinned.folder / "state/keys").iterdir()}
    (pinned.folder / "state/keys/manifests.key.old").write_bytes(own["manifests.key"])
    first, second = (json.loads(pinned.run("export", "keys", "--name", "mine").stdout) for _ in range(2))
    assert first == second and first["metadata"] == {"name": "mine"}
    keys = {name: b64decode(key) for name, key in first["data"].items()}
    assert own.pop("manifests.key") and keys.pop("redis.key") not in own.values()
    assert keys == own


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"admin_key": "typed-into-the-config-file"}, "seems to hold a secret"),
        ({"store": "redis://:short@localhost"}, "a secret is typed into"),
        ({"admin_key_file": "admin"}, "admin is a secret, so it is not exported"),
        ({"policies": ["../team.cedar"]}, "outside the config's folder"),
        ({"mcpServers": {"new": {"url": "http://127.0.0.1:1/mcp"}}}, "`new` is not pinned"),
        ({"mcpServers": {"crm": {"url": "http://127.0.0.1:1/mcp"}}}, "no longer the server that was pinned"),
    ],
)
def test_export_refuses_what_would_leak_or_not_start(pinned, change, complaint):
    (pinned.folder / "admin").write_text(new_key())
    assert list(json.loads(pinned.run("export", "values").stdout)["manifests"]) == ["crm"]
    pinned.configure(**change)
    refused = pinned.run("export", "values")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert complaint in refused.stderr


def test_export_refuses_a_secret_wherever_it_is_typed_and_takes_a_reference_to_it(pinned):
    secret, remote = "q7" + secrets.token_hex(12), pinned.config["mcpServers"]["crm"]
    pinned.env["HELD"] = secret

    def places(value):
        servers = [
            {"url": f"{remote['url']}?key={value}"},
            {"command": "true", "args": ["--api-key", value]},
            {"command": "true", "args": [f"--token={value}"]},
            {"command": "true", "args": [f"postgres://reader:{value}@db/crm"]},
            {"command": "true", "env": {"DATABASE": f"postgres://reader:{value}@db/crm"}},
        ]
        others = [{"admin_key": f"${{UNSET:-{value}}}" if value == secret else value}]
        others += [{"siem": {"url": f"https://127.0.0.1:1/receiver/{value}"}}]
        return [{"mcpServers": {"new": server}} for server in servers] + others

    def complaint(change, comment=""):
        (pinned.folder / "warden.yaml").write_text(f"{comment}\n{json.dumps(pinned.config | change)}")
        return pinned.run("export", "values").stderr

    for typed, referred in zip(places(secret), places("${HELD}"), strict=True):
        refusal = complaint(typed)
        assert "line 2 of" in refusal and secret not in refusal, typed
        refusal = complaint(referred)
        assert not refusal or "is not pinned" in refusal, referred
    assert "line 1 of" in complaint({}, f"# was ghp_{secrets.token_hex(18)}")


def test_every_certificate_beside_the_config_is_exported(pinned):
    url = "https://127.0.0.1:1/"
    users = {"siem": {"url": url}, "second_opinion": {"url": url, "model": "any"}}
    users["webhook"], pinned.env["HOOK"] = {"url": "${HOOK}", "secret": "${KEY}x"}, f"{url}hook"
    pinned.configure(**{name: user | {"ca_file": f"{name}.pem"} for name, user in users.items()})
    pinned.configure(store="rediss://127.0.0.1:1", store_ca_file="store.pem")
    files = {f"{name}.pem": name for name in [*users, "store"]}
    for name, text in files.items():
        (pinned.folder / name).write_text(text)
    exported = pinned.run("export", "values")
    assert not exported.stderr and json.loads(exported.stdout)["files"] == files


def test_whatever_a_server_says_reaches_the_config_map_as_it_was_signed(configure, host, tmp_path):
    odd = 'It\u00e2\x80\x99s \x7f \x85 \u2028 \uffff \U0001f600 <no value> {{ fail "no" }} \\ " ---'

    class Odd(ToolServer):
        def answer(self, method, params):
            return super().answer(method, params) | {"instructions": odd}

    server = host(Odd())
    agents = {"coder": {"api_key": "${KEY}", "tools": ["*"]}}
    gateway = configure(mcpServers={"crm": {"url": server.url}}, agents=agents, env={"KEY": new_key()}).pin()
    # Helm has no command that parses a manifest, so this chart prints what it reads in one.
    (tmp_path / "reader/templates").mkdir(parents=True)
    (tmp_path / "reader/Chart.yaml").write_text("{apiVersion: v2, name: reader, version: 1.0.0}")
    (tmp_path / "reader/templates/it.yaml").write_text('read: {{ get .Values.data "crm.json" | b64enc }}')
    (tmp_path / "pinned.json").write_text(gateway.run("export", "values").stdout)
    rendered = render("shared", tmp_path / "pinned.json")
    [manifests] = [part for part in rendered.stdout.split("\n---\n") if '"crm.json"' in part]
    command = [BIN / "helm", "template", tmp_path / "reader", "-f", "-"]
    read = b64decode(subprocess.check_output(command, input=manifests, text=True).split("read: ")[1])
    assert read == (gateway.folder / "state/manifests/crm.json").read_bytes()


def test_in_cluster_refuses_another_place_for_the_keys(configure):
    issuer = {"issuer": "https://kubernetes.default.svc", "audience": "warden", "agents": {"account": "coder"}}
    gateway = configure(mcpServers={}, jwt=[{**issuer, "in_cluster": True, "jwks_url": "https://127.0.0.1:1/keys"}])
    assert "`in_cluster` already says where the keys are" in gateway.run("pin").stderr


def render(shape, *files, **values):
    values = {"image": "warden", "config": "mcpServers: {}", **values}
    files = (EXAMPLE / f"{shape}.yaml", *files, "-")
    command = [BIN / "helm", "template", "warden", EXAMPLE / "chart", *(f"--values={file}" for file in files)]
    return subprocess.run(command, input=json.dumps(values), text=True, capture_output=True)


def mounting(volume):
    return {"volumes": [{"name": "own"}], "container": {"volumeMounts": [{"name": volume, "mountPath": "/mnt"}]}}


def test_the_chart_takes_another_redis_and_an_agents_own_volume():
    external = render("shared", config="{mcpServers: {}, store_file: secrets/redis}", redis={"enabled": False})
    assert "store_file: secrets/redis" in external.stdout and "redis-server" not in external.stdout
    assert '"mountPath":"/mnt"' in render("sidecar", agent=mounting("own")).stdout


def test_the_agents_ports_are_open_in_the_fence_and_the_network_policy():
    ports = [{"containerPort": 8080}, {"containerPort": 5353, "protocol": "UDP"}]
    rendered = render("sidecar", agent={"container": {"ports": ports}}).stdout
    assert r"\"listen\":[8080]" in rendered and "{port: 8080, protocol: TCP}" in rendered


def test_the_executor_has_the_pods_token_only_to_read_from_vault():
    configs = ["mcpServers: {}", "mcpServers: {db: {command: db, env: {KEY: '${vault:kv/data/db#key}'}}}"]
    assert [render("sidecar", config=it).stdout.count("{name: account, mountPath") for it in configs] == [1, 2]


@pytest.mark.parametrize(
    ("shape", "values", "complaint"),
    [
        ("shared", {"replica": 3}, "'replica' not allowed"),
        ("shared", {"config": ""}, "warden export values"),
        ("shared", {"config": "listen: 0.0.0.0:1"}, "the chart sets `listen`"),
        ("shared", {"tls": {"secret": ""}}, "in the clear"),
        ("shared", {"redis": {"enabled": False}}, "replicas need one Redis"),
        ("sidecar", {"agent": {"user": 0}}, "/agent/user"),
        ("sidecar", {"agent": {"user": 10001}}, "must all differ"),
        ("sidecar", {"agent": mounting("socket")}, "`socket` is not one of its own"),
        ("sidecar", {"agent": {"container": {"securityContext": {"privileged": True}}}}, "sets the agent's"),
        ("sidecar", {"agent": {"container": {"ports": [{"containerPort": 8421}]}}}, "are the gateway's"),
        ("sidecar", {"agent": {"container": {"ports": [{"containerPort": "1}, {port: 8421"}]}}}, "containerPort"),
        ("sidecar", {"executor": {"enabled": False}}, "the executor holds the fence"),
    ],
)
def test_the_chart_refuses_unsafe_or_mistaken_values(shape, values, complaint):
    refused = render(shape, **values)
    assert refused.returncode == 1 and complaint in refused.stderr, refused.stderr
