//! Deletes old receipts, but none that something still needs.

use std::time::Duration;

use jiff::Timestamp;
use miette::IntoDiagnostic;
use warden_config::Retention;
use warden_receipts::{Bounds, Kept, Pruned};

use crate::{
    gateway::Gateway,
    siem::Cursor,
    state_dir::{Key, StateDir},
};

const EVERY: Duration = Duration::from_mins(1);
/// A fault does not mend itself, and finding it again means verifying a segment again.
const AFTER_FAILURE: Duration = Duration::from_hours(1);

pub fn prune(state: &StateDir, retention: Retention, age: Duration, is_dry_run: bool) -> miette::Result<Pruned> {
    let folder = state.receipts();
    let (key, keys) = (state.signing_key(Key::Receipts)?, state.public_keys(Key::Receipts)?);
    let older_than = crate::clock::earliest_now().checked_sub(age.max(retention.least_age)).unwrap_or(Timestamp::MIN);
    let sent = retention.awaits_siem.then(|| Cursor::load(&folder)).transpose().into_diagnostic()?;
    let bounds = Bounds { older_than, sent: sent.map(|cursor| cursor.sent), is_dry_run };
    warden_receipts::prune(&folder, key, &keys, bounds).into_diagnostic()
}

/// Applies `receipt_retention` for as long as the gateway runs.
pub async fn enforce(gateway: &'static Gateway) {
    let (mut changes, mut was_blocked) = (gateway.changes.subscribe(), false);
    loop {
        let retention = gateway.catalog.load().config.retention;
        let mut pause = EVERY;
        if let Some(age) = retention.age {
            let state = StateDir::new(&gateway.catalog.load().config.state_dir);
            let pruning = tokio::task::spawn_blocking(move || prune(&state, retention, age, false));
            match pruning.await.into_diagnostic().flatten() {
                Ok(Pruned { files, through, kept, .. }) => {
                    if files > 0 {
                        tracing::info!("pruned the receipts up to number {through}");
                    }
                    if kept == Kept::Unsent && !was_blocked {
                        tracing::warn!(
                            "receipts past `receipt_retention` are kept until the `siem` has been sent them"
                        );
                    }
                    was_blocked = kept == Kept::Unsent;
                }
                Err(error) => {
                    tracing::error!("cannot prune the receipts: {error}");
                    pause = AFTER_FAILURE;
                }
            }
        }
        let reconfigured = changes.wait_for(|_| gateway.catalog.load().config.retention != retention);
        let _ = tokio::time::timeout(pause, reconfigured).await;
    }
}
