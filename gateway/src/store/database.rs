//! Opens the store's redb files. A mark beside each says that it was made, so that a lost one is not taken for a new one.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use redb::{Database, DatabaseError, StorageError};

use super::journal::{StoreError, failed};

pub fn open(file: &Path, cache_size: usize) -> Result<Database, StoreError> {
    let name = file.file_name().unwrap_or_default().display();
    let unusable = |error: DatabaseError| failed(format!("{name}: {error}"));
    let mut builder = Database::builder();
    builder.set_cache_size(cache_size).set_check_integrity_on_open(true);
    let is_made = mark(file).try_exists().map_err(|error| unusable(error.into()))?;
    let is_there = file.try_exists().map_err(|error| unusable(error.into()))?;
    let damaged = |problem| StoreError::Damaged(format!("{name} in `state_dir` is {problem}"));
    let database = match (is_there, is_made) {
        (false, true) => return Err(damaged("missing".into())),
        (false, false) => create(&builder, file).map_err(unusable)?,
        (true, _) => builder.open(file).map_err(|error| match error {
            DatabaseError::DatabaseAlreadyOpen => unusable(error),
            DatabaseError::Storage(StorageError::Io(ref cause)) if cause.raw_os_error().is_some() => unusable(error),
            error => damaged(format!("damaged ({error})")),
        })?,
    };
    if !is_made {
        // The file's name reaches the disk first, so that no power cut leaves only the mark.
        let marked = sync_folder(file).and_then(|()| File::create(mark(file))).and_then(|_| sync_folder(file));
        marked.map_err(|error| unusable(error.into()))?;
    }
    Ok(database)
}

/// Lets a new one be made in place of a file that is missing or damaged. Says what was done, if anything.
pub fn set_aside_if_damaged(file: &Path) -> Result<Option<String>, StoreError> {
    let exists = |file: &Path| file.try_exists().map_err(failed);
    if !(exists(file)? || exists(&mark(file))?) || !matches!(open(file, 1 << 20), Err(StoreError::Damaged(_))) {
        return Ok(None);
    }
    let aside = file.with_extension(format!("{}.damaged", jiff::Timestamp::now().as_second()));
    let kept = if exists(file)? { format!(" The damaged one is kept as {}.", aside.display()) } else { String::new() };
    unless_absent(fs::rename(file, aside)).and_then(|()| remove(file)).map_err(failed)?;
    Ok(Some(format!("{} starts empty.{kept}", file.display())))
}

pub fn remove(file: &Path) -> io::Result<()> {
    [&mark(file), file].into_iter().try_for_each(|file| unless_absent(fs::remove_file(file)))
}

pub fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn sync_folder(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Under another name, as one that a crash or a full disk left half made would count as damaged.
fn create(builder: &redb::Builder, file: &Path) -> Result<Database, DatabaseError> {
    let draft = file.with_extension("new");
    unless_absent(fs::remove_file(&draft))?;
    let database = builder.create(&draft)?;
    fs::rename(&draft, file)?;
    Ok(database)
}

fn mark(file: &Path) -> PathBuf {
    file.with_extension("made")
}
