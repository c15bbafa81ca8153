//! Calls a server as fast as it answers, in rounds.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Result,
    channel::Address,
    client::{Client, Era},
    process::Process,
    text::Text,
};

/// How long past its end a round waits for replies.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Workload {
    pub era: Era,
    pub connections: usize,
    /// Bytes of text each way.
    pub size: usize,
    /// Before each call.
    pub pause: Duration,
}

/// Something to call, and the gateway whose cost is measured.
pub struct Subject {
    pub address: Address,
    pub tools: Arc<[String]>,
    /// An object, to which each call adds its `text`.
    pub arguments: Value,
    pub text: Text,
    pub gateway: Option<Process>,
}

/// Of one round, or the medians of several. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Figures {
    pub calls_a_second: f64,
    pub latency: f64,
    pub cpu: Option<f64>,
}

impl Subject {
    /// Connecting, and opening and closing sessions, are outside what is measured.
    pub async fn round(&self, workload: Workload, length: Duration) -> Result<Figures> {
        timeout(length + PATIENCE, self.drive(workload, length)).await.map_err(|_| "a call got no reply")?
    }

    pub fn peak_megabytes(&self) -> Result<Option<f64>> {
        self.gateway.as_ref().map(Process::peak_megabytes).transpose()
    }

    async fn drive(&self, workload: Workload, length: Duration) -> Result<Figures> {
        let mut clients = Vec::new();
        for _ in 0..workload.connections {
            let mut client = Client::connect(&self.address, workload.era).await?;
            if workload.era == Era::Sessions {
                // A session's first call starts its process, or its session at the upstream.
                client.call(&self.tools, self.arguments.clone(), self.text, workload.size).await?;
            }
            clients.push(client);
        }
        self.gateway.as_ref().map_or(Ok(()), Process::move_tools)?;
        let cpu_seconds = || self.gateway.as_ref().map(Process::cpu_seconds).transpose();
        let (cpu_before, started) = (cpu_seconds()?, Instant::now());
        let calling = |client| {
            call_until(client, Arc::clone(&self.tools), self.arguments.clone(), self.text, workload, started + length)
        };
        let finished = clients.into_iter().map(calling).collect::<JoinSet<_>>().join_all().await;
        let (elapsed, cpu_after) = (started.elapsed(), cpu_seconds()?);

        let mut latencies = Vec::new();
        for outcome in finished {
            let (client, own) = outcome?;
            latencies.extend(own);
            client.close().await?;
        }
        let calls = latencies.len() as f64;
        Ok(Figures {
            calls_a_second: calls / elapsed.as_secs_f64(),
            latency: median(latencies).ok_or("no call was made")?,
            cpu: cpu_before.zip(cpu_after).map(|(before, after)| (after - before) * 1e6 / calls),
        })
    }
}

impl Figures {
    pub fn medians(rounds: &[Self]) -> Option<Self> {
        Some(Self {
            calls_a_second: median(rounds.iter().map(|round| round.calls_a_second))?,
            latency: median(rounds.iter().map(|round| round.latency))?,
            cpu: median(rounds.iter().filter_map(|round| round.cpu)),
        })
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

async fn call_until(
    mut client: Client,
    tools: Arc<[String]>,
    arguments: Value,
    text: Text,
    Workload { size, pause, .. }: Workload,
    end: Instant,
) -> Result<(Client, Vec<f64>)> {
    let mut latencies = Vec::new();
    while latencies.is_empty() || Instant::now() < end {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        latencies.push(client.call(&tools, arguments.clone(), text, size).await?.as_secs_f64() * 1e6);
    }
    Ok((client, latencies))
}

#[test]
fn medians_of_odd_even_and_empty_lists() {
    assert_eq!([median([9.0, 1.0, 2.0]), median([9.0, 1.0, 2.0, 4.0]), median([])], [Some(2.0), Some(3.0), None]);
}
