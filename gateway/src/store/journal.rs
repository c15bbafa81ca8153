//! The store's file. One thread writes it, and changes that arrive together share a commit.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    path::Path,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;
use warden_registry::LaterFormat;

use super::{
    ahead::Ahead,
    database,
    shared::{Book, Turn},
    spill::{Recovered, Spill},
};

pub const FAMILIES: &str = "families";
pub const CHILDREN: &str = "children";
pub const SLOTS: &str = "slots";
pub const COURSES: &str = "courses";
pub const COUNTERS: &str = "counters";
pub const SUSPENSIONS: &str = "suspensions";
pub const HOLDS: &str = "holds";
pub const GRANTS: &str = "grants";
pub const LEDGERS: &str = "ledgers";
pub const EXCERPTS: &str = "excerpts";
pub const PRINTS: &str = "prints";

/// It also stands for the files of [`Ahead`] and [`Spill`], which are opened only after it is checked.
const FORMAT: u32 = 1;
const FORMAT_KEY: (&str, &str) = ("store", "format");
/// The number of the last change that went by way of [`Ahead`].
const AHEAD_KEY: (&str, &str) = ("store", "ahead");

/// JSON, by kind and key.
const RECORDS: TableDefinition<'_, (&str, &str), &str> = TableDefinition::new("records");

/// Records are read from the file only at the start.
const CACHE_SIZE: usize = 1 << 20;

/// How many changes that the disk has refused are kept for another try, and how soon that comes.
const MOST_UNWRITTEN: usize = 100_000;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Journal {
    jobs: mpsc::Sender<Job>,
    spill: Arc<Spill>,
    ahead: Arc<Mutex<Ahead>>,
    /// With one, changes go there and not to the file.
    book: Option<Arc<Book>>,
}

/// Resolves when a change is on disk. The change is written whether or not this is awaited.
pub struct Saved {
    own: oneshot::Receiver<Result<(), StoreError>>,
    others: Vec<Saved>,
}

/// What the file held when it was opened.
#[derive(Default)]
pub struct Contents(BTreeMap<String, BTreeMap<String, String>>);

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store in `state_dir` failed: {0}")]
    Embedded(String),
    #[error("the Redis in `store` failed: {0}")]
    Shared(String),
    #[error("{0}, or go on without them: run `warden store accept-loss`")]
    LeftBehind(String),
    #[error("{0}. Restore it from a copy, or go on without what it held: run `warden store accept-loss`")]
    Damaged(String),
    #[error(
        "the Redis in `store` has lost data, so limits and taint may have been reset. Restore it, or run `warden store \
         accept-loss` once and restart every replica"
    )]
    Lost,
}

/// A change to one record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub(super) kind: Cow<'static, str>,
    pub(super) key: String,
    pub(super) json: Option<String>,
}

enum Job {
    Write { records: Vec<Entry>, done: oneshot::Sender<Result<(), StoreError>> },
    Shut(mpsc::Sender<()>),
}

impl Journal {
    pub fn open(file: &Path) -> Result<(Self, Contents, Recovered), StoreError> {
        let database = database::open(file, CACHE_SIZE)?;
        let mut contents = read(&database).map_err(failed)?;
        if let Some(format) = contents.get(FORMAT_KEY) {
            LaterFormat::check(format.parse().map_err(failed)?, FORMAT).map_err(failed)?;
        }
        let committed = contents.get(AHEAD_KEY).and_then(|number| number.parse().ok()).unwrap_or_default();
        let (mut ahead, missed) = Ahead::open::<Vec<Entry>>(file, committed).map_err(failed)?;
        if !missed.is_empty() {
            commit(&database, missed.iter().flatten()).map_err(failed)?;
            contents = read(&database).map_err(failed)?;
        }
        ahead.settle(true, ahead.last());
        let (spill, recovered) = Spill::open(file, contents.0.contains_key(FAMILIES)).map_err(failed)?;
        let (jobs, queue) = mpsc::channel();
        let (file, ahead) = (file.to_owned(), Arc::new(Mutex::new(ahead)));
        let journal = Self { jobs, spill: Arc::new(spill), ahead: ahead.clone(), book: None };
        let writer = move || run(&file, database, &queue, &ahead);
        std::thread::Builder::new().name("store".into()).spawn(writer).map_err(failed)?;
        Ok((journal, contents, recovered))
    }

    pub fn of(&self, book: Option<&Arc<Book>>) -> Self {
        Self { book: book.cloned(), ..self.clone() }
    }

    pub fn is_shared(&self) -> bool {
        self.book.is_some()
    }

    pub async fn refresh(&self) -> Result<(), StoreError> {
        let Some(book) = &self.book else { return Ok(()) };
        book.refresh().await
    }

    /// Needed to change a record in a way that depends on what it was.
    pub async fn turn(&self) -> Result<Turn, StoreError> {
        let Some(book) = &self.book else { return Ok(Turn::default()) };
        book.turn().await
    }

    /// Fails for as long as the file takes no changes, so that nothing is spent on a call that would be refused.
    pub async fn check_writable(&self) -> Result<(), StoreError> {
        let is_failing = !self.is_shared() && self.ahead.lock().is_store_failing;
        if is_failing { self.commit([]).await } else { Ok(()) }
    }

    pub fn spill(&self) -> &Spill {
        &self.spill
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
        let (done, saved) = Saved::pending();
        // If either step fails, `done` is dropped, and the caller learns of it that way.
        if let Ok(records) = records.into_iter().collect::<serde_json::Result<_>>() {
            if let Some(book) = &self.book {
                return book.commit(records);
            }
            let _ = self.jobs.send(Job::Write { records, done });
        }
        saved
    }

    /// As [`Self::commit`], but it resolves as soon as the change would outlast the process.
    pub fn commit_promptly(&self, records: impl IntoIterator<Item = serde_json::Result<Entry>>) -> Saved {
        if self.is_shared() {
            return self.commit(records);
        }
        let (done, saved) = Saved::pending();
        // Held until the change is queued, so that numbers reach the store in order.
        let mut ahead = self.ahead.lock();
        let number = Entry::new(AHEAD_KEY.0, AHEAD_KEY.1.into(), Some(&ahead.next_number()));
        let Ok(records) = records.into_iter().chain([number]).collect::<serde_json::Result<Vec<_>>>() else {
            return saved;
        };
        let is_noted = ahead.note(&records);
        let committed = self.commit(records.into_iter().map(Ok));
        if is_noted && done.send(Ok(())).is_ok() { saved } else { committed }
    }

    pub fn remove(&self, kind: &'static str, key: String) {
        drop(self.put::<()>(kind, [(key, None)]));
    }

    pub fn shut(&self) {
        let (done, wait) = mpsc::channel();
        if self.jobs.send(Job::Shut(done)).is_ok() {
            let _closed = wait.recv();
        }
    }
}

impl Entry {
    /// A value of None removes the record.
    pub fn new(kind: &'static str, key: String, value: Option<&impl Serialize>) -> serde_json::Result<Self> {
        Ok(Self { kind: kind.into(), key, json: value.map(serde_json::to_string).transpose()? })
    }
}

impl Contents {
    fn get(&self, (kind, key): (&str, &str)) -> Option<&String> {
        self.0.get(kind)?.get(key)
    }

    pub fn take<T: DeserializeOwned>(&mut self, kind: &str) -> Result<BTreeMap<String, T>, StoreError> {
        self.0
            .remove(kind)
            .into_iter()
            .flatten()
            .map(|(key, json)| Ok((key, serde_json::from_str(&json).map_err(failed)?)))
            .collect()
    }
}

impl Saved {
    pub(super) fn pending() -> (oneshot::Sender<Result<(), StoreError>>, Self) {
        let (done, saved) = oneshot::channel();
        (done, Self { own: saved, others: Vec::new() })
    }

    /// Fails if any of them does.
    pub(super) fn all(each: impl IntoIterator<Item = Self>) -> Self {
        let (done, saved) = oneshot::channel();
        let _ = done.send(Ok(()));
        Self { own: saved, others: each.into_iter().collect() }
    }
}

impl Future for Saved {
    type Output = Result<(), StoreError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(other) = self.others.last_mut() {
            ready!(other.poll_unpin(context))?;
            self.others.pop();
        }
        self.own.poll_unpin(context).map(|outcome| outcome.unwrap_or_else(|_| Err(failed("it has been shut"))))
    }
}

/// Memory has each change already, so one that the disk refuses is kept, and goes with every commit until one succeeds.
fn run(file: &Path, database: Database, queue: &mpsc::Receiver<Job>, ahead: &Mutex<Ahead>) {
    let (mut database, mut number, mut unwritten) = (Some(database), 0, Vec::new());
    loop {
        let first = if database.is_some() { queue.recv().map_err(Into::into) } else { queue.recv_timeout(RETRY) };
        if matches!(first, Err(mpsc::RecvTimeoutError::Disconnected)) {
            return;
        }
        let (mut waiting, mut shutting, mut kept) = (Vec::new(), None, unwritten.len());
        for job in first.into_iter().chain(queue.try_iter()) {
            match job {
                Job::Write { records, done } => {
                    unwritten.extend(records);
                    kept = if unwritten.len() <= MOST_UNWRITTEN { unwritten.len() } else { kept };
                    waiting.push(done);
                }
                Job::Shut(done) => shutting = Some(done),
            }
        }
        let numbered = unwritten.iter().rfind(|entry| (&*entry.kind, &*entry.key) == AHEAD_KEY);
        number = numbered.and_then(|entry| entry.json.as_ref()?.parse().ok()).unwrap_or(number);
        let was_working = database.is_some();
        // After a failed write, such as on a full disk, redb works again only once it is reopened.
        let reopened = database.take().map_or_else(|| database::open(file, CACHE_SIZE), Ok);
        let outcome =
            reopened.and_then(|open| commit(&open, &unwritten).map(|()| database = Some(open)).map_err(failed));
        match &outcome {
            Ok(()) => unwritten = Vec::new(),
            Err(error) => {
                unwritten = latest_of(unwritten.drain(..kept));
                if was_working || shutting.is_some() {
                    tracing::error!("{error}");
                }
            }
        }
        ahead.lock().settle(outcome.is_ok(), number);
        waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
        if shutting.is_some() {
            return drop(database);
        }
    }
}

/// The last change to each record.
fn latest_of(entries: impl Iterator<Item = Entry>) -> Vec<Entry> {
    let mut latest = BTreeMap::new();
    latest.extend(entries.map(|entry| ((entry.kind, entry.key), entry.json)));
    latest.into_iter().map(|((kind, key), json)| Entry { kind, key, json }).collect()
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
        table.insert(FORMAT_KEY, FORMAT.to_string().as_str())?;
        drop(table);
        transaction.commit()?;
    }
    Ok(Contents(contents))
}

fn commit<'a>(database: &Database, records: impl IntoIterator<Item = &'a Entry>) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(RECORDS)?;
    for Entry { kind, key, json } in records {
        match json {
            Some(json) => table.insert((&**kind, key.as_str()), json.as_str())?,
            None => table.remove((&**kind, key.as_str()))?,
        };
    }
    drop(table);
    Ok(transaction.commit()?)
}

pub fn failed(cause: impl ToString) -> StoreError {
    StoreError::Embedded(cause.to_string())
}

#[test]
fn a_later_format_is_refused_and_is_not_taken_for_damage() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("store.redb");
    let (journal, ..) = Journal::open(&file)?;
    drop(journal.put(FORMAT_KEY.0, [(FORMAT_KEY.1.into(), Some(&2))]));
    journal.shut();
    assert_eq!(database::set_aside_if_damaged(&file)?, None);
    assert!(Journal::open(&file).is_err_and(|error| error.to_string().ends_with(&LaterFormat(2).to_string())));
    Ok(())
}
