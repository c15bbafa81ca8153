//! `warden watchtower kubernetes`: a producer. It moves on in the log only once the gateway has stored a batch.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use clap::Args;
use http::{Method, StatusCode};
use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use serde::{Deserialize, Serialize};
use url::Url;
use warden_pipeline::watchtower::Fate;
use warden_registry::{Event, LaterFormat, SigningKey};

use super::{
    audit_event::{Account, AuditEvent},
    tail::{Position, Tail},
};
use crate::{
    commands::{
        self,
        api::{self, Api},
    },
    state_dir,
    watchtower::ingest::{Answer, Batch},
};

const FORMAT: u32 = 1;
const POLL_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(30);
/// While no line is an agent's.
const SAVE_EVERY: Duration = Duration::from_secs(10);

/// So many fit in a request, even with every byte of their names escaped.
const BATCH: usize = 128;
const MOST_LINES: usize = 4096;

/// Past this the counts are forgotten, and the gateway says where those that are still in use stood.
const MOST_STREAMS: usize = 10_000;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// The API server's `--audit-log-path`
    log: PathBuf,
    /// This producer's name under `watchtower.producers`
    #[arg(long)]
    name: String,
    /// What `warden watchtower keygen` wrote
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
    /// A Kubernetes user and its agent. `{task}` in the user stands for a task's id. May be repeated
    #[arg(long = "account", value_name = "USER=AGENT", required = true)]
    accounts: Vec<Account>,
    /// Where to keep the place in the log, and the events' numbers
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// The gateway's `listen`
    #[arg(long, default_value = "http://127.0.0.1:8420")]
    url: Url,
    /// Extra roots to trust for the gateway, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// With no state yet, start at the log's first line and not at its end
    #[arg(long)]
    from_start: bool,
    /// Stop at the end of the log, and fail if the gateway is away
    #[arg(long)]
    once: bool,
}

#[derive(Serialize, Deserialize)]
struct State {
    format: u32,
    position: Option<Position>,
    /// The last that was used, by task, or by agent where events have no task.
    numbers: BTreeMap<String, u64>,
}

struct Producer<'a> {
    options: &'a Options,
    key: SigningKey,
    api: Api,
    state: State,
}

pub fn run(options: &Options) -> miette::Result<()> {
    let seed = api::read_key(&options.key_file)?.ok_or_else(|| miette!("`--key-file` is empty"))?;
    let mut producer = Producer {
        options,
        key: SigningKey::from_seed(&seed).into_diagnostic().wrap_err("cannot use `--key-file`")?,
        api: Api::anonymous(&options.url, options.ca_file.as_deref(), TIMEOUT)?,
        state: State::load(&options.state)?,
    };
    commands::runtime()?.block_on(async {
        tokio::select! {
            biased;
            stopped = commands::stop_requested() => stopped,
            followed = producer.follow() => followed,
        }
    })
}

impl Producer<'_> {
    async fn follow(&mut self) -> miette::Result<()> {
        let Options { log, once, from_start, .. } = self.options;
        let unreadable = |error| miette!("cannot read {}: {error}", log.display());
        let tail = std::path::absolute(log).and_then(|log| Tail::open(&log, self.state.position, *from_start));
        let (mut tail, mut saved) = (tail.map_err(unreadable)?, Instant::now());
        self.save(&tail)?;
        loop {
            let (events, is_at_end) = self.read(&mut tail).map_err(unreadable)?;
            let (has_events, is_done) = (!events.is_empty(), is_at_end && *once);
            self.deliver(events).await?;
            if (has_events || is_done || saved.elapsed() >= SAVE_EVERY) && self.state.position != Some(tail.position) {
                self.save(&tail)?;
                saved = Instant::now();
            }
            match (is_done, is_at_end) {
                (true, _) => return Ok(()),
                (_, true) => tokio::time::sleep(POLL_EVERY).await,
                (_, false) => tokio::task::yield_now().await,
            }
        }
    }

    /// Also says whether it has come to the log's end.
    fn read(&self, tail: &mut Tail) -> std::io::Result<(Vec<Event>, bool)> {
        let (mut events, mut lines, mut skipped, mut is_at_end) = (Vec::new(), 0, 0, false);
        while !is_at_end && events.len() < BATCH && lines < MOST_LINES {
            lines += 1;
            match tail.next_line()?.map(|line| serde_json::from_slice::<AuditEvent>(&line)) {
                Some(Ok(audited)) => events.extend(audited.into_event(&self.options.name, &self.options.accounts)),
                Some(Err(_)) => skipped += 1,
                None => is_at_end = true,
            }
        }
        if skipped > 0 {
            tracing::warn!("skipped {skipped} lines that are not audit events; the log's format must be `json`");
        }
        Ok((events, is_at_end))
    }

    /// A number that the gateway has had may have been another event's, if the state was lost. So that event goes again.
    async fn deliver(&mut self, mut events: Vec<Event>) -> miette::Result<()> {
        if self.state.numbers.len() > MOST_STREAMS {
            self.state.numbers.clear();
        }
        while !events.is_empty() {
            for event in &mut events {
                let last = self.state.last_number(event);
                *last += 1;
                event.number = *last;
            }
            let fates = self.send(&events).await?;
            ensure!(fates.len() == events.len(), "that is not a gateway's answer; check `--url`");
            let again = events.into_iter().zip(fates).filter_map(|(event, fate)| {
                let Fate::Replayed { next } = fate else { return None };
                let last = self.state.last_number(&event);
                *last = next.min(Event::LAST_NUMBER).saturating_sub(1).max(*last);
                Some(event)
            });
            events = again.collect();
        }
        Ok(())
    }

    async fn send(&self, events: &[Event]) -> miette::Result<Vec<Fate>> {
        let events = events.iter().map(|event| event.sign(&self.key)).collect::<Result<_, _>>().into_diagnostic()?;
        let (batch, mut has_warned) = (Batch { events }, false);
        loop {
            match self.api.send(self.api.request(Method::POST, "events").json(&batch), StatusCode::OK).await {
                Ok(answer) => return serde_json::from_value(answer).map(|it: Answer| it.results).into_diagnostic(),
                Err(failure) if failure.is_final() || self.options.once => return Err(failure.into()),
                Err(failure) if !std::mem::replace(&mut has_warned, true) => tracing::warn!("{failure}; retrying"),
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    fn save(&mut self, tail: &Tail) -> miette::Result<()> {
        self.state.position = Some(tail.position);
        let file = std::path::absolute(&self.options.state).into_diagnostic()?;
        state_dir::write(&file, &serde_json::to_string(&self.state).into_diagnostic()?)
    }
}

impl State {
    fn load(file: &Path) -> miette::Result<Self> {
        let state = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { format: FORMAT, position: None, numbers: BTreeMap::new() });
            }
            read => read.into_diagnostic().and_then(|json| {
                LaterFormat::check_json(&json, FORMAT).into_diagnostic()?;
                serde_json::from_slice(&json).into_diagnostic()
            }),
        };
        state.wrap_err_with(|| format!("cannot read the state in {}", file.display()))
    }

    fn last_number(&mut self, event: &Event) -> &mut u64 {
        self.numbers.entry(event.task.clone().unwrap_or_else(|| format!("agent {}", event.agent))).or_default()
    }
}
