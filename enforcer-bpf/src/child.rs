//! Starting a tool's process tree, and ending it.

use std::{
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{self, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    net::SendFlags,
};
use warden_model::{Allowlist, Layers, Sandbox, Violation};

use crate::{
    Error, Launch, ceiling,
    cgroup::Cgroup,
    enclosure::Enclosure,
    entry::{self, Entry},
    error::During,
    files::{self, Access, Grant, Reach},
    firewall::Gate,
    guard::{Guard, Withdrawn},
    journal::Journal,
    kernel::Kernel,
    network::{self, Passage},
    observe::Observation,
    privileges,
    scratch::Scratch,
    seccomp::Filter,
    supervisor::{Charge, Supervisor},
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
    /// `None` for `sandbox: none`.
    limits: Option<(Allowlist, Reach)>,
    granted: Granted,
    journal: Arc<Journal>,
    gate: Option<Arc<Gate>>,
    // Dropped in this order: the guards, the processes, their files, and then what holds them all.
    guards: Vec<Box<dyn Guard>>,
    _cgroup: Option<Cgroup>,
    _scratch: Scratch,
    _kernel: Arc<Kernel>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Granted {
    Nothing,
    ForCall,
    ForLife,
}

/// Starts a tool, with every layer in force before its first instruction.
///
/// This enforces the allowlist as it stands. [`check`](crate::check) judges whether it is a safe one.
pub fn spawn(launch: &Launch) -> Result<Child, Error> {
    spawn_with(launch, &warden_model::Grant::default())
}

/// As [`spawn`], with a grant that holds until the tool ends.
pub fn spawn_with(launch: &Launch, grant: &warden_model::Grant) -> Result<Child, Error> {
    start(launch, grant, None)
}

pub(crate) fn start(
    launch: &Launch,
    grant: &warden_model::Grant,
    observation: Option<Observation>,
) -> Result<Child, Error> {
    let (observer, loosened) = observation.map(|Observation { observer, loosened }| (observer, loosened)).unzip();
    let allowlist = match &launch.sandbox {
        Sandbox::Confined(allowlist) => Some(allowlist),
        Sandbox::None => None,
    };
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

    let (mut layers, mut reach, mut enclosure, mut standing) = (Layers::default(), None, None, None);
    if let Some(allowlist) = allowlist {
        ceiling::check_hosts(allowlist, grant)?;
        layers = kernel.layers(allowlist)?;
        // A process that starts with a grant never gets another.
        layers.bpf_lsm &= grant.is_empty();
        let reach: &Reach = reach.insert(Reach::of(launch, &program, allowlist)?);
        grants.extend(reach.always.iter().cloned().chain(network::resolver_files().filter(|_| !layers.cgroup_bpf)));
        let (always, lent) = ([grants.clone(), loosened.unwrap_or_default()].concat(), reach.admit(grant)?);
        (enclosure, standing) = match layers.bpf_lsm {
            true => {
                Enclosure::narrowed(&kernel, &always, reach).map(|(enclosure, rules)| (Some(enclosure), Some(rules)))?
            }
            false => (Some(Enclosure::fixed(&kernel, &always, &lent)?), None),
        };
        grants.extend(lent);
    }

    let cgroup = match kernel.cgroups() {
        Ok(cgroups) if layers.cgroup_bpf => Some(cgroups.filtered()?),
        Ok(cgroups) => Some(cgroups.unfiltered()?),
        Err(_) => None,
    };
    let (lifeline, keepers_end) = UnixStream::pair().during("create a lifeline")?;
    let harmless = allowlist.map(|allowlist| allowlist.harmless.clone()).unwrap_or_default();
    let brake = cgroup.as_ref().map(Cgroup::brake).transpose()?;
    let journal = Arc::new(Journal::new(harmless, &lifeline, brake).during("create a journal")?);
    let (mut guards, mut gate): (Vec<Box<dyn Guard>>, _) = (Vec::new(), None);
    if let (Some(allowlist), Some(cgroup), true) = (allowlist, &cgroup, layers.cgroup_bpf) {
        let passage = Passage::new(kernel.cgroups()?.firewall(), cgroup.id()?, allowlist, &journal);
        let mut passage = passage.during("set up the firewall")?;
        passage.grant(grant)?;
        gate = Some(passage.gate());
        guards.push(Box::new(passage));
    }
    if let Some(standing) = standing {
        let narrowing = standing.apply(cgroup.as_ref().ok_or(Error::Unproven { layer: "BPF LSM" })?.id()?)?;
        narrowing.report_to(&journal);
        guards.push(Box::new(narrowing));
    }
    let mut harness = None;
    if let Some(allowlist) = allowlist.cloned() {
        let filter = Filter::new(kernel.landlock()?, &allowlist.network, layers);
        let filter = if observer.is_some() { filter.observed() } else { filter };
        let charge = Charge { filter, user, allowlist, grants, journal: journal.clone(), observer };
        let (supervisor, its_harness) = Supervisor::start(charge, cgroup.as_ref())?;
        guards.push(Box::new(supervisor));
        harness = Some(its_harness);
    }

    let controls = cgroup.as_ref().map(Cgroup::controls).transpose()?;
    let entry = Entry { lifeline: keepers_end, cgroup: controls, user, confinement: enclosure.zip(harness) };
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
        limits: allowlist.cloned().zip(reach),
        granted: if grant.is_empty() { Granted::Nothing } else { Granted::ForLife },
        journal,
        gate,
        guards,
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

    /// Those since the last call.
    pub fn violations(&mut self) -> Vec<Violation> {
        self.settle();
        self.journal.take()
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    pub(crate) fn gate(&self) -> Option<&Gate> {
        self.gate.as_deref()
    }

    pub(crate) fn grant(&mut self, grant: &warden_model::Grant) -> Result<(), Error> {
        let Some((allowlist, reach)) = &self.limits else { return Ok(()) };
        if self.granted != Granted::Nothing {
            return Err(Error::AlreadyGranted);
        }
        ceiling::check_hosts(allowlist, grant)?;
        let files = reach.admit(grant)?;
        if !self.layers.bpf_lsm && !files.is_empty() {
            return Err(Error::NoFileGrants);
        }
        self.granted = Granted::ForCall;
        let outcome = self.guards.iter_mut().try_for_each(|guard| guard.grant(grant).and_then(|()| guard.lend(&files)));
        outcome.inspect_err(|_| _ = self.withdraw())
    }

    pub(crate) fn withdraw(&mut self) -> Withdrawn {
        let mut survives = self.granted != Granted::ForLife;
        if self.granted != Granted::Nothing {
            for guard in &mut self.guards {
                survives &= matches!(guard.withdraw(), Ok(Withdrawn::Survived));
            }
        }
        self.granted = Granted::Nothing;
        self.settle();
        if survives && !self.journal.is_killed() {
            return Withdrawn::Survived;
        }
        self.journal.kill();
        self.ends_within(AFTER_KILL);
        Withdrawn::Killed
    }

    pub(crate) fn settle(&mut self) {
        self.guards.iter_mut().for_each(|guard| guard.settle());
    }

    /// Readable once the tree has ended.
    pub(crate) fn ended(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }

    /// Gives the tool its chances to exit by itself, and then kills the tree. One with a grant gets none.
    pub(crate) fn stop(self) {
        if self.granted == Granted::Nothing && !self.ends_within(AFTER_CLOSE) {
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
        if self.granted != Granted::Nothing {
            self.withdraw();
        }
        self.journal.kill();
        if !self.ends_within(AFTER_KILL) {
            let _ = self.keeper.kill();
        }
        let _ = self.keeper.wait();
    }
}
