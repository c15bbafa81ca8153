"""The walk through Warden in docs/getting-started.md, by that page's own commands."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.gateway import eventually
from support.manual import blocks
from support.newcomer import Newcomer, installed_files_server
from support.paths import ROOT, WARDEN
from support.review import PASSPHRASE, reviewers

PAGE = ROOT / "docs/getting-started.md"


def test_a_call_is_allowed_another_refused_and_a_third_approved(tmp_path, cleanup):
    _, project, init, serve, call, read, add_rule, forbidden, held, approve, receipts, hook = blocks(PAGE, "sh")
    user = Newcomer(tmp_path, "first")
    cleanup.callback(user.stop)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/warden").symlink_to(WARDEN)
    user.env["PATH"] = f"{tmp_path}/bin:{user.env['PATH']}"

    def shell(script, stdin="", cwd=user.folder):
        script = call.replace("http://127.0.0.1:8420", user.url) + script
        finished = subprocess.run(
            ["sh", "-ec", script], cwd=cwd, env=user.env, input=stdin, text=True, capture_output=True
        )
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    # The examples' tests cover `npx`, which is slow. Those of `init` cover its questions.
    npx = '"npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", '
    shell(project.replace(npx, f'"{installed_files_server()}", "args": ['), cwd=tmp_path)
    user.init(*init.split()[2:])
    with (user.folder / "warden.yaml").open("a") as config:
        config.write(f"reviewers: {reviewers()}\n")
    assert serve == "warden serve\n"
    user.start().env["WARDEN_API_KEY"] = user.key

    assert "Ship on Thursday." in shell(read)

    user.save("team.cedar", *blocks(PAGE, "cedar"))
    shell(add_rule)
    eventually(lambda: "reloaded" in user.log())
    assert "Environment files hold secrets" in shell(forbidden) and not (user.folder / "notes/.env").exists()

    listing, approval = approve.splitlines()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(shell, held)
        [hold] = eventually(lambda: re.findall(r"^(\w+) .*files/write_file", shell(listing), re.M))
        assert not (user.folder / "notes/AGENTS.md").exists()
        shell(approval.replace("ID", f"{hold} --passphrase-stdin"), PASSPHRASE)
        assert "Successfully wrote" in waiting.result()

    log = shell(receipts)
    assert re.findall(r"ALLOW|DENY|STEP_UP", log) == ["ALLOW", "STEP_UP", "DENY", "ALLOW"] and "The log is whole" in log
    shell(hook.removesuffix("claude\n"))
    assert "warden hook" in (user.folder / ".claude/settings.local.json").read_text()
