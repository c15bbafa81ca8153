//! What labels add to a recall, with many items on disk.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Instant,
};

use serde_json::json;
use tempfile::TempDir;

use super::{ALONE, Bench};
use crate::{
    Result,
    channel::Address,
    client::Client,
    echo::Catalogue,
    load::median,
    report::{self, megabytes, micros},
    text::Text,
    warden,
};

/// A debug build would take many minutes to store more.
const ITEMS: u64 = if cfg!(debug_assertions) { 10_000 } else { 1_000_000 };
const WRITES: u64 = 40;
const RECALLED: u64 = 20;
const ITEM_SIZE: usize = 80;

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    let catalogue = Catalogue { tools: 2, ..Catalogue::SINGLE };
    let url = bench.upstream.url(catalogue);
    let servers =
        json!({"notes": {"url": url, "memory": {"write": ["echo0"], "read": ["echo1"]}}, "plain": {"url": url}});
    let gateway = bench.pin(scratch, &servers)?;
    let notes = gateway.address("/mcp/notes");

    let filling = gateway.serve().await?;
    let mut writer = Client::connect(&notes, ALONE.era).await?;
    for write in 0..WRITES {
        let items: Vec<_> = (write * ITEMS / WRITES..(write + 1) * ITEMS / WRITES).map(item).collect();
        writer.echo("echo0", &items.join("\n")).await?;
    }
    drop(filling);

    // A new gateway has none of them in its memory.
    let process = gateway.serve().await?;
    let direct = Address::Http { socket: bench.upstream.address, path: catalogue.path(), key: warden::new_key() };
    let mut clients = Vec::new();
    for address in [direct, gateway.address("/mcp/plain"), notes] {
        clients.push((Client::connect(&address, ALONE.era).await?, Vec::new()));
    }
    let (mut random, mut end) = (DefaultHasher::new(), None);
    while end.is_none_or(|end| Instant::now() < end) {
        let mut draw = |turn: u64| {
            turn.hash(&mut random);
            json!({"text": item(random.finish() % ITEMS)})
        };
        let text = format!("{:#}", json!({"notes": (0..RECALLED).map(&mut draw).collect::<Vec<_>>()}));
        for (client, latencies) in &mut clients {
            let (result, took) = client.echo("echo1", &text).await?;
            if result["_meta"]["warden/label"]["integrity"] == "memory" {
                return Err("a recalled item had no record".into());
            }
            latencies.extend(end.map(|_| took.as_secs_f64() * 1e6));
        }
        // The first recall opens the store, and is not timed.
        end.get_or_insert_with(|| Instant::now() + bench.round * bench.rounds as u32);
    }

    report::heading(
        &format!("A recall of {RECALLED} among {ITEMS} labelled items"),
        &["Through", "Median", "Added to a direct call", "p99", "Peak memory"],
    );
    let direct = median(clients[0].1.iter().copied());
    let peaks = [None, None, Some(process.peak_megabytes()?)];
    for ((name, (_, mut latencies)), peak) in
        ["Direct", "Warden, unlabelled", "Warden"].into_iter().zip(clients).zip(peaks)
    {
        latencies.sort_by(f64::total_cmp);
        let (middle, p99) = (median(latencies.iter().copied()), latencies.get(latencies.len() * 99 / 100).copied());
        let added = middle.zip(direct).map(|(middle, direct)| middle - direct);
        report::row(&[name, &micros(middle), &micros(added), &micros(p99), &megabytes(peak)]);
    }
    Ok(())
}

fn item(serial: u64) -> String {
    Text::Prose.unique(serial, ITEM_SIZE)
}
