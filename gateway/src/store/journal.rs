//! The store's file. One thread writes it, and changes that arrive together share a commit.

use std::{
    collections::BTreeMap,
    path::Path,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use redb::{Database, ReadableTable, TableDefinition};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::spill::{Recovered, Spill};

pub const FAMILIES: &str = "families";
pub const CHILDREN: &str = "children";
pub const COURSES: &str = "courses";
pub const COUNTERS: &str = "counters";
pub const SUSPENSIONS: &str = "suspensions";
pub const HOLDS: &str = "holds";
pub const GRANTS: &str = "grants";
pub const LEDGERS: &str = "ledgers";
pub const EXCERPTS: &str = "excerpts";
pub const PRINTS: &str = "prints";

const FORMAT: &str = "1";
const FORMAT_KEY: (&str, &str) = ("store", "format");

/// JSON, by kind and key.
const RECORDS: TableDefinition<'_, (&str, &str), &str> = TableDefinition::new("records");

/// Records are read from the file only at the start.
const CACHE_SIZE: usize = 1 << 20;

#[derive(Clone)]
pub struct Journal(mpsc::Sender<Job>, Arc<Spill>);

/// Resolves when a change is on disk. The change is written whether or not this is awaited.
pub struct Saved(oneshot::Receiver<Result<(), StoreError>>);

/// What the file held when it was opened.
pub struct Contents(BTreeMap<String, BTreeMap<String, String>>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("the store in `state_dir` failed: {0}")]
pub struct StoreError(String);

/// A change to one record.
pub struct Entry {
    kind: &'static str,
    key: String,
    json: Option<String>,
}

enum Job {
    Write { records: Vec<Entry>, done: oneshot::Sender<Result<(), StoreError>> },
    Shut(mpsc::Sender<()>),
}

impl Journal {
    pub fn open(file: &Path) -> Result<(Self, Contents, Recovered), StoreError> {
        let database = open(file).map_err(failed)?;
        let contents = read(&database).map_err(failed)?;
        if let Some(format) =
            contents.0.get(FORMAT_KEY.0).and_then(|store| store.get(FORMAT_KEY.1)).filter(|format| *format != FORMAT)
        {
            return Err(StoreError(format!("it has format {format}, which only a later Warden can read")));
        }
        let (spill, recovered) = Spill::open(file).map_err(failed)?;
        let (jobs, queue) = mpsc::channel();
        let file = file.to_owned();
        std::thread::Builder::new().name("store".into()).spawn(move || run(&file, database, &queue)).map_err(failed)?;
        Ok((Self(jobs, Arc::new(spill)), contents, recovered))
    }

    pub fn spill(&self) -> &Spill {
        &self.1
    }

    /// A value of None removes its record.
    pub fn put<'a, T: Serialize + 'a>(
        &self,
        kind: &'static str,
        records: impl IntoIterator<Item = (String, Option<&'a T>)>,
    ) -> Saved {
        self.commit(records.into_iter().map(|(key, value)| Entry::new(kind, key, value)))
    }

    /// Writes all of the entries or none.
    pub fn commit(&self, records: impl IntoIterator<Item = serde_json::Result<Entry>>) -> Saved {
        let (done, saved) = oneshot::channel();
        // If either step fails, `done` is dropped, and the caller learns of it that way.
        if let Ok(records) = records.into_iter().collect::<serde_json::Result<_>>() {
            let _ = self.0.send(Job::Write { records, done });
        }
        Saved(saved)
    }

    pub fn remove(&self, kind: &'static str, key: String) {
        drop(self.put::<()>(kind, [(key, None)]));
    }

    pub fn shut(&self) {
        let (done, wait) = mpsc::channel();
        if self.0.send(Job::Shut(done)).is_ok() {
            let _closed = wait.recv();
        }
    }
}

impl Entry {
    /// A value of None removes the record.
    pub fn new(kind: &'static str, key: String, value: Option<&impl Serialize>) -> serde_json::Result<Self> {
        Ok(Self { kind, key, json: value.map(serde_json::to_string).transpose()? })
    }
}

impl Contents {
    pub fn take<T: DeserializeOwned>(&mut self, kind: &str) -> Result<BTreeMap<String, T>, StoreError> {
        self.0
            .remove(kind)
            .into_iter()
            .flatten()
            .map(|(key, json)| Ok((key, serde_json::from_str(&json).map_err(failed)?)))
            .collect()
    }
}

impl Future for Saved {
    type Output = Result<(), StoreError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|outcome| outcome.unwrap_or_else(|_| Err(failed("it has been shut"))))
    }
}

fn run(file: &Path, database: Database, queue: &mpsc::Receiver<Job>) {
    let mut database = Some(database);
    while let Ok(first) = queue.recv() {
        let batch: Vec<_> = [first].into_iter().chain(queue.try_iter()).collect();
        // After a failed write, such as on a full disk, redb works again only once it is reopened.
        let committed =
            database.take().map_or_else(|| open(file), Ok).and_then(|open| commit(&open, &batch).map(|()| open));
        let outcome = committed.map(|open| database = Some(open)).map_err(failed);
        let mut shutting = None;
        for job in batch {
            match job {
                Job::Write { done, .. } => drop(done.send(outcome.clone())),
                Job::Shut(done) => shutting = Some(done),
            }
        }
        if shutting.is_some() {
            return drop(database);
        }
    }
}

fn open(file: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(CACHE_SIZE).create(file)?)
}

fn read(database: &Database) -> Result<Contents, redb::Error> {
    let (transaction, mut contents) = (database.begin_write()?, BTreeMap::<_, BTreeMap<_, _>>::new());
    let mut table = transaction.open_table(RECORDS)?;
    for record in table.iter()? {
        let (key, json) = record?;
        let (kind, key) = key.value();
        contents.entry(kind.to_owned()).or_default().insert(key.to_owned(), json.value().to_owned());
    }
    if contents.is_empty() {
        table.insert(FORMAT_KEY, FORMAT)?;
        drop(table);
        transaction.commit()?;
    }
    Ok(Contents(contents))
}

fn commit(database: &Database, batch: &[Job]) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(RECORDS)?;
    for job in batch {
        let Job::Write { records, .. } = job else { continue };
        for Entry { kind, key, json } in records {
            match json {
                Some(json) => table.insert((*kind, key.as_str()), json.as_str())?,
                None => table.remove((*kind, key.as_str()))?,
            };
        }
    }
    drop(table);
    Ok(transaction.commit()?)
}

pub fn failed(cause: impl ToString) -> StoreError {
    StoreError(cause.to_string())
}
