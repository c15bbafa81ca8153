//! Sets Warden up as an operator would, with every setting at its default.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    Result,
    channel::{self, Address},
    cores::{Core, Cores},
    launcher::Launcher,
    process::{self, Process, free_addresses},
};

/// A config and its pinned state.
pub struct Warden {
    binary: PathBuf,
    cores: Cores,
    folder: PathBuf,
    pub listen: SocketAddr,
    admin: SocketAddr,
    pub key: String,
}

impl Warden {
    /// `servers` is the `mcpServers` block.
    pub fn pin(binary: PathBuf, cores: Cores, folder: PathBuf, servers: &Value) -> Result<Self> {
        let ([listen, admin], key) = (free_addresses()?, new_key());
        let config = json!({
            "listen": listen,
            "admin_listen": admin,
            "state_dir": "state",
            "mcpServers": servers,
            "agents": {"bench": {"api_key": key, "tools": ["*"]}},
        });
        fs::write(folder.join("warden.yaml"), format!("{config:#}"))?;
        let warden = Self { binary, cores, folder, listen, admin, key };
        warden.run(&["pin", "--yes"])?;
        Ok(warden)
    }

    /// Pins again, as an agent that can have objectives needs the embedding model.
    pub fn add_launcher(&self, key: &str) -> Result {
        self.edit(|config| config["agents"]["bench"]["launcher_key"] = key.into())?;
        self.run(&["pin", "--yes"])
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> Result {
        let file = self.folder.join("warden.yaml");
        let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
        change(&mut config);
        Ok(fs::write(file, format!("{config:#}"))?)
    }

    /// A copy in `folder` that keeps its state in `store`, and whose one agent has this name.
    pub fn replica(&self, folder: PathBuf, store: &str, agent: &str) -> Result<Self> {
        if !Command::new("cp").arg("-a").arg(self.folder.join("state")).arg(&folder).status()?.success() {
            return Err("cannot copy the pinned state".into());
        }
        let [listen, admin] = free_addresses()?;
        let mut config: Value = serde_json::from_slice(&fs::read(self.folder.join("warden.yaml"))?)?;
        (config["listen"], config["admin_listen"], config["store"]) = (json!(listen), json!(admin), json!(store));
        config["agents"] = json!({agent: config["agents"]["bench"]});
        fs::write(folder.join("warden.yaml"), format!("{config:#}"))?;
        Ok(Self { binary: self.binary.clone(), cores: self.cores, folder, listen, admin, key: self.key.clone() })
    }

    pub async fn serve(&self) -> Result<Process> {
        let is_ready = async || channel::probe(self.admin, "/readyz").await;
        Process::start(self.cores, Command::new(&self.binary).arg("serve"), &self.folder, is_ready).await
    }

    pub fn address(&self, path: &str) -> Address {
        Address::Http { socket: self.listen, path: path.into(), key: self.key.clone() }
    }

    /// Runs a command to its end, on both cores.
    pub fn run(&self, words: &[&str]) -> Result {
        finish(words, self.spawn(words)?).map(drop)
    }

    /// The same with `input`, and gives all that it printed.
    pub fn ask(&self, words: &[&str], input: &str) -> Result<String> {
        let input = File::open(self.write("input", input)?)?;
        finish(words, self.cores.spawn(self.command(words).stdin(input), Core::Both)?)
    }

    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let file = self.folder.join(name);
        fs::write(&file, content)?;
        Ok(file)
    }

    /// A request that the console makes.
    pub async fn get_as_admin(&self, path: &str) -> Result<Value> {
        let key = fs::read_to_string(self.folder.join("state/keys/admin.key"))?;
        Launcher::connect(self.admin).await?.get(path, key.trim()).await
    }

    /// As [`Self::run`], and gives the last reading of its peak resident size.
    pub fn peak_megabytes_of(&self, words: &[&str]) -> Result<f64> {
        let child = self.spawn(words)?;
        let pid = i32::try_from(child.id())?;
        let read = || {
            thread::sleep(Duration::from_millis(2));
            process::peak_megabytes(pid)
        };
        thread::scope(|scope| {
            let readings = scope.spawn(|| std::iter::from_fn(read).last());
            finish(words, child)?;
            Ok(readings.join().ok().flatten().ok_or("the command ended before its memory was read")?)
        })
    }

    fn spawn(&self, words: &[&str]) -> Result<Child> {
        // An export is larger than the log.
        self.cores.spawn(self.command(words).stdout(Stdio::null()), Core::Both)
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        process::piped(command.args(words).current_dir(&self.folder));
        // `init` would write to the user's own.
        command.envs(["XDG_CONFIG_HOME", "XDG_STATE_HOME"].map(|name| (name, self.folder.join(name))));
        command
    }

    pub fn count_receipts(&self) -> Result<usize> {
        let mut count = 0;
        for entry in fs::read_dir(self.folder.join("state/receipts"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "jsonl") {
                count = BufReader::new(File::open(path)?).lines().try_fold(count, |n, line| line.map(|_| n + 1))?;
            }
        }
        Ok(count)
    }
}

fn finish(words: &[&str], child: Child) -> Result<String> {
    process::output(&format!("warden {}", words.join(" ")), child)
}

/// Good enough for a loopback gateway that lives for seconds.
pub fn new_key() -> String {
    (0..3).map(|part| format!("{:016x}", RandomState::new().hash_one(part))).collect()
}
