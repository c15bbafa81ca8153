//! Exit codes. clap gives 2, and `run` and `hook` have conventions of their own.

use std::{error::Error, fmt, process::ExitCode};

use miette::{Diagnostic, LabeledSpan, Report, SourceCode};
use warden_config::{ConfigError, import::ImportError};

use super::api::Failure;

const FAILED: u8 = 1;
const INVALID: u8 = 3;
const UNREACHABLE: u8 = 4;

pub const HELP: &str = "Exit codes: 0 done, 1 failed or refused, 2 wrong usage, 3 invalid config, policy or plan, \
                        4 gateway unreachable.";

/// An error whose type does not tell its code. It reads as the error itself.
#[derive(Debug)]
struct Coded(u8, Report);

/// For a fault in a file that the user wrote.
pub fn invalid(error: Report) -> Report {
    Coded(INVALID, error).into()
}

pub fn unreachable(error: Report) -> Report {
    Coded(UNREACHABLE, error).into()
}

pub fn code(error: &Report) -> ExitCode {
    ExitCode::from(match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Coded(code, _)), _) => *code,
        (_, Some(Failure::Silent { .. })) => UNREACHABLE,
        _ if error.is::<ConfigError>() || error.is::<ImportError>() => INVALID,
        _ => FAILED,
    })
}

impl fmt::Display for Coded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.1, f)
    }
}

impl Error for Coded {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.1.source()
    }
}

impl Diagnostic for Coded {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        self.1.help()
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.1.source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.1.labels()
    }
}
