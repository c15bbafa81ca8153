use std::sync::Arc;

use rten::{Model, RunOptions, ThreadPool, Value};

use super::{Engine, OUTPUT, inputs};
use crate::error::Cause;

pub struct Rten {
    model: Model,
    thread: Arc<ThreadPool>,
}

impl Rten {
    pub fn load(model: Vec<u8>) -> Result<Self, Cause> {
        let thread = Arc::new(ThreadPool::with_num_threads(1));
        Ok(Self { model: Model::load(model)?, thread })
    }
}

impl Engine for Rten {
    fn name(&self) -> &'static str {
        "rten 0.28.0"
    }

    fn token_states(&self, tokens: &[u32]) -> Result<Vec<f32>, Cause> {
        let mut tensors = Vec::new();
        for (name, values) in inputs::<i32>(tokens)? {
            tensors.push((self.model.node_id(name)?, Value::from_shape([1, tokens.len()], values)?.into()));
        }
        let options = RunOptions::default().with_thread_pool(Some(Arc::clone(&self.thread)));
        let [states] = self.model.run_n(tensors, [self.model.node_id(OUTPUT)?], Some(options))?;
        Ok(states.into_shape_vec::<f32, 3>()?.1)
    }
}
