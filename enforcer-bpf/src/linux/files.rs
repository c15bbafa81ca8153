//! The files that a launch may touch: its allowlist, its own program, the harmless parts of the system, and what a
//! call's grant opens beneath its ceiling.

mod interpreters;
mod route;
mod system;

use std::{
    env, fs,
    io::ErrorKind,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
pub use warden_model::Access;
use warden_model::Allowlist;

pub use self::{route::Route, system::grants as system_grants};
use crate::{Error, Launch, Perimeter, error::During, program::is_executable};

/// Opens a file only to name it.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Reach {
    pub always: Vec<Grant>,
    /// The most that a call's grant can open.
    pub ceiling: Vec<Grant>,
}

#[derive(Clone, Debug)]
pub struct Grant {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    pub access: Access,
    /// Every tool has it, whatever its allowlist says.
    pub implicit: bool,
}

impl Reach {
    /// Paths are resolved once, here, so what is judged safe is what [`Grant::open`] opens.
    pub fn of(launch: &Launch, program: &Path, allowlist: &Allowlist, system: Vec<Grant>) -> Result<Self, Error> {
        let programs = interpreters::with_interpreters(launch, program);
        let always = follow(allowlist.files().chain(programs.iter().map(|path| (path.as_path(), Access::Execute))))?;
        let ceiling = follow(allowlist.ceiling.files())?;
        refuse_writable_links(&always.iter().chain(&ceiling).collect::<Vec<_>>(), &launch.protected.writable)?;

        let grant = |listed: Listed| Grant { path: listed.route.end, access: listed.access, implicit: false };
        let reach = Self {
            always: always.into_iter().map(grant).chain(system).collect(),
            ceiling: ceiling.into_iter().map(grant).collect(),
        };
        let perimeter = Perimeter::around(&launch.protected)?;
        reach.always.iter().chain(&reach.ceiling).try_for_each(|grant| perimeter.judge(grant))?;
        Ok(reach)
    }

    /// What a call's grant adds to [`Self::always`], judged by where its paths lead.
    pub fn admit(&self, grant: &warden_model::Grant) -> Result<Vec<Grant>, Error> {
        let mut admitted = Vec::new();
        for (path, access) in grant.files() {
            let end = Route::to(path).map(|route| route.end).during(&format!("follow the path {path:?}"))?;
            if covers(&self.always, &end, access) {
                continue;
            }
            let opened = existing(&end, access);
            if !covers(&self.ceiling, opened.unwrap_or(&end), access) {
                let (target, list) = (path.display().to_string(), access.to_string());
                return Err(match end != path && covers(&self.ceiling, path, access) {
                    true => Error::LinkBeyondCeiling { target, list },
                    false => Error::BeyondCeiling { target, list },
                });
            }
            admitted.extend(opened.map(|path| Grant { path: path.to_owned(), access, implicit: false }));
        }
        Ok(admitted)
    }
}

impl Grant {
    /// The file that was judged. A link in its path can only have been put there since, so none is followed.
    pub fn open(&self) -> Result<OwnedFd, Error> {
        rustix::fs::openat2(CWD, &self.path, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)
            .map_err(|cause| Error::MissingGrant { path: self.path.clone(), cause: cause.into() })
    }

    pub fn overlaps(&self, path: &Path) -> bool {
        path.starts_with(&self.path) || self.path.starts_with(path)
    }
}

pub fn covers(grants: &[Grant], path: &Path, access: Access) -> bool {
    grants.iter().any(|grant| grant.access.includes(access) && path.starts_with(&grant.path))
}

/// A name for exactly the file that `handle` holds, wherever that has moved.
pub fn name_of(handle: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", handle.as_raw_fd())
}

/// The path that a variable names, unless it is empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The kernel can only grant what exists. Creating a file takes the nearest folder that does. Any other use of a path
/// that leads nowhere takes nothing, and the server gives its own error.
fn existing(path: &Path, access: Access) -> Option<&Path> {
    for nearest in path.ancestors() {
        match fs::symlink_metadata(nearest) {
            Ok(_) => return Some(nearest),
            Err(error) if error.kind() == ErrorKind::NotFound && access == Access::Write => {}
            Err(_) => break,
        }
    }
    None
}

struct Listed<'a> {
    path: &'a Path,
    route: Route,
    access: Access,
}

fn follow<'a>(paths: impl Iterator<Item = (&'a Path, Access)>) -> Result<Vec<Listed<'a>>, Error> {
    let listed = paths.map(|(path, access)| {
        let route = Route::to(path).and_then(|route| fs::metadata(&route.end).map(|_| route));
        Ok(Listed { path, access, route: route.map_err(|cause| Error::MissingGrant { path: path.into(), cause })? })
    });
    listed.collect()
}

/// A tool that can rewrite a link on the way to a grant would choose what is granted next, to itself or to another.
/// Links to programs are let through, because every virtual environment reaches its interpreter by one.
fn refuse_writable_links(listed: &[&Listed], others: &[PathBuf]) -> Result<(), Error> {
    let own = listed.iter().filter(|listed| listed.access == Access::Write).map(|listed| listed.route.end.clone());
    // A path that cannot be followed opens nothing, and stops only its own server.
    let others = others.iter().filter_map(|path| Some(Route::to(path).ok()?.end));
    for writable in own.chain(others) {
        for Listed { path, route, access } in listed {
            if let Some(link) = route.link_out_of(&writable)
                && !(*access == Access::Execute && is_executable(&route.end))
            {
                return Err(Error::WritableLink { path: path.to_path_buf(), link: link.to_owned() });
            }
        }
    }
    Ok(())
}
