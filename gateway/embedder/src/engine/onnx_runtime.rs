use std::path::Path;

use ort::{environment::Environment, session::Session, value::Tensor};
use parking_lot::Mutex;

use super::{Engine, input};
use crate::error::Cause;

pub struct OnnxRuntime(Mutex<Session>);

impl OnnxRuntime {
    pub fn load(library: &Path, model: &[u8]) -> Result<Self, Cause> {
        let environment = environment(library)?;
        let session = || -> ort::Result<Session> {
            // With one thread there is no pool to spin: the work is done on the caller's.
            Session::builder(&environment)?.with_intra_threads(1)?.with_inter_threads(1)?.commit_from_memory(model)
        };
        Ok(Self(Mutex::new(session()?)))
    }
}

impl Engine for OnnxRuntime {
    fn name(&self) -> &'static str {
        "onnxruntime 1.32.0"
    }

    fn run(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause> {
        let (mut session, mut tensors) = (self.0.lock(), Vec::new());
        for name in session.inputs().iter().map(|input| input.name()) {
            tensors.push((name.to_owned(), Tensor::from_array(([1, tokens.len()], input::<i64>(name, tokens)?))?));
        }
        let outputs = session.run(tensors)?;
        let value = outputs.get(output).ok_or_else(|| format!("it has no output named {output}"))?;
        Ok(value.try_extract_tensor::<f32>()?.1.to_vec())
    }
}

/// A process gets one environment, once, so every embedder shares it.
fn environment(library: &Path) -> Result<Environment, Cause> {
    static SHARED: Mutex<Option<Environment>> = Mutex::new(None);
    match &mut *SHARED.lock() {
        Some(environment) => Ok(environment.clone()),
        unset => Ok(unset.insert(ort::init_from(library)?.with_telemetry(false).build()?).clone()),
    }
}
