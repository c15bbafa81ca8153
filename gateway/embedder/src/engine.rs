//! Two ways to run the same model file.

mod onnx_runtime;
mod rten;

pub use self::{onnx_runtime::OnnxRuntime, rten::Rten};
use crate::error::Cause;

pub trait Engine: Send + Sync {
    fn name(&self) -> &'static str;

    /// The numbers of the output with this name, end to end.
    fn run(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause>;

    /// As [`Self::run`], but it stops and starts again if one of those comes meanwhile, where the engine can.
    fn run_giving_way(&self, tokens: &[u32], output: &str) -> Result<Vec<f32>, Cause> {
        self.run(tokens, output)
    }
}

/// The input with this name, for one text with no padding, in the integer type that an engine wants.
fn input<T: From<i32> + Clone>(name: &str, tokens: &[u32]) -> Result<Vec<T>, Cause> {
    match name {
        "input_ids" => Ok(tokens.iter().map(|&id| i32::try_from(id).map(T::from)).collect::<Result<_, _>>()?),
        "attention_mask" => Ok(vec![T::from(1); tokens.len()]),
        "token_type_ids" => Ok(vec![T::from(0); tokens.len()]),
        _ => Err(format!("its input {name:?} is none of input_ids, attention_mask and token_type_ids").into()),
    }
}
