//! A receipt's place in its log.

use std::fmt;

use jiff::Timestamp;
use memchr::{memchr, memmem};
use warden_model::Digest;

/// A log's random id and a sequence number, written as `9f3c61d07a52be48-17`. The first receipt is number 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReceiptId {
    pub(crate) log: u64,
    pub(crate) sequence: u64,
}

/// The last receipt of a chain. An empty chain has number 0 and a hash of zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub id: ReceiptId,
    pub hash: Digest,
}

impl ReceiptId {
    pub fn parse(text: &str) -> Option<Self> {
        let (log, sequence) = text.split_once('-')?;
        Some(Self { log: u64::from_str_radix(log, 16).ok()?, sequence: sequence.parse().ok()? })
    }

    pub fn sequence(self) -> u64 {
        self.sequence
    }

    pub fn is_in_log_of(self, other: Self) -> bool {
        self.log == other.log
    }

    pub(crate) fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }
}

impl fmt::Display for ReceiptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.log, self.sequence)
    }
}

impl Head {
    pub fn empty(log: u64) -> Self {
        Self { id: ReceiptId { log, sequence: 0 }, hash: Digest::default() }
    }
}

/// The `id` that a line claims, found without parsing the rest. Nothing that a caller chose comes after it.
pub fn id_in(line: &[u8]) -> Option<&str> {
    const NAME: &[u8] = br#","id":""#;
    string_at(line, memmem::rfind(line, NAME)? + NAME.len())
}

/// The `time` that a line claims. Nothing that a caller chose comes before it.
pub fn time_in(line: &[u8]) -> Option<Timestamp> {
    const NAME: &[u8] = br#","time":""#;
    string_at(line, memchr(b',', line).filter(|&at| line[at..].starts_with(NAME))? + NAME.len())?.parse().ok()
}

fn string_at(line: &[u8], start: usize) -> Option<&str> {
    let rest = &line[start..];
    str::from_utf8(&rest[..memchr(b'"', rest)?]).ok()
}
