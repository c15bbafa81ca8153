//! What Warden adds in front of a confined stdio server, against what it adds in front of an HTTP one.

use serde_json::json;
use tempfile::TempDir;

use super::{ALONE, BUSY, Bench, Target, echo, serve_echo, stdio_echo};
use crate::{
    Result,
    channel::Address,
    client::Era,
    load::Workload,
    report::{self, figure, micros, ratio},
};

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        "Warden in front of a stdio server",
        &["Protocol", "Server", "Latency added", "Against HTTP", "CPU for a call", "Against HTTP", "Calls a second"],
    );
    let servers = stdio_echo(&json!({}), &json!({}))?;
    let mut ratios = Vec::new();
    for era in Era::BOTH {
        let subjects = [
            bench.start(Target::Warden, scratch).await?,
            serve_echo(&bench.pin(scratch, &servers)?).await?,
            bench.start(Target::Direct, scratch).await?,
            echo(Address::Stdio, None),
        ];
        let alone = bench.compare(&subjects, Workload { era, ..ALONE }).await?;
        let busy = bench.compare(&subjects[..2], Workload { era, ..BUSY }).await?;
        let (through, direct) = alone.split_at(2);
        let added = |server: usize| Some(through[server].latency - direct[server].latency);
        ratios.extend(added(1).zip(added(0)).map(|(stdio, http)| stdio / http));
        for (server, name) in ["HTTP", "stdio"].into_iter().enumerate() {
            report::row(&[
                era.version(),
                name,
                &micros(added(server)),
                &ratio(added(server), added(0)),
                &micros(busy[server].cpu),
                &ratio(busy[server].cpu, busy[0].cpu),
                &figure(busy[server].calls_a_second, 0, ""),
            ]);
        }
    }
    report::at_most("Latency added against HTTP", 2.0, "", ratios);
    Ok(())
}
