//! What sharing a Redis costs a call that has no limit.

use std::{process::Command, time::Instant};

use futures_util::future::try_join_all;
use tempfile::TempDir;

use super::{ALONE, BUSY, Bench, new_folder, serve_echo};
use crate::{
    Result,
    load::{Subject, Workload, median},
    process::{Process, free_addresses},
    report::{self, figure, micros},
};

const GOAL: f64 = 100_000.0;

struct Redis {
    port: String,
    process: Process,
}

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    let columns = [
        "Replicas",
        "Tasks",
        "Connections to each",
        "Round trips",
        "Warden's CPU",
        "Redis's CPU",
        "Warden's cores for 100,000 a second",
        "Redis's",
    ];
    report::heading("A call through replicas on Redis", &columns);
    for (agents, tasks) in [(&["a"][..], "1"), (&["a", "b", "c"], "3"), (&["a", "a", "a"], "1")] {
        let (redis, pinned) = (Redis::start(bench, scratch).await?, bench.pin_echo(scratch)?);
        let mut replicas = Vec::new();
        for agent in agents {
            let store = format!("redis://127.0.0.1:{}", redis.port);
            replicas.push(serve_echo(&pinned.replica(new_folder(scratch)?, &store, agent)?).await?);
        }
        for workload in [ALONE, BUSY] {
            let mut rounds = Vec::new();
            for _ in 0..=bench.rounds {
                rounds.push(round(bench, &redis, &replicas, workload).await?);
            }
            // The first only warms up.
            let [trips, own, theirs] = [0, 1, 2].map(|at| median(rounds[1..].iter().map(|round| round[at])));
            let cores = |cpu: Option<f64>| figure(cpu.map(|cpu| cpu * GOAL / 1e6), 1, "");
            let (count, connections) = (agents.len().to_string(), workload.connections.to_string());
            let (trips, cpu) = (figure(trips, 2, ""), [micros(own), micros(theirs)]);
            report::row(&[&count, tasks, &connections, &trips, &cpu[0], &cpu[1], &cores(own), &cores(theirs)]);
        }
    }
    Ok(())
}

/// For each call: round trips, and microseconds of Warden's CPU and of Redis's.
async fn round(bench: &Bench, redis: &Redis, replicas: &[Subject], workload: Workload) -> Result<[f64; 3]> {
    let (trips, cpu, started) = (redis.round_trips()?, redis.process.cpu_seconds()?, Instant::now());
    let each = try_join_all(replicas.iter().map(|replica| replica.round(workload, bench.round))).await?;
    let (seconds, rate) = (started.elapsed().as_secs_f64(), each.iter().map(|it| it.calls_a_second).sum::<f64>());
    let own = each.iter().map(|it| it.cpu.unwrap_or_default() * it.calls_a_second).sum::<f64>() / rate;
    let calls = rate * seconds;
    Ok([(redis.round_trips()? - trips) / calls, own, (redis.process.cpu_seconds()? - cpu) * 1e6 / calls])
}

impl Redis {
    async fn start(bench: &Bench, scratch: &TempDir) -> Result<Self> {
        let [address, _] = free_addresses()?;
        let (port, mut command) = (address.port().to_string(), Command::new("redis-server"));
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
        Ok(Self { process: Process::listening(bench.cores, &mut command, &new_folder(scratch)?, address).await?, port })
    }

    /// Each is one run of Warden's script.
    fn round_trips(&self) -> Result<f64> {
        let info = Command::new("redis-cli").args(["-p", &self.port, "INFO", "commandstats"]).output()?;
        let info = String::from_utf8(info.stdout)?;
        let count = info.split_once("cmdstat_evalsha:calls=").and_then(|(_, rest)| rest.split(',').next());
        Ok(count.ok_or("Redis has run no script")?.parse()?)
    }
}
