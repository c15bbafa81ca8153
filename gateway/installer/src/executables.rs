use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    Error,
    host::{Host, real_path},
    startup::Startup,
};

/// Turns a sandbox's `exec` entries, which are bare names or absolute paths, into all that must be executable for them
/// to work: the real files, a script's interpreter, and git's helpers.
pub fn resolve_executables(names: &[PathBuf], path_variable: &str) -> Result<Vec<PathBuf>, Error> {
    let environment = BTreeMap::from([("PATH".to_owned(), path_variable.to_owned())]);
    let host = Host::new(Path::new("/"), &environment)?;
    let mut executables = BTreeSet::new();
    for name in names {
        if name.is_absolute() && name.is_dir() {
            executables.insert(real_path(name)?);
            continue;
        }
        let program = host.locate(name)?;
        let real = real_path(&program)?;
        let mut startup = Startup::of(&host, &program, &[])?;
        if startup.program() != program {
            // The tool starts a script by its `#!` line, so nothing sees through `env` for it.
            startup.grants.exec("/usr/bin/env");
        }
        if let Some(prefix) = real.ancestors().nth(2).filter(|_| real.ends_with("bin/git")) {
            ["libexec/git-core", "lib/git-core"].iter().for_each(|helpers| startup.grants.exec(prefix.join(helpers)));
        }
        let (read, exec) = startup.grants.into_lists();
        executables.extend(read.into_iter().chain(exec).chain([real]));
    }
    Ok(executables.into_iter().collect())
}
