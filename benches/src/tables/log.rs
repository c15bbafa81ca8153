//! What reads a long log.

use std::time::Instant;

use tempfile::TempDir;

use super::{BUSY, Bench, verify};
use crate::{
    Result,
    report::{self, figure, megabytes},
};

const SIZES: [usize; 2] = if cfg!(debug_assertions) { [500, 5000] } else { [100_000, 1_000_000] };
const COMMANDS: [&str; 4] =
    ["receipts search --text nowhere", "receipts export --format ocsf", "policy replay", "learn policy"];

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Reading a long log", &["By", "Receipts", "Time", "Peak memory"]);
    let (warden, mut receipts) = (bench.pin_echo(scratch)?, 0);
    for size in SIZES {
        verify::write(&warden, BUSY, size.saturating_sub(receipts)).await?;
        receipts = warden.count_receipts()?;
        for command in COMMANDS {
            let started = Instant::now();
            let peak = warden.peak_megabytes_of(&command.split(' ').collect::<Vec<_>>())?;
            let time = figure(Some(started.elapsed().as_secs_f64()), 2, " s");
            report::row(&[&format!("`{command}`"), &receipts.to_string(), &time, &megabytes(peak)]);
        }
        let gateway = warden.serve().await?;
        let started = Instant::now();
        let page = warden.get_as_admin("/v1/receipts").await?;
        let time = figure(started.elapsed().as_secs_f64() * 1e3, 1, " ms");
        page["receipts"].get(0).ok_or("the console was given no receipts")?;
        report::row(&["The console's first page", &receipts.to_string(), &time, &megabytes(gateway.peak_megabytes()?)]);
    }
    Ok(())
}
