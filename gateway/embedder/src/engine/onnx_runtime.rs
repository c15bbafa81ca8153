use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use ort::{
    environment::Environment,
    session::{RunOptions, Session},
    value::Tensor,
};
use parking_lot::Mutex;

use super::{Engine, input};
use crate::error::Cause;

/// After this many, a run that gives way keeps its turn, so that it does end.
const MOST_INTERRUPTIONS: usize = 4;
/// A call that needs one run often needs another.
const STAND_ASIDE: Duration = Duration::from_millis(10);

pub struct OnnxRuntime {
    session: Mutex<Session>,
    /// For the runs that give way.
    interruptible: RunOptions,
    /// How many of the others have begun and not ended.
    urgent: AtomicUsize,
}

impl OnnxRuntime {
    pub fn load(library: &Path, model: &[u8]) -> Result<Self, Cause> {
        let environment = environment(library)?;
        let session = || -> ort::Result<Session> {
            // With one thread there is no pool to spin: the work is done on the caller's.
            let builder = Session::builder(&environment)?.with_intra_threads(1)?.with_inter_threads(1)?;
            // A plan of memory for each length of text costs megabytes, and saves no time.
            builder.with_memory_pattern(false)?.commit_from_memory(model)
        };
        Ok(Self { session: Mutex::new(session()?), interruptible: RunOptions::new()?, urgent: AtomicUsize::new(0) })
    }
}

impl Engine for OnnxRuntime {
    fn name(&self) -> &'static str {
        crate::pinned::RUNTIME_NAME
    }

    fn run(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause> {
        self.urgent.fetch_add(1, SeqCst);
        let stopped = self.interruptible.terminate().map_err(Cause::from);
        let numbers = stopped.and_then(|()| run(&mut self.session.lock(), tokens, output, None));
        self.urgent.fetch_sub(1, SeqCst);
        numbers
    }

    fn run_giving_way(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause> {
        let attempt = |number| {
            if number > 0 {
                thread::sleep(STAND_ASIDE);
            }
            let mut session = self.session.lock();
            self.interruptible.unterminate().ok().filter(|()| self.urgent.load(SeqCst) == 0)?;
            run(&mut session, tokens, output, Some(&self.interruptible)).ok()
        };
        let last = || run(&mut self.session.lock(), tokens, output, None);
        (0..MOST_INTERRUPTIONS).find_map(attempt).map_or_else(last, Ok)
    }
}

fn run(session: &mut Session, tokens: &[u32], output: &str, options: Option<&RunOptions>) -> Result<Vec<f32>, Cause> {
    let mut tensors = Vec::new();
    for name in session.inputs().iter().map(|input| input.name()) {
        tensors.push((name.to_owned(), Tensor::from_array(([1, tokens.len()], input::<i64>(name, tokens)?))?));
    }
    let outputs = match options {
        Some(options) => session.run_with_options(tensors, options)?,
        None => session.run(tensors)?,
    };
    let value = outputs.get(output).ok_or_else(|| format!("it has no output named {output}"))?;
    Ok(value.try_extract_tensor::<f32>()?.1.to_vec())
}

/// A process gets one environment, once, so every embedder shares it.
fn environment(library: &Path) -> Result<Environment, Cause> {
    static SHARED: Mutex<Option<Environment>> = Mutex::new(None);
    match &mut *SHARED.lock() {
        Some(environment) => Ok(environment.clone()),
        unset => Ok(unset.insert(ort::init_from(library)?.with_telemetry(false).build()?).clone()),
    }
}
