//! A running gateway, and what it costs according to `/proc`.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::{
    Result,
    cores::{Core, Cores},
};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Stopped when dropped.
pub struct Process {
    child: Child,
    cores: Cores,
    log: PathBuf,
}

/// In megabytes.
#[derive(Clone, Copy)]
pub struct Memory {
    /// Of the process's own resident size.
    pub peak: f64,
    /// The sum of the same for its descendants.
    pub childrens_peak: f64,
    /// Of them all, now. A page that they share counts once.
    pub proportional: f64,
}

/// What would grow with a leak.
#[derive(Clone, Copy)]
pub struct Holdings {
    /// Anonymous memory that is resident.
    pub megabytes: f64,
    pub descriptors: f64,
}

struct Stat {
    pid: i32,
    parent: i32,
    /// The stdio server is this program. It runs below the gateway, but is no part of its cost.
    is_tool: bool,
    /// User and system time of all threads, and of children that have ended.
    ticks: u64,
}

impl Process {
    /// Runs `command` in `folder`, on the gateway's core, until `is_ready`.
    pub async fn start(
        cores: Cores,
        command: &mut Command,
        folder: &Path,
        is_ready: impl AsyncFn() -> bool,
    ) -> Result<Self> {
        let log = folder.join("log");
        let output = File::create(&log)?;
        command.current_dir(folder).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut process = Self { child: cores.spawn(command, Core::Gateway)?, cores, log };
        let started = Instant::now();
        while !is_ready().await {
            if process.child.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                let (program, log) = (command.get_program().display(), fs::read_to_string(&process.log)?);
                return Err(format!("{program} did not become ready:\n{log}").into());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(process)
    }

    /// The same, until it takes connections at `address`.
    pub async fn listening(cores: Cores, command: &mut Command, folder: &Path, address: SocketAddr) -> Result<Self> {
        Self::start(cores, command, folder, async || tokio::net::TcpStream::connect(address).await.is_ok()).await
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let ticks: u64 = self.family()?.iter().filter(|stat| !stat.is_tool).map(|stat| stat.ticks).sum();
        Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// The sum of each process's peak resident size.
    pub fn peak_megabytes(&self) -> Result<f64> {
        self.memory().map(|memory| memory.peak + memory.childrens_peak)
    }

    pub fn memory(&self) -> Result<Memory> {
        let pids: Vec<_> = self.family()?.iter().filter(|stat| !stat.is_tool).map(|stat| stat.pid).collect();
        let (&own, children) = pids.split_first().ok_or("the gateway has ended")?;
        Ok(Memory {
            peak: peak_megabytes(own).ok_or("the gateway has ended")?,
            childrens_peak: children.iter().filter_map(|&pid| peak_megabytes(pid)).fold(0.0, |sum, peak| sum + peak),
            proportional: pids.iter().filter_map(|&pid| megabytes(pid, "smaps_rollup", "\nPss:")).sum(),
        })
    }

    /// The gateway's, and its executor's.
    pub fn holdings(&self) -> Result<[Holdings; 2]> {
        let read = |stat: &Stat| -> Result<Holdings> {
            Ok(Holdings {
                megabytes: megabytes(stat.pid, "status", "\nRssAnon:")
                    .ok_or("the gateway or its executor has ended")?,
                descriptors: fs::read_dir(format!("/proc/{}/fd", stat.pid))?.count() as f64,
            })
        };
        match &self.family()?[..] {
            [gateway, executor, ..] => Ok([read(gateway)?, read(executor)?]),
            _ => Err("the gateway or its executor has ended".into()),
        }
    }

    /// Moves stdio servers off the core that they inherited from the gateway.
    pub fn move_tools(&self) -> Result {
        let family = self.family()?;
        let mut tools = family.iter().filter(|stat| stat.is_tool).filter_map(|stat| Pid::from_raw(stat.pid));
        // One that served a single call may have ended since.
        tools.try_for_each(|tool| {
            self.cores
                .pin(Some(tool), Core::Load)
                .or_else(|error| test_kill_process(tool).map_or(Ok(()), |()| Err(error)))
        })
    }

    /// The process and its descendants.
    fn family(&self) -> Result<Vec<Stat>> {
        let read = |entry: fs::DirEntry| Stat::parse(&fs::read_to_string(entry.path().join("stat")).ok()?);
        let mut others: Vec<_> = fs::read_dir("/proc")?.flatten().filter_map(read).collect();
        let root = Pid::from_child(&self.child).as_raw_nonzero().get();
        let mut family: Vec<_> = others.extract_if(.., |stat| stat.pid == root).collect();
        let mut next = 0;
        while let Some(parent) = family.get(next).map(|stat| stat.pid) {
            family.extend(others.extract_if(.., |stat| stat.parent == parent));
            next += 1;
        }
        Ok(family)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

impl Stat {
    /// See proc_pid_stat(5). The name may itself hold spaces and brackets.
    fn parse(text: &str) -> Option<Self> {
        let (pid, rest) = text.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        Some(Self {
            pid: pid.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            is_tool: name == env!("CARGO_PKG_NAME"),
            ticks: fields.get(11..15)?.iter().map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?,
        })
    }
}

/// None once the process has ended.
pub fn peak_megabytes(pid: i32) -> Option<f64> {
    megabytes(pid, "status", "\nVmHWM:")
}

fn megabytes(pid: i32, file: &str, field: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    Some(text.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped())
}

/// What a [`piped`] child has printed by its end.
pub fn output(name: &str, child: Child) -> Result<String> {
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(said) } else { Err(format!("`{name}` failed:\n{said}").into()) }
}

/// Different loopback addresses that nothing listens on.
pub fn free_addresses() -> Result<[SocketAddr; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?, second.local_addr()?])
}

#[test]
fn stat_counts_user_system_and_child_time() {
    let stat = Stat::parse("42 (a) (b) S 7 42 42 0 -1 4194560 900 800 5 6 1000 200 30 4 20 0 3 0").unwrap();
    assert_eq!((stat.pid, stat.parent, stat.ticks, stat.is_tool), (42, 7, 1234, false));
}
