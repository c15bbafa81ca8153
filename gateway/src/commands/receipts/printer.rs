//! Receipts on standard output. Agents and servers chose much of their text, so none of it may act.

use std::{
    io::{self, BufWriter, IsTerminal, StdoutLock, Write},
    ops::ControlFlow,
};

use miette::{IntoDiagnostic, WrapErr};

use crate::{commands::output::signed_line, receipts::Receipt, siem::ocsf::Event, terminal::printable};

const COLUMNS: &str = "time,id,kind,result,agent,user,task,server,subject,decision,reason,arguments";
/// What a spreadsheet takes for the start of a formula.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// In bytes, of the arguments or the reason on a line of text.
const LONGEST_DETAIL: usize = 160;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A line to read
    Text,
    /// The signed line itself
    Json,
    /// An OCSF event on each line
    Ocsf,
    /// A row for a spreadsheet
    Csv,
}

pub struct Printer {
    format: Format,
    is_terminal: bool,
    out: BufWriter<StdoutLock<'static>>,
    failure: Option<io::Error>,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let mut printer = Self { format, is_terminal: io::stdout().is_terminal(), out, failure: None };
        if format == Format::Csv {
            printer.failure = printer.write_line(COLUMNS).err();
        }
        printer
    }

    /// Breaks once nothing more can be printed. [`Self::flush`] then says why.
    pub fn print(&mut self, receipt: &Receipt<'_>, line: &str, outcome: Option<&str>) -> ControlFlow<()> {
        let outcome = outcome.and_then(|line| Some((Receipt::parse(line)?, line)));
        let written = match self.format {
            Format::Text => self.write_line(&text(receipt, outcome.as_ref().map(|(outcome, _)| outcome))),
            Format::Json => self.write_line(line),
            Format::Ocsf => self.write_line(&Event::of_receipt(receipt, line, "").json),
            Format::Csv => self.write_line(&row(receipt)),
        };
        if let Err(error) = written {
            self.failure = Some(error);
            return ControlFlow::Break(());
        }
        match outcome {
            Some((outcome, line)) if self.format != Format::Text => self.print(&outcome, line, None),
            _ => ControlFlow::Continue(()),
        }
    }

    /// Breaks if the reader has left, as `head` does.
    pub fn flush(&mut self) -> miette::Result<ControlFlow<()>> {
        match self.failure.take().map_or_else(|| self.out.flush(), Err) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
            flushed => flushed.map(ControlFlow::Continue).into_diagnostic().wrap_err("cannot print the receipts"),
        }
    }

    fn write_line(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.out, "{}", signed_line(line, self.is_terminal))
    }
}

fn text(receipt: &Receipt<'_>, outcome: Option<&Receipt<'_>>) -> String {
    let (kind, result) = (receipt.kind.text(), receipt.result());
    let what = if kind == "decision" { result.into_owned() } else { format!("{kind} {result}") };
    let mut subject = [receipt.subject(), receipt.signal.text(), receipt.server(), receipt.task.text()].into_iter();
    let subject = subject.find(|it| !it.is_empty()).unwrap_or_else(|| receipt.decision.text());
    let ending = outcome.map(|it| format!("({})", format!("{} {}", it.result(), it.reason()).trim_end()));
    let is_waived = receipt.chief_finding().is_some_and(|finding| !finding.enforced);
    let reason = format!("{}{}", if is_waived { "(released or observed) " } else { "" }, receipt.reason());
    let mut line = format!("{:.19}Z  {}  {what:<8}", receipt.time.text(), receipt.id.text());
    for part in [&*receipt.agent.text(), &*subject, &ending.unwrap_or_default(), &reason, receipt.arguments.json()] {
        let shown = &part[..part.floor_char_boundary(LONGEST_DETAIL)];
        if !part.is_empty() {
            line.extend(["  ", shown, if shown.len() < part.len() { "…" } else { "" }]);
        }
    }
    printable(&line)
}

fn row(receipt: &Receipt<'_>) -> String {
    let cells = [
        receipt.time.text(),
        receipt.id.text(),
        receipt.kind.text(),
        receipt.result(),
        receipt.agent.text(),
        receipt.user.text(),
        receipt.task.text(),
        receipt.server(),
        Some(receipt.subject()).filter(|subject| !subject.is_empty()).unwrap_or_else(|| receipt.signal.text()),
        receipt.decision.text(),
        receipt.reason().into(),
        receipt.arguments.json().into(),
    ];
    cells.map(|text| cell(&text)).join(",")
}

/// Where the separator is a semicolon, a spreadsheet starts a cell after each, whatever the quotes.
fn cell(text: &str) -> String {
    let defuse = |piece: &str| {
        let is_formula = piece.trim_start_matches([' ', '"']).starts_with(FORMULA_SIGNS);
        format!("{}{}", if is_formula { "'" } else { "" }, piece.replace('"', "\"\""))
    };
    format!("\"{}\"", printable(text).split(';').map(defuse).collect::<Vec<_>>().join(";"))
}
