//! What the consumers off a call's path add to its CPU.

use serde_json::json;
use tempfile::TempDir;

use super::{BUSY, Bench, serve_echo};
use crate::{
    Result,
    report::{self, figure, micros},
};

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("WatchTower and the SIEM", &["Set-up", "CPU for a call", "Calls a second"]);
    let options = [
        ("The defaults", "watchtower", json!({"mode": "enforce"})),
        ("Without WatchTower", "watchtower", json!({"mode": "disabled"})),
        ("With OCSF events to a file", "siem", json!({"file": "events.jsonl"})),
    ];
    let mut subjects = Vec::new();
    for (_, key, value) in &options {
        let warden = bench.pin_echo(scratch)?;
        warden.edit(|config| config[key] = value.clone())?;
        subjects.push(serve_echo(&warden).await?);
    }
    for ((name, ..), figures) in options.iter().zip(bench.compare(&subjects, BUSY).await?) {
        report::row(&[name, &micros(figures.cpu), &figure(figures.calls_a_second, 0, "")]);
    }
    Ok(())
}
