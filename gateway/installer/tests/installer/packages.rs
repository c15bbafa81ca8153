//! Packages made for the test, from a registry on loopback.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
    thread,
};

use serde_json::{Value, json};
use warden_installer::{Error, verify};

use crate::Machine;

const TOKEN: &str = "registry-token-for-tests";

/// A machine whose user has logged in to a private registry, which holds `@team/tool` with these fields.
fn with_registry(mut manifest: Value) -> Machine {
    let mut machine = Machine::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let as_notepad_saves_it =
        format!("\u{feff}registry=http://{address}/\r\n//{address}/:_authToken=${{TEAM_TOKEN}}\r\n");
    machine.write("home/.npmrc", &as_notepad_saves_it);
    machine.set("HOME", machine.root.path().join("home"));
    machine.set("TEAM_TOKEN", TOKEN);
    machine.set("NO_PROXY", "127.0.0.1");
    machine.environment.retain(|name, _| !name.to_lowercase().starts_with("npm_config_"));

    manifest["name"] = json!("@team/tool");
    manifest["version"] = json!("1.0.0");
    machine.write("package/package.json", &manifest.to_string());
    for name in ["a", "b"] {
        machine.write(&format!("package/{name}.js"), &format!("#!/usr/bin/env node\nconsole.log('{name}')"));
    }
    let tarball = Command::new("tar").args(["cz", "package"]).current_dir(&machine.root).output().unwrap().stdout;
    manifest["dist"] = json!({"tarball": format!("http://{address}/tool.tgz")});
    let index = json!({"name": "@team/tool", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}});

    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(50) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match (head.contains(TOKEN), head.contains("tool.tgz")) {
                (false, _) => (401, Vec::new()),
                (true, true) => (200, tarball.clone()),
                (true, false) => (200, index.to_string().into()),
            };
            write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    machine
}

#[test]
fn one_of_several_programs_is_chosen_as_npx_would() {
    assert_eq!(with_registry(json!({"bin": {"other": "a.js", "tool": "b.js"}})).output_of("npx @team/tool"), "b");

    let machine = with_registry(json!({"bin": {"first": "a.js", "second": "b.js"}}));
    assert_eq!(machine.output_of("npx -p @team/tool@1 second"), "b");
    let error = machine.pin("npx @team/tool", None).unwrap_err();
    assert!(matches!(&error, Error::NoEntryPoint { available, .. } if available == &["first", "second"]), "{error}");
}

#[test]
fn an_install_script_runs_without_the_users_files_or_credentials() {
    let script = "env > seen; cat ../../../../../home/.npmrc >> seen; true";
    let mut machine = with_registry(json!({"bin": "a.js", "scripts": {"postinstall": script}}));
    machine.set("UNRELATED_KEY", "private");
    let package = machine.pin("npx @team/tool", None).unwrap().package.unwrap().tree.join("node_modules/@team/tool");
    let seen = || fs::read_to_string(package.join("seen")).unwrap();
    assert!(seen().contains("npm_lifecycle_event=postinstall"));
    assert!([TOKEN, "UNRELATED_KEY", "_authToken"].iter().all(|secret| !seen().contains(secret)));

    // Unconfined, the same script gets them.
    Command::new("/bin/sh").args(["-c", script]).env_clear().env("T", TOKEN).current_dir(&package).status().unwrap();
    assert!(seen().contains(TOKEN) && seen().contains("_authToken"));

    machine.write("config/.npmrc", "ignore-scripts=true");
    let tree = machine.pin("npx @team/tool", None).unwrap().package.unwrap().tree;
    assert!(!tree.join("node_modules/@team/tool/seen").exists());
}

#[test]
fn a_program_that_leads_out_of_its_tree_is_refused() {
    let machine = with_registry(json!({"bin": "a.js", "scripts": {"postinstall": "ln -sf /bin/true a.js"}}));
    let error = machine.pin("npx @team/tool", None).unwrap_err();
    assert!(matches!(error, Error::EntryPointEscapes(_)), "{error}");
}

#[test]
fn a_failure_shows_no_credential_or_control_character() {
    let script = r"printf 'see https://me:%s@example.com/ \033[2J' hunter$((1+1)); exit 1";
    let machine = with_registry(json!({"bin": "a.js", "scripts": {"postinstall": script}}));
    let error = machine.pin("npx @team/tool", None).unwrap_err().to_string();
    assert!(error.contains("https://example.com/") && !error.contains("hunter2") && !error.contains('\x1b'), "{error}");
}

#[test]
fn a_tree_is_kept_only_while_it_and_the_request_are_unchanged() {
    let machine = with_registry(json!({"bin": "a.js"}));
    let first = machine.pin("npx @team/tool x", None).unwrap();
    assert_eq!(machine.pin("npx @team/tool y z", Some(&first)).unwrap(), first);
    assert_ne!(machine.pin("npx @team/tool@1.0.0", Some(&first)).unwrap().package, first.package);

    let modules = first.package.as_ref().unwrap().tree.join("node_modules");
    let (file, renamed, link) =
        (modules.join("@team/tool/b.js"), modules.join("@team/tool/c.js"), modules.join(".bin/tool"));
    let (content, target) = (fs::read(&file).unwrap(), fs::read_link(&link).unwrap());
    let set_mode = |mode| fs::set_permissions(&file, Permissions::from_mode(mode));
    let relink = |target: &Path| fs::remove_file(&link).and_then(|()| symlink(target, &link));
    let noticed = |change: &dyn Fn() -> std::io::Result<()>, undo: &dyn Fn() -> std::io::Result<()>| {
        change().unwrap();
        assert!(matches!(verify(&first), Err(Error::TreeChanged(_))));
        undo().unwrap();
        verify(&first).unwrap();
    };
    noticed(&|| fs::write(&file, content.to_ascii_uppercase()), &|| fs::write(&file, &content));
    noticed(&|| fs::rename(&file, &renamed), &|| fs::rename(&renamed, &file));
    noticed(&|| fs::create_dir(&renamed), &|| fs::remove_dir(&renamed));
    noticed(&|| set_mode(0o4755), &|| set_mode(0o755));
    noticed(&|| relink(&file), &|| relink(&target));

    fs::write(&file, "changed").unwrap();
    verify(&machine.pin("npx @team/tool", Some(&first)).unwrap()).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "changed");
}
