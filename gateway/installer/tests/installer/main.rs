//! Every install and every server here runs confined. The tests need root, npm, Python, uv, git and the registries.
#![cfg(test)]

mod packages;
mod programs;
mod servers;

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use warden_enforcer::{Launch, User};
use warden_installer::{Error, Request, install, resolve_executables, run_confined};
use warden_model::{Allowlist, Installation, Sandbox, Secret};

const NOBODY: u32 = 65534;

/// A config's folder and a store.
struct Machine {
    root: TempDir,
    folder: PathBuf,
    store: PathBuf,
    environment: BTreeMap<String, String>,
    user: Option<User>,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let (folder, store) = (root.path().join("config"), root.path().join("store"));
        fs::create_dir(&folder).unwrap();
        Self { root, folder, store, environment: env::vars().collect(), user: None }
    }

    /// Root installs, and someone else runs the tools.
    fn owned_by_nobody() -> Self {
        let machine = Self::new();
        std::os::unix::fs::chown(&machine.folder, Some(NOBODY), Some(NOBODY)).unwrap();
        Self { user: Some(User { uid: NOBODY, gid: NOBODY }), ..machine }
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn set(&mut self, variable: &str, value: impl AsRef<Path>) {
        self.environment.insert(variable.into(), value.as_ref().to_str().unwrap().into());
    }

    fn pin(&self, line: &str, previous: Option<&Installation>) -> Result<Installation, Error> {
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let Self { folder, store, environment, .. } = self;
        install(&Request { command: &words[0], args: &words[1..], folder, store, previous, environment }, &run_confined)
    }

    /// Starts what `line` was pinned to, with only its installation and `exec`, and returns its first line of output.
    fn ask(&self, line: &str, installation: &Installation, exec: &[&str], input: &str) -> String {
        let Installation { program, leading_args, consumed_args, env, read, .. } = installation.clone();
        let mut exec = resolve_executables(&exec.iter().map(PathBuf::from).collect::<Vec<_>>(), &env["PATH"]).unwrap();
        exec.extend(installation.exec.clone());
        let mut child = warden_enforcer::spawn(&Launch {
            program,
            args: leading_args.into_iter().chain(line.split(' ').skip(1 + consumed_args).map(String::from)).collect(),
            env: env.into_iter().map(|(name, value)| (name, Secret::new(value))).collect(),
            cwd: self.folder.clone(),
            user: self.user,
            sandbox: Sandbox::Confined(Allowlist { read, exec, ..Allowlist::default() }),
            protected: Default::default(),
        })
        .unwrap();
        assert!(child.layers().landlock && child.layers().seccomp);
        let mut stdin = File::from(child.stdin.take().unwrap());
        stdin.write_all(input.as_bytes()).unwrap();
        let mut answer = String::new();
        if BufReader::new(File::from(child.stdout.take().unwrap())).read_line(&mut answer).unwrap() == 0 {
            File::from(child.stderr.take().unwrap()).read_to_string(&mut answer).unwrap();
            panic!("`{line}` printed nothing: {answer}");
        }
        answer.trim_end().to_owned()
    }

    fn output_of(&self, line: &str) -> String {
        self.ask(line, &self.pin(line, None).unwrap(), &[], "")
    }
}
