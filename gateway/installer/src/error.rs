use std::{
    io,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "Warden does not know the flag {flag:?} of `{runner}`: remove it, or install the server and name its program"
    )]
    UnknownFlag { runner: &'static str, flag: String },
    #[error("{0:?} needs a value")]
    MissingValue(String),
    #[error("`{0}` is not told what to run: add it to `args`")]
    NothingToRun(&'static str),
    #[error("`npm exec` would take the server's flags for its own: put `--` right after the package")]
    AmbiguousFlags,
    #[error("`env` sets variables here: move them to the server's `env`")]
    EnvAssignment,
    #[error("{0:?} is a local package, which cannot be pinned: install it, and name its program as the `command`")]
    LocalPackage(String),
    #[error("there is no program {0:?}: install it, or give its full path")]
    NotFound(PathBuf),
    #[error("{0:?} is neither a Linux program nor a script whose `#!` line names one")]
    NotRunnable(PathBuf),
    #[error("there is no Python {0:?} on PATH: install it, or install uv, which can download it")]
    NoPython(String),
    #[error("{manager} failed:\n{output}")]
    Step { manager: &'static str, output: String },
    #[error("the package has no program {wanted:?}, but has {available:?}: write `{usage}`")]
    NoEntryPoint { wanted: String, available: Vec<String>, usage: &'static str },
    #[error("the package's program {0:?} leads out of its own tree, so it is refused")]
    EntryPointEscapes(PathBuf),
    #[error("{0:?} is not a file, a folder or a link, so its tree is refused")]
    SpecialFile(PathBuf),
    #[error("{0:?} has changed since it was pinned: find out why, then run `warden pin` to install it afresh")]
    TreeChanged(PathBuf),
    #[error("{0:?} is not UTF-8: move it to a path that is")]
    NotUtf8(PathBuf),
    #[error("cannot use {path:?}")]
    File {
        path: PathBuf,
        #[source]
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }

    /// Keeps the last lines of a step's output, made safe for a terminal and a log.
    pub(crate) fn step(manager: &'static str, output: &str) -> Self {
        const LINES: usize = 20;
        const COLUMNS: usize = 400;
        let lines: Vec<_> = output.trim().lines().collect();
        let shown = lines[lines.len().saturating_sub(LINES)..].iter().map(|line| {
            let printable = |c: char| if c.is_control() { ' ' } else { c };
            without_credentials(line).chars().take(COLUMNS).map(printable).collect::<String>()
        });
        Self::Step { manager, output: shown.collect::<Vec<_>>().join("\n") }
    }
}

/// Drops the `user:password@` of every URL.
fn without_credentials(text: &str) -> String {
    let pieces = text.split("://").enumerate().map(|(index, piece)| {
        let authority = piece.split(['/', ' ']).next().unwrap_or_default();
        authority.rfind('@').filter(|_| index > 0).map_or(piece, |at| &piece[at + 1..])
    });
    pieces.collect::<Vec<_>>().join("://")
}
