use std::sync::Arc;

const DIMENSIONS: usize = 384;

/// A vector of length one. Clones share it.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding(Arc<[f32; DIMENSIONS]>);

impl Embedding {
    pub fn as_slice(&self) -> &[f32] {
        self.0.as_slice()
    }

    /// From -1 to 1.
    pub fn cosine(&self, other: &Self) -> f32 {
        self.0.iter().zip(other.0.iter()).map(|(a, b)| a * b).sum::<f32>().clamp(-1.0, 1.0)
    }

    /// The direction of the tokens' mean, which is that of their sum. `None` if it has no direction.
    pub(crate) fn pool(token_states: &[f32]) -> Option<Self> {
        let mut sum = [0.0; DIMENSIONS];
        for state in token_states.chunks_exact(DIMENSIONS) {
            sum.iter_mut().zip(state).for_each(|(total, value)| *total += value);
        }
        let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt();
        length.is_normal().then(|| Self(Arc::new(sum.map(|value| value / length))))
    }
}
