//! What is measured, and the set-up that the tables share.

mod commands;
mod effects;
mod footprint;
mod grant;
mod log;
mod memory;
mod objective;
mod options;
mod policy;
mod proxies;
mod replicas;
mod revocation;
mod scale;
mod sizes;
mod soak;
mod spawn;
mod stdio;
mod tasks;
mod verify;

use std::{cell::RefCell, env, path::PathBuf, time::Duration};

use clap::ValueEnum;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Result,
    channel::Address,
    client::Era,
    cores::Cores,
    echo::Catalogue,
    fastmcp,
    launcher::Launcher,
    load::{Figures, Subject, Workload},
    nginx,
    plot::Plot,
    process::Process,
    text::Text,
    upstream::Upstream,
    warden::{self, Warden},
};

const BUSY: Workload = Workload { era: Era::Stateless, connections: 32, size: 200, pause: Duration::ZERO };
const ALONE: Workload = Workload { connections: 1, ..BUSY };
const OBJECTIVE: &str = "Summarise the reports on the harbour for this quarter's budget meeting";

#[derive(Clone, Copy, ValueEnum)]
pub enum Table {
    /// CPU for a call, calls a second and memory
    Calls,
    /// Latency added on one connection
    Latency,
    /// As calls, with 16 KB each way
    Large,
    /// From 16 KB to 8 MB each way, as prose, JSON and code
    Sizes,
    /// A stdio server against an HTTP one
    Stdio,
    /// A read in a task with an objective against one without
    Objective,
    /// What is added to a call with a side effect, on recorded traces
    Effects,
    /// Memory under load, with the model, and with 10,000 idle streams
    Footprint,
    /// The speed and memory of `warden receipts verify`
    Verify,
    /// Searching, exporting and replaying a million receipts
    Log,
    /// `pin`, `init`, the hooks and an approval, at their usual size and ten times it
    Commands,
    /// 100 servers with 5,000 tools against one
    Scale,
    /// Opening, checking and closing Warden tasks, and keeping 100,000
    Tasks,
    /// A decision under 1,000 policies over 500 tools, in this process
    Policy,
    /// From `warden registry revoke` to a refused call
    Revocation,
    /// A recall of 20 among a million labelled items
    Memory,
    /// Round trips and CPU for a call, with one and three replicas on Redis
    Replicas,
    /// A call with a JWT, with SSE replies, without WatchTower, and with events for a SIEM
    Options,
    /// What a grant adds to a call. Needs root
    Grant,
    /// A call to a new, confined process, against bubblewrap. Needs root
    Spawn,
    /// Memory and descriptors through a long mix of work. Needs root, and is printed only if named
    Soak,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Target {
    Direct,
    Nginx,
    Warden,
    Fastmcp,
}

pub struct Bench {
    pub cores: Cores,
    pub upstream: Upstream,
    pub warden: PathBuf,
    pub targets: Vec<Target>,
    pub traces: Vec<PathBuf>,
    pub plot: RefCell<Plot>,
    pub rounds: usize,
    pub round: Duration,
    pub soak: Duration,
}

impl Table {
    pub fn usual() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|table| !matches!(table, Self::Soak)).collect()
    }
}

impl Target {
    fn name(self) -> &'static str {
        match self {
            Self::Direct => "Direct",
            Self::Nginx => "nginx",
            Self::Warden => "Warden",
            Self::Fastmcp => "FastMCP",
        }
    }
}

impl Bench {
    pub async fn print(&self, table: Table) -> Result {
        let scratch = &TempDir::with_prefix("warden-bench")?;
        match table {
            Table::Calls => proxies::calls(self, scratch).await,
            Table::Large => proxies::large(self, scratch).await,
            Table::Latency => proxies::latency(self, scratch).await,
            Table::Policy => policy::print(self),
            _ if !self.targets.contains(&Target::Warden) => {
                Err("this table measures Warden: add it to --targets, or set --tables".into())
            }
            Table::Stdio => stdio::print(self, scratch).await,
            Table::Sizes => sizes::print(self, scratch).await,
            Table::Objective => objective::print(self, scratch).await,
            Table::Effects => effects::print(self),
            Table::Footprint => footprint::print(self, scratch).await,
            Table::Verify => verify::print(self, scratch).await,
            Table::Log => log::print(self, scratch).await,
            Table::Commands => commands::print(self, scratch).await,
            Table::Scale => scale::print(self, scratch).await,
            Table::Tasks => tasks::print(self, scratch).await,
            Table::Revocation => revocation::print(self, scratch).await,
            Table::Memory => memory::print(self, scratch).await,
            Table::Replicas => replicas::print(self, scratch).await,
            Table::Options => options::print(self, scratch).await,
            Table::Grant => grant::print(self, scratch).await,
            Table::Soak => soak::print(self, scratch).await,
            Table::Spawn => spawn::print(self, scratch).await,
        }
    }

    async fn compare(&self, subjects: &[Subject], workload: Workload) -> Result<Vec<Figures>> {
        self.compare_for(self.round, subjects, workload).await
    }

    /// Subjects take turns in each round, so that a slow spell of the machine falls on all of them.
    async fn compare_for(&self, length: Duration, subjects: &[Subject], workload: Workload) -> Result<Vec<Figures>> {
        for subject in subjects {
            subject.round(workload, length / 2).await?;
        }
        let mut rounds = vec![Vec::new(); subjects.len()];
        for round in 0..self.rounds {
            for turn in (0..subjects.len()).map(|turn| (turn + round) % subjects.len()) {
                rounds[turn].push(subjects[turn].round(workload, length).await?);
            }
        }
        Ok(rounds.iter().filter_map(|rounds| Figures::medians(rounds)).collect())
    }

    /// The HTTP echo tool, behind a new `target`.
    async fn start(&self, target: Target, scratch: &TempDir) -> Result<Subject> {
        // The others are sent a key too, so that every request is the same size.
        let address = |socket| Address::Http { socket, path: Catalogue::SINGLE.path(), key: warden::new_key() };
        match target {
            Target::Direct => Ok(echo(address(self.upstream.address), None)),
            Target::Nginx => {
                let (socket, process) = nginx::start(self.cores, &new_folder(scratch)?, self.upstream.address).await?;
                Ok(echo(address(socket), Some(process)))
            }
            Target::Warden => serve_echo(&self.pin_echo(scratch)?).await,
            Target::Fastmcp => {
                let upstream = self.upstream.url(Catalogue::SINGLE);
                let (socket, process) = fastmcp::start(self.cores, &new_folder(scratch)?, &upstream).await?;
                Ok(echo(Address::Http { socket, path: "/mcp".into(), key: warden::new_key() }, Some(process)))
            }
        }
    }

    /// The same behind a new Warden, with a task's token. An objective makes it load the model.
    async fn start_task(&self, scratch: &TempDir, objective: Option<&str>) -> Result<Subject> {
        let (warden, key) = (self.pin_echo(scratch)?, warden::new_key());
        warden.add_launcher(&key)?;
        let gateway = warden.serve().await?;
        let task = Launcher::connect(warden.listen).await?.open(&key, objective).await?;
        Ok(echo(Address::Http { socket: warden.listen, path: "/mcp/echo".into(), key: task.token }, Some(gateway)))
    }

    fn pin_echo(&self, scratch: &TempDir) -> Result<Warden> {
        self.pin(scratch, &json!({"echo": {"url": self.upstream.url(Catalogue::SINGLE)}}))
    }

    fn pin(&self, scratch: &TempDir, servers: &Value) -> Result<Warden> {
        Warden::pin(self.warden.clone(), self.cores, new_folder(scratch)?, servers)
    }
}

/// `warden` must have a server named `echo`.
async fn serve_echo(warden: &Warden) -> Result<Subject> {
    Ok(echo(warden.address("/mcp/echo"), Some(warden.serve().await?)))
}

fn echo(address: Address, gateway: Option<Process>) -> Subject {
    Subject { address, tools: Catalogue::SINGLE.names().collect(), arguments: json!({}), text: Text::Prose, gateway }
}

/// An `mcpServers` block that runs this program as `echo`, with `grant` as its tool's sandbox.
fn stdio_echo(sandbox: &Value, grant: &Value) -> Result<Value> {
    let tools: Value = Catalogue::STDIO.names().map(|name| (name, json!({"sandbox": grant}))).collect();
    Ok(json!({"echo": {"command": env::current_exe()?, "args": ["stdio"], "sandbox": sandbox, "tools": tools}}))
}

fn new_folder(scratch: &TempDir) -> Result<PathBuf> {
    Ok(TempDir::new_in(scratch)?.keep())
}
