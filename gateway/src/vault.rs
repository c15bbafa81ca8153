//! HashiCorp Vault: the secrets that a config reads from it, and the credentials that tasks lease.

mod advance;
mod api;
mod lease;
mod loan;
mod secrets;
mod session;
mod wallet;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{advance::Rests, api::Error, lease::Ledger, session::Session};
pub use self::{
    loan::Loan,
    secrets::{Rotation, fetch},
    wallet::{Drawn, Wallet},
};
use crate::{gateway::Gateway, identity::SignIn, store::Task, upstream::Slots};

const TEND_EVERY: Duration = Duration::from_secs(1);
/// What is not revoked by then is left for the next start.
const LAST_CALL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Leases {
    /// By their tasks' ids.
    tenants: DashMap<String, Arc<Tenant>>,
    ledger: Ledger,
    rests: Rests,
    stopping: CancellationToken,
    keepers: TaskTracker,
}

/// A task at the servers that take leased credentials. It shares no link there with any other task.
pub struct Tenant {
    pub slots: Slots,
    pub sign_in: Arc<SignIn>,
}

impl Leases {
    pub fn tenant(gateway: &'static Gateway, task: &Task) -> Arc<Tenant> {
        let (leases, id) = (&gateway.leases, &task.record.id);
        if let Some(tenant) = leases.tenants.get(id) {
            return tenant.clone();
        }
        let principal = gateway.principal(&task.family.identity);
        let admit = || {
            let (closed, ended, id) = (task.closed.clone(), leases.stopping.child_token(), id.clone());
            let wallet = Some(Arc::new(Wallet::new(gateway, id.clone(), ended.clone())));
            tokio::spawn(async move {
                closed.cancelled().await;
                ended.cancel();
                leases.tenants.remove(&id);
            });
            let SignIn { identity, jwt, account, .. } = &*principal.sign_in;
            let sign_in =
                Arc::new(SignIn { identity: identity.clone(), jwt: jwt.clone(), account: account.clone(), wallet });
            Arc::new(Tenant { slots: Slots::default(), sign_in })
        };
        leases.tenants.entry(id.clone()).or_insert_with(admit).clone()
    }

    /// Revokes what an earlier run left, and then keeps the gateway signed in, as leases end with the token that took them.
    pub async fn tend(gateway: &'static Gateway) {
        let left_over = gateway.store.leases.take_left_over();
        let Some(mut session) = gateway.catalog.load().config.vault.as_ref().map(Session::of) else {
            if !left_over.is_empty() {
                tracing::warn!("{} leases cannot be revoked, as the config has no `vault`", left_over.len());
            }
            return;
        };
        for record in left_over {
            gateway.leases.keepers.spawn(lease::revoke(gateway, session.clone(), record));
        }
        let (mut known, mut was_in) = (Weak::new(), true);
        let mut reloads = gateway.changes.subscribe();
        loop {
            let catalog = gateway.catalog.load_full();
            if let Some(settings) = catalog.config.vault.as_ref().filter(|_| known.as_ptr() != Arc::as_ptr(&catalog)) {
                (session, known) = (Session::updated(settings), Arc::downgrade(&catalog));
            }
            drop(catalog);
            let token = session.token().await;
            match (&token, std::mem::replace(&mut was_in, token.is_ok())) {
                (Err(error), true) => tracing::warn!("cannot sign in: {error}"),
                (Ok(_), false) => tracing::info!("signed in to Vault again"),
                _ => {}
            }
            // Each refusal is a line in Vault's audit log.
            let is_refused = matches!(token, Err(Error::SignIn(_)));
            let _either = tokio::time::timeout(TEND_EVERY * if is_refused { 30 } else { 1 }, reloads.changed()).await;
        }
    }

    /// Their credentials end with this process, so a task that outlasts it leases afresh.
    pub async fn revoke_all(&self) {
        self.stopping.cancel();
        self.keepers.close();
        if tokio::time::timeout(LAST_CALL, self.keepers.wait()).await.is_err() {
            tracing::warn!("{} leases are not revoked yet; the next start revokes them", self.keepers.len());
        }
    }
}

/// On a thread of its own, as the caller may be inside a runtime, or may have to be without threads afterwards.
fn block_on<T: Send>(work: impl Future<Output = Result<T, Error>> + Send) -> Result<T, Error> {
    let run =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::local)?.block_on(work);
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|_| Err(Error::local("its thread failed")))
}
