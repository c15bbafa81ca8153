//! The speed of `warden receipts verify`, on the log that the main workload leaves.

use std::time::Instant;

use tempfile::TempDir;

use super::{BUSY, Bench, serve_echo};
use crate::{
    Result,
    load::median,
    report::{self, figure},
};

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("`warden receipts verify` on two cores", &["Receipts", "Time", "Receipts a second"]);
    let warden = bench.pin_echo(scratch)?;
    bench.compare(&[serve_echo(&warden).await?], BUSY).await?;
    let receipts = warden.count_receipts()?;
    let time = |_| {
        let started = Instant::now();
        warden.run(&["receipts", "verify"]).map(|()| started.elapsed().as_secs_f64())
    };
    let seconds = median((0..bench.rounds).map(time).collect::<Result<Vec<_>>>()?);
    let rate = seconds.map(|seconds| receipts as f64 / seconds);
    report::row(&[&receipts.to_string(), &figure(seconds, 2, " s"), &figure(rate, 0, "")]);
    Ok(())
}
