//! What Warden tasks cost: to open, to check, to end and to keep.

use std::{collections::HashMap, hint::black_box, time::Instant};

use hyper::{Method, StatusCode};
use tempfile::TempDir;
use warden_model::{Digest, Secret};
use warden_registry::delegation::{SlotKey, Token, TokenSecret};

use super::{BUSY, Bench, echo, serve_echo};
use crate::{
    Result,
    channel::Address,
    launcher::Launcher,
    load::median,
    report::{self, figure, megabytes, micros},
    warden,
};

const IDLE: usize = if cfg!(debug_assertions) { 10_000 } else { 100_000 };
const CLOSINGS: usize = 50;

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Warden tasks", &["Measure", "Figure"]);
    let (warden, launcher) = (bench.pin_echo(scratch)?, warden::new_key());
    warden.add_launcher(&launcher)?;
    let gateway = warden.serve().await?;
    let mut tasks = Launcher::connect(warden.listen).await?;
    report::row(&["Peak memory with no tasks", &megabytes(Some(gateway.peak_megabytes()?))]);

    let (first, mut openings) = (tasks.open(&launcher, None).await?, Vec::new());
    for _ in 1..IDLE {
        let started = Instant::now();
        tasks.open(&launcher, None).await?;
        openings.push(started.elapsed().as_secs_f64() * 1e6);
    }
    openings.sort_by(f64::total_cmp);
    report::row(&[&format!("Peak memory with {IDLE} idle tasks"), &megabytes(Some(gateway.peak_megabytes()?))]);
    report::row(&["Opening one, median", &micros(median(openings.iter().copied()))]);
    report::row(&["Opening one, 99th percentile", &micros(openings.get(IDLE * 99 / 100).copied())]);

    let mut closings = Vec::new();
    for _ in 0..CLOSINGS {
        closings.push(time_closing(&mut tasks, &launcher).await?);
    }
    report::row(&["From closing a task to its child's refusal", &figure(median(closings), 2, " ms")]);

    drop((tasks, gateway));
    let started = Instant::now();
    let mut subject = serve_echo(&warden).await?;
    report::row(&["`serve` to ready with them all", &figure(started.elapsed().as_secs_f64() * 1e3, 0, " ms")]);
    report::row(&["Peak memory after that restart", &megabytes(subject.peak_megabytes()?)]);

    let address = Address::Http { socket: warden.listen, path: "/mcp/echo".into(), key: first.token };
    subject = echo(address, subject.gateway);
    let figures = bench.compare(&[subject, serve_echo(&bench.pin_echo(scratch)?).await?], BUSY).await?;
    report::row(&["CPU for a call with a token, among them all", &micros(figures[0].cpu)]);
    report::row(&["CPU for a call with an API key, and no tasks", &micros(figures[1].cpu)]);
    report::row(&["Checking a token", &figure(time_checks(bench.rounds)?, 2, " µs")]);
    Ok(())
}

/// In microseconds: parsing a token, finding its slot among the rest, and checking its tag.
fn time_checks(rounds: usize) -> Result<Option<f64>> {
    let secret = TokenSecret::new(&Secret::new(warden::new_key()));
    let keys = (0..IDLE).map(|number| Digest::of(number.to_le_bytes()));
    let slots: HashMap<_, _> = keys.map(|key| (key.to_string()[..32].to_owned(), SlotKey::new(key.0))).collect();
    let mut tokens: Vec<_> = slots.iter().map(|(id, slot)| slot.issue(&secret, id, id)).collect();
    // Out of the map's order, which would flatter the cache.
    tokens.sort_by(|one, other| one.expose().cmp(other.expose()));
    let check = |token: &Secret| {
        let token = Token::parse(black_box(token.expose()));
        token.is_some_and(|token| slots.get(token.task).is_some_and(|slot| slot.issued(&secret, &token)))
    };
    let round = |_| {
        let started = Instant::now();
        tokens.iter().all(check).then(|| started.elapsed().as_secs_f64() * 1e6 / IDLE as f64)
    };
    Ok(median((0..rounds).map(round).collect::<Option<Vec<_>>>().ok_or("a genuine token was refused")?))
}

/// In milliseconds. It includes the wait for the disk, though the token is dead before that.
async fn time_closing(tasks: &mut Launcher, key: &str) -> Result<f64> {
    let parent = tasks.open(key, None).await?;
    let child = tasks.open(&parent.token, None).await?;
    tasks.send(Method::GET, "self", &child.token, StatusCode::OK).await?;
    let started = Instant::now();
    tasks.send(Method::DELETE, &parent.id, key, StatusCode::NO_CONTENT).await?;
    tasks.send(Method::GET, "self", &child.token, StatusCode::UNAUTHORIZED).await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}
