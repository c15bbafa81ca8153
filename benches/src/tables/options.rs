//! What WatchTower adds to a call, with its consumer.

use serde_json::json;
use tempfile::TempDir;

use super::{BUSY, Bench, serve_echo};
use crate::{
    Result,
    report::{self, figure, micros},
};

const MODES: [&str; 2] = ["enforce", "disabled"];

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("WatchTower", &["Mode", "CPU for a call", "Calls a second"]);
    let mut subjects = Vec::new();
    for mode in MODES {
        let warden = bench.pin_echo(scratch)?;
        warden.edit(|config| config["watchtower"] = json!({"mode": mode}))?;
        subjects.push(serve_echo(&warden).await?);
    }
    for (mode, figures) in MODES.into_iter().zip(bench.compare(&subjects, BUSY).await?) {
        report::row(&[mode, &micros(figures.cpu), &figure(figures.calls_a_second, 0, "")]);
    }
    Ok(())
}
