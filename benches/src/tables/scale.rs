//! Many servers behind `/mcp`, against one.

use std::{sync::Arc, time::Instant};

use serde_json::json;
use tempfile::TempDir;

use super::{BUSY, Bench};
use crate::{
    Result,
    client::Client,
    echo::Catalogue,
    load::{Subject, median},
    report::{self, figure, megabytes, micros, ratio},
    text::Text,
};

/// Servers, and tools on each.
const SIZES: [(usize, usize); 2] = [(1, 1), (100, 50)];

/// In milliseconds.
struct Timings {
    ready: Option<f64>,
    list: Option<f64>,
}

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        "Many servers behind `/mcp`",
        &["Servers", "Tools", "`serve` to ready", "`tools/list`", "CPU for a call", "Against one", "Peak memory"],
    );
    let (mut subjects, mut timings) = (Vec::new(), Vec::new());
    for (servers, tools) in SIZES {
        let (subject, timed) = start(bench, scratch, servers, tools).await?;
        subjects.push(subject);
        timings.push(timed);
    }
    let figures = bench.compare(&subjects, BUSY).await?;
    for (index, (servers, tools)) in SIZES.into_iter().enumerate() {
        report::row(&[
            &servers.to_string(),
            &(servers * tools).to_string(),
            &figure(timings[index].ready, 0, " ms"),
            &figure(timings[index].list, 2, " ms"),
            &micros(figures[index].cpu),
            &ratio(figures[index].cpu, figures[0].cpu),
            &megabytes(subjects[index].peak_megabytes()?),
        ]);
    }
    Ok(())
}

/// Starts Warden afresh for each round, so every list that is timed is the first. The last one is left running.
async fn start(bench: &Bench, scratch: &TempDir, servers: usize, tools: usize) -> Result<(Subject, Timings)> {
    let catalogues =
        || (0..servers).map(|server| (format!("server{server}"), Catalogue { server, tools, ..Catalogue::SINGLE }));
    let config = catalogues().map(|(name, catalogue)| (name, json!({"url": bench.upstream.url(catalogue)})));
    let warden = bench.pin(scratch, &config.collect())?;
    let address = warden.address("/mcp");

    let (mut gateway, mut ready, mut list) = (None, Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        drop(gateway.take());
        let started = Instant::now();
        gateway = Some(warden.serve().await?);
        ready.push(started.elapsed().as_secs_f64() * 1e3);
        let (listed, took) = Client::connect(&address, BUSY.era).await?.list().await?;
        if listed != servers * tools {
            return Err(format!("/mcp lists {listed} tools, not {}", servers * tools).into());
        }
        list.push(took.as_secs_f64() * 1e3);
    }
    let tools: Arc<[_]> = catalogues()
        .flat_map(|(name, catalogue)| catalogue.names().map(move |tool| format!("{name}__{tool}")))
        .collect();
    Ok((
        Subject { address, tools, arguments: json!({}), text: Text::Prose, gateway },
        Timings { ready: median(ready), list: median(list) },
    ))
}
