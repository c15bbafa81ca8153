"""The manual's links lead somewhere, and the real binary takes its commands, configs and policies."""

import json
import re
import subprocess
import textwrap

import pytest

from support.gateway import new_key
from support.manual import PAGES, anchors, blocks, commands, links, prose
from support.paths import ROOT, WARDEN
from support.review import reviewers
from support.server import ToolServer, tool

PUBLIC_KEY = reviewers()["ops"].split(".")[2]
# For the placeholders whose form the parser checks.
ARGUMENTS = {
    "$(head -1 STATE_DIR/keys/tasks.pub)": PUBLIC_KEY,
    "CLIENT": "codex",
    "KEY": PUBLIC_KEY,
    "TIME_OF_THE_RECEIPT": "2027-01-04T10:00:00Z",
    "UID:GID": "10002:10002",
    "URL": "http://127.0.0.1:8420",
}
VALUES = {"reviewer1.…": reviewers()["ops"], "key: KEY": f"key: {PUBLIC_KEY}"}
VARIABLES = {"SLACK_WEBHOOK_URL": "https://hooks.example.com/warden", "AUDIT_PUBLIC_KEY": PUBLIC_KEY}
WRITE = tool("write_file", {"path": {"type": "string"}})
WRITE["inputSchema"]["required"] = ["path"]

# YAML that is no config, by its first key. Plans have a test below, and test_policy_commands.py runs the cases.
PLAN, CASES, POD = "steps", "- name", "volumes"


def name(page):
    return str(page.relative_to(ROOT))


def first_key(block):
    return re.search(r"^([^#\n:]+):", block, re.M)[1]


def is_config(block):
    """Loading one that reads from Vault would ask Vault, so test_vault.py does that with a real one."""
    return first_key(block) not in (PLAN, CASES, POD) and "${vault:" not in block


def completed(block):
    """A page shows only the keys that it is about. This adds what else a config must have."""
    for placeholder, value in VALUES.items():
        block = block.replace(placeholder, value)
    if first_key(block) == "sandbox":
        block = "mcpServers:\n  web:\n" + textwrap.indent(block, "    ")
    block = re.sub(r"(?m)^(  \w+:\n)(?=    sandbox:)", r"\1    command: ./server\n", block)
    servers = {server: {"url": f"https://{server}.example.com/mcp"} for server in ("crm", "files", "kubernetes")}
    agents = {"coder": {"api_key_file": "coder.key", "tools": ["*"]}}
    rest = {"mcpServers": servers, "agents": agents, "state_dir": "state"}
    return block + "".join(f"{key}: {value}\n" for key, value in rest.items() if not re.search(f"(?m)^{key}:", block))


def examples(language, is_wanted=lambda block: True):
    """Not those of the pages that the tests of the crates `config` and `policy` load."""
    elsewhere = {"yaml": "docs/configuration.md", "cedar": "docs/policy.md"}[language]
    return [
        pytest.param(block, id=f"{name(page)}:{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, language), 1)
        if name(page) != elsewhere and is_wanted(block)
    ]


def complaint(arguments, is_whole=True):
    """The parser reads all that comes before `--help`, so names and values are checked and nothing runs.

    It does not get as far as rules between flags. A second `--help` stands in if a flag takes the first as its value.
    """
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    own = [ARGUMENTS.get(word, word) for word in own]
    finished = subprocess.run([WARDEN, *own, "--help", "--help"], text=True, capture_output=True, timeout=60)
    if finished.returncode != 0:
        return finished.stderr.splitlines()[0]
    usage = re.search(r"^Usage: .*", finished.stdout, re.M)[0]
    missing = [flag for flag in re.findall(r" (--[\w-]+)", usage) if flag not in own]
    return f"it lacks {missing}" if missing and is_whole else None


def test_every_relative_link_and_anchor_resolves():
    broken, count = [], 0
    for page in PAGES:
        for _, target in links(page):
            path, _, anchor = target.partition("#")
            file, count = page.parent / path if path else page, count + 1
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{name(page)}: {target}")
    assert count and not broken


def test_the_readme_lists_every_page():
    listed = {target for _, target in links(ROOT / "README.md")}
    assert {name(page) for page in ROOT.glob("docs/*.md")} - listed == set()


def test_each_guarantee_names_a_test_that_exists():
    page = ROOT / "docs/threat-model.md"
    cited = [(text.strip("`"), page.parent / target) for text, target in links(page) if "tests/" in target]
    assert [test for test, file in cited if f"def {test}(" not in file.read_text()] == []
    rows = "".join(re.findall(r"\| Shown by \|\n.*\n((?:\|.*\n)+)", prose(page))).splitlines()
    assert rows and [row for row in rows if "](../tests/test_" not in row] == []


def test_a_mistaken_command_is_found_wherever_it_stands():
    script = "A=1 warden serv &\nsudo warden doctor --jsn | warden stdio -- x # warden\nhelm install warden ./chart"
    found = list(commands(script))
    assert found == [("serv",), ("doctor", "--jsn"), ("stdio", "--", "x")]
    assert all(map(complaint, [*found, ("receipts", "search", "--since", "soon")])) and not complaint(("serve",))


def test_the_parser_takes_every_command_in_a_code_block():
    found = {words for page in PAGES for script in blocks(page, "sh", "console") for words in commands(script)}
    for entry in (entry for page in PAGES for entry in blocks(page, "json")):
        found |= {tuple(json.loads(words)) for words in re.findall(r'warden",\s+"args": (\[.*\])', entry)}
    assert found and {words: said for words in found if (said := complaint(words))} == {}


def test_the_parser_knows_every_command_and_flag_in_the_prose():
    spans = [span for page in PAGES for span in re.findall(r"`((?:sudo )?warden [^`]+)`", prose(page))]
    # These are what signatures are made over.
    prefixes = {"resolution", "delegation", "proof", "receipt", "checkpoint", "event"}
    found = {words for span in spans for words in commands(re.sub(r"[\[\]…]|\\(?=\|)", "", span))}
    found -= {(prefix,) for prefix in prefixes}
    said = {words: complaint(words, is_whole=False) for words in found}
    # Prose may name a flag without its value.
    assert found and {words: it for words, it in said.items() if it and "a value is required" not in it} == {}


@pytest.mark.parametrize("block", examples("yaml", is_config))
def test_a_config_loads(configure, block):
    gateway = configure(env={it: new_key() for it in re.findall(r"\$\{(\w+)\}", block)} | VARIABLES)
    (gateway.folder / "coder.key").write_text(new_key())
    (gateway.folder / "warden.yaml").write_text(completed(block))
    # `pin` loads the whole config first, and stops at this name before it reaches any server.
    said = gateway.run("pin", "absent").stderr
    assert "`mcpServers` has no `absent`" in said, said


@pytest.mark.parametrize("block", examples("yaml", lambda block: first_key(block) == PLAN))
def test_a_plan_is_well_formed(configure, block):
    gateway = configure()
    (gateway.folder / "plan.yaml").write_text(block)
    checked = gateway.run("plan", "check", "plan.yaml")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize("block", examples("cedar"))
def test_a_policy_fits_the_tools_that_it_names(configure, host, block):
    url = host(ToolServer([WRITE, tool("recall")])).url
    servers = {"files": {"url": url}, "memory": {"url": url, "memory": {"write": ["write_file"], "read": ["recall"]}}}
    gateway = configure(mcpServers=servers, own_tools={"claude": {"profile": "claude_code"}}).pin()
    (gateway.folder / "team.cedar").write_text(block)
    checked = gateway.run("policy", "check", "--policy", "team.cedar")
    assert (checked.returncode, checked.stderr) == (0, "")
