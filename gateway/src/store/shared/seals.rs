//! How a replica knows that Redis has all that it was given.
//!
//! Each part has a seal: an id, a count of its writes, and for each writer the count at its latest. A replica shows the
//! id and its latest acknowledged write with each request. Whoever finds either missing breaks the seal for everyone.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warden_model::Digest;
use warden_registry::LaterFormat;

use super::{
    failed,
    protocol::{Answer, Ask, Op, PARTS, Place},
    redis::Link,
};
use crate::{random, store::StoreError};

const FORMAT: u32 = 1;
/// In place of an id, as in `book.lua`.
const BROKEN: &str = "broken";

pub struct Seals {
    /// Names this run of this replica.
    writer: String,
    ids: Vec<String>,
    /// For each part, the count at this run's latest write that was acknowledged.
    writes: Vec<AtomicU64>,
    earlier: Memo,
    file: Mutex<PathBuf>,
    is_unsaved: AtomicBool,
}

/// What a replica remembers between runs.
#[derive(Clone, Serialize, Deserialize)]
struct Memo {
    format: u32,
    /// The digest of the ids.
    seals: String,
    /// When a loss was last accepted, in milliseconds since 1970.
    accepted: i64,
    /// For each part, a writer and the count at its latest write.
    marks: Vec<(String, u64)>,
}

impl Seals {
    /// `keys` names the keys in `state_dir`. None if data has been lost.
    pub async fn find(link: &Link, keys: &str, file: &Path) -> Result<Option<Self>, StoreError> {
        let remembered = Memo::read(file)?;
        let fresh = if remembered.is_some() { BROKEN.to_owned() } else { new_id(keys, 0) };
        let ids = seal_all(link, Op::Seal, &fresh).await?;
        let mut formats = ids.iter().filter_map(|id| id.split(' ').next()?.parse().ok());
        formats.try_for_each(|format| LaterFormat::check(format, FORMAT)).map_err(failed)?;
        if ids.iter().any(|id| id != BROKEN && !id.starts_with(&format!("{FORMAT} {keys} "))) {
            return Err(failed("it belongs to other keys. Start each replica from a copy of one pinned `state_dir`"));
        }
        if ids.iter().any(|id| id == BROKEN) {
            return Ok(None);
        }
        let accepted = ids.iter().map(|id| id.split(' ').nth(2).and_then(|it| it.parse().ok()).unwrap_or(0)).min();
        let (seals, accepted) = (Digest::of(ids.join("\n")).to_string(), accepted.unwrap_or(0));
        let earlier = match remembered {
            Some(memo) if memo.seals == seals => memo,
            Some(memo) if accepted <= memo.accepted => return Ok(None),
            _ => Memo { format: FORMAT, seals, accepted, marks: vec![Default::default(); PARTS] },
        };
        let new = ids.iter().filter(|id| **id == fresh).count();
        if new > 0 {
            tracing::warn!("{new} of the {PARTS} parts of `store` are new, and know of no earlier call");
        }
        Ok(Some(Self {
            writer: hex::encode(random::bytes::<8>()),
            ids,
            writes: (0..PARTS).map(|_| AtomicU64::new(0)).collect(),
            earlier,
            file: Mutex::new(file.to_owned()),
            is_unsaved: AtomicBool::new(true),
        }))
    }

    /// Gives every part a new seal, which any replica takes at its next start.
    pub async fn replace(link: &Link, keys: &str) -> Result<(), StoreError> {
        seal_all(link, Op::Reseal, &new_id(keys, Timestamp::now().as_millisecond())).await.map(drop)
    }

    pub fn show<'a>(&'a self, place: &Place, ask: Ask<'a>) -> Ask<'a> {
        let part = usize::from(place.part);
        let (witness, least) = self.mark(part);
        Ask { seal: self.ids.get(part).map_or("", String::as_str), writer: &self.writer, witness, least, ..ask }
    }

    pub fn acknowledge(&self, place: &Place, count: u64) {
        if self.writes.get(usize::from(place.part)).is_some_and(|latest| latest.fetch_max(count, SeqCst) < count) {
            self.is_unsaved.store(true, SeqCst);
        }
    }

    /// Blocks.
    pub fn save(&self) -> Result<(), StoreError> {
        let file = self.file.lock();
        if !self.is_unsaved.swap(false, SeqCst) {
            return Ok(());
        }
        let marks = (0..PARTS).map(|part| self.mark(part)).map(|(writer, count)| (writer.to_owned(), count)).collect();
        let memo = serde_json::to_string(&Memo { marks, seals: self.earlier.seals.clone(), ..self.earlier });
        let written = crate::state_dir::write(&file, &memo.map_err(failed)?);
        written.map_err(failed).inspect_err(|_| self.is_unsaved.store(true, SeqCst))
    }

    fn mark(&self, part: usize) -> (&str, u64) {
        match self.writes.get(part).map_or(0, |count| count.load(SeqCst)) {
            0 => self.earlier.marks.get(part).map_or(("", 0), |(writer, count)| (writer.as_str(), *count)),
            count => (&self.writer, count),
        }
    }
}

impl Memo {
    fn read(file: &Path) -> Result<Option<Self>, StoreError> {
        let text = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(failed)?,
        };
        LaterFormat::check_json(&text, FORMAT).map_err(|error| failed(format!("{}: {error}", file.display())))?;
        serde_json::from_slice(&text).map(Some).map_err(|_| failed(format!("{} is damaged; delete it", file.display())))
    }
}

fn new_id(keys: &str, accepted: i64) -> String {
    format!("{FORMAT} {keys} {accepted} {}", random::id())
}

async fn seal_all(link: &Link, op: Op, seal: &str) -> Result<Vec<String>, StoreError> {
    let ask = &Ask { op, seal, ..Ask::default() };
    let seal = |place: Place| async move { Answer::parse(link.run(&place.script(ask, Vec::new())).await?) };
    Ok(try_join_all(Place::parts().map(seal)).await.map_err(failed)?.into_iter().map(|it| it.seal).collect())
}
