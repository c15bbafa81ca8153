"""The manual's links lead somewhere, and the real binary takes its commands, configs and policies."""

import json
import re
import subprocess
import textwrap
from collections import Counter

import pytest

from support.gateway import new_key
from support.manual import BLOCK, PAGES, anchors, blocks, commands, links, prose
from support.paths import ROOT, TOOLS, WARDEN
from support.review import reviewers
from support.server import ToolServer, tool

PUBLIC_KEY = reviewers()["ops"].split(".")[2]
# For the placeholders whose form the parser checks.
ARGUMENTS = {
    "$(head -1 STATE_DIR/keys/tasks.pub)": PUBLIC_KEY,
    "CLIENT": "codex",
    "KEY": PUBLIC_KEY,
    "SHELL": "bash",
    "TIME_OF_THE_RECEIPT": "2027-01-04T10:00:00Z",
    "UID:GID": "10002:10002",
    "URL": "http://127.0.0.1:8420",
}
VALUES = {"reviewer1.…": reviewers()["ops"], "key: KEY": f"key: {PUBLIC_KEY}"}
VARIABLES = {"SLACK_WEBHOOK_URL": "https://hooks.example.com/warden", "AUDIT_PUBLIC_KEY": PUBLIC_KEY}
WRITE = tool("write_file", {"path": {"type": "string"}})
WRITE["inputSchema"]["required"] = ["path"]

# YAML that is no config, by its first key.
PLAN, CASES, POD = "steps", "- name", "volumes"

# The tests below take every block of these kinds, on any page.
CHECKED_HERE = {"sh", "yaml", "cedar"}
# Any other block needs a test of its own, which is listed here once for each block that it checks.
CHECKED_BY = {
    "docs/clients.md": {
        "json": 2 * ["test_clients_configs_are_those_that_init_prints"],
        "toml": ["test_clients_configs_are_those_that_init_prints"],
        "python": ["test_both_sdks_snippets_list_the_tools"],
        "ts": ["test_both_sdks_snippets_list_the_tools"],
    },
    "docs/console.md": {"console": ["test_the_console_starts_as_shown"]},
    "docs/delegation.md": {"curl": 2 * ["test_a_task_is_opened_prompted_delegated_and_traced"]},
    "docs/getting-started.md": {"curl": ["test_a_call_is_allowed_another_refused_and_a_third_approved"]},
    "docs/identity.md": {POD: ["test_the_manuals_volume_is_one_that_a_pod_may_have"]},
    "docs/learn.md": {"json": ["test_the_parser_takes_every_command_in_a_code_block"]},
    "docs/own-tools.md": {"curl": 2 * ["test_an_agents_own_tool_is_decided_and_reported"]},
    "docs/pipeline.md": {"json": ["test_a_refusal_reads_as_shown_and_is_found_in_the_log"]},
    "docs/plans.md": {"text": ["test_run_prints_the_report_in_the_manual"]},
    "docs/policy-tools.md": {"console": ["test_explain_prints_what_is_shown"], CASES: ["test_cases_pass_and_fail"]},
    "docs/replicas.md": {"text": ["test_a_cluster_spends_exactly_spreads_tasks_and_outlives_its_primaries"]},
    "docs/second-opinion.md": {"json": ["test_it_sees_the_objective_and_the_masked_call_and_no_result"]},
    "docs/tasks.md": {"curl": 2 * ["test_a_task_is_opened_prompted_delegated_and_traced"]},
    "docs/telemetry.md": {
        "curl": ["test_metrics_are_scraped"],
        "text": ["test_a_call_has_a_span_for_each_stage_between_its_clients_and_its_servers"],
    },
    "docs/vault.md": {kind: ["test_the_manuals_config_reads_its_secrets"] for kind in ("hcl", "vault")},
    "docs/watchtower.md": {"json": ["test_the_event_that_is_shown_is_taken_once_it_is_signed"]},
    "examples/embedded/README.md": {"text": ["test_the_embedded_pipeline_prints_what_its_readme_shows"]},
    "examples/fetch/README.md": {"curl": ["test_fetch_reaches_only_the_host_that_each_call_names"]},
    "examples/frameworks/README.md": {"text": ["test_both_frameworks_print_what_their_readme_shows"]},
    "examples/orchestrator/README.md": {"text": ["test_the_orchestrator_prints_what_its_readme_shows"]},
    "examples/payments/README.md": {"curl": ["test_payments_needs_a_fresh_approval_for_each_payment"]},
    "examples/workspace/README.md": {"curl": ["test_the_workspace_applies_its_policy_and_its_limit"]},
}
DRAWINGS = Counter([("docs/architecture.md", "text")])


def name(page):
    return str(page.relative_to(ROOT))


def first_key(block):
    return re.search(r"^([^#\n:]+):", block, re.M)[1]


def is_config(block):
    """Loading one that reads from Vault would ask Vault, so test_vault.py does that with a real one."""
    return first_key(block) not in (PLAN, CASES, POD) and "${vault:" not in block


def kinds(text):
    """Of each fenced block: its language, unless the tests here would not get to the bottom of it."""
    for language, code in BLOCK.findall(text):
        code = textwrap.dedent(code)
        if language == "sh" and re.search(r"\bcurl ", code):
            yield "curl"
        elif language == "yaml" and not is_config(code) and first_key(code) != PLAN:
            yield "vault" if "${vault:" in code else first_key(code)
        else:
            yield language
    yield from re.findall(r"^[ >]*(?:```|~~~).*", BLOCK.sub("", text), re.M)


def missing(script, folder):
    """The files, packages and steps of this repository that a script names, and that do not exist."""
    script = re.sub(r" #.*", "", script)
    paths = re.findall(r"(?<![\w./-])(?:benches|enforcer-bpf|examples|fuzz|release|tests)/[\w./-]+", script)
    paths += re.findall(r"--path (\S+)", script)
    manifests = "".join(
        file.read_text() for it in ("*", "gateway/*", "examples/*") for file in ROOT.glob(f"{it}/Cargo.toml")
    )
    packages = re.findall(r"cargo \w+ .*?(?:-p|--package) (\S+)", script)
    steps = " ".join(re.findall(r"tests/run (.*)", script)).split()
    beside = re.findall(r"--config\.file (\S+)", script)
    in_example = re.findall(r"--values (\w+\.yaml)", script) + re.findall(r"helm .* (\./\w+)", script)
    return [
        *(path for path in paths if not (ROOT / path).exists()),
        *(package for package in packages if f'name = "{package}"' not in manifests),
        *(step for step in steps if f"step_{step}()" not in (ROOT / "tests/run").read_text()),
        *(path for path in beside if not (folder / path).exists()),
        *(path for path in in_example if not (ROOT / "examples/kubernetes" / path).exists()),
    ]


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
    lacking = [flag for flag in re.findall(r" (--[\w-]+)", usage) if flag not in own]
    return f"it lacks {lacking}" if lacking and is_whole else None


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


def test_every_fenced_block_is_of_a_kind_that_some_test_checks():
    found = Counter(
        (name(page), kind) for page in PAGES for kind in kinds(page.read_text()) if kind not in CHECKED_HERE
    )
    listed = [(page, kind, test) for page, it in CHECKED_BY.items() for kind, tests in it.items() for test in tests]
    assert found == Counter((page, kind) for page, kind, _ in listed) + DRAWINGS
    source = "".join(file.read_text() for file in ROOT.glob("tests/test_*.py"))
    assert [test for *_, test in listed if f"def {test}(" not in source] == []


def test_a_block_that_nothing_would_check_is_told_apart():
    page = "```bash\nls\n```\n```\nls\n```\n```sh\ncurl URL\n```\n```sh\nls\n```\n~~~sh\nls\n~~~\n"
    assert list(kinds(page)) == ["bash", "", "curl", "sh", "~~~sh", "~~~"]


def test_every_script_passes_shellcheck(tmp_path):
    for page in PAGES:
        for number, script in enumerate(blocks(page, "sh"), 1):
            (tmp_path / f"{name(page).replace('/', '-')}-{number}").write_text(script)
    # A person sees a `cd` or an `export $(…)` fail, and uses a variable in a later block.
    options = ["--shell=bash", "--severity=warning", "--exclude=SC2164,SC2155,SC2034"]
    command = [TOOLS / "shellcheck/bin/shellcheck", *options, *tmp_path.iterdir()]
    checked = subprocess.run(command, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_what_a_script_names_in_this_repository_exists():
    wrong = "benches/walk\ncargo test -p nothing\ntests/run install skip # all\nhelm install w ./map --values no.yaml"
    assert missing(wrong, ROOT) == ["benches/walk", "nothing", "skip", "no.yaml", "./map"]
    assert [it for page in PAGES for script in blocks(page, "sh") for it in missing(script, page.parent)] == []


def test_a_mistaken_command_is_found_wherever_it_stands():
    script = "A=1 warden serv &\nsudo warden doctor --jsn | warden stdio -- x # warden\nhelm install warden ./chart"
    found = list(commands(script))
    assert found == [("serv",), ("doctor", "--jsn"), ("stdio", "--", "x")]
    assert all(map(complaint, [*found, ("receipts", "search", "--since", "soon")])) and not complaint(("serve",))


def test_the_parser_takes_every_command_in_a_code_block():
    found = {words for page in PAGES for script in blocks(page, "sh", "console") for words in commands(script)}
    for entry in (entry for page in PAGES for entry in blocks(page, "json")):
        server = json.loads(entry)
        server = server.get("mcpServers", {}).get("warden", server)
        found |= {tuple(server["args"])} if "args" in server else set()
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
