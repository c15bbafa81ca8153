//! Finds a launch's program.

use std::{
    env, fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{self, Path, PathBuf},
};

use crate::{Error, Launch};

/// Where the C library looks when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The path to execute. Its links are kept, because Python finds its virtual environment by them.
pub fn program(launch: &Launch) -> Result<PathBuf, Error> {
    find(launch, &launch.program).ok_or_else(|| Error::NoProgram(launch.program.clone()))
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn find(launch: &Launch, name: &Path) -> Option<PathBuf> {
    let search = match name.as_os_str().as_bytes().contains(&b'/') {
        true => "",
        false => launch.env.get("PATH").map_or(DEFAULT_PATH, |path| path.expose()),
    };
    let cwd = path::absolute(&launch.cwd).ok()?;
    env::split_paths(search).map(|folder| cwd.join(folder).join(name)).find(|path| is_executable(path))
}
