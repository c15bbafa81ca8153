//! One lease, from its issue to its revocation.

use std::{
    collections::HashMap,
    sync::{Arc, Once},
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use warden_config::vault::Fields;
use warden_model::Secret;

use super::{
    api::Error,
    session::{Session, Token},
};
use crate::{gateway::Gateway, store::LeaseRecord};

/// How long a server gets to hear that a task's session has ended, while the credential still stands.
const FAREWELL: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// That are not yet revoked.
const MOST_LEASES: usize = 10_000;

static ROOM: Semaphore = Semaphore::const_new(MOST_LEASES);
static REVOKERS: Semaphore = Semaphore::const_new(16);

pub struct Lease {
    pub id: String,
    path: String,
    fields: Fields,
    life: Duration,
    issued: Instant,
    token: Token,
    masked: Once,
    /// No new request may use it.
    pub spent: CancellationToken,
}

/// The live credentials that a server has been given, by lease, so that they can be masked.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<String, Vec<Secret>>>);

impl Lease {
    pub async fn take(session: &Session, path: &str) -> Result<Self, Error> {
        let issued = Instant::now();
        let (answer, token) = session.send(path, None).await?;
        if answer.lease_id.is_empty() {
            return Err(Error::Unusable("it is no dynamic secret, so read it with `${vault:…}`".into()));
        }
        let (fields, life) = (answer.fields(), answer.life().max(Duration::from_secs(1)));
        Ok(Self {
            id: answer.lease_id,
            path: path.into(),
            fields,
            life,
            issued,
            token,
            masked: Once::new(),
            spent: CancellationToken::new(),
        })
    }

    /// Takes one that is renewed until `ended`, and then revoked. It is on disk before anything can use it.
    pub async fn for_task(
        gateway: &'static Gateway,
        mut record: LeaseRecord,
        ended: CancellationToken,
    ) -> Result<Arc<Self>, Error> {
        let room = ROOM.try_acquire().map_err(|_| Error::Unusable("the gateway holds 10,000 leases already".into()))?;
        let session = gateway.catalog.load().config.vault.as_ref().map(Session::of);
        let session = session.ok_or_else(|| Error::local("the config has no `vault`"))?;
        let lease = Arc::new(Self::take(&session, &record.path).await?);
        record.id = lease.id.clone();
        let recorded = gateway.store.leases.add(&record).await.map_err(Error::local);
        let recorded = recorded.and_then(|()| receipt(gateway, &record, "leased").map_err(Error::local));
        let (kept, is_usable) = (lease.clone(), recorded.is_ok());
        gateway.leases.keepers.spawn(async move {
            // A replica keeps asking after a task that something holds, in case it misses the news of its end.
            let _watched = gateway.store.task(&record.task);
            if is_usable && ended.run_until_cancelled(kept.live(&session)).await.is_none() {
                sleep(FAREWELL).await;
            }
            kept.spent.cancel();
            revoke(gateway, session, record).await;
            drop(room);
        });
        recorded.map(|()| lease)
    }

    /// Before a field is used. One that never is costs the masks nothing.
    pub fn reveal(&self, ledger: &Ledger) {
        self.masked.call_once(|| ledger.set(&self.id, Some(&self.fields)));
    }

    pub fn field(&self, name: &str) -> Result<Secret, String> {
        self.fields.get(name).cloned().ok_or_else(|| {
            let names: Vec<_> = self.fields.keys().map(String::as_str).collect();
            format!("`{}` in Vault has no field `{name}`; it has: {}", self.path, names.join(", "))
        })
    }

    /// Ends when Vault will keep it no longer, and the calls that use it have had time to finish.
    async fn live(&self, session: &Session) {
        self.token.superseded.run_until_cancelled(self.keep_renewing(session)).await;
        self.spent.cancel();
        sleep(self.life / 4).await;
    }

    /// From half of its life on, until a quarter is left.
    async fn keep_renewing(&self, session: &Session) {
        let mut expires = self.issued + self.life;
        let request = json!({"lease_id": self.id, "increment": self.life.as_secs()});
        loop {
            let left = expires.saturating_duration_since(Instant::now());
            if left <= self.life / 4 {
                return;
            }
            sleep(left.saturating_sub(self.life / 2).max(self.life / 16)).await;
            let asked = Instant::now();
            match timeout_at(expires - self.life / 8, session.send("sys/leases/renew", Some(&request))).await {
                Ok(Ok((answer, _))) => expires = asked + answer.life(),
                // It is not renewable, or someone has revoked it.
                Ok(Err(error)) if error.is(StatusCode::BAD_REQUEST) => return,
                Ok(Err(error)) => tracing::warn!("cannot renew a lease of `{}`: {error}", self.path),
                Err(_) => return,
            }
        }
    }
}

impl Ledger {
    fn set(&self, lease: &str, fields: Option<&Fields>) {
        let mut live = self.0.lock();
        match fields {
            Some(fields) => drop(live.insert(lease.to_owned(), fields.values().cloned().collect())),
            None if live.remove(lease).is_none() => return,
            None => {}
        }
        warden_receipts::mask_leased(live.values().flatten());
    }
}

/// Half of the room is kept for leases that a request is waiting for.
pub fn has_room_to_spare() -> bool {
    ROOM.available_permits() > MOST_LEASES / 2
}

/// Keeps trying until Vault has done it.
pub async fn revoke(gateway: &Gateway, session: Arc<Session>, record: LeaseRecord) {
    let mut pause = FIRST_PAUSE;
    loop {
        let turn = REVOKERS.acquire().await;
        let Err(error) = session.revoke(&record.id).await else { break };
        drop(turn);
        if pause == FIRST_PAUSE {
            tracing::warn!("cannot revoke a lease of `{}` yet, and will keep trying: {error}", record.path);
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    if let Err(error) = receipt(gateway, &record, "revoked") {
        tracing::error!("cannot write that a lease of `{}` was revoked: {error}", record.path);
    }
    gateway.store.leases.remove(&record);
    gateway.leases.ledger.set(&record.id, None);
}

fn receipt(gateway: &Gateway, record: &LeaseRecord, event: &str) -> Result<(), warden_receipts::Error> {
    let written = gateway.log.append(Timestamp::now(), |receipt| {
        receipt.string("kind", "lease").string("event", event).string("task", &record.task);
        receipt.string("server", &record.server).string("lease", &record.id);
    });
    written.map(drop)
}
