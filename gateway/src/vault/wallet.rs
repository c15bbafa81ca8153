//! One task's leases.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use warden_config::vault::Leased;
use warden_model::Secret;

use super::{
    api::{Error, TIMEOUT},
    lease::Lease,
};
use crate::{detach::FinishAnyway, gateway::Gateway, store::LeaseRecord};

type Pocket = Arc<tokio::sync::Mutex<Option<Arc<Lease>>>>;

pub struct Wallet {
    gateway: &'static Gateway,
    task: String,
    pub ended: CancellationToken,
    /// By server and path. Two fields of one path, such as a name and its password, come from one lease.
    pockets: Mutex<HashMap<(String, String), Pocket>>,
}

/// A server's credentials, as they stand.
#[derive(Default)]
pub struct Drawn {
    /// One for each of [`Leased::references`].
    pub values: Vec<Secret>,
    leases: Vec<Arc<Lease>>,
}

impl Wallet {
    pub(super) fn new(gateway: &'static Gateway, task: String, ended: CancellationToken) -> Self {
        Self { gateway, task, ended, pockets: Mutex::default() }
    }

    /// The error is for the agent.
    pub async fn draw(&self, server: &str, leased: &Leased) -> Result<Drawn, String> {
        let mut drawn = Drawn::default();
        let mut by_path = HashMap::<&str, Arc<Lease>>::new();
        for (path, field) in leased.references() {
            let lease = match by_path.remove(path) {
                Some(lease) => lease,
                None => self.lease(server, path).await.map_err(|error| format!("cannot lease `{path}`: {error}"))?,
            };
            lease.reveal(&self.gateway.leases.ledger);
            drawn.values.push(lease.field(field)?);
            by_path.insert(path, lease);
        }
        drawn.leases.extend(by_path.into_values());
        Ok(drawn)
    }

    pub(super) async fn lease(&self, server: &str, path: &str) -> Result<Arc<Lease>, Error> {
        let pocket = self.pockets.lock().entry((server.to_owned(), path.to_owned())).or_default().clone();
        let pocket = timeout(TIMEOUT, pocket.lock_owned()).await;
        let mut pocket = pocket.map_err(|_| Error::Unreachable("it is not answering".into()))?;
        if let Some(lease) = pocket.as_ref().filter(|lease| !lease.spent.is_cancelled()) {
            return Ok(lease.clone());
        }
        if self.ended.is_cancelled() {
            return Err(Error::Unusable("its task has closed".into()));
        }
        let record =
            LeaseRecord { id: String::new(), task: self.task.clone(), server: server.into(), path: path.into() };
        let taken = Lease::for_task(self.gateway, record, self.ended.clone());
        // A client that leaves must not leave behind a lease that nothing knows of.
        FinishAnyway::new(async move { taken.await.inspect(|lease| *pocket = Some(lease.clone())) }).await
    }
}

impl Drawn {
    /// Resolves when any of them needs replacing.
    pub async fn spent(&self) {
        if self.leases.is_empty() {
            return std::future::pending().await;
        }
        futures_util::future::select_all(self.leases.iter().map(|lease| Box::pin(lease.spent.cancelled()))).await;
    }
}
