//! A cgroup for each process tree, so that the tree can be ended at once and the firewall can tell whose socket it sees.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    Error,
    error::During,
    linux::{
        claim::Claim,
        firewall::{Firewall, PACKET_PROGRAMS, SOCKET_PROGRAMS},
        proof,
        resources::hierarchy,
    },
};

/// How long killed processes get to leave their cgroup.
const EMPTYING: Duration = Duration::from_secs(2);

/// The executor's part of the hierarchy, beneath its own cgroup.
pub struct Cgroups {
    claim: Claim,
    /// The parent of filtered trees, which has the firewall. Its own parent is shut.
    filtered: PathBuf,
    firewall: Arc<Firewall>,
    _links: Vec<OwnedFd>,
}

pub struct Cgroup {
    path: PathBuf,
}

/// Open control files, for use after a fork.
pub struct Controls {
    procs: OwnedFd,
    pub kill: OwnedFd,
}

/// Stops a whole tree at once.
pub struct Brake {
    freeze: OwnedFd,
    kill: OwnedFd,
}

impl Cgroups {
    pub fn new() -> Result<Self, Error> {
        let own = hierarchy::own_cgroup(None).during("find a cgroup v2 hierarchy")?;
        let claim = Claim::new(&own, remove).during("create a cgroup")?;
        let firewall = Arc::new(Firewall::load()?);
        firewall.shut(&File::open(claim.inner()).during("open a cgroup")?)?;
        let filtered = Cgroup::create(&claim, &claim.inner())?;
        [claim.outer(), &claim.inner(), &filtered].into_iter().for_each(hierarchy::delegate);
        let parent = File::open(&filtered).during("open a cgroup")?;

        let trial = Cgroup { path: Cgroup::create(&claim, &filtered)? };
        let controls = trial.controls()?;
        // The socket programs would hide a packet filter that does nothing, so that one is proven first.
        let mut links = firewall.link(PACKET_PROGRAMS, &parent)?;
        proof::packet_filter(&controls)?;
        links.extend(firewall.link(SOCKET_PROGRAMS, &parent)?);
        proof::connect_filter(&controls)?;
        Ok(Self { claim, filtered, firewall, _links: links })
    }

    /// A cgroup whose processes reach no peer but those that the firewall admits for it.
    pub fn filtered(&self) -> Result<Cgroup, Error> {
        Ok(Cgroup { path: Cgroup::create(&self.claim, &self.filtered)? })
    }

    pub fn unfiltered(&self) -> Result<Cgroup, Error> {
        Ok(Cgroup { path: Cgroup::create(&self.claim, self.claim.outer())? })
    }

    pub fn firewall(&self) -> &Arc<Firewall> {
        &self.firewall
    }
}

impl Cgroup {
    fn create(claim: &Claim, parent: &Path) -> Result<PathBuf, Error> {
        claim.create_in(parent).during("create a cgroup")
    }

    /// For a trial process, in a cgroup that is not the executor's.
    pub fn for_trial(parent: &Path) -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("warden-trial-").tempdir_in(parent);
        Ok(Self { path: folder.during(&format!("create a cgroup in {parent:?}"))?.keep() })
    }

    /// A cgroup's id is its inode number.
    pub fn id(&self) -> Result<u64, Error> {
        Ok(fs::metadata(&self.path).during("identify a cgroup")?.ino())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn controls(&self) -> Result<Controls, Error> {
        Ok(Controls { procs: self.open("cgroup.procs")?, kill: self.open("cgroup.kill")? })
    }

    pub fn brake(&self) -> Result<Brake, Error> {
        Ok(Brake { freeze: self.open("cgroup.freeze")?, kill: self.open("cgroup.kill")? })
    }

    fn open(&self, name: &str) -> Result<OwnedFd, Error> {
        File::options().write(true).open(self.path.join(name)).map(Into::into).during(&format!("open {name}"))
    }
}

impl Brake {
    /// Frozen first, so that no process can act on another's death.
    pub fn pull(&self) {
        let _ = rustix::io::write(&self.freeze, b"1");
        let _ = rustix::io::write(&self.kill, b"1");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

impl Controls {
    /// Moves the calling process into the cgroup. Does not allocate.
    pub fn join(&self) -> io::Result<()> {
        rustix::io::write(&self.procs, b"0")?;
        Ok(())
    }
}

/// Kills everything in a cgroup and beneath it, and removes them.
fn remove(cgroup: &Path) {
    let _ = fs::write(cgroup.join("cgroup.kill"), "1");
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove(&entry.path());
        }
    }
    let deadline = Instant::now() + EMPTYING;
    while fs::remove_dir(cgroup).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(2));
    }
}
