//! The speed and memory of `warden receipts verify`, on logs that the main workload leaves.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{ALONE, BUSY, Bench, serve_echo};
use crate::{
    Result,
    load::{Workload, median},
    report::{self, figure, megabytes},
    warden::Warden,
};

const SIZES: [usize; 2] = if cfg!(debug_assertions) { [500, 5000] } else { [20_000, 200_000] };
const SPELL: Duration = Duration::from_millis(100);
const VERIFY: [&str; 2] = ["receipts", "verify"];

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        "`warden receipts verify` on two cores",
        &["Connections that wrote the log", "Receipts", "Time", "Receipts a second", "Peak memory"],
    );
    let (mut rates, mut growths) = (Vec::new(), Vec::new());
    for workload in [ALONE, BUSY] {
        let (warden, mut receipts, mut peaks) = (bench.pin_echo(scratch)?, 0, Vec::new());
        for size in SIZES {
            write(&warden, workload, size.saturating_sub(receipts)).await?;
            receipts = warden.count_receipts()?;
            let peak = warden.peak_megabytes_of(&VERIFY)?;
            let time = |_| {
                let started = Instant::now();
                warden.run(&VERIFY).map(|()| started.elapsed().as_secs_f64())
            };
            let seconds = median((0..bench.rounds).map(time).collect::<Result<Vec<_>>>()?);
            let rate = seconds.map(|seconds| receipts as f64 / seconds);
            let (connections, time) = (workload.connections.to_string(), figure(seconds, 2, " s"));
            report::row(&[&connections, &receipts.to_string(), &time, &figure(rate, 0, ""), &megabytes(peak)]);
            rates.extend(rate);
            peaks.push(peak);
        }
        growths.push(peaks[1] / peaks[0]);
    }
    report::at_least("Receipts a second", 50_000.0, rates);
    report::at_most("Constant memory, taken as the longer log's peak against the shorter's", 1.25, "", growths);
    Ok(())
}

/// Adds about this many receipts. A call leaves two.
pub async fn write(warden: &Warden, workload: Workload, receipts: usize) -> Result {
    let (subject, mut written) = (serve_echo(warden).await?, 0.0);
    while written < receipts as f64 {
        written += 2.0 * subject.round(workload, SPELL).await?.calls_a_second * SPELL.as_secs_f64();
    }
    Ok(())
}
