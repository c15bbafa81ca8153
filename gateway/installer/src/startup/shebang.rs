use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::{
    Error,
    host::{Host, is_executable},
};

const HEAD_BYTES: u64 = 4096;
const ELF: &[u8] = b"\x7fELF";

/// A script's first line, with `env` and shims seen through.
pub struct Shebang {
    pub interpreter: PathBuf,
    pub args: Vec<String>,
}

impl Shebang {
    /// `None` for a native program.
    pub fn of(program: &Path, host: &Host<'_>) -> Result<Option<Self>, Error> {
        let start = head(program)?;
        if start.starts_with(ELF) {
            return Ok(None);
        }
        let start = String::from_utf8_lossy(&start);
        let (name, args) = parse(&start, program).ok_or_else(|| Error::NotRunnable(program.to_owned()))?;
        // Seeing through a shim runs its manager, unconfined. A package must not get to say where that is.
        let is_trusted = name.parent().is_some_and(|it| it == Path::new("") || host.search_path().any(|on| on == it));
        let interpreter = if is_trusted { host.locate(&name)? } else { host.folder().join(name) };
        if !is_executable(&interpreter) {
            return Err(Error::NotFound(interpreter));
        }
        if !head(&interpreter)?.starts_with(ELF) {
            return Err(Error::NotRunnable(program.to_owned()));
        }
        Ok(Some(Self { interpreter, args }))
    }
}

fn parse(start: &str, script: &Path) -> Option<(PathBuf, Vec<String>)> {
    let mut lines = start.strip_prefix("#!")?.lines();
    let first = lines.next()?.trim();
    // What pip and uv write when the path of a venv's Python is too long for one line, or has a space.
    if first == "/bin/sh" && lines.next().is_some_and(|line| line.starts_with("'''exec' ")) {
        let python = script.canonicalize().ok()?.with_file_name("python");
        if python.exists() {
            return Some((python, Vec::new()));
        }
    }
    let (name, argument) = first.split_once([' ', '\t']).unwrap_or((first, ""));
    if !name.ends_with("/env") {
        // The kernel passes the rest of the line as one argument.
        let argument = Some(argument.trim()).filter(|argument| !argument.is_empty());
        return Some((name.into(), argument.into_iter().map(String::from).collect()));
    }
    let mut words = argument.split_whitespace().skip_while(|&word| word == "-S");
    let name = words.next().filter(|name| !name.starts_with('-') && !name.contains('='))?;
    Some((name.into(), words.map(String::from).collect()))
}

fn head(path: &Path) -> Result<Vec<u8>, Error> {
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).map_err(Error::at(path))?;
    Ok(head)
}
