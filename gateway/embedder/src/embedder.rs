use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use crate::{
    Assets, Embedding, Error,
    engine::{Engine, OnnxRuntime, Rten},
    error::Cause,
    pinned::{MODEL, MODEL_NAME, TOKENIZER},
    telemetry,
};

/// An embedding covers this many word pieces, its start and end marks included.
pub const MAX_TOKENS: usize = 256;
/// Text past this many bytes is not even tokenized.
pub const MAX_BYTES: usize = 16 * 1024;

/// The loaded model. It computes one embedding at a time, on one thread.
pub struct Embedder {
    tokenizer: Tokenizer,
    encoding: EncodeOptions,
    engine: Box<dyn Engine>,
}

impl Embedder {
    /// Blocks. Uses ONNX Runtime if its library is among the assets, and rten if not. An altered file is an error.
    pub fn load(assets: &Assets) -> Result<Self, Error> {
        let runtime = assets.runtime()?;
        let model = MODEL.read(assets.folder())?;
        let tokenizer = tokenizers::from_bytes(TOKENIZER.read(assets.folder())?).map_err(Error::Model)?;
        let engine: Box<dyn Engine> = match runtime {
            Some(_) if !telemetry::opted_out() => return Err(Error::Telemetry),
            Some(library) => Box::new(OnnxRuntime::load(&library, &model).map_err(Error::Model)?),
            None => Box::new(Rten::load(model).map_err(Error::Model)?),
        };
        let encoding = EncodeOptions::default()
            // `[SEP]` in a text is text.
            .with_encode_special_tokens(true)
            .with_padding(Override::Off)
            .with_truncation(TruncationParams::new(MAX_TOKENS));
        Ok(Self { tokenizer, encoding, engine })
    }

    /// Blocks. What lies past [`MAX_TOKENS`] or [`MAX_BYTES`] is ignored, so split a long text first.
    pub fn embed(&self, text: &str) -> Result<Embedding, Error> {
        self.embed_whole(&text[..text.floor_char_boundary(MAX_BYTES)]).map_err(Error::Model)
    }

    pub fn model(&self) -> &'static str {
        MODEL_NAME
    }

    /// Its name and version. Similarities differ slightly between engines, so record it beside the model's name.
    pub fn engine(&self) -> &'static str {
        self.engine.name()
    }

    fn embed_whole(&self, text: &str) -> Result<Embedding, Cause> {
        let encodings = self.tokenizer.encode(text, &self.encoding).wait()?;
        let tokens = encodings.first().ok_or("the tokenizer returned nothing")?.ids();
        Ok(Embedding::pool(&self.engine.token_states(tokens)?).ok_or("its output has no direction")?)
    }
}
