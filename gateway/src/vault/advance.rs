//! Leasing as a task opens. It is done in the background and within bounds, and what it leaves out is leased by the first
//! request that needs it.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Leases, Wallet, lease};
use crate::{catalog::Catalog, gateway::Gateway, store::Task};

const REST: Duration = Duration::from_secs(5);

static WAITING: Semaphore = Semaphore::const_new(1000);
static TAKERS: Semaphore = Semaphore::const_new(4);

/// The paths that have just failed, and until when no opening asks for them.
#[derive(Default)]
pub struct Rests(Mutex<HashMap<String, Instant>>);

impl Leases {
    /// Begins to lease for each server that the task's scope reaches, unless this gateway has done so before.
    pub fn open(gateway: &'static Gateway, catalog: &Catalog, task: &Task) {
        if catalog.config.vault.is_none() || gateway.leases.tenants.contains_key(&task.record.id) {
            return;
        }
        let wanted = within_reach(catalog, task);
        if wanted.is_empty() || (!task.is_launched() && gateway.store.is_suspended(&task.family.identity)) {
            return;
        }
        let Ok(place) = WAITING.try_acquire() else { return };
        let Some(wallet) = Self::tenant(gateway, task).sign_in.wallet.clone() else { return };
        gateway.leases.keepers.spawn(async move {
            for (server, path) in wanted {
                let Some(_turn) = wallet.ended.run_until_cancelled(TAKERS.acquire()).await else { break };
                gateway.leases.rests.lease(&wallet, &server, &path).await;
            }
            drop(place);
        });
    }
}

impl Rests {
    async fn lease(&self, wallet: &Wallet, server: &str, path: &str) {
        let is_resting = self.0.lock().get(path).is_some_and(|until| Instant::now() < *until);
        if is_resting || !lease::has_room_to_spare() {
            return;
        }
        let Err(error) = wallet.lease(server, path).await else { return };
        if !wallet.ended.is_cancelled() {
            self.0.lock().insert(path.to_owned(), Instant::now() + REST);
            tracing::warn!("cannot lease `{path}` as a task opens, so its first call will try: {error}");
        }
    }
}

/// Servers, each with a path.
fn within_reach(catalog: &Catalog, task: &Task) -> BTreeSet<(String, String)> {
    let mut wanted = BTreeSet::new();
    let Some(agent) = catalog.agents.get(&*task.family.identity.agent) else { return wanted };
    for server in catalog.servers.values() {
        let leased = match &server.settings.transport {
            warden_config::Transport::Process(process) => &process.leased,
            warden_config::Transport::Remote(remote) => &remote.leased,
            warden_config::Transport::Agent(_) => continue,
        };
        if !leased.is_empty()
            && agent.settings.tools.touches(&server.name)
            && task.record.scope.as_ref().is_none_or(|scope| scope.touches(&server.name))
            && server.manifest.is_some()
            && server.shut_out().is_none()
        {
            wanted.extend(leased.references().into_iter().map(|(path, _)| (server.name.clone(), path.to_owned())));
        }
    }
    wanted
}
