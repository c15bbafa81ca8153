use std::sync::Arc;

use rten::{Model, RunOptions, ThreadPool, Value};

use super::{Engine, input};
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

    fn run(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause> {
        let mut tensors = Vec::new();
        for &id in self.model.input_ids() {
            let name = self.model.node_info(id).and_then(|node| node.name()).unwrap_or_default();
            tensors.push((id, Value::from_shape([1, tokens.len()], input::<i32>(name, tokens)?)?.into()));
        }
        let options = RunOptions::default().with_thread_pool(Some(Arc::clone(&self.thread)));
        let [value] = self.model.run_n(tensors, [self.model.node_id(output)?], Some(options))?;
        Ok(value.into_tensor::<f32>().ok_or("its output is not of 32-bit floats")?.into_data())
    }
}
