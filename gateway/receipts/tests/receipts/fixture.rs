use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use tempfile::TempDir;
use warden_model::Secret;
use warden_receipts::{Error, Fault, Log, Summary, Written, verify};
use warden_registry::SigningKey;

pub fn key() -> SigningKey {
    SigningKey::from_seed(&Secret::new(format!("key1.{}", "A".repeat(43)))).unwrap()
}

pub fn other_key() -> SigningKey {
    SigningKey::from_seed(&Secret::new(format!("key1.{}", "E".repeat(43)))).unwrap()
}

pub fn note(log: &Log, text: &str) -> Result<Written, Error> {
    log.append(Timestamp::now(), |receipt| {
        receipt.string("verdict", "ALLOW").string("note", text);
    })
}

/// Opens the log, adds `count` receipts and closes it.
pub fn extend(folder: &Path, count: usize) {
    let log = Log::open(folder, key()).unwrap();
    for _ in 0..count {
        note(&log, "hello").unwrap();
    }
    log.close().unwrap();
}

/// Receipts that were written at once.
pub fn batch_of(count: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    let queue = |_| log.queue(Timestamp::now(), |receipt| _ = receipt.string("verdict", "DENY")).unwrap();
    for queued in (0..count).map(queue).collect::<Vec<_>>() {
        queued.write().unwrap();
    }
    folder
}

pub fn log_of(count: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    extend(folder.path(), count);
    folder
}

pub fn check(folder: impl AsRef<Path>) -> Result<Summary, Fault> {
    verify(folder.as_ref(), &[key().public()], None)
}

pub fn refusal(folder: impl AsRef<Path>) -> String {
    Log::open(folder.as_ref(), key()).err().expect("the log opened").to_string()
}

pub fn segment(folder: impl AsRef<Path>, first: u64) -> PathBuf {
    folder.as_ref().join(format!("{first:020}.jsonl"))
}

pub fn checkpoint(folder: impl AsRef<Path>) -> PathBuf {
    folder.as_ref().join("checkpoint.json")
}

/// Each with its newline.
pub fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap().split_inclusive('\n').map(str::to_owned).collect()
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<String>)) {
    let mut lines = lines(file);
    change(&mut lines);
    fs::write(file, lines.concat()).unwrap();
}

pub fn append_bytes(file: &Path, bytes: &[u8]) {
    fs::File::options().append(true).open(file).unwrap().write_all(bytes).unwrap();
}

pub fn copy_of(folder: impl AsRef<Path>) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}
