#!/usr/bin/env python3
"""Writes the licences and notices of all that is in the `warden` binary into a folder: `release/licences.py FOLDER`."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROBES = ROOT / "enforcer-bpf/probes"
LEGAL_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)

Crate = dict[str, Any]


def main(folder: Path) -> None:
    rust = Path(output("rustc", "--print", "sysroot").strip()) / "share/doc/rust"
    crates = linked(ROOT, "--package=warden") | linked(PROBES, "--workspace")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "crates.txt").write_text(notices([crates[key] for key in sorted(crates)], rust / "licenses"), "utf-8")
    shutil.copyfile(rust / "COPYRIGHT-library.html", folder / "rust-standard-library.html")
    for file in PROBES.glob("lsm/LICENSE-*"):
        shutil.copyfile(file, folder / f"bpf-lsm-{file.name}")


def linked(workspace: Path, packages: str) -> dict[tuple[str, str], Crate]:
    """Others' crates, by name and version. `metadata` alone would add those of tests, macros and unused features."""
    locked = ["--locked", "--quiet", f"--manifest-path={workspace}/Cargo.toml"]
    tree = output("cargo", "tree", *locked, packages, "--edges=normal,no-proc-macro", "--prefix=none", "--color=never")
    host = output("rustc", "--print", "host-tuple").strip()
    metadata = json.loads(output("cargo", "metadata", *locked, "--format-version=1", f"--filter-platform={host}"))
    known = {(crate["name"], crate["version"]): crate for crate in metadata["packages"]}
    return {key: known[key] for key in re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE) if known[key]["source"]}


def notices(crates: list[Crate], standard_texts: Path) -> str:
    """A list of the crates, and then each text once, under the crates that carry it."""
    parts = ["Warden is built with these crates, unchanged. Each one's source is at https://crates.io/crates/NAME.\n"]
    carriers = defaultdict(list)
    for crate in crates:
        title = f"{crate['name']} {crate['version']}"
        makers = ", ".join(crate["authors"]) or crate["repository"]
        parts.append(f"{title}: {crate['license']}" + (f"; by {makers}" if makers else ""))
        for file in legal_files(crate, standard_texts):
            carriers[file.read_text("utf-8").strip("\n")].append(f"{title}: {file.name}")
    for text, titles in carriers.items():
        parts += ["\n" + "=" * 80, *titles, "-" * 80, text]
    return "\n".join(parts) + "\n"


def legal_files(crate: Crate, standard_texts: Path) -> list[Path]:
    """Also those of the code that it bundles. One that is published with none of its own gets the standard texts."""
    top = Path(crate["manifest_path"]).parent
    files = sorted(it for it in top.rglob("*") if LEGAL_FILE.match(it.name) and it.is_file())
    files = [file for file in files if file.suffix not in (".rs", ".yml")]
    if any(file.parent == top for file in files):
        return files
    named = re.split(r" (?:OR|AND) |/", crate["license"])
    return [standard_texts / f"{name}.txt" for name in named] + files


def output(*command: str) -> str:
    return subprocess.check_output(command, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
