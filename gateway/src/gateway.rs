//! The state of a running gateway.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use miette::{IntoDiagnostic, WrapErr};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use warden_receipts::Log;
use warden_registry::SigningKey;

use crate::{
    caller::Principal,
    cards::{Challenges, Meetings},
    catalog::Catalog,
    identity::Identity,
    judge::Webhook,
    launch,
    permit::Outcome,
    plans::RecentReports,
    semantics::Semantics,
    state_dir::{Key, StateDir},
    store::Store,
    upstream::{self, Executors},
};

const TEND_EVERY: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const LARGEST_SPILL: usize = 16 << 20;

/// There is one, and it lasts as long as the process, so requests borrow it and count no references.
pub struct Gateway {
    pub catalog: ArcSwap<Catalog>,
    pub executors: Arc<Executors>,
    pub log: Log,
    pub store: Store,
    /// Signs the links of delegation chains.
    pub task_key: SigningKey,
    pub semantics: Semantics,
    pub webhook: Webhook,
    pub challenges: Challenges,
    pub meetings: Meetings,
    pub leases: crate::vault::Leases,
    pub reports: RecentReports,
    pub watchtower: crate::watchtower::WatchTower,
    pub principals: DashMap<Identity, Arc<Principal>>,
    /// Signalled when a reload or a changed tool may have altered what callers can see.
    pub changes: watch::Sender<()>,
    /// It still serves, but is not ready, and keeps no connection open.
    pub is_leaving: AtomicBool,
    pub stopping: CancellationToken,
    /// Connections and calls that a shutdown waits for.
    pub in_flight: TaskTracker,
}

impl Gateway {
    pub fn open(catalog: Catalog, executors: Arc<Executors>) -> miette::Result<&'static Self> {
        let state = StateDir::new(&catalog.config.state_dir);
        let gateway: &Self = Box::leak(Box::new(Self {
            // First, as its lock is what tells a second gateway that the folder is taken.
            log: Log::open(&state.receipts(), state.signing_key(Key::Receipts)?).into_diagnostic()?,
            store: Store::open(&state.store(), state.token_secret()?, catalog.config.store.as_ref())
                .into_diagnostic()?,
            task_key: state.signing_key(Key::Tasks)?,
            semantics: Semantics::new(launch::assets(&catalog.config).ok()),
            catalog: ArcSwap::from_pointee(catalog),
            executors,
            webhook: Webhook::default(),
            challenges: Challenges::default(),
            meetings: Meetings::default(),
            leases: Default::default(),
            reports: RecentReports::default(),
            watchtower: Default::default(),
            principals: DashMap::new(),
            changes: watch::Sender::new(()),
            is_leaving: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            in_flight: TaskTracker::new(),
        }));
        gateway.store.report_to(gateway);
        gateway.store.join_replicas(&gateway.catalog.load().config).into_diagnostic()?;
        gateway.reconcile_holds(&state.receipts()).into_diagnostic().wrap_err("cannot read the latest receipts")?;
        gateway.webhook.announce_pending(&gateway.store.docket.lock());
        upstream::record_stray_violations_in(&gateway.log);
        Ok(gateway)
    }

    pub fn principal(&self, identity: &Identity) -> Arc<Principal> {
        if let Some(principal) = self.principals.get(identity) {
            return principal.clone();
        }
        self.principals.entry(identity.clone()).or_insert_with(|| Arc::new(Principal::new(identity))).clone()
    }

    /// Ends what has gone idle, and restarts what a client is waiting for.
    pub async fn keep_house(&self) {
        let (mut tend, mut sweep) = (tokio::time::interval(TEND_EVERY), tokio::time::interval(SWEEP_EVERY));
        loop {
            tokio::select! {
                _ = tend.tick() => {
                    let catalog = self.catalog.load_full();
                    catalog.servers.values().for_each(|server| server.upstream.tend(catalog.config.server_idle));
                    self.store.follow_config(&catalog.config);
                    self.store.follow_clock();
                    self.tend_holds().await;
                    self.store.standings.save();
                    self.end_abandoned_calls();
                    self.store.fold_beyond(LARGEST_SPILL).await;
                }
                _ = sweep.tick() => {
                    let idle = self.catalog.load().config.task_idle;
                    self.principals.retain(|_, principal| principal.sweep(idle) || Arc::strong_count(principal) > 1);
                    self.store.sweep(idle);
                    self.store.fold_beyond(0).await;
                }
            }
        }
    }

    /// Writes that nobody knows the outcome of each.
    fn end_abandoned_calls(&self) {
        self.store.take_abandoned().iter().for_each(|owed| drop(Outcome::resume(&self.log, owed)));
    }

    /// Ends every upstream session and process.
    pub fn hang_up(&self) {
        self.end_abandoned_calls();
        self.catalog.load().servers.values().for_each(|server| server.upstream.retire());
    }
}
