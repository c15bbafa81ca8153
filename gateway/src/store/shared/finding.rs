//! Making a family's book, and finding one that this replica has not met.
//!
//! The ids of a family's tasks end alike, and that ending names its book. An implicit task's comes from its caller, so
//! replicas that race to make one agree.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use warden_model::Digest;
use warden_registry::delegation::Token;

use super::{
    Book, Shared, Subject, failed,
    protocol::{Ask, Op, Outcome, Place},
};
use crate::{
    identity::Identity,
    random,
    store::{
        Store, StoreError, Task, TaskRecord,
        family::Record,
        journal::{self, Entry},
    },
};

const ID_LENGTH: usize = 32;
const ENDING: usize = 16;

/// A new id that leads to the same book.
pub fn kin_id(relative: &str) -> String {
    random::id()[..ID_LENGTH - ENDING].to_owned() + ending(relative).unwrap_or_default()
}

impl Store {
    /// The task as it stands now, after one round trip. If it has ended: its caller's next if it was implicit, else None.
    pub async fn current(&self, task: Arc<Task>) -> Result<Option<Arc<Task>>, StoreError> {
        let Some(shared) = &self.shared else { return Ok(Some(task)) };
        task.family.journal.refresh().await?;
        if task.closed.is_cancelled() && task.is_implicit() {
            return Box::pin(shared.implicit_task(self, &task.family.identity)).await.map(Some);
        }
        shared.heed_desk().await?;
        Ok(Some(task).filter(|task| !task.closed.is_cancelled() && !task.has_expired()))
    }

    /// As [`Self::task`], whichever replica opened it.
    pub async fn find(&self, id: &str) -> Result<Option<Arc<Task>>, StoreError> {
        if let (Some(shared), Some(place)) = (&self.shared, place_of(id)) {
            let root = match self.task(id) {
                Some(task) => task.family.id.clone(),
                None => shared.common.keeper.ask(&place, Ask { birth: "?", ..Ask::default() }, Vec::new()).await?.birth,
            };
            shared.follow(&root).await?;
        }
        Ok(self.task(id))
    }

    /// For a token that [`Self::task_of_token`] does not know.
    pub async fn find_by_token(&self, token: &str) -> Result<Option<Arc<Task>>, StoreError> {
        let Some((shared, parsed)) = self.shared.as_ref().zip(Token::parse(token)) else { return Ok(None) };
        shared.follow(parsed.root).await?;
        Ok(self.task_of_token(token))
    }
}

impl Shared {
    pub async fn implicit_task(&self, store: &Store, identity: &Identity) -> Result<Arc<Task>, StoreError> {
        let name = Digest::of(format!("{} {}", self.secret, identity.key())).to_string();
        // Once more, in case the task that was there was just ending.
        for _ in 0..3 {
            let id = kin_id(&name[..ID_LENGTH]);
            let root = TaskRecord { id: id.clone(), root: id.clone(), ..TaskRecord::implicit() };
            let entry = Entry::new(journal::FAMILIES, id.clone(), Some(&Record::new(identity.clone(), None, root)));
            let id = self.create_book(&id, vec![entry.map_err(failed)?]).await?;
            // After the book is there, so that a suspension is either seen here or pointed to there.
            self.desk.refresh().await?;
            if let Some(task) = store.task(&id).filter(|task| task.family.identity == *identity) {
                return Ok(task);
            }
        }
        Err(failed("this caller's task keeps ending"))
    }

    /// Makes a book and copies it. If another family has its place, it copies that one. Gives the root's id.
    pub async fn create_book(&self, root: &str, entries: Vec<Entry>) -> Result<String, StoreError> {
        let (common, place) = (self.common, place_of(root).ok_or_else(|| failed("a task's id is malformed"))?);
        let (birth, arguments) = (root.to_owned(), entries.iter().flat_map(Entry::pair).collect::<Vec<_>>());
        let founding = common.runtime.spawn(async move {
            let ask =
                Ask { op: Op::Found, birth: &birth, is_logged: true, life: common.family_life(), ..Ask::default() };
            let answer = common.keeper.ask(&place, ask, arguments).await?;
            common.keeper.confirm(&place, &answer).await?;
            Ok::<_, StoreError>(if answer.outcome == Outcome::Gone { answer.birth } else { birth })
        });
        let root = founding.await.map_err(failed)??;
        self.follow(&root).await.map(|()| root)
    }

    /// Brings this replica's copy of a family up to date, or makes one.
    pub(super) async fn follow(&self, root: &str) -> Result<(), StoreError> {
        let Some(place) = place_of(root) else { return Ok(()) };
        let create = || Book::new(self.common, Subject::Family(root.to_owned()), place);
        let book = self.books.entry(root.to_owned()).or_insert_with(create).clone();
        book.refresh().await
    }

    async fn heed_desk(&self) -> Result<(), StoreError> {
        let told = self.told.load(SeqCst);
        if self.heard.load(SeqCst) < told {
            self.desk.refresh().await?;
            self.heard.fetch_max(told, SeqCst);
        }
        Ok(())
    }
}

fn ending(id: &str) -> Option<&str> {
    id.get(ID_LENGTH - ENDING..).filter(|_| id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn place_of(id: &str) -> Option<Place> {
    Some(Place::named(&format!("task-{}", ending(id)?)))
}
