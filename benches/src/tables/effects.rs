//! What Warden adds to a call with a side effect. The injection benchmark plays the traces and times them.

use std::{path::Path, process::Command};

use super::Bench;
use crate::{
    Result,
    cores::Core,
    process,
    report::{self, figure},
};

const REPLAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/injection/replay.py");
const ROW: &str = "| Added, if forwarded | given | ";

pub fn print(bench: &Bench) -> Result {
    if bench.traces.is_empty() {
        return Err("the effects table needs traces. Use benches/run, or give --traces".into());
    }
    report::heading("Added to a call with a side effect", &["Traces", "Calls", "Median", "p99"]);
    let (mut medians, mut tails) = (Vec::new(), Vec::new());
    for traces in &bench.traces {
        let [calls, median, tail] = replay(bench, traces)?;
        let name = traces.file_prefix().unwrap_or_default().to_string_lossy();
        report::row(&[&name, &figure(calls, 0, ""), &figure(median, 2, " ms"), &figure(tail, 2, " ms")]);
        medians.push(median);
        tails.push(tail);
    }
    report::at_most("The median", 4.0, " ms", medians);
    report::at_most("The 99th percentile", 9.0, " ms", tails);
    Ok(())
}

fn replay(bench: &Bench, traces: &Path) -> Result<[f64; 3]> {
    let mut command = Command::new("python3.11");
    command.arg(REPLAY).args([&bench.warden, traces]).args(["--objective", "given", "--sample", "200"]);
    let said = process::output("replay.py", bench.cores.spawn(process::piped(&mut command), Core::Both)?)?;
    let row = said.lines().find_map(|line| line.strip_prefix(ROW)).unwrap_or_default();
    let figures: Vec<f64> = row.split(' ').filter_map(|word| word.parse().ok()).collect();
    figures.try_into().map_err(|_| format!("replay.py timed no side effects:\n{said}").into())
}
