//! What commands print.
//!
//! The standard macros panic once their reader has left, as `head` does. These stand in for them in every command, which
//! then runs to its end and exits as it would have. What must be seen before it is signed is printed with `writeln!`.

use std::{
    borrow::Cow,
    fmt,
    io::{self, ErrorKind, Write},
    sync::OnceLock,
};

use miette::{IntoDiagnostic, miette};
use serde::Serialize;

use crate::terminal::visible;

macro_rules! print {
    ($($text:tt)*) => { $crate::commands::output::write(format_args!($($text)*)) };
}

macro_rules! println {
    () => { print!("\n") };
    ($($text:tt)*) => { print!("{}\n", format_args!($($text)*)) };
}

macro_rules! eprint {
    ($($text:tt)*) => { $crate::commands::output::remark(format_args!($($text)*)) };
}

macro_rules! eprintln {
    () => { eprint!("\n") };
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

static FAILURE: OnceLock<io::Error> = OnceLock::new();

#[derive(clap::Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Style {
    /// Print JSON, one object on each line
    #[arg(long)]
    pub json: bool,
}

impl Style {
    pub fn show<T: Serialize>(self, item: &T, as_text: impl FnOnce(&T)) -> miette::Result<()> {
        if self.json {
            return json(item);
        }
        as_text(item);
        Ok(())
    }

    pub fn list<T: Serialize>(self, items: &[T], when_empty: &str, as_text: impl Fn(&T)) -> miette::Result<()> {
        if items.is_empty() && !self.json {
            eprintln!("{when_empty}");
        }
        items.iter().try_for_each(|item| self.show(item, &as_text))
    }
}

pub fn json(item: &impl Serialize) -> miette::Result<()> {
    println!("{}", visible(&serde_json::to_string(item).into_diagnostic()?));
    Ok(())
}

/// Anywhere but on a terminal it keeps its bytes, and so still verifies.
pub fn signed_line(line: &str, is_for_terminal: bool) -> Cow<'_, str> {
    if is_for_terminal { visible(line).into() } else { line.into() }
}

pub fn write(text: fmt::Arguments<'_>) {
    if FAILURE.get().is_none()
        && let Err(error) = io::stdout().write_fmt(text)
    {
        FAILURE.get_or_init(|| error);
    }
}

pub fn remark(text: fmt::Arguments<'_>) {
    let _nobody_listens = io::stderr().write_fmt(text);
}

/// Fails if output was lost that somebody wanted, as on a full disk.
pub fn finish() -> miette::Result<()> {
    let lost = FAILURE.get().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    lost.map_or(Ok(()), |error| Err(miette!("cannot write to standard output: {error}")))
}
