//! `warden receipts search`, `follow` and `export`.

use std::{io, ops::ControlFlow, path::Path, thread, time::Duration};

use miette::{IntoDiagnostic, WrapErr, ensure};
use warden_receipts::{Mark, read_backwards};

use super::{
    Selection,
    printer::{Format, Printer},
};
use crate::receipts::{Follower, Search};

const POLL: Duration = Duration::from_millis(200);

pub fn search(config: &Path, selection: &Selection, limit: u64) -> miette::Result<()> {
    let folder = selection.source.folder(config)?;
    let (mut printer, mut search, mut found) = (selection.printer(Format::Text), Search::new(&selection.filter), 0);
    let searched = search.run(&folder, Mark::default()..Mark::END, usize::MAX, |receipt, line, outcome| {
        found += 1;
        printer.print(receipt, line, outcome.as_deref())?;
        if found == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let stretch = readable(&folder, searched)?;
    if printer.flush()?.is_break() {
        return Ok(());
    }
    if found == 0 {
        eprintln!("No receipt matches.");
    } else if stretch.older.is_some() {
        eprintln!("These are the latest {limit}. `--limit` shows more, and `warden receipts export` all.");
    }
    require_whole(search.damaged)
}

pub fn export(config: &Path, selection: &Selection) -> miette::Result<()> {
    let folder = selection.source.folder(config)?;
    let (mut printer, mut follower) =
        (selection.printer(Format::Json), Follower::new(&selection.filter, Mark::default()));
    readable(&folder, follower.catch_up(&folder, |receipt, line| printer.print(receipt, line, None)))?;
    printer.flush().and_then(|_| require_whole(follower.damaged))
}

pub fn follow(config: &Path, selection: &Selection) -> miette::Result<()> {
    let folder = selection.source.folder(config)?;
    let end = || read_backwards(&folder, Mark::default()..Mark::END, |_| ControlFlow::Break(()));
    let from = if selection.filter.since.is_some() { Mark::default() } else { readable(&folder, end())?.newest };
    let (mut printer, mut follower) = (selection.printer(Format::Text), Follower::new(&selection.filter, from));
    eprintln!("Following the receipts in {}. Ctrl-C stops.", folder.display());
    loop {
        readable(&folder, follower.catch_up(&folder, |receipt, line| printer.print(receipt, line, None)))?;
        if printer.flush()?.is_break() {
            return Ok(());
        }
        if let Err(error) = require_whole(std::mem::take(&mut follower.damaged)) {
            eprintln!("{error:?}");
        }
        thread::sleep(POLL);
    }
}

impl Selection {
    fn printer(&self, usual: Format) -> Printer {
        Printer::new(if self.json { Format::Json } else { self.format.unwrap_or(usual) })
    }
}

fn readable<T>(folder: &Path, read: io::Result<T>) -> miette::Result<T> {
    read.into_diagnostic().wrap_err_with(|| format!("cannot read the receipts in {}", folder.display()))
}

fn require_whole(damaged: u64) -> miette::Result<()> {
    let help = "`warden receipts verify` finds the first";
    ensure!(damaged == 0, help = help, "lines that are not receipts were left out: {damaged}");
    Ok(())
}
