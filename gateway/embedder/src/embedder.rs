use crate::{
    Assets, Embedding, Error,
    error::Cause,
    network::Network,
    pinned::{MODEL, MODEL_NAME, TOKENIZER},
};

/// An embedding covers this many word pieces, its start and end marks included.
pub const MAX_TOKENS: usize = 256;
/// Text past this many bytes is not even tokenized.
pub const MAX_BYTES: usize = 16 * 1024;

const STATES: &str = "last_hidden_state";

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// A call is waiting.
    Now,
    /// It gives way to those.
    Later,
}

/// The loaded model. It computes one embedding at a time, on one thread.
pub struct Embedder(Network);

impl Embedder {
    /// Blocks. Uses ONNX Runtime if its library is among the assets, and rten if not. An altered file is an error.
    pub fn load(assets: &Assets) -> Result<Self, Error> {
        let (model, tokenizer) = (MODEL.read(assets.folder())?, TOKENIZER.read(assets.folder())?);
        Network::load(assets, model, tokenizer, Error::Model).map(Self)
    }

    /// Blocks. What lies past [`MAX_TOKENS`] or [`MAX_BYTES`] is ignored, so split a long text first.
    pub fn embed(&self, text: &str) -> Result<Embedding, Error> {
        self.embed_start(text, MAX_TOKENS, Urgency::Now)
    }

    /// As [`Self::embed`], of at most this many word pieces. The time taken grows with their number.
    pub fn embed_start(&self, text: &str, most_tokens: usize, urgency: Urgency) -> Result<Embedding, Error> {
        self.compute(&text[..text.floor_char_boundary(MAX_BYTES)], most_tokens, urgency).map_err(Error::Model)
    }

    pub fn model(&self) -> &'static str {
        MODEL_NAME
    }

    /// Its name and version. Similarities differ slightly between engines, so record it beside the model's name.
    pub fn engine(&self) -> &'static str {
        self.0.engine.name()
    }

    fn compute(&self, text: &str, most_tokens: usize, urgency: Urgency) -> Result<Embedding, Cause> {
        let mut tokens = self.0.tokens(text)?;
        // The mark that ends the text stays.
        let end = tokens.len().saturating_sub(1);
        tokens.drain(most_tokens.saturating_sub(1).min(end)..end);
        let states = match urgency {
            Urgency::Now => self.0.engine.run(&tokens, STATES)?,
            Urgency::Later => self.0.engine.run_giving_way(&tokens, STATES)?,
        };
        Ok(Embedding::pool(&states).ok_or("its output has no direction")?)
    }
}
