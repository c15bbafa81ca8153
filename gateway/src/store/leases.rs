//! The leases from Vault that have not been revoked. Their credentials are never stored.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Saved, StoreError,
    journal::{Contents, Journal},
};

const KIND: &str = "leases";

#[derive(Clone, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub id: String,
    pub task: String,
    pub server: String,
    pub path: String,
}

pub struct LeaseBook {
    left_over: Mutex<Vec<LeaseRecord>>,
    journal: Journal,
}

impl LeaseBook {
    pub(super) fn restore(saved: &mut Contents, journal: Journal) -> Result<Self, StoreError> {
        Ok(Self { left_over: Mutex::new(saved.take(KIND)?.into_values().collect()), journal })
    }

    /// Those that an earlier run did not live to revoke.
    pub fn take_left_over(&self) -> Vec<LeaseRecord> {
        std::mem::take(&mut self.left_over.lock())
    }

    pub fn add(&self, record: &LeaseRecord) -> Saved {
        self.journal.put(KIND, [(record.id.clone(), Some(record))])
    }

    pub fn remove(&self, record: &LeaseRecord) {
        self.journal.remove(KIND, record.id.clone());
    }
}

/// The samples in `tests/stored` have none, as a lease needs the Vault that issued it.
#[test]
fn a_record_of_format_1_is_read() -> serde_json::Result<()> {
    let stored = r#"{"id":"database/creds/app/7","task":"5f","server":"db","path":"database/creds/app"}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<LeaseRecord>(stored)?)?, stored);
    Ok(())
}
