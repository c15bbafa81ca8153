//! How the demo looks.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use miette::{IntoDiagnostic, ensure};
use serde_json::Value;

use super::agent::Call;
use crate::terminal::printable;

const STRONG: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const STOPPED: Style = AnsiColor::Red.on_default().bold();
const COMMAND: Style = AnsiColor::Cyan.on_default();

pub struct Narrator {
    has_colour: bool,
}

impl Narrator {
    pub fn new() -> Self {
        Self { has_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never }
    }

    pub fn heading(&self, text: &str) -> miette::Result<()> {
        print(format_args!("\n{}", self.paint(STRONG, text)))
    }

    pub fn say(&self, text: &str) -> miette::Result<()> {
        text.lines().try_for_each(|line| print(format_args!("   {line}")))
    }

    pub fn command(&self, command: &str, remark: &str) -> miette::Result<()> {
        self.say(&format!("{} {remark}", self.paint(COMMAND, &format!("{command:<23}"))))
    }

    /// Shows a call as its receipt and its reply have it, and ends the demo unless it went `as_told`.
    pub fn call(&self, call: &Call, as_told: bool) -> miette::Result<()> {
        let (receipt, text) = (&call.receipt, |value: &Value| printable(value.as_str().unwrap_or_default()));
        let action = text(receipt.get("action").unwrap_or(&receipt["requested"]));
        let name = action.rsplit('/').next().unwrap_or_default();
        self.row("agent", &self.paint(COMMAND, &format!("{name} {}", receipt["arguments"])))?;
        let verdict = self.paint(if call.was_allowed() { GOOD } else { STOPPED }, &text(&receipt["verdict"]));
        let stage = receipt["findings"][0].get("stage").map(|stage| format!(" in {}", text(stage))).unwrap_or_default();
        let id = self.paint(FAINT, &format!("(receipt {})", text(&receipt["id"])));
        self.row("Warden", &format!("{verdict}{stage} {id}"))?;
        match call.met_the_kernel() {
            true => self.row("kernel", &self.paint(STOPPED, &printable(call.text())))?,
            false => self.row("reply", &printable(call.text()))?,
        }
        ensure!(as_told, "this step did not go as the demo says. Its receipt:\n{receipt:#}");
        Ok(())
    }

    pub fn row(&self, speaker: &str, text: &str) -> miette::Result<()> {
        self.say(&format!("  {} {text}", self.paint(FAINT, &format!("{speaker:<7}"))))
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

/// Fails once a pager has quit, which ends the demo.
fn print(line: impl Display) -> miette::Result<()> {
    writeln!(io::stdout(), "{line}").into_diagnostic()
}
