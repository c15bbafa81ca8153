//! Landlock: turns grants into a ruleset, with every restriction that this kernel knows as a hard requirement.

use std::{io, os::fd::OwnedFd, ptr};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
};

use crate::{
    Error,
    error::During,
    files::{Access, Grant},
};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Ruleset(RulesetCreated);

/// The running kernel's Landlock. The first version is refused: under it no file can move between folders.
pub fn abi() -> Result<ABI, Error> {
    // SAFETY: with this flag the call reads no memory and only returns a number.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    };
    Some(ABI::from(version as i32)).filter(|abi| *abi >= ABI::V2).ok_or(Error::NoLandlock)
}

impl Ruleset {
    pub fn new(abi: ABI, grants: &[Grant]) -> Result<Self, Error> {
        let mut ruleset = empty(abi).map_err(io::Error::other).during("create a Landlock ruleset")?;
        for grant in grants {
            let rule = rule(abi, grant).map_err(|cause| Error::MissingGrant { path: grant.path.clone(), cause })?;
            ruleset = ruleset.add_rule(rule).map_err(io::Error::other).during(&format!("grant {:?}", grant.path))?;
        }
        Ok(Self(ruleset))
    }

    /// Confines the calling process, which keeps its own folder in `/proc`. Does not allocate.
    pub fn enter(&self) -> io::Result<()> {
        let own = PathBeneath::new(rustix::fs::open(c"/proc/self", HANDLE, Mode::empty())?, read());
        match self.0.try_clone()?.add_rule(own).and_then(RulesetCreated::restrict_self) {
            Ok(status) if status.ruleset == RulesetStatus::FullyEnforced => Ok(()),
            Ok(_) => Err(Errno::NOTSUP.into()),
            Err(error) => Err(io::Error::from_raw_os_error(*landlock::Errno::from(error))),
        }
    }
}

fn empty(abi: ABI) -> Result<RulesetCreated, landlock::RulesetError> {
    let strict = landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let files = strict.handle_access(AccessFs::from_all(abi))?;
    let scopes = Scope::from_all(abi);
    if scopes.is_empty() { files.create() } else { files.scope(scopes)?.create() }
}

fn rule(abi: ABI, grant: &Grant) -> io::Result<PathBeneath<OwnedFd>> {
    // A link in this path can only have been put there since the grant was judged.
    let handle = rustix::fs::openat2(CWD, &grant.path, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let never = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix;
    let mut rights = match grant.access {
        Access::Read => read(),
        Access::Write => read() | (AccessFs::from_write(abi) & !never),
        Access::Execute => read() | AccessFs::Execute,
    };
    if !FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode).is_dir() {
        rights &= AccessFs::from_file(abi);
    }
    Ok(PathBeneath::new(handle, rights))
}

fn read() -> BitFlags<AccessFs> {
    AccessFs::ReadFile | AccessFs::ReadDir
}
