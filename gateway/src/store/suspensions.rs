//! Callers that are refused until an operator resumes them.

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ending, Saved, Store, StoreError, journal};
use crate::identity::Identity;

/// For each agent. Past this, the oldest tenth are lifted: whoever can invent that many users can invent one more.
const MOST_USERS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Suspension {
    #[serde(flatten)]
    pub identity: Identity,
    /// The root of the task that it ended.
    pub task: String,
    pub since: Timestamp,
    pub receipt: String,
    pub reason: String,
}

impl Store {
    pub fn is_suspended(&self, identity: &Identity) -> bool {
        self.suspensions.contains_key(identity)
    }

    /// The oldest first.
    pub fn suspensions(&self) -> Vec<Suspension> {
        let mut all: Vec<_> = self.suspensions.iter().map(|suspension| suspension.clone()).collect();
        all.sort_by_key(|suspension| suspension.since);
        all
    }

    /// Flags the caller, and closes the task with all its family.
    /// Another is lifted to make room only if `record` has written its receipt.
    pub async fn suspend(
        &self,
        suspension: Suspension,
        record: impl Fn(&Suspension) -> bool,
    ) -> Result<(), StoreError> {
        let (root, identity) = (self.task(&suspension.task), suspension.identity.clone());
        let flagged = self.turn_at_desk().await.map(|_turn| {
            self.make_room_for(&identity, record);
            let entry = self.suspensions.entry(identity.clone()).insert(suspension);
            self.desk().put(journal::SUSPENSIONS, [(entry.key().key(), Some(entry.value()))])
        });
        let close = || OptionFuture::from(root.as_ref().map(|root| self.close(root, Ending::Suspended)));
        if self.desk().is_shared() {
            // Another replica that saw the task gone and no flag would let its caller start afresh.
            flagged?.await?;
            close().await.transpose()?;
        } else {
            close().await.transpose()?;
            flagged?.await?;
        }
        self.tell_replicas(&identity).await
    }

    pub async fn resume(&self, identity: &Identity) -> Result<(), StoreError> {
        let Some(saved) = self.turn_at_desk().await.map(|_turn| self.lift(identity))? else { return Ok(()) };
        saved.await?;
        self.tell_replicas(identity).await
    }

    fn make_room_for(&self, caller: &Identity, record: impl Fn(&Suspension) -> bool) {
        if self.suspensions.len() < MOST_USERS {
            return;
        }
        let peers =
            self.suspensions.iter().filter(|it| it.identity.agent == caller.agent && it.identity.user.is_some());
        let mut peers: Vec<_> = peers.map(|it| it.clone()).collect();
        if peers.len() >= MOST_USERS {
            tracing::warn!("`{}` has {MOST_USERS} suspended end users, so the oldest tenth are resumed", caller.agent);
            peers.sort_by_key(|it| it.since);
            peers.iter().take(MOST_USERS / 10).take_while(|it| record(it)).for_each(|it| drop(self.lift(&it.identity)));
        }
    }

    fn lift(&self, identity: &Identity) -> Option<Saved> {
        let mut saved = None;
        // Queued under the entry's lock, so that the disk sees changes in order.
        self.suspensions.remove_if(identity, |_, _| {
            saved = Some(self.desk().put::<()>(journal::SUSPENSIONS, [(identity.key(), None)]));
            true
        });
        saved
    }

    async fn tell_replicas(&self, caller: &Identity) -> Result<(), StoreError> {
        if !self.is_shared() {
            return Ok(());
        }
        self.point_to_desk(&self.current_implicit_task(caller).await?.family).await
    }

    pub(super) fn desk(&self) -> journal::Journal {
        self.journal.of(self.shared.as_ref().map(|shared| &shared.desk))
    }
}

#[cfg(test)]
mod tests {
    use futures_executor::block_on;
    use futures_util::future::try_join_all;
    use warden_model::Secret;
    use warden_registry::delegation::TokenSecret;

    use super::*;

    #[test]
    fn invented_users_fill_no_store_and_free_no_agent_or_another_agents_user() {
        let folder = tempfile::tempdir().unwrap();
        let open =
            || Store::open(&folder.path().join("store.redb"), TokenSecret::new(&Secret::new("s")), None).unwrap();
        let [coder, clerk] = ["coder", "clerk"].map(|name| Identity { agent: name.into(), user: None });
        let mut callers = vec![coder.clone(), clerk.for_launched_user("eve")];
        callers.extend((0..=MOST_USERS).map(|n| coder.for_launched_user(&n.to_string())));
        let (store, recorded) = (open(), parking_lot::Mutex::new(Vec::new()));
        let record = |lifted: &Suspension| {
            recorded.lock().push(lifted.identity.clone());
            true
        };
        let suspended = callers.iter().zip(0..).map(|(caller, second)| {
            let (identity, since) = (caller.clone(), Timestamp::constant(second, 0));
            store.suspend(
                Suspension { identity, since, task: "t".into(), receipt: "r".into(), reason: "r".into() },
                record,
            )
        });
        block_on(try_join_all(suspended)).unwrap();
        store.shut();
        drop(store);
        let store = open();
        assert!(store.suspensions().len() <= MOST_USERS);
        assert!(callers.iter().filter(|caller| !store.is_suspended(caller)).eq(recorded.lock().iter()));
        assert_eq!([0, 1, 2, callers.len() - 1].map(|at| store.is_suspended(&callers[at])), [true, true, false, true]);
    }
}
