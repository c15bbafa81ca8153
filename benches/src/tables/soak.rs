//! A long, paced mix of work, to see whether memory and descriptors grow.

use std::{
    cell::Cell,
    net::SocketAddr,
    time::{Duration, Instant},
};

use hyper::{Method, StatusCode};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::{Bench, OBJECTIVE, stdio_echo};
use crate::{
    Result,
    channel::Address,
    client::{Client, Era},
    echo::Catalogue,
    launcher::Launcher,
    process::{Holdings, Process},
    report::{self, figure, megabytes},
    text::Text,
    warden::new_key,
};

const SERVERS: [&str; 2] = ["http", "stdio"];
const TOOL: &str = "echo0";
const LONGEST_STEP: Duration = Duration::from_secs(60);
const FAILURES_SHOWN: u64 = 10;
const ROWS: u32 = 15;
const SAMPLES_IN_A_ROW: u32 = 12;
/// A debug build has a tenth of the speed.
const SLOWNESS: u32 = if cfg!(debug_assertions) { 10 } else { 1 };

struct Soak {
    listen: SocketAddr,
    key: String,
    launcher_key: String,
    /// Of an agent that may not use the HTTP server.
    strays_key: String,
    steps: Cell<u64>,
    failures: Cell<u64>,
}

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    let stdio = stdio_echo(&json!({}), &json!({}))?;
    let servers = json!({"http": {"url": bench.upstream.url(Catalogue::SINGLE)}, "stdio": stdio["echo"]});
    let warden = bench.pin(scratch, &servers)?;
    let [key, launcher_key, strays_key] = [(); 3].map(|()| new_key());
    warden.edit(|config| {
        config["agents"]["bench"]["api_key"] = json!(key);
        config["agents"]["stray"] = json!({"api_key": strays_key, "tools": ["stdio/*"]});
        config["suspend_after"] = json!("never");
    })?;
    warden.add_launcher(&launcher_key)?;
    let gateway = warden.serve().await?;
    let soak =
        Soak { listen: warden.listen, key, launcher_key, strays_key, steps: Cell::new(0), failures: Cell::new(0) };
    let samples = tokio::select! {
        samples = soak.sample(&gateway, bench.soak) => samples?,
        ended = soak.work() => return ended,
    };
    let flatness = judge(&samples);
    match soak.failures.get() {
        0 => flatness,
        count => Err(format!("{count} steps failed").into()),
    }
}

impl Soak {
    /// Ends only if it cannot begin.
    async fn work(&self) -> Result {
        tokio::try_join!(
            self.calls("http", Era::Stateless, 200, 10),
            self.calls("http", Era::Sessions, 200, 10),
            self.calls("stdio", Era::Stateless, 200, 10),
            self.calls("stdio", Era::Sessions, 200, 10),
            self.calls("http", Era::Stateless, 256 << 10, 500),
            self.repeat(50, async || self.visit("http", &self.key).await),
            self.repeat(500, async || self.visit("stdio", &self.key).await),
            self.repeat(500, async || self.task().await),
            self.repeat(50, async || self.be_refused().await),
            self.repeat(50, async || self.vanish().await),
        )
        .map(drop)
    }

    async fn repeat(&self, milliseconds: u64, mut step: impl AsyncFnMut() -> Result) -> Result {
        let mut pace = interval(Duration::from_millis(milliseconds) * SLOWNESS);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            pace.tick().await;
            // It goes on after a failure, so that half an hour still gives its figures.
            if let Err(error) = timeout(LONGEST_STEP, step()).await.unwrap_or_else(|late| Err(late.into())) {
                self.failures.update(|failures| failures + 1);
                if self.failures.get() <= FAILURES_SHOWN {
                    eprintln!("A step failed: {error}");
                }
            }
            self.steps.update(|steps| steps + 1);
        }
    }

    async fn calls(&self, server: &str, era: Era, size: usize, milliseconds: u64) -> Result {
        let (mut client, tools) = (self.connect(server, &self.key, era).await?, [TOOL.to_owned()]);
        self.repeat(milliseconds, async || client.call(&tools, json!({}), Text::Prose, size).await.map(drop)).await
    }

    /// In each era, a client that comes, calls and says goodbye.
    async fn visit(&self, server: &str, key: &str) -> Result {
        for era in Era::BOTH {
            let mut client = self.connect(server, key, era).await?;
            client.list().await?;
            client.call(&[TOOL.to_owned()], json!({}), Text::Prose, 200).await?;
            client.close().await?;
        }
        Ok(())
    }

    /// Its child's streams are dropped with no goodbye, so their sessions are left for the task's closing to end.
    async fn task(&self) -> Result {
        let mut launcher = Launcher::connect(self.listen).await?;
        let root = launcher.open(&self.launcher_key, Some(OBJECTIVE)).await?;
        let child = launcher.open(&root.token, None).await?;
        self.visit("http", &root.token).await?;
        for server in SERVERS {
            for era in Era::BOTH {
                let mut client = self.connect(server, &child.token, era).await?;
                client.call(&[TOOL.to_owned()], json!({}), Text::Prose, 200).await?;
                client.listen().await?.abort();
            }
        }
        launcher.send(Method::DELETE, &root.id, &self.launcher_key, StatusCode::NO_CONTENT).await
    }

    async fn be_refused(&self) -> Result {
        for (key, refusal) in [(&new_key(), "HTTP 401"), (&self.strays_key, "-32602")] {
            match self.connect("http", key, Era::Stateless).await?.echo(TOOL, "no").await {
                Err(error) if error.to_string().contains(refusal) => {}
                other => return Err(format!("expected {refusal}, and got {other:?}").into()),
            }
        }
        Ok(())
    }

    /// Before a byte, in the head, in the body, and before the reply.
    async fn vanish(&self) -> Result {
        let params = json!({"name": TOOL, "arguments": {"text": "gone"}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let (host, key, length) = (self.listen, &self.key, body.len());
        let request = format!(
            "POST /mcp/http HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {key}\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        for sent in [0, 30, request.len() - 1, request.len()] {
            let mut socket = TcpStream::connect(host).await?;
            socket.write_all(&request.as_bytes()[..sent]).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn connect(&self, server: &str, key: &str, era: Era) -> Result<Client> {
        let address = Address::Http { socket: self.listen, path: format!("/mcp/{server}"), key: key.into() };
        Client::connect(&address, era).await
    }

    /// Prints each row as it ends.
    async fn sample(&self, gateway: &Process, length: Duration) -> Result<Vec<[Holdings; 2]>> {
        let columns = [
            "Minute",
            "Steps",
            "Failed",
            "Cores",
            "Gateway's memory",
            "Its descriptors",
            "Executor's memory",
            "Its descriptors",
        ];
        report::heading("A soak", &columns);
        let (started, mut samples) = (Instant::now(), Vec::new());
        for _ in 0..ROWS {
            let (first, row_started, cpu) = (samples.len(), Instant::now(), gateway.cpu_seconds()?);
            for _ in 0..SAMPLES_IN_A_ROW {
                sleep(length / (ROWS * SAMPLES_IN_A_ROW)).await;
                samples.push(gateway.holdings()?);
            }
            let [own, executors] = medians(&samples[first..]);
            report::row(&[
                &figure(started.elapsed().as_secs_f64() / 60.0, 1, ""),
                &self.steps.get().to_string(),
                &self.failures.get().to_string(),
                &figure((gateway.cpu_seconds()? - cpu) / row_started.elapsed().as_secs_f64(), 2, ""),
                &megabytes(own.megabytes),
                &figure(own.descriptors, 0, ""),
                &megabytes(executors.megabytes),
                &figure(executors.descriptors, 0, ""),
            ]);
        }
        Ok(samples)
    }
}

/// The first third is left out, as a task's record of what it has read fills up then.
fn judge(samples: &[[Holdings; 2]]) -> Result {
    let (middle, last) = samples[samples.len() / 3..].split_at(samples.len() / 3);
    let mut is_flat = true;
    for ((name, before), after) in ["gateway", "executor"].into_iter().zip(medians(middle)).zip(medians(last)) {
        let (memory, descriptors) = (after.megabytes - before.megabytes, after.descriptors - before.descriptors);
        let grows = memory > (before.megabytes * 0.02).max(1.0) || descriptors > 8.0;
        let verdict = if grows { "Growing" } else { "Flat" };
        println!(
            "\nThe {name}, from the middle third to the last: {memory:+.1} MB, {descriptors:+} descriptors. **{verdict}**."
        );
        is_flat &= !grows;
    }
    if is_flat { Ok(()) } else { Err("the soak shows growth".into()) }
}

fn medians(samples: &[[Holdings; 2]]) -> [Holdings; 2] {
    [0, 1].map(|process| {
        let median = |read: fn(&Holdings) -> f64| {
            let mut values: Vec<_> = samples.iter().map(|sample| read(&sample[process])).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Holdings { megabytes: median(|it| it.megabytes), descriptors: median(|it| it.descriptors) }
    })
}

#[test]
fn a_leak_is_told_from_a_warm_up_and_from_a_spike() {
    let is_flat = |at: fn(f64) -> (f64, f64)| {
        let holdings =
            (0..90).map(f64::from).map(at).map(|(megabytes, descriptors)| Holdings { megabytes, descriptors });
        judge(&holdings.map(|it| [it; 2]).collect::<Vec<_>>()).is_ok()
    };
    assert!(is_flat(|time| (time.min(25.0), if time == 80.0 { 500.0 } else { 40.0 })));
    assert!(!is_flat(|time| (40.0 + time / 10.0, 40.0)));
    assert!(!is_flat(|time| (40.0, 40.0 + time)));
}
