//! A tokenizer and the model that reads its tokens.

use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use crate::{
    Assets, Error, MAX_TOKENS,
    engine::{Engine, OnnxRuntime, Rten},
    error::Cause,
    telemetry,
};

pub struct Network {
    tokenizer: Tokenizer,
    encoding: EncodeOptions,
    pub engine: Box<dyn Engine>,
}

impl Network {
    /// Uses ONNX Runtime if its library is among the assets, and rten if not. `blame` says whose files were at fault.
    pub fn load(
        assets: &Assets,
        model: Vec<u8>,
        tokenizer: Vec<u8>,
        blame: impl Fn(Cause) -> Error,
    ) -> Result<Self, Error> {
        let tokenizer = tokenizers::from_bytes(tokenizer).map_err(&blame)?;
        let engine: Box<dyn Engine> = match assets.runtime()? {
            Some(_) if !telemetry::opted_out() => return Err(Error::Telemetry),
            Some(library) => Box::new(OnnxRuntime::load(&library, &model).map_err(blame)?),
            None => Box::new(Rten::load(model).map_err(blame)?),
        };
        let encoding = EncodeOptions::default()
            // `[SEP]` in a text is text.
            .with_encode_special_tokens(true)
            .with_padding(Override::Off)
            .with_truncation(TruncationParams::new(MAX_TOKENS));
        Ok(Self { tokenizer, encoding, engine })
    }

    /// At most [`MAX_TOKENS`].
    pub fn tokens(&self, text: &str) -> Result<Vec<u32>, Cause> {
        let encodings = self.tokenizer.encode(text, &self.encoding).wait()?;
        Ok(encodings.first().ok_or("the tokenizer returned nothing")?.ids().to_vec())
    }
}
