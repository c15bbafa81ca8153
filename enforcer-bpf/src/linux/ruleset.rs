//! Landlock: turns grants into a ruleset, with every restriction that this kernel knows as a hard requirement.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    ptr,
};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::{
    fs::{FileType, Mode},
    io::Errno,
};

use crate::{
    Error,
    error::During,
    linux::{
        files::{Access, Grant, HANDLE},
        syscalls::checked,
    },
};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const LANDLOCK_RULE_PATH_BENEATH: u32 = 1;
/// procfs and 9p, which give a file a new inode once nothing has it open. A rule names the old one.
const FORGETFUL_FILESYSTEMS: [u32; 2] = [0x9fa0, 0x0102_1997];

pub struct Ruleset {
    abi: ABI,
    rules: RulesetCreated,
    separators: Vec<RulesetCreated>,
    anchors: Vec<OwnedFd>,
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
        Ok(Self { abi, rules: created(empty(abi))?, separators: Vec::new(), anchors: Vec::new() })
    }

    /// Returns the very file that the rule names.
    pub fn add(&mut self, grant: &Grant) -> Result<OwnedFd, Error> {
        let handle = add(self.abi, &mut self.rules, grant, rights(self.abi, grant.access))?;
        if rustix::fs::fstatfs(&handle).is_ok_and(|found| FORGETFUL_FILESYSTEMS.contains(&(found.f_type as u32))) {
            self.anchors.push(handle.try_clone().during("hold a grant open")?);
        }
        Ok(handle)
    }

    /// Some of the rules hold only while these stay open.
    pub fn take_anchors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.anchors)
    }

    /// Stops files from being linked or moved between what is lent and the writable folders that outlast the process:
    /// by a hard link there, a later call would reach a file that it was not granted.
    ///
    /// Landlock refuses a move by which a file would gain a right in any layer. So each side gets a layer in which it
    /// alone has a right, which is of no use as the other layers withhold it.
    pub fn separate(&mut self, always: &[Grant], lent: &[Grant]) -> Result<(), Error> {
        let is_lasting = |grant: &&Grant| grant.access == Access::Write && !grant.implicit;
        let sides = [always, lent].map(|grants| grants.iter().filter(is_lasting).collect::<Vec<_>>());
        if sides.iter().any(Vec::is_empty) {
            return Ok(());
        }
        // No grant carries the first. The second will do only where none gives it to a side.
        let mark = if self.abi >= ABI::V5 { AccessFs::IoctlDev } else { AccessFs::Execute };
        for marked in always.iter().chain(lent).filter(|grant| rights(self.abi, grant.access).contains(mark)) {
            if let Some(side) = sides.iter().flatten().find(|side| side.overlaps(&marked.path)) {
                return Err(Error::Inseparable { exec: marked.path.clone(), write: side.path.clone() });
            }
        }
        let handled = mark | AccessFs::Refer;
        for side in sides {
            let mut layer = created(strict().handle_access(handled).and_then(|layer| layer.create()))?;
            let kept = always.iter().chain(lent).map(|grant| (grant, rights(self.abi, grant.access) & handled));
            let marked = side.into_iter().map(|grant| (grant, handled));
            for (grant, rights) in kept.chain(marked).filter(|(_, rights)| !rights.is_empty()) {
                add(self.abi, &mut layer, grant, rights)?;
            }
            self.separators.push(layer);
        }
        Ok(())
    }

    /// For [`enter`].
    pub fn into_layers(self) -> Result<Vec<OwnedFd>, Error> {
        [self.rules].into_iter().chain(self.separators).map(Into::into).collect::<Option<_>>().ok_or(Error::NoLandlock)
    }
}

/// The calling process's folder in `/proc`. Does not allocate.
pub fn own_folder() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(c"/proc/self", HANDLE, Mode::empty())?)
}

/// Confines the calling process, which can still read `own_folder`. The layers may have been made by another process,
/// which the `landlock` crate does not provide for. Does not allocate.
pub fn enter<'a>(layers: impl Iterator<Item = &'a OwnedFd>, own_folder: &OwnedFd) -> io::Result<()> {
    #[repr(C, packed)]
    struct Beneath(u64, RawFd);

    let mut layers = layers.map(AsRawFd::as_raw_fd).peekable();
    let (first, rule) = (*layers.peek().ok_or(Errno::INVAL)?, Beneath(read().bits(), own_folder.as_raw_fd()));
    // SAFETY: `rule` is a live `landlock_path_beneath_attr`, which the kernel only reads.
    checked(unsafe {
        libc::syscall(libc::SYS_landlock_add_rule, first, LANDLOCK_RULE_PATH_BENEATH, &raw const rule, 0)
    })?;
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call takes only numbers.
    layers.try_for_each(|layer| checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, layer, 0) }).map(drop))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_landlock_refuses_sides_that_it_cannot_keep_apart() {
        let grant = |path: &str, access| Grant { path: path.into(), access, implicit: false };
        let separate = |abi, exec| {
            let always = [grant("/var", Access::Write), grant(exec, Access::Execute)];
            Ruleset::new(abi).unwrap().separate(&always, &[grant("/usr/share", Access::Write)])
        };
        for exec in ["/usr", "/var/lib"] {
            assert!(matches!(separate(ABI::V4, exec), Err(Error::Inseparable { .. })), "{exec}");
            separate(ABI::V5, exec).unwrap();
        }
        separate(ABI::V4, "/usr/bin").unwrap();
    }
}
