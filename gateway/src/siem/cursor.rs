//! How far the SIEM has been sent the log. It is kept with the log, and so moves and ends with it.

use std::{fs, io, path::Path};

use serde::Deserialize;
use serde_json::json;
use warden_receipts::{ReceiptId, latest_checkpoint, missing_at_start};
use warden_registry::LaterFormat;

use crate::state_dir;

const FILE: &str = "sent.json";
const FORMAT: u32 = 1;

#[derive(Clone, Copy)]
pub struct Cursor {
    /// The number of the last receipt that the SIEM took.
    pub sent: u64,
    id: Option<ReceiptId>,
}

#[derive(Deserialize)]
struct Saved {
    id: String,
}

impl Cursor {
    pub fn at(id: ReceiptId) -> Self {
        Self { sent: id.sequence(), id: Some(id) }
    }

    /// One that is missing, damaged or not this log's stands at the start: to send twice is safe.
    pub fn load(folder: &Path) -> io::Result<Self> {
        let text = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let (reached, _) = latest_checkpoint(folder)?;
        LaterFormat::check_json(&text, FORMAT).map_err(|error| io::Error::other(format!("{FILE}: {error}")))?;
        let id = serde_json::from_slice::<Saved>(&text).ok().and_then(|saved| ReceiptId::parse(&saved.id));
        let id = id.filter(|id| id.is_in_log_of(reached) && id.sequence() <= reached.sequence());
        Ok(id.map_or(Self { sent: 0, id: None }, Self::at))
    }

    pub fn save(self, folder: &Path) -> miette::Result<()> {
        let Some(id) = self.id else { return Ok(()) };
        state_dir::write(&folder.join(FILE), &format!("{}\n", json!({"format": FORMAT, "id": id.to_string()})))
    }

    /// How many receipts are on disk and have not been sent.
    pub fn backlog(folder: &Path) -> io::Result<u64> {
        let done = Self::load(folder)?.sent.max(missing_at_start(folder));
        Ok(latest_checkpoint(folder)?.0.sequence().saturating_sub(done))
    }
}
