//! Walks the log with a filter. An outcome names no agent or server, so it is found by way of its decision.
//!
//! Memory grows only with the calls that were in flight at one time. No lock is taken that a call takes.

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::{ControlFlow, Range},
    path::Path,
};

use memchr::memmem::Finder;
use warden_model::Verdict;
use warden_receipts::{Mark, Stretch, id_in, read_backwards, read_forwards};

use super::{Filter, Receipt, filter::Sieve};

const OUTCOME: &str = r#""kind":"outcome""#;

/// Newest first.
pub struct Search {
    sieve: Sieve,
    /// The lines of outcomes, by the decisions that have yet to be passed.
    pub unclaimed: HashMap<String, String>,
    /// How many lines were not receipts.
    pub damaged: u64,
}

/// Oldest first.
pub struct Follower {
    sieve: Sieve,
    mark: Mark,
    /// Decisions that matched, and have no outcome yet.
    awaited: HashSet<String>,
    pub damaged: u64,
}

impl Search {
    pub fn new(filter: &Filter) -> Self {
        Self { sieve: Sieve::new(filter), unclaimed: HashMap::new(), damaged: 0 }
    }

    /// Gives each match, its line and its outcome's, until `visit` has had enough or `most_read` bytes have been read.
    pub fn run(
        &mut self,
        folder: &Path,
        between: Range<Mark>,
        most_read: usize,
        mut visit: impl FnMut(&Receipt<'_>, &str, Option<String>) -> ControlFlow<()>,
    ) -> io::Result<Stretch> {
        let (outcome, joins, mut read) = (Finder::new(OUTCOME), self.sieve.joins_outcomes(), 0);
        read_backwards(folder, between, |line| {
            read += line.len() + 1;
            let its_outcome = id_in(line).and_then(|id| self.unclaimed.remove(id));
            let is_admitted = self.sieve.admits(line, its_outcome.as_deref());
            if (is_admitted || joins && outcome.find(line).is_some())
                && let Some((receipt, line)) = parse(line, &mut self.damaged)
            {
                if joins && receipt.is_outcome() {
                    self.unclaimed.insert(receipt.decision.text().into_owned(), line.to_owned());
                } else if is_admitted && self.sieve.matches(&receipt, its_outcome.as_deref()) {
                    visit(&receipt, line, its_outcome)?;
                }
            }
            if read >= most_read { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }
}

impl Follower {
    pub fn new(filter: &Filter, from: Mark) -> Self {
        Self { sieve: Sieve::new(filter), mark: from, awaited: HashSet::new(), damaged: 0 }
    }

    /// Gives each match since the last time, with its line.
    pub fn catch_up(
        &mut self,
        folder: &Path,
        mut visit: impl FnMut(&Receipt<'_>, &str) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let (outcome, joins) = (Finder::new(OUTCOME), self.sieve.joins_outcomes());
        self.mark = read_forwards(folder, self.mark, |line| {
            let is_admitted = self.sieve.admits(line, None);
            if (is_admitted || !self.awaited.is_empty() && outcome.find(line).is_some())
                && let Some((receipt, line)) = parse(line, &mut self.damaged)
            {
                let was_awaited = receipt.is_outcome() && self.awaited.remove(&*receipt.decision.text());
                if was_awaited || is_admitted && self.sieve.matches(&receipt, None) {
                    if joins && receipt.verdict.parse().is_some_and(Verdict::forwards) {
                        self.awaited.insert(receipt.id.text().into_owned());
                    }
                    visit(&receipt, line)?;
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(())
    }
}

fn parse<'a>(line: &'a [u8], damaged: &mut u64) -> Option<(Receipt<'a>, &'a str)> {
    let parsed = str::from_utf8(line).ok().and_then(|line| Some((Receipt::parse(line)?, line)));
    *damaged += u64::from(parsed.is_none());
    parsed
}
