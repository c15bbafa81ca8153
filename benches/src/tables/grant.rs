//! What a grant adds to a call: the same server, sandbox and arguments, with and without one.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ALONE, Bench, new_folder, serve_echo, stdio_echo};
use crate::{
    Result,
    load::Subject,
    report::{self, micros},
};

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        "What a grant adds to a call",
        &["Grant", "Latency without", "With", "Added", "CPU without", "With", "Added"],
    );
    let hosts = json!({"network_ceiling": ["127.0.0.1:443", "localhost:443"]});
    for (name, url) in [("An address", "https://127.0.0.1/page"), ("A name", "https://localhost/page")] {
        row(bench, name, &start(bench, scratch, &hosts, json!({"network": ["{url}"]}), json!({"url": url})).await?)
            .await?;
    }
    let folder = new_folder(scratch)?;
    let (files, path) = (json!({"read_ceiling": [folder]}), folder.join("file"));
    fs::write(&path, "")?;
    match start(bench, scratch, &files, json!({"read": ["{path}"]}), json!({"path": path})).await {
        Err(refusal) if refusal.to_string().contains("per_call") => {
            report::row(&["A file: not measured, as this kernel has no BPF LSM", "–", "–", "–", "–", "–", "–"]);
            Ok(())
        }
        subjects => row(bench, "A file", &subjects?).await,
    }
}

/// Without the grant, and with it.
async fn start(bench: &Bench, scratch: &TempDir, sandbox: &Value, grant: Value, extra: Value) -> Result<[Subject; 2]> {
    let serve = async |grant| -> Result<_> {
        let subject = serve_echo(&bench.pin(scratch, &stdio_echo(sandbox, grant)?)?).await?;
        Ok(Subject { arguments: extra.clone(), ..subject })
    };
    Ok([serve(&json!({})).await?, serve(&grant).await?])
}

async fn row(bench: &Bench, name: &str, subjects: &[Subject]) -> Result {
    let figures = bench.compare(subjects, ALONE).await?;
    let (without, with) = (figures[0], figures[1]);
    report::row(&[
        name,
        &micros(without.latency),
        &micros(with.latency),
        &micros(with.latency - without.latency),
        &micros(without.cpu),
        &micros(with.cpu),
        &micros(with.cpu.zip(without.cpu).map(|(with, without)| with - without)),
    ]);
    Ok(())
}
