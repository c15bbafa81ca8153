//! The reference servers, from the real registries.

use std::fs;

use serde_json::{Value, json};
use walkdir::WalkDir;
use warden_installer::{Error, verify};

use crate::Machine;

fn installs_and_initializes(machine: &Machine, line: &str, [name, version]: [&str; 2], exec: &[&str]) -> Vec<String> {
    let installation = machine.pin(line, None).unwrap();
    let package = installation.package.as_ref().unwrap();
    assert_eq!([&package.name, &package.version], [name, version]);

    let params =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let answer: Value = serde_json::from_str(&machine.ask(line, &installation, exec, &format!("{request}\n"))).unwrap();
    assert!(answer["result"]["capabilities"]["tools"].is_object(), "{answer}");

    verify(&installation).unwrap();
    assert_eq!(machine.pin(line, Some(&installation)).unwrap(), installation);
    assert_eq!(fs::read_dir(&machine.store).unwrap().count(), 1);
    WalkDir::new(&package.tree).into_iter().map(|entry| entry.unwrap().path().display().to_string()).collect()
}

/// Returns the venv's settings.
fn git_server_runs(machine: &Machine, line: &str) -> String {
    let files = installs_and_initializes(machine, line, ["mcp-server-git", "2026.10.19"], &["git"]);
    assert!(files.iter().any(|file| file.contains("mcp_server_git/__pycache__/server.")));
    fs::read_to_string(files.iter().find(|file| file.ends_with("pyvenv.cfg")).unwrap()).unwrap()
}

#[test]
fn the_filesystem_server_runs_from_npm() {
    let line = "npx -y @modelcontextprotocol/server-filesystem@2026.8.31 .";
    let package = ["@modelcontextprotocol/server-filesystem", "2026.8.31"];
    installs_and_initializes(&Machine::owned_by_nobody(), line, package, &[]);
}

#[test]
fn the_git_server_runs_from_uv() {
    let machine = Machine::owned_by_nobody();
    // A project above the store is out of the steps' reach, and must not trip them.
    machine.write("pyproject.toml", "[tool.uv]\nno-index = true\n");
    let venv = git_server_runs(&machine, "uvx mcp-server-git@2026.10.19");
    assert!(venv.contains("\nuv = "), "is uv installed? {venv}");
}

#[test]
fn the_git_server_runs_from_pip() {
    let mut machine = Machine::new();
    machine.store.set_file_name("a store with spaces");
    let venv = git_server_runs(&machine, "pipx run --spec mcp-server-git==2026.10.19 mcp-server-git");
    assert!(!venv.contains("\nuv = "));
}

#[test]
fn the_users_python_settings_apply() {
    for (line, file, settings) in [
        ("uvx mcp-server-git", "uv/uv.toml", "no-index = true\n"),
        ("pipx run mcp-server-git", "pip/pip.conf", "[global]\nno-index = true\n"),
    ] {
        let mut machine = Machine::new();
        machine.write(&format!("settings/{file}"), settings);
        machine.set("XDG_CONFIG_HOME", machine.root.path().join("settings"));
        let error = machine.pin(line, None).unwrap_err();
        assert!(matches!(&error, Error::Step { output, .. } if output.contains("mcp-server-git")), "{error}");
        assert_eq!(fs::read_dir(&machine.store).unwrap().count(), 0);
    }
}
