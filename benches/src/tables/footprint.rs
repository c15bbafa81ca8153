//! Memory: under load, with the model, and with idle streams. Gateways run one at a time, as they would share pages.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use super::{BUSY, Bench, OBJECTIVE, Target};
use crate::{
    Result,
    client::{Client, Era},
    load::{Subject, Workload},
    process::Memory,
    report::{self, megabytes},
};

const STREAMS: usize = if cfg!(debug_assertions) { 1000 } else { 10_000 };
const BETWEEN_SAMPLES: Duration = Duration::from_millis(250);

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Memory", &["Warden", "Gateway's peak", "Executor's peak", "Both, proportional"]);
    row("Just started", memory(&bench.start(Target::Warden, scratch).await?)?);
    let (mut plain, mut added) = (Vec::new(), Vec::new());
    for era in Era::BOTH {
        let memory = under_load(bench, bench.start(Target::Warden, scratch).await?, era).await?;
        plain.push(row(&format!("Under load, {}", era.version()), memory));
    }
    let with_model = under_load(bench, bench.start_task(scratch, Some(OBJECTIVE)).await?, BUSY.era).await?;
    let with_model = row("Under load, with the model", with_model);
    for era in Era::BOTH {
        let memory = added_by_streams(bench.start(Target::Warden, scratch).await?, era).await?;
        added.push(row(&format!("Added by {STREAMS} idle streams, {}", era.version()), memory));
    }
    report::at_most("Under load", 25.0, " MB", plain);
    report::at_most("With the model", 150.0, " MB", [with_model]);
    report::at_most("Added by the streams", 200.0, " MB", added);
    Ok(())
}

/// Gives the figure that is held to a target.
fn row(name: &str, Memory { peak, childrens_peak, proportional }: Memory) -> f64 {
    report::row(&[name, &megabytes(peak), &megabytes(childrens_peak), &megabytes(proportional)]);
    peak.max(proportional)
}

fn memory(subject: &Subject) -> Result<Memory> {
    subject.gateway.as_ref().ok_or("there is no gateway")?.memory()
}

/// The kernel keeps no peak of the proportional size, so it is sampled.
async fn under_load(bench: &Bench, subject: Subject, era: Era) -> Result<Memory> {
    let mut load = std::pin::pin!(subject.round(Workload { era, ..BUSY }, bench.round * bench.rounds as u32));
    let mut proportional = 0.0;
    loop {
        let ended = tokio::time::timeout(BETWEEN_SAMPLES, &mut load).await.ok().transpose()?;
        let now = memory(&subject)?;
        proportional = now.proportional.max(proportional);
        if ended.is_some() {
            return Ok(Memory { proportional, ..now });
        }
    }
}

async fn added_by_streams(subject: Subject, era: Era) -> Result<Memory> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let before = memory(&subject)?;
    let mut streams = Vec::new();
    for count in 0..STREAMS {
        let opened = async { Client::connect(&subject.address, era).await?.listen().await }.await;
        streams.push(opened.map_err(|error| format!("after {count} streams: {error}"))?);
    }
    let after = memory(&subject)?;
    if streams.iter().any(|stream| stream.is_finished()) {
        return Err("the gateway ended an idle stream".into());
    }
    Ok(Memory {
        peak: after.peak - before.peak,
        childrens_peak: after.childrens_peak - before.childrens_peak,
        proportional: after.proportional - before.proportional,
    })
}
