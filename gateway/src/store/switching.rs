//! Setting or removing `store` moves no state. So a start that would leave some behind is refused, until an operator has
//! accepted that.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::de::IgnoredAny;
use warden_registry::delegation::TokenSecret;

use super::{
    StoreError, database,
    journal::{self, Contents, Entry, Journal, failed},
    shared, standings, watches,
};

/// What an operator would miss.
const NAMED: [(&str, &str); 7] = [
    (journal::FAMILIES, "tasks with what they have read"),
    (journal::COUNTERS, "spent limits"),
    (journal::SUSPENSIONS, "suspensions"),
    (journal::HOLDS, "holds"),
    (journal::GRANTS, "grants"),
    (standings::KIND, "trust scores"),
    (watches::WATCHES, "agents' anomalies"),
];
const UNNAMED: [&str; 6] =
    [journal::CHILDREN, journal::SLOTS, journal::COURSES, journal::LEDGERS, journal::EXCERPTS, journal::PRINTS];

pub fn memory_file(store: &Path) -> PathBuf {
    store.with_file_name("memory.redb")
}

pub fn seal_file(store: &Path) -> PathBuf {
    store.with_extension("seal")
}

pub fn check_nothing_is_on_redis(file: &Path) -> Result<(), StoreError> {
    if !seal_file(file).try_exists().map_err(failed)? {
        return Ok(());
    }
    Err(StoreError::LeftBehind(
        "the config has no `store`, but this gateway's tasks, limits, taint and labels are in Redis. Set `store` again"
            .into(),
    ))
}

pub fn check_nothing_is_embedded(file: &Path, saved: &mut Contents) -> Result<(), StoreError> {
    let held = take_embedded(file, saved)?.0;
    if held.is_empty() {
        return Ok(());
    }
    let held = held.join(", ");
    Err(StoreError::LeftBehind(format!(
        "`state_dir` holds what the Redis in `store` would not know: {held}. Remove `store`"
    )))
}

/// Lets a gateway start with this `store`, at the price of what that lacks. Says what was done.
pub fn accept_loss(
    file: &Path,
    token_secret: &TokenSecret,
    redis: Option<&warden_config::Store>,
) -> Result<Vec<String>, StoreError> {
    let (was_on_redis, mut done) = (seal_file(file).try_exists().map_err(failed)?, Vec::new());
    // First, so that nothing is erased for a Redis that cannot be used.
    if let Some(redis) = redis {
        done.extend(shared::accept_loss(redis, file, token_secret)?.map(String::from));
    }
    for file in [file, &memory_file(file)] {
        done.extend(database::set_aside_if_damaged(file)?);
    }
    if redis.is_some() || was_on_redis {
        let held = match erase_embedded(file) {
            // A gateway that is running on Redis has the file, and nothing in it to erase.
            Err(_) if was_on_redis && redis.is_some() => Vec::new(),
            erased => erased?,
        };
        done.extend((!held.is_empty()).then(|| format!("Erased from `state_dir`: {}.", held.join(", "))));
    }
    if was_on_redis && redis.is_none() {
        fs::remove_file(seal_file(file)).map_err(failed)?;
        done.push("This gateway has left Redis, and starts with no tasks, limits, taint or labels.".into());
    }
    Ok(done)
}

/// The ids of leases stay, so that they are still revoked.
fn erase_embedded(file: &Path) -> Result<Vec<&'static str>, StoreError> {
    let opened = Journal::open(file);
    let (journal, mut saved, _) = opened.map_err(|error| failed(format!("stop the gateway first, as {error}")))?;
    let (held, records) = take_embedded(file, &mut saved)?;
    let erased = journal.commit(records.into_iter().map(|(kind, key)| Entry::new(kind, key, None::<&()>)));
    let erased = futures_executor::block_on(erased);
    journal.shut();
    erased?;
    // Twice, as the first may only finish a fold that was cut short.
    for _ in 0..2 {
        journal.spill().begin_folding().and_then(|()| journal.spill().finish_folding()).map_err(failed)?;
    }
    database::remove(&memory_file(file)).map(|()| held).map_err(failed)
}

type Records = Vec<(&'static str, String)>;

/// What the embedded store holds, in words and by kind and key.
fn take_embedded(file: &Path, saved: &mut Contents) -> Result<(Vec<&'static str>, Records), StoreError> {
    let mut records = Records::new();
    for kind in NAMED.map(|(kind, _)| kind).into_iter().chain(UNNAMED) {
        records.extend(saved.take::<IgnoredAny>(kind)?.into_keys().map(|key| (kind, key)));
    }
    let named = NAMED.into_iter().filter(|(kind, _)| records.iter().any(|(held, _)| held == kind));
    let mut held: Vec<_> = named.map(|(_, name)| name).collect();
    held.extend(memory_file(file).try_exists().map_err(failed)?.then_some("stored items' labels and quarantines"));
    Ok((held, records))
}
