//! Finds a launch's program, and the interpreters that the kernel runs on its behalf.

use std::{
    env,
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{self, Path, PathBuf},
};

use crate::{Error, Launch};

/// Where the C library looks when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// How much of a `#!` line the kernel reads.
const SHEBANG_BYTES: u64 = 256;
/// Ends the search when scripts name each other.
const MAX_PROGRAMS: usize = 8;

/// The path to execute. Its links are kept, because Python finds its virtual environment by them.
pub fn program(launch: &Launch) -> Result<PathBuf, Error> {
    find(launch, &launch.program).ok_or_else(|| Error::NoProgram(launch.program.clone()))
}

pub fn with_interpreters(launch: &Launch, program: &Path) -> Vec<PathBuf> {
    let mut programs = vec![program.to_owned()];
    while programs.len() < MAX_PROGRAMS
        && let Some(line) = programs.last().and_then(|script| shebang(script))
    {
        let mut words = line.split_ascii_whitespace();
        let Some(interpreter) = words.next().and_then(|word| find(launch, word.as_ref())) else { break };
        let is_env = interpreter.ends_with("env");
        programs.push(interpreter);
        if is_env {
            let command = words.find(|word| !word.starts_with('-') && !word.contains('='));
            programs.extend(command.and_then(|name| find(launch, name.as_ref())));
        }
    }
    programs
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn find(launch: &Launch, name: &Path) -> Option<PathBuf> {
    let search = match name.as_os_str().as_bytes().contains(&b'/') {
        true => "",
        false => launch.env.get("PATH").map_or(DEFAULT_PATH, |path| path.expose()),
    };
    let cwd = path::absolute(&launch.cwd).ok()?;
    env::split_paths(search).map(|folder| cwd.join(folder).join(name)).find(|path| is_executable(path))
}

fn shebang(script: &Path) -> Option<String> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut head).ok()?;
    String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next().map(str::to_owned)
}
