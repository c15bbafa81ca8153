//! Runs the models, off the threads that serve calls.

mod drift;
mod opinions;
mod recent;

use std::sync::OnceLock;

pub use drift::{Backlog, Course, Heading, Reading, Report, Uncounted};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use warden_embedder::{Assets, Embedder, Embedding};

use crate::{capacity::PerCaller, identity::Identity, idle::LastUse};

pub struct Semantics {
    assets: Option<Assets>,
    /// Loaded when a task first needs it.
    embedder: OnceLock<Embedder>,
    steering_examples: OnceLock<Vec<Embedding>>,
    loading: Mutex<()>,
    /// Calls that do not wait take turns, which leaves one that does at most one embedding to wait for.
    background: Semaphore,
    catching_up: TaskTracker,
    last_side_effect: LastUse,
    /// There is no core for those that a call would not miss.
    is_cramped: bool,
    /// The model runs one text at a time, so more threads would only wait, in the pool that reloads need.
    threads: Semaphore,
    /// A caller has two places in the queue for those, so others never wait behind all of its calls.
    queueing: PerCaller<Identity>,
}

impl Semantics {
    pub fn new(assets: Option<Assets>) -> Self {
        Self {
            assets,
            embedder: OnceLock::new(),
            steering_examples: OnceLock::new(),
            loading: Mutex::default(),
            background: Semaphore::new(1),
            catching_up: TaskTracker::new(),
            last_side_effect: LastUse::default(),
            is_cramped: std::thread::available_parallelism().is_ok_and(|cores| cores.get() <= 2),
            threads: Semaphore::new(4),
            queueing: PerCaller::new(2),
        }
    }

    /// Loads the model, so that a call which may need it finds out now if it is missing or altered.
    pub async fn check_model(&'static self) -> Result<(), String> {
        match self.embedder.get() {
            Some(_) => Ok(()),
            None => Box::pin(self.run(|_| Ok(()))).await,
        }
    }

    async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce(&Embedder) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let thread = self.threads.acquire().await;
        let done = tokio::task::spawn_blocking(move || (self.embedder().and_then(work), drop(thread)).0).await;
        done.map_err(|error| error.to_string())?
    }

    fn embedder(&self) -> Result<&Embedder, String> {
        let _one_loader = self.loading.lock();
        if let Some(embedder) = self.embedder.get() {
            return Ok(embedder);
        }
        let assets = self.assets.as_ref().ok_or("the embedding model has no folder; set HOME or `embedder.folder`")?;
        let embedder = Embedder::load(assets).map_err(|error| error.to_string())?;
        Ok(self.embedder.get_or_init(|| embedder))
    }
}
