//! The records of stored items. They outlast tasks and may be millions, so they have a file of their own, which is
//! read from disk as needed and made when first used.

use std::{cell::RefCell, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use redb::{
    Database, ReadOnlyTable, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction,
};
use serde::de::DeserializeOwned;
use warden_provenance::memory::{Changes, Id, ItemKey, Lineage, Origin, Records};
use warden_registry::LaterFormat;

use super::{
    database,
    journal::{StoreError, failed},
    shared::SharedMemory,
};
use crate::{long_work, random};

const FORMAT: u32 = 1;
const CACHE_SIZE: usize = 16 << 20;

/// The format and the salt.
const SETTINGS: TableDefinition<'_, &str, u128> = TableDefinition::new("settings");
/// By item and owner, the lineage.
const ITEMS: TableDefinition<'_, (u128, u64), u64> = TableDefinition::new("items");
/// A note's opening, and how many words it has.
const LENGTHS: TableDefinition<'_, (u64, u32), ()> = TableDefinition::new("lengths");
const LINEAGES: TableDefinition<'_, u64, &str> = TableDefinition::new("lineages");
const SOURCES: TableDefinition<'_, u64, &str> = TableDefinition::new("sources");
const QUARANTINE: TableDefinition<'_, u64, ()> = TableDefinition::new("quarantine");

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Memory {
    file: PathBuf,
    open: Mutex<Option<Arc<Open>>>,
    /// Held from reading an item's record to changing it.
    writing: Mutex<()>,
    /// In place of the file.
    shared: Option<SharedMemory>,
}

struct Open {
    database: Database,
    salt: [u8; 16],
}

/// The records at one moment.
pub trait Snapshot: Records {
    fn source(&self, id: Id) -> Option<Origin>;
    fn sources(&self) -> Vec<Id>;
}

struct Tables {
    items: ReadOnlyTable<(u128, u64), u64>,
    lengths: ReadOnlyTable<(u64, u32), ()>,
    lineages: ReadOnlyTable<u64, &'static str>,
    sources: ReadOnlyTable<u64, &'static str>,
    /// None if it is empty.
    quarantine: Option<ReadOnlyTable<u64, ()>>,
    failure: RefCell<Option<String>>,
}

impl Memory {
    pub(super) fn new(file: PathBuf, shared: Option<SharedMemory>) -> Self {
        Self { file, open: Mutex::default(), writing: Mutex::default(), shared }
    }

    pub fn salt(&self) -> Result<[u8; 16], StoreError> {
        self.shared.as_ref().map_or_else(|| self.attempt(|open| Ok(open.salt)), |shared| Ok(shared.salt))
    }

    /// If a record cannot be read, what `work` made of that is dropped. It may run more than once.
    pub fn read<T>(&self, work: impl Fn(&dyn Snapshot) -> T) -> Result<T, StoreError> {
        if let Some(shared) = &self.shared {
            return long_work::run(usize::MAX, || shared.read(work));
        }
        self.attempt(|open| {
            let snapshot = Tables::of(&open.database)?;
            let outcome = work(&snapshot);
            snapshot.failure.into_inner().map_or(Ok(outcome), |failure| Err(failure.into()))
        })
    }

    /// Blocks until the changes are on disk.
    pub fn change(&self, work: impl Fn(&dyn Snapshot) -> Changes) -> Result<(), StoreError> {
        let _writing = self.writing.lock();
        if let Some(shared) = &self.shared {
            return shared.change(work);
        }
        let changes = self.read(work)?;
        if changes.items.is_empty() {
            return Ok(());
        }
        self.write(|transaction| store(transaction, changes))
    }

    /// Blocks until that is on disk.
    pub fn set_quarantined(&self, sources: &[Id], is_quarantined: bool) -> Result<(), StoreError> {
        if let Some(shared) = &self.shared {
            let _writing = self.writing.lock();
            return shared.set_quarantined(sources, is_quarantined);
        }
        self.write(|transaction| {
            let mut table = transaction.open_table(QUARANTINE)?;
            for Id(source) in sources {
                if is_quarantined {
                    table.insert(source, ())?
                } else {
                    table.remove(source)?
                };
            }
            Ok(())
        })
    }

    /// Closes the file, so that it opens without repair.
    pub(super) fn shut(&self) {
        *self.open.lock() = None;
    }

    fn write(&self, work: impl FnOnce(&WriteTransaction) -> Outcome<()>) -> Result<(), StoreError> {
        self.attempt(|open| {
            let transaction = open.database.begin_write()?;
            work(&transaction)?;
            Ok(transaction.commit()?)
        })
    }

    /// After a failure, such as a full disk, redb works again only once it is reopened.
    fn attempt<T>(&self, work: impl FnOnce(&Open) -> Outcome<T>) -> Result<T, StoreError> {
        let open = match &mut *self.open.lock() {
            Some(open) => open.clone(),
            slot => slot.insert(long_work::run(usize::MAX, || self.load())?.into()).clone(),
        };
        work(&open).map_err(failed).inspect_err(|_| self.shut())
    }

    fn load(&self) -> Result<Open, StoreError> {
        Self::prepare(database::open(&self.file, CACHE_SIZE)?).map_err(failed)
    }

    fn prepare(database: Database) -> Outcome<Open> {
        let transaction = database.begin_write()?;
        let mut settings = transaction.open_table(SETTINGS)?;
        let mut setting = |name: &str, first: u128| -> Outcome<u128> {
            let value = settings.get(name)?.map_or(first, |value| value.value());
            settings.insert(name, value)?;
            Ok(value)
        };
        let (format, salt) =
            (setting("format", FORMAT.into())?, setting("salt", u128::from_be_bytes(random::bytes()))?);
        LaterFormat::check(format.try_into()?, FORMAT).map_err(|error| format!("memory.redb: {error}"))?;
        drop((settings, transaction.open_table(QUARANTINE)?));
        store(&transaction, Changes::default())?;
        transaction.commit()?;
        Ok(Open { database, salt: salt.to_be_bytes() })
    }
}

impl Snapshot for Tables {
    fn source(&self, id: Id) -> Option<Origin> {
        self.or_fail(|| parsed(&self.sources, id))
    }

    fn sources(&self) -> Vec<Id> {
        self.or_fail(|| self.sources.iter()?.map(|entry| Ok(Id(entry?.0.value()))).collect())
    }
}

impl Tables {
    fn of(database: &Database) -> Outcome<Self> {
        let transaction = database.begin_read()?;
        let quarantine = transaction.open_table(QUARANTINE)?;
        Ok(Self {
            items: transaction.open_table(ITEMS)?,
            lengths: transaction.open_table(LENGTHS)?,
            lineages: transaction.open_table(LINEAGES)?,
            sources: transaction.open_table(SOURCES)?,
            quarantine: (!quarantine.is_empty()?).then_some(quarantine),
            failure: RefCell::default(),
        })
    }

    fn or_fail<T: Default>(&self, read: impl FnOnce() -> Outcome<T>) -> T {
        read().unwrap_or_else(|error| {
            self.failure.replace(Some(error.to_string()));
            T::default()
        })
    }
}

impl Records for Tables {
    fn lineage_of(&self, item: ItemKey, owner: Id) -> Option<Id> {
        self.or_fail(|| Ok(self.items.get((item.0, owner.0))?.map(|id| Id(id.value()))))
    }

    fn lineages_of(&self, item: ItemKey) -> Vec<Id> {
        self.or_fail(|| {
            self.items.range((item.0, 0)..=(item.0, u64::MAX))?.map(|entry| Ok(Id(entry?.1.value()))).collect()
        })
    }

    fn is_stored(&self, item: ItemKey) -> bool {
        self.or_fail(|| Ok(self.items.range((item.0, 0)..=(item.0, u64::MAX))?.next().transpose()?.is_some()))
    }

    fn lengths(&self, Id(opening): Id) -> Vec<u32> {
        self.or_fail(|| {
            self.lengths.range((opening, 0)..=(opening, u32::MAX))?.map(|entry| Ok(entry?.0.value().1)).collect()
        })
    }

    fn lineage(&self, id: Id) -> Option<Lineage> {
        self.or_fail(|| Ok(Some(parsed(&self.lineages, id)?.ok_or("an item's lineage is missing")?)))
    }

    fn is_quarantined(&self, source: Id) -> bool {
        self.quarantine.as_ref().is_some_and(|table| self.or_fail(|| Ok(table.get(source.0)?.is_some())))
    }
}

fn parsed<T: DeserializeOwned>(table: &ReadOnlyTable<u64, &'static str>, id: Id) -> Outcome<Option<T>> {
    Ok(table.get(id.0)?.map(|json| serde_json::from_str(json.value())).transpose()?)
}

fn store(transaction: &WriteTransaction, mut changes: Changes) -> Outcome<()> {
    let (mut items, mut lengths) = (transaction.open_table(ITEMS)?, transaction.open_table(LENGTHS)?);
    for ((item, owner), lineage) in changes.items {
        items.insert((item.0, owner.0), lineage.0)?;
    }
    // In order, each page is fetched once.
    changes.lengths.sort_unstable();
    for (opening, length) in changes.lengths {
        lengths.insert((opening.0, length), ())?;
    }
    let (mut lineages, mut sources) = (transaction.open_table(LINEAGES)?, transaction.open_table(SOURCES)?);
    for (id, lineage) in changes.lineages {
        lineages.insert(id.0, serde_json::to_string(&lineage)?.as_str())?;
    }
    for (id, source) in changes.sources {
        if sources.get(id.0)?.is_none() {
            sources.insert(id.0, serde_json::to_string(&source)?.as_str())?;
        }
    }
    Ok(())
}

#[test]
fn a_later_format_is_refused() -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    let memory = Memory::new(folder.path().join("memory.redb"), None);
    memory.write(|transaction| Ok(transaction.open_table(SETTINGS)?.insert("format", 2).map(drop)?))?;
    memory.shut();
    assert!(memory.salt().is_err_and(|error| error.to_string().ends_with(&LaterFormat(2).to_string())));
    Ok(())
}
