//! Changes that are acknowledged before their commit, in a file that is written but not flushed.
//!
//! They outlast the process, but perhaps not the machine, so only what is safe to lose goes here. Each has a number,
//! which its commit stores, so that none is applied again over a later change.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

/// Past this, changes wait for their commit, which lets the file empty.
const LARGEST: usize = 1 << 20;

pub struct Ahead {
    file: File,
    length: usize,
    last: u64,
    pub is_store_failing: bool,
}

impl Ahead {
    /// Also gives the changes after number `committed`, in order.
    pub fn open<T: DeserializeOwned>(store: &Path, committed: u64) -> io::Result<(Self, Vec<T>)> {
        let mut file = File::options().create(true).read(true).append(true).open(store.with_extension("ahead"))?;
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        // A torn line was never acknowledged.
        let lines = text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<(u64, T)>(line).ok());
        let (numbers, changes): (Vec<_>, Vec<_>) = lines.filter(|(number, _)| *number > committed).unzip();
        let last = numbers.into_iter().max().unwrap_or(committed);
        Ok((Self { file, length: text.len(), last, is_store_failing: false }, changes))
    }

    pub fn next_number(&self) -> u64 {
        self.last + 1
    }

    /// Says whether the change may be acknowledged now.
    pub fn note(&mut self, change: &impl Serialize) -> bool {
        self.last += 1;
        let mut line = b"\n".to_vec();
        if self.is_store_failing
            || self.length > LARGEST
            || serde_json::to_writer(&mut line, &(self.last, change)).is_err()
        {
            return false;
        }
        self.length += line.len();
        self.file.write_all(&line).is_ok()
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    /// After each commit, with the highest number that has been in one.
    pub fn settle(&mut self, has_succeeded: bool, committed: u64) {
        self.is_store_failing = !has_succeeded;
        if has_succeeded && committed == self.last && self.length > 0 && self.file.set_len(0).is_ok() {
            self.length = 0;
        }
    }
}
