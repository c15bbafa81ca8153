//! Two ways to run the same model file.

mod onnx_runtime;
mod rten;

pub use self::{onnx_runtime::OnnxRuntime, rten::Rten};
use crate::error::Cause;

const OUTPUT: &str = "last_hidden_state";

pub trait Engine: Send + Sync {
    fn name(&self) -> &'static str;

    /// One vector for each token, end to end.
    fn token_states(&self, tokens: &[u32]) -> Result<Vec<f32>, Cause>;
}

/// The model's inputs for one text with no padding, in the integer type that an engine wants.
fn inputs<T: From<u16> + Clone>(tokens: &[u32]) -> Result<[(&'static str, Vec<T>); 3], Cause> {
    let ids = tokens.iter().map(|&id| u16::try_from(id).map(T::from)).collect::<Result<_, _>>()?;
    let filled = |value| vec![T::from(value); tokens.len()];
    Ok([("input_ids", ids), ("attention_mask", filled(1)), ("token_type_ids", filled(0))])
}
