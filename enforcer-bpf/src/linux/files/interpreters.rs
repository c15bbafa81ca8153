//! The interpreters that the kernel runs on a program's behalf.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::{Launch, program::find};

/// How much of a `#!` line the kernel reads.
const SHEBANG_BYTES: u64 = 256;
/// Ends the search when scripts name each other.
const MAX_PROGRAMS: usize = 8;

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

fn shebang(script: &Path) -> Option<String> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut head).ok()?;
    String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next().map(str::to_owned)
}
