//! A start has two halves. The slow one needs no grant, so it can be done before there is a call.

use std::{
    fs,
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, OnceLock},
    time::Duration,
};

use warden_model::{Layers, Sandbox};

use super::{Child, Granted};
use crate::{
    Error, Launch,
    error::During,
    linux::{
        ceiling,
        cgroup::Cgroup,
        enclosure,
        entry::{self, Cue, Entry, Image},
        files::{self, Access, Grant, Reach},
        guard::Guard,
        journal::Journal,
        kernel::Kernel,
        network::{self, Passage},
        observe::Onlooker,
        privileges,
        ruleset::Ruleset,
        seccomp::Filter,
        supervisor::{Charge, Supervisor},
    },
    program::program,
};

/// A process that has its user, its cgroups and its system call filter, and has run none of the tool's code.
/// Files are judged and opened only when it is released, so waiting makes no rule stale.
pub struct Standby {
    cue: Cue,
    child: Child,
    launch: Launch,
    program: PathBuf,
    working_folder: Option<(u64, u64)>,
    private_folders: Vec<Grant>,
    /// Where the system's files were. If one has gone since, the release fails.
    system: Vec<Grant>,
    /// Where the supervisor looks for what is open to the tool for life.
    given: Arc<OnceLock<Vec<Grant>>>,
}

impl Standby {
    pub fn new(launch: &Launch, observer: Option<Onlooker>) -> Result<Self, Error> {
        let (kernel, program) = (Kernel::shared(), program(launch)?);
        let (user, working_folder) = (launch.user.filter(|_| privileges::is_root()), identity(&launch.cwd));
        let allowlist = match &launch.sandbox {
            Sandbox::Confined(allowlist) => Some(allowlist),
            Sandbox::None => None,
        };
        let layers = allowlist.map_or(Ok(Layers::default()), |allowlist| kernel.layers(allowlist))?;

        let (scratch, mut private_folders) = (kernel.scratch()?, Vec::new());
        let mut image = Image::new(&program, launch).during("prepare the tool's arguments")?;
        for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            if !launch.env.contains_key(variable) {
                let path = scratch.folder(name, user).during("create a private folder")?;
                image.set(variable, path.as_os_str()).during("name a private folder")?;
                private_folders.push(Grant { path, access: Access::Write, implicit: true });
            }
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
            let passage = Passage::new(kernel.cgroups()?.firewall(), cgroup.id()?, allowlist, journal.clone());
            let passage = passage.during("set up the firewall")?;
            gate = Some(passage.gate());
            guards.push(Box::new(passage));
        }
        let (given, is_observed, mut harness) = (Arc::<OnceLock<_>>::default(), observer.is_some(), None);
        if let Some(allowlist) = allowlist.cloned() {
            let filter = Filter::new(kernel.landlock()?, &allowlist.network, layers);
            let filter = if is_observed { filter.observed() } else { filter };
            let charge = Charge { filter, user, allowlist, grants: given.clone(), journal: journal.clone(), observer };
            let (supervisor, its_harness) = Supervisor::start(charge, cgroup.as_ref())?;
            guards.push(Box::new(supervisor));
            harness = Some(its_harness);
        }

        let (cue, awaited) = Cue::new().during("create a socket")?;
        let controls = cgroup.as_ref().map(Cgroup::controls).transpose()?;
        let links = layers.bpf_lsm.then(|| kernel.lsm().map(|lsm| lsm.links.clone())).transpose()?;
        let image = image.seal();
        let entry =
            Entry { lifeline: keepers_end, cgroup: controls, user, harness, links, is_observed, awaited, image };
        let mut command = Command::new(&program);
        command.current_dir(&launch.cwd).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure runs once, in the forked child, after its streams are set. It only makes system calls.
        unsafe { command.pre_exec(move || entry.enter()) };
        let mut keeper = command.spawn().map_err(|error| entry::explain(program.clone(), error))?;

        let child = Child {
            stdin: keeper.stdin.take().map(Into::into),
            stdout: keeper.stdout.take().map(Into::into),
            stderr: keeper.stderr.take().map(Into::into),
            layers,
            keeper,
            lifeline,
            status: None,
            limits: None,
            granted: Granted::Nothing,
            journal,
            gate,
            anchors: Vec::new(),
            guards,
            cgroup,
            _scratch: scratch,
            kernel,
        };
        let system = files::system_grants().collect();
        Ok(Self { cue, child, launch: launch.clone(), program, working_folder, private_folders, system, given })
    }

    /// Whether one that was made now would be no different.
    pub fn is_current(&self) -> bool {
        program(&self.launch).is_ok_and(|program| program == self.program)
            && identity(&self.launch.cwd) == self.working_folder
            && self.private_folders.iter().all(|folder| folder.path.is_dir())
            && !self.child.ends_within(Duration::ZERO)
    }

    /// Runs the tool. `grant` holds until it ends, and `loosened` is open besides its sandbox.
    pub fn release(mut self, grant: &warden_model::Grant, loosened: &[Grant]) -> Result<Child, Error> {
        let ruleset = self.enclose(grant, loosened)?;
        let layers = ruleset.map(Ruleset::into_layers).transpose()?.unwrap_or_default();
        let layers: Vec<_> = layers.iter().map(AsFd::as_fd).collect();
        self.cue.give(&layers).map_err(|error| entry::explain(self.program, error))?;
        self.child.granted = if grant.is_empty() { Granted::Nothing } else { Granted::ForLife };
        Ok(self.child)
    }

    fn enclose(&mut self, grant: &warden_model::Grant, loosened: &[Grant]) -> Result<Option<Ruleset>, Error> {
        let Self { child, launch, .. } = self;
        let Sandbox::Confined(allowlist) = &launch.sandbox else { return Ok(None) };
        ceiling::check_hosts(allowlist, grant)?;
        let reach = Reach::of(launch, &self.program, allowlist, std::mem::take(&mut self.system))?;
        let mut given = [&self.private_folders[..], &reach.always].concat();
        if !child.layers.cgroup_bpf {
            given.extend(network::resolver_files());
        }
        let (always, lent) = ([&given[..], loosened].concat(), reach.admit(grant)?);
        child.guards.iter_mut().try_for_each(|guard| guard.grant(grant))?;

        // A process that starts with a grant never gets another.
        child.layers.bpf_lsm &= grant.is_empty();
        let mut ruleset = if child.layers.bpf_lsm {
            let (ruleset, standing) = enclosure::narrowed(&child.kernel, &always, &reach)?;
            let narrowing = standing.apply(child.cgroup.as_ref().ok_or(Error::Unproven { layer: "BPF LSM" })?.id()?)?;
            narrowing.report_to(&child.journal);
            child.guards.push(Box::new(narrowing));
            ruleset
        } else {
            enclosure::fixed(&child.kernel, &always, &lent)?
        };
        child.anchors = ruleset.take_anchors();
        self.given.get_or_init(|| [given, lent].concat());
        child.limits = Some((allowlist.clone(), reach));
        Ok(Some(ruleset))
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
