//! Landlock: turns grants into a ruleset, with every restriction that this kernel knows as a hard requirement.

use std::{io, os::fd::OwnedFd, ptr};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::{
    fs::{FileType, Mode},
    io::Errno,
};

use crate::{
    Error,
    error::During,
    files::{Access, Grant, HANDLE},
};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

pub struct Ruleset {
    abi: ABI,
    rules: RulesetCreated,
    fences: Vec<RulesetCreated>,
}

type Layer = Result<RulesetCreated, landlock::RulesetError>;

/// The running kernel's Landlock. The first version is refused: under it no file can move between folders.
pub fn abi() -> Result<ABI, Error> {
    // SAFETY: with this flag the call reads no memory and only returns a number.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    };
    Some(ABI::from(version as i32)).filter(|abi| *abi >= ABI::V2).ok_or(Error::NoLandlock)
}

impl Ruleset {
    pub fn new(abi: ABI) -> Result<Self, Error> {
        Ok(Self { abi, rules: created(empty(abi))?, fences: Vec::new() })
    }

    /// Returns the very file that the rule names.
    pub fn add(&mut self, grant: &Grant) -> Result<OwnedFd, Error> {
        add(self.abi, &mut self.rules, grant, rights(self.abi, grant.access))
    }

    /// Stops files from being linked or moved between what is lent and the writable folders that outlast the process:
    /// by a hard link there, a later call would reach a file that it was not granted.
    ///
    /// Landlock refuses a move by which a file would gain a right in any layer. So each side gets a layer in which it
    /// alone has a right, which is of no use as the other layers withhold it.
    pub fn fence(&mut self, always: &[Grant], lent: &[Grant]) -> Result<(), Error> {
        let is_lasting = |grant: &&Grant| grant.access == Access::Write && !grant.implicit;
        let sides = [always, lent].map(|grants| grants.iter().filter(is_lasting).collect::<Vec<_>>());
        if sides.iter().any(Vec::is_empty) {
            return Ok(());
        }
        let handled = AccessFs::Execute | AccessFs::Refer;
        for side in sides {
            let mut layer = created(strict().handle_access(handled).and_then(|layer| layer.create()))?;
            let kept = always.iter().chain(lent).map(|grant| (grant, rights(self.abi, grant.access) & handled));
            let marked = side.into_iter().map(|grant| (grant, handled));
            for (grant, rights) in kept.chain(marked).filter(|(_, rights)| !rights.is_empty()) {
                add(self.abi, &mut layer, grant, rights)?;
            }
            self.fences.push(layer);
        }
        Ok(())
    }

    /// Confines the calling process, which keeps its own folder in `/proc`. Does not allocate.
    pub fn enter(&self) -> io::Result<()> {
        let own = PathBeneath::new(rustix::fs::open(c"/proc/self", HANDLE, Mode::empty())?, read());
        restrict(self.rules.try_clone()?.add_rule(own))?;
        self.fences.iter().try_for_each(|fence| restrict(Ok(fence.try_clone()?)))
    }
}

fn restrict(layer: Layer) -> io::Result<()> {
    match layer.and_then(RulesetCreated::restrict_self) {
        Ok(status) if status.ruleset == RulesetStatus::FullyEnforced => Ok(()),
        Ok(_) => Err(Errno::NOTSUP.into()),
        Err(error) => Err(io::Error::from_raw_os_error(*landlock::Errno::from(error))),
    }
}

fn strict() -> landlock::Ruleset {
    landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn empty(abi: ABI) -> Layer {
    let files = strict().handle_access(AccessFs::from_all(abi))?;
    let scopes = Scope::from_all(abi);
    if scopes.is_empty() { files.create() } else { files.scope(scopes)?.create() }
}

fn created(layer: Layer) -> Result<RulesetCreated, Error> {
    layer.map_err(io::Error::other).during("create a Landlock ruleset")
}

fn add(abi: ABI, layer: &mut RulesetCreated, grant: &Grant, mut rights: BitFlags<AccessFs>) -> Result<OwnedFd, Error> {
    let handle = grant.open()?;
    if !FileType::from_raw_mode(rustix::fs::fstat(&handle).during("examine a grant")?.st_mode).is_dir() {
        rights &= AccessFs::from_file(abi);
    }
    if !rights.is_empty() {
        let added = layer.add_rule(PathBeneath::new(&handle, rights));
        added.map_err(io::Error::other).during(&format!("grant {:?}", grant.path))?;
    }
    Ok(handle)
}

fn rights(abi: ABI, access: Access) -> BitFlags<AccessFs> {
    let never = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix;
    match access {
        Access::Read => read(),
        Access::Write => read() | (AccessFs::from_write(abi) & !never),
        Access::Execute => read() | AccessFs::Execute,
    }
}

fn read() -> BitFlags<AccessFs> {
    AccessFs::ReadFile | AccessFs::ReadDir
}
