//! Commands that no package manager installs.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use warden_installer::{Error, resolve_executables};

use crate::Machine;

const PEEK: &str =
    "let secret; try { secret = require('fs').readFileSync('secret', 'utf8') } catch (e) { secret = e.code }";

#[test]
fn a_script_in_the_configs_folder_gets_its_modules_but_not_the_folder() {
    let machine = Machine::new();
    machine.write("config/secret", "readable");
    machine.write("config/package.json", r#"{"version": "7"}"#);
    machine.write("config/node_modules/word/index.js", "module.exports = 'hello'");
    let script = format!("{PEEK}; console.log(require('word'), require('./package.json').version, secret)");
    machine.write("config/server.js", &format!("#!/usr/bin/env -S node --no-warnings\n{script}"));

    for line in ["node server.js", "node --no-warnings ./server.js", "./server.js", "env node server.js"] {
        assert_eq!(machine.output_of(line), "hello 7 EACCES");
    }
    let unconfined = Command::new("node").arg("server.js").current_dir(&machine.folder).output().unwrap();
    assert_eq!(unconfined.stdout, b"hello 7 readable\n");
}

#[test]
fn a_script_in_a_project_gets_the_modules_beside_it() {
    let machine = Machine::new();
    machine.write("server/package.json", r#"{"type": "module"}"#);
    machine.write("server/dist/word.js", "export default 'hello'");
    machine.write("server/dist/index.js", "import word from './word.js'; console.log(word)");
    assert_eq!(machine.output_of("node ../server/dist/index.js"), "hello");
}

#[test]
fn no_layout_gets_a_home_or_the_configs_folder_granted() {
    let mut machine = Machine::new();
    let home = machine.root.path().join("home");
    machine.set("HOME", &home);
    machine.write("home/package.json", "{}");
    machine.write("home/server.js", "");
    machine.write("home/documents/server.js", "");
    machine.write("config/server.js", "");
    machine.write("config/pyvenv.cfg", "");
    machine.write("config/bin/server", "#!/bin/sh\n");
    symlink("/", home.join("node_modules")).unwrap();
    symlink(&home, machine.folder.join("node_modules")).unwrap();

    for line in ["node ../home/server.js", "node ../home/documents/server.js", "node server.js", "bin/server"] {
        let installation = machine.pin(line, None).unwrap();
        for grant in installation.read.iter().chain(&installation.exec) {
            assert!(
                !home.join("documents").starts_with(grant) && !machine.folder.starts_with(grant),
                "{line}: {grant:?}"
            );
        }
    }
}

#[test]
fn a_venv_comes_with_its_base_interpreter() {
    let machine = Machine::new();
    let venv = machine.folder.join(".venv");
    assert!(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success());
    let lib = fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path();
    fs::write(lib.join("site-packages/word.py"), "import ssl; print('hello')").unwrap();
    machine.write("config/server.py", "import word");
    machine.write("config/.venv/bin/server", &format!("#!{}/bin/python\nimport word", venv.display()));

    for line in [".venv/bin/python -u server.py", ".venv/bin/python -m word", ".venv/bin/server"] {
        assert_eq!(machine.output_of(line), "hello");
    }
}

#[test]
fn a_shim_is_seen_through_unless_a_script_says_where_it_is() {
    let mut machine = Machine::new();
    let shim = machine.write(".asdf/shims/greet", "#!/bin/sh\nexit 1");
    machine.write(".asdf/bin/asdf", "#!/bin/sh\n: > asked; [ \"$*\" = 'which greet' ] && echo /bin/echo");
    machine.write("config/server", &format!("#!{}\n", shim.display()));
    assert!(matches!(machine.pin("./server", None), Err(Error::NotRunnable(_))));
    assert!(!machine.folder.join("asked").exists());

    machine.set("PATH", shim.parent().unwrap());
    assert_eq!(machine.output_of("greet hello"), "hello");
    assert!(machine.folder.join("asked").exists());
}

#[test]
fn npx_prefers_the_projects_own_program() {
    let machine = Machine::new();
    machine.write("config/node_modules/.bin/ours", "#!/usr/bin/env node\nconsole.log(process.argv[2])");
    assert_eq!(machine.output_of("npx ours hello"), "hello");
    assert!(!machine.store.exists());
}

#[test]
fn what_cannot_run_is_an_error() {
    let machine = Machine::new();
    machine.write("config/notes", "plain text");
    machine.write("config/orphan", "#!/no/such/interpreter");
    machine.write("config/loop", "#!/usr/bin/env ./loop");
    for line in ["no-such-program", "./missing", "./orphan", "/usr"] {
        assert!(matches!(machine.pin(line, None), Err(Error::NotFound(_))), "{line}");
    }
    for line in ["./notes", "./loop"] {
        assert!(matches!(machine.pin(line, None), Err(Error::NotRunnable(_))), "{line}");
    }
}

#[test]
fn exec_entries_become_all_that_they_need() {
    let path = "/usr/local/bin:/usr/bin:/bin";
    let resolved = resolve_executables(&["git".into(), "/bin/sh".into()], path).unwrap();
    let helpers = Command::new("git").arg("--exec-path").env_clear().env("PATH", path).output().unwrap().stdout;
    assert!(resolved.contains(&PathBuf::from(str::from_utf8(&helpers).unwrap().trim())));
    assert!(resolved.contains(&Path::new("/bin/sh").canonicalize().unwrap()));
    assert!(matches!(resolve_executables(&["no-such-program".into()], path), Err(Error::NotFound(_))));

    let machine = Machine::new();
    let helper = machine.write("helper", "#!/usr/bin/env node\nconsole.log('helped')");
    machine.write("config/server", &format!("#!/bin/sh\n{} || echo refused", helper.display()));
    let installation = machine.pin("./server", None).unwrap();
    assert_eq!(machine.ask("./server", &installation, &[], ""), "refused");
    assert_eq!(machine.ask("./server", &installation, &[helper.to_str().unwrap()], ""), "helped");
}
