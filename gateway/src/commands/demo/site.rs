//! A temporary folder with a config in it, and the real commands run there.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use miette::{IntoDiagnostic, WrapErr, bail, ensure, miette};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use url::Url;
use warden_model::Secret;

use crate::{random, state_dir::StateDir};

pub const SERVER: &str = "tools";
pub const GRANTED: &str = "work";
pub const NOTE: (&str, &str) = ("work/todo.txt", "Ship on Thursday.");
pub const PRIVATE_FILE: &str = "private/id_ed25519";

pub const POLICY: &str = r#"@reason("Environment files hold secrets.")
forbid (principal, action == Action::"tools/write_file", resource)
when { context.args.path like "*.env" };
"#;

pub struct Site {
    folder: TempDir,
    program: PathBuf,
    pub key: Secret,
}

/// A running `warden serve`. Dropping it stops it.
pub struct Serving(Child);

impl Site {
    /// The server is refused `tried`, but not killed for it, so that it can tell what it met.
    pub fn create(tried: std::net::SocketAddr) -> miette::Result<Self> {
        let folder =
            TempDir::with_prefix("warden-demo-").into_diagnostic().wrap_err("cannot make a temporary folder")?;
        let site = Self { folder, program: env::current_exe().into_diagnostic()?, key: random::token() };
        let program = site.program.to_string_lossy();
        let config = json!({
            "listen": "127.0.0.1:0",
            "admin_listen": "127.0.0.1:0",
            "state_dir": "state",
            "policies": ["demo.cedar"],
            "mcpServers": {SERVER: {"command": program, "args": ["demo-server"], "sandbox": {"write": [GRANTED], "harmless": [tried]}}},
            "agents": {"demo": {"api_key": "${DEMO_KEY}", "tools": ["*"]}},
        });
        let files = [("warden.yaml", &*config.to_string()), ("demo.cedar", POLICY), NOTE, (PRIVATE_FILE, "A key.")];
        for (name, text) in files {
            let file = site.path(name);
            file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, text)).into_diagnostic()?;
        }
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a command to its end, and gives what it printed.
    pub fn warden(&self, arguments: &[&str]) -> miette::Result<String> {
        let output = self.command(arguments).output().into_diagnostic()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`warden {}` failed:\n{complaint}", arguments.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Also gives the URL that the gateway announces, as the kernel picks its port.
    pub fn serve(&self) -> miette::Result<(Serving, Url)> {
        let mut serving = Serving(self.command(&["serve"]).stderr(Stdio::piped()).spawn().into_diagnostic()?);
        let mut log = BufReader::new(serving.0.stderr.take().ok_or_else(|| miette!("`warden serve` has no log"))?);
        let mut said = String::new();
        while log.read_line(&mut said).into_diagnostic()? > 0 {
            if let Some(url) = said.split_whitespace().find(|word| word.starts_with("http://127.0.0.1:")) {
                // The demo tells of refusals itself.
                let complaints = log.lines().map_while(Result::ok).filter(|line| !line.contains("Warden refused"));
                std::thread::spawn(move || complaints.for_each(|line| drop(writeln!(io::stderr(), "{line}"))));
                return Ok((serving, url.parse().into_diagnostic()?));
            }
        }
        bail!("`warden serve` failed:\n{said}")
    }

    /// The receipts of the decisions so far, in order.
    pub fn decisions(&self) -> miette::Result<Vec<Value>> {
        let first_segment = StateDir::new(&self.path("state")).receipts().join(format!("{:020}.jsonl", 1));
        let log = fs::read_to_string(first_segment).into_diagnostic()?;
        let receipts = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(receipts.filter(|receipt| receipt["kind"] == "decision").collect())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).args(["--config", "warden.yaml"]).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("DEMO_KEY", self.key.expose()).env("XDG_CACHE_HOME", self.path("cache"));
        command
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ended = kill_process(Pid::from_child(&self.0), Signal::TERM).map(|()| self.0.wait());
    }
}
