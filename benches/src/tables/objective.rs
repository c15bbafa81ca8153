//! A read in a task with an objective, against one in a task without.

use std::time::Duration;

use tempfile::TempDir;

use super::{ALONE, BUSY, Bench, OBJECTIVE};
use crate::{
    Result,
    load::{Figures, Workload},
    report::{self, micros, ratio},
};

/// Long enough for the gateway to embed the last read.
const THOUGHT: Duration = Duration::from_millis(70);
/// A round with those pauses needs longer for enough calls.
const LONGER: u32 = 5;

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("A read in a task with an objective", &["Measure", "Without", "With", "Against without"]);
    let subjects = [bench.start_task(scratch, None).await?, bench.start_task(scratch, Some(OBJECTIVE)).await?];
    let (cpu, latency) = (|figures: Figures| figures.cpu, |figures: Figures| Some(figures.latency));
    let measures: [(_, _, &dyn Fn(Figures) -> Option<f64>); 3] = [
        ("CPU for a call, on 32 connections", BUSY, &cpu),
        ("Median round trip, on one", ALONE, &latency),
        ("Median round trip, after a pause", Workload { pause: THOUGHT, ..ALONE }, &latency),
    ];
    let mut ratios = Vec::new();
    for (name, workload, measure) in measures {
        let length = if workload.pause.is_zero() { bench.round } else { bench.round * LONGER };
        let figures = bench.compare_for(length, &subjects, workload).await?;
        let (without, with) = (measure(figures[0]), measure(figures[1]));
        report::row(&[name, &micros(without), &micros(with), &ratio(with, without)]);
        ratios.extend(with.zip(without).map(|(with, without)| with / without));
    }
    report::at_most("No slower, allowing for noise", 1.05, "", ratios);
    Ok(())
}
