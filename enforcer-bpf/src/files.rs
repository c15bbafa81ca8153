//! The files that a launch may touch: its allowlist, its own program and the harmless parts of the system.

mod program;
mod route;
mod system;

use std::{
    fs,
    path::{Path, PathBuf},
};

use warden_model::Allowlist;

pub use self::{program::program, route::Route};
use crate::{Error, Launch};

#[derive(Clone, Debug)]
pub struct Grant {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    pub access: Access,
    /// Every tool has it, whatever its allowlist says.
    pub implicit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

pub fn grants(launch: &Launch, program: &Path, allowlist: &Allowlist) -> Result<Vec<Grant>, Error> {
    let programs = program::with_interpreters(launch, program);
    let lists = [
        (&allowlist.write, Access::Write),
        (&allowlist.read, Access::Read),
        (&allowlist.exec, Access::Execute),
        (&programs, Access::Execute),
    ];
    let mut listed = Vec::new();
    for (paths, access) in lists {
        for path in paths {
            let route = Route::to(path)
                .and_then(|route| fs::metadata(&route.end).map(|_| route))
                .map_err(|cause| Error::MissingGrant { path: path.clone(), cause })?;
            listed.push((path, route, access));
        }
    }

    // A tool that can rewrite a link on the way to a grant would choose what its next run is granted. Links to
    // programs are let through, because every virtual environment reaches its interpreter by one.
    for (_, writable, _) in listed.iter().filter(|(_, _, access)| *access == Access::Write) {
        for (path, route, access) in &listed {
            if let Some(link) = route.link_out_of(&writable.end)
                && !(*access == Access::Execute && program::is_executable(&route.end))
            {
                return Err(Error::WritableLink { path: path.to_path_buf(), link: link.to_owned() });
            }
        }
    }

    let listed = listed.into_iter().map(|(_, route, access)| Grant { path: route.end, access, implicit: false });
    Ok(listed.chain(system::grants()).collect())
}
