//! `warden policy calibrate`: drift thresholds that the calls on record would seldom have reached.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use miette::ensure;
use warden_model::Risk;

use crate::{
    commands::receipts::source::{Receipt, Source},
    terminal::printable,
};

/// Each level, and how many calls in a thousand may reach it.
const LEVELS: [(&str, u64); 3] = [("warn", 100), ("defer", 20), ("deny", 5)];
/// With fewer calls, the share for `deny` is less than one.
const FEWEST_CALLS: u64 = 200;
const FEWEST_TASKS: u64 = 5;
/// Scores are kept in hundredths, as thresholds are written.
const STEPS: usize = 100;
const MOST_TASKS_KEPT: usize = 1 << 16;

/// The scores from one model on one engine.
struct Scores {
    measure: (String, String),
    calls: [u64; STEPS + 1],
    /// The highest step of each task, by the hash of its id. Keeping the lowest hashes makes it a fair sample.
    peaks: BTreeMap<u64, usize>,
    is_sample: bool,
}

pub fn run(config: &Path, source: &Source) -> miette::Result<()> {
    let mut measure = Default::default();
    source.read(config, |receipt, _| {
        if let Some(drift) = receipt.drift {
            measure = (drift.model, drift.engine);
        }
    })?;
    let (mut scores, mut others) = (Scores::new(measure), 0);
    source.read_with_drift(config, |receipt| others += u64::from(scores.add(&receipt) == Some(false)))?;

    let (calls, tasks) = (scores.calls_from(0), scores.tasks_from(0));
    let left_out = format!("Left out: {others} calls that another model or engine scored.");
    ensure!(
        calls >= FEWEST_CALLS && tasks >= FEWEST_TASKS,
        help = format!("only forwarded calls with a side effect count, in tasks with an objective. {left_out}"),
        "{calls} calls in {tasks} tasks are too few: it takes {FEWEST_CALLS} calls in {FEWEST_TASKS} tasks"
    );
    let ((model, engine), about) = (&scores.measure, if scores.is_sample { "about " } else { "" });
    println!("# From {calls} calls in {about}{tasks} tasks, scored by {} on {}.", printable(model), printable(engine));
    if others > 0 {
        println!("# {left_out}");
    }
    println!("drift:");
    for (level, share) in LEVELS {
        let step = (1..STEPS).find(|&step| scores.calls_from(step) * 1000 <= calls * share).unwrap_or(STEPS);
        let (calls, tasks) = (scores.calls_from(step), scores.tasks_from(step));
        println!("  {level}: {:.2}  # would have caught {calls} calls in {about}{tasks} tasks", threshold(step));
    }
    Ok(())
}

impl Scores {
    fn new(measure: (String, String)) -> Self {
        Self { measure, calls: [0; STEPS + 1], peaks: BTreeMap::new(), is_sample: false }
    }

    /// For a call that has a score of its own, says whether that is on this measure.
    fn add(&mut self, receipt: &Receipt) -> Option<bool> {
        let drift = receipt.drift.as_ref().filter(|drift| !drift.before);
        let drift = drift.filter(|_| receipt.is_forwarded_call() && receipt.risk > Risk::Read)?;
        if (&drift.model, &drift.engine) != (&self.measure.0, &self.measure.1) {
            return Some(false);
        }
        let step = (1..=STEPS).take_while(|&step| drift.score >= threshold(step)).count();
        self.calls[step] += 1;
        let mut hasher = DefaultHasher::new();
        receipt.root_task().hash(&mut hasher);
        self.peaks.entry(hasher.finish()).and_modify(|peak| *peak = step.max(*peak)).or_insert(step);
        if self.peaks.len() > MOST_TASKS_KEPT {
            self.peaks.pop_last();
            self.is_sample = true;
        }
        Some(true)
    }

    fn calls_from(&self, step: usize) -> u64 {
        self.calls[step..].iter().sum()
    }

    fn tasks_from(&self, step: usize) -> u64 {
        let highest = self.peaks.last_key_value().filter(|_| self.is_sample).map_or(u64::MAX, |(hash, _)| *hash);
        let kept = self.peaks.values().filter(|peak| **peak >= step).count();
        (kept as f64 * (u64::MAX as f64 / highest as f64)).round() as u64
    }
}

fn threshold(step: usize) -> f32 {
    step as f32 / STEPS as f32
}
