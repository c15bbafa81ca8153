//! Starting a tool's process tree, and ending it.

use std::{
    ffi::CString,
    io::{self, Read},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::Path,
    process::{self, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    net::SendFlags,
};
use warden_model::{Layers, Sandbox};

use crate::{
    Error, Launch,
    cgroup::Cgroup,
    entry::{self, Confinement, Entry},
    error::During,
    files::{self, Access, Grant},
    kernel::Kernel,
    network::Peers,
    privileges,
    ruleset::Ruleset,
    scratch::Scratch,
    seccomp::Filter,
};

/// How long a tool gets to notice that its input has closed, and then to act on `SIGTERM`.
const AFTER_CLOSE: Duration = Duration::from_secs(1);
const AFTER_TERM: Duration = Duration::from_secs(2);
/// How long a keeper gets to empty its tree before it is killed too.
const AFTER_KILL: Duration = Duration::from_secs(5);

/// A running tool. Dropping it kills the whole tree and removes its cgroup and private folders.
pub struct Child {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    layers: Layers,
    keeper: process::Child,
    lifeline: UnixStream,
    status: Option<ExitStatus>,
    // Dropped in this order: the processes, their files, and then what holds both.
    _cgroup: Option<Cgroup>,
    _scratch: Scratch,
    _kernel: Arc<Kernel>,
}

/// Starts a tool, with every layer in force before its first instruction. Blocks while host names resolve.
///
/// This enforces the allowlist as it stands. [`check`](crate::check) judges whether it is a safe one.
pub fn spawn(launch: &Launch) -> Result<Child, Error> {
    let kernel = Kernel::shared();
    let program = files::program(launch)?;
    let user = launch.user.filter(|_| privileges::is_root());
    let mut command = Command::new(&program);
    command.args(&launch.args).current_dir(&launch.cwd);
    command.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value.expose())));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

    let scratch = kernel.scratch()?;
    let mut grants = Vec::new();
    for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
        if !launch.env.contains_key(variable) {
            let path = scratch.folder(name, user).during("create a private folder")?;
            command.env(variable, &path);
            grants.push(Grant { path, access: Access::Write, implicit: true });
        }
    }

    let (layers, peers, confinement) = confine(launch, &program, grants, &kernel, &scratch)?;
    let cgroup = match kernel.cgroups() {
        Ok(cgroups) if layers.cgroup_bpf => Some(cgroups.filtered(&peers.addresses)?),
        Ok(cgroups) => Some(cgroups.unfiltered()?),
        Err(_) => None,
    };
    let (lifeline, keepers_end) = UnixStream::pair().during("create a lifeline")?;
    let controls = cgroup.as_ref().map(Cgroup::controls).transpose()?;
    let entry = Entry { lifeline: keepers_end, cgroup: controls, user, confinement };
    // SAFETY: the closure runs once, in the forked child, after its streams are set. It only makes system calls.
    unsafe { command.pre_exec(move || entry.enter()) };
    let mut keeper = command.spawn().map_err(|error| entry::explain(program, error))?;

    Ok(Child {
        stdin: keeper.stdin.take().map(Into::into),
        stdout: keeper.stdout.take().map(Into::into),
        stderr: keeper.stderr.take().map(Into::into),
        layers,
        keeper,
        lifeline,
        status: None,
        _cgroup: cgroup,
        _scratch: scratch,
        _kernel: kernel,
    })
}

impl Child {
    pub fn layers(&self) -> Layers {
        self.layers
    }

    /// Closes `stdin` and waits for the tool to exit. Whatever it left running is killed before this returns.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        if let Some(status) = self.status {
            return Ok(status);
        }
        let keepers_own = self.keeper.wait()?;
        let mut reported = [0; 4];
        let status = match self.lifeline.read_exact(&mut reported) {
            Ok(()) => ExitStatus::from_raw(i32::from_ne_bytes(reported)),
            Err(_) => keepers_own,
        };
        Ok(*self.status.insert(status))
    }

    /// Readable once the tree has ended.
    pub(crate) fn ended(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }

    /// Gives the tool its chances to exit by itself, and then kills the tree.
    pub(crate) fn stop(self) {
        if !self.ends_within(AFTER_CLOSE) {
            let _ = rustix::net::send(&self.lifeline, &[0], SendFlags::NOSIGNAL);
            self.ends_within(AFTER_TERM);
        }
    }

    fn ends_within(&self, limit: Duration) -> bool {
        let limit = Timespec::try_from(limit).ok();
        retry_on_intr(|| poll(&mut [PollFd::new(&self.lifeline, PollFlags::IN)], limit.as_ref())) == Ok(1)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.lifeline.shutdown(Shutdown::Write);
        if !self.ends_within(AFTER_KILL) {
            let _ = self.keeper.kill();
        }
        let _ = self.keeper.wait();
    }
}

fn confine(
    launch: &Launch,
    program: &Path,
    mut grants: Vec<Grant>,
    kernel: &Kernel,
    scratch: &Scratch,
) -> Result<(Layers, Peers, Option<Confinement>), Error> {
    let Sandbox::Confined(allowlist) = &launch.sandbox else { return Ok(Default::default()) };
    let (abi, layers) = (kernel.landlock()?, kernel.layers(&allowlist.network)?);
    grants.extend(files::grants(launch, program, allowlist)?);

    let peers = Peers::resolve(&allowlist.network)?;
    let mut hosts_file = None;
    if let Some(content) = peers.hosts_file() {
        let path = scratch.readable_file("hosts", &content).during("write a hosts file")?;
        hosts_file = Some(CString::new(path.as_os_str().as_bytes()).during("name a hosts file")?);
        grants.push(Grant { path, access: Access::Read, implicit: true });
    }

    let (ruleset, filter) = (Ruleset::new(abi, &grants)?, Filter::new(abi, &allowlist.network, layers));
    Ok((layers, peers, Some(Confinement { hosts_file, ruleset, filter })))
}
