//! Checks a whole log, offline or beside its gateway.

mod batch;
mod fault;

use std::{
    fs::File,
    io,
    num::NonZero,
    path::{Path, PathBuf},
    slice,
    sync::mpsc,
    thread,
};

use warden_registry::PublicKey;

use self::batch::{Batch, Batches, Place};
pub use self::fault::{Fault, Problem};
use crate::{
    ReceiptId,
    chain::Head,
    checkpoint, folder,
    line::{Claim, Kind, Link, Verifier},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub receipts: u64,
    pub files: usize,
    /// Those before the first that is there.
    pub pruned: u64,
}

/// Checks every line, the chain and the folder's checkpoint, and reports the first fault.
///
/// `keys` are those that the log has had, newest first. Only the newest may sign the folder's checkpoint.
///
/// `checkpoint` is a copy that was kept elsewhere, and is checked as well. Only such a copy can show that the log and
/// its own checkpoint were rolled back together.
pub fn verify(folder: &Path, keys: &[PublicKey], checkpoint: Option<&Path>) -> Result<Summary, Fault> {
    // Pruning waits for this.
    let _turn = File::open(folder).and_then(|turn| turn.lock_shared().map(|()| turn));
    // Checkpoints are read before the files are listed, so that a live log is never behind them.
    let own = checkpoint::path(folder);
    let read = |(path, keys): (&Path, &[PublicKey])| {
        checkpoint::read(path, keys).map_err(|problem| Fault::in_file(path, problem))
    };
    let (kept, newest) = (checkpoint.map(|path| (path, keys)), keys.get(..1).unwrap_or_default());
    let checkpoints: Vec<_> = kept.into_iter().chain([(own.as_path(), newest)]).map(read).collect();
    let segments = match folder::segments(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.map_err(|error| Fault::in_file(folder, error.into()))?,
    };

    let trusted = checkpoints.iter().flatten().copied().collect();
    let mut walk = Walk::new(folder, &segments, trusted, checkpoint::read_pruned(folder, newest)?);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    for_each_link(Batches::new(folder, &segments), keys, cores, |place, link| walk.step(place, link))?;
    walk.finish()?;
    if let Some((path, Ok(kept))) = checkpoint.zip(checkpoints.first())
        && kept.id.sequence < walk.skipped
    {
        let problem = Problem::BeforeStart { checkpoint: kept.id.sequence, first: walk.skipped + 1 };
        return Err(Fault::in_file(path, problem));
    }
    match checkpoints.into_iter().find_map(Result::err) {
        Some(Fault { file, problem: Problem::MissingCheckpoint, .. }) if file == own && walk.head.is_none() => {
            Err(Fault::in_file(folder, Problem::NoLog))
        }
        Some(fault) => Err(fault),
        None => {
            let receipts = walk.head.map_or(0, |head| head.id.sequence) - walk.skipped;
            Ok(Summary { receipts, files: segments.len(), pruned: walk.skipped })
        }
    }
}

/// Checks, on one core, that the oldest segment leads from what was pruned to `last`.
pub(crate) fn verify_segment(
    folder: &Path,
    segment: &PathBuf,
    keys: &[PublicKey],
    pruned: Option<Head>,
    last: Head,
) -> Result<(), Fault> {
    let segments = slice::from_ref(segment);
    let mut walk = Walk::new(folder, segments, vec![last], pruned);
    for_each_link(Batches::new(folder, segments), keys, 1, |place, link| walk.step(place, link))?;
    checkpoint::reached(last, walk.head.unwrap_or(Head::empty(last.id.log)))
        .map_err(|problem| Fault::in_file(segment, problem))
}

/// Checks signatures on several cores, and visits the lines in order.
fn for_each_link<'a>(
    batches: Batches<'a>,
    keys: &[PublicKey],
    cores: usize,
    mut visit: impl FnMut(Place<'a>, Link) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let check = |batch: Batch<'a>| -> Vec<_> {
        let mut verifier = Verifier::new(keys);
        batch.lines().map(|(place, line)| (place, verifier.verify(Kind::Receipt, line))).collect()
    };
    // Batches are dealt out and collected in the same rotation. Returning early hangs up on every thread.
    thread::scope(|scope| {
        let worker = |_| {
            let (deal, dealt) = mpsc::sync_channel::<Result<Batch<'a>, Fault>>(2);
            let (report, reports) = mpsc::sync_channel(8);
            scope.spawn(move || dealt.into_iter().all(|batch| report.send(batch.map(check)).is_ok()));
            (deal, reports)
        };
        let (inputs, outputs): (Vec<_>, Vec<_>) = (0..cores).map(worker).unzip();
        scope.spawn(move || batches.zip(inputs.iter().cycle()).all(|(batch, input)| input.send(batch).is_ok()));
        for checked in outputs.iter().cycle().map_while(|output| output.recv().ok()) {
            for (place, link) in checked? {
                visit(place, link.map_err(|problem| place.fault(problem))?)?;
            }
        }
        Ok(())
    })
}

/// Follows the chain through lines whose signatures hold.
struct Walk<'a> {
    folder: &'a Path,
    segments: &'a [PathBuf],
    checkpoints: Vec<Head>,
    /// The last receipt that may be missing from the start.
    pruned: Option<Head>,
    /// How many are.
    skipped: u64,
    head: Option<Head>,
    /// Where the receipt after `head` would be.
    next: Option<Place<'a>>,
    key_age: usize,
}

impl<'a> Walk<'a> {
    fn new(folder: &'a Path, segments: &'a [PathBuf], mut checkpoints: Vec<Head>, pruned: Option<Head>) -> Self {
        checkpoints.extend(pruned);
        Self { folder, segments, checkpoints, pruned, skipped: 0, head: None, next: None, key_age: usize::MAX }
    }

    /// Pruned segments may still be there, or have been put back. They must lead to the receipt that was named.
    fn start_after(&mut self, pruned: Head, first: &Link) -> Result<(), Problem> {
        let id = first.head.id;
        let before = match id.sequence.checked_sub(1).filter(|&sequence| sequence < pruned.id.sequence) {
            Some(sequence) => Head { id: ReceiptId { sequence, ..id }, hash: first.target },
            None => pruned,
        };
        (self.head, self.skipped) = (Some(before), before.id.sequence);
        self.checkpoints.iter().try_for_each(|&checkpoint| checkpoint::agrees(checkpoint, before))
    }

    fn step(&mut self, place: Place<'a>, link: Link) -> Result<(), Fault> {
        if let (None, Some(pruned)) = (self.head, self.pruned) {
            self.start_after(pruned, &link).map_err(|problem| place.fault(problem))?;
        }
        self.check(&link).map_err(|problem| place.fault(problem))?;
        (self.head, self.next, self.key_age) = (Some(link.head), Some(place.down(1)), link.key_age);
        Ok(())
    }

    fn check(&self, link: &Link) -> Result<(), Problem> {
        if link.key_age > self.key_age {
            return Err(Problem::RetiredKey);
        }
        self.checkpoints.iter().try_for_each(|&checkpoint| checkpoint::agrees(checkpoint, link.head))?;
        let found = link.head.id;
        let before = self.head.unwrap_or(Head::empty(found.log));
        let expected = before.id.next();
        if found == expected {
            if link.target == before.hash { Ok(()) } else { Err(Problem::Forked) }
        } else if found.log != expected.log {
            Err(Problem::OtherLog { found, expected })
        } else if found.sequence < expected.sequence {
            Err(Problem::Repeated(found.sequence))
        } else if self.is_anywhere(expected) {
            Err(Problem::Reordered { found: found.sequence, expected: expected.sequence })
        } else {
            Err(Problem::Removed { first: expected.sequence, last: found.sequence - 1 })
        }
    }

    /// A gap looks the same whether a receipt was removed or moved down. This second pass tells which.
    fn is_anywhere(&self, id: ReceiptId) -> bool {
        let names_it = |line: &[u8]| Claim::parse(Kind::Receipt, line).is_some_and(|claim| claim.id == id);
        Batches::new(self.folder, self.segments).flatten().any(|batch| batch.lines().any(|(_, line)| names_it(line)))
    }

    fn finish(&self) -> Result<(), Fault> {
        let reached =
            |&checkpoint: &Head| checkpoint::reached(checkpoint, self.head.unwrap_or(Head::empty(checkpoint.id.log)));
        self.checkpoints.iter().try_for_each(reached).map_err(|problem| match self.next {
            Some(place) => place.fault(problem),
            None => Fault::in_file(self.folder, problem),
        })
    }
}
