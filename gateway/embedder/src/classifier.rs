use std::{
    fs,
    path::{Path, PathBuf},
};

use warden_model::Digest;

use crate::{Assets, Error, MAX_BYTES, MAX_TOKENS, error::Cause, network::Network};

/// How far each half of a long text reaches into the other, so that a phrase at the cut is read whole.
const OVERLAP: usize = 48;

/// The operator's own text classifier. It reads one text at a time, on one thread.
pub struct Classifier {
    network: Network,
    folder: PathBuf,
    label: usize,
    digest: Digest,
}

impl Classifier {
    /// Blocks. `folder` holds `model.onnx` and `tokenizer.json`. The model is run once, so that one which takes other
    /// inputs, or has no class `label`, fails here.
    pub fn load(assets: &Assets, folder: &Path, label: usize) -> Result<Self, Error> {
        let read = |name| {
            let path = folder.join(name);
            fs::read(&path).map_err(Error::at(&path))
        };
        let (model, tokenizer) = (read("model.onnx")?, read("tokenizer.json")?);
        let digest = Digest::of(&model);
        let network = Network::load(assets, model, tokenizer, blame(folder))?;
        let classifier = Self { network, folder: folder.to_owned(), label, digest };
        classifier.classify("Good morning.")?;
        Ok(classifier)
    }

    /// Blocks, for a time that grows with the text. The probability of the class: for a text of over [`MAX_TOKENS`],
    /// the highest among its parts.
    pub fn classify(&self, text: &str) -> Result<f32, Error> {
        self.highest(text).map_err(blame(&self.folder))
    }

    /// The SHA-256 of `model.onnx`.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn engine(&self) -> &'static str {
        self.network.engine.name()
    }

    fn highest(&self, text: &str) -> Result<f32, Cause> {
        if text.len() <= MAX_BYTES {
            let tokens = self.network.tokens(text)?;
            if tokens.len() < MAX_TOKENS || text.len() <= OVERLAP {
                return self.probability(&tokens);
            }
        }
        let (middle, overlap) = (text.len() / 2, OVERLAP.min(text.len() / 8));
        let first = self.highest(&text[..text.floor_char_boundary(middle + overlap)])?;
        Ok(first.max(self.highest(&text[text.ceil_char_boundary(middle - overlap)..])?))
    }

    fn probability(&self, tokens: &[u32]) -> Result<f32, Cause> {
        if tokens.is_empty() {
            return Ok(0.0);
        }
        let logits = self.network.engine.run(tokens, "logits")?;
        if logits.len() < 2 || !logits.iter().all(|logit| logit.is_finite()) {
            return Err("its `logits` must be one finite number for each of two or more classes".into());
        }
        let missing = || format!("it has no class {}: choose a label from 0 to {}", self.label, logits.len() - 1);
        let chosen = logits.get(self.label).ok_or_else(missing)?;
        Ok(logits.iter().map(|logit| (logit - chosen).exp()).sum::<f32>().recip())
    }
}

fn blame(folder: &Path) -> impl Fn(Cause) -> Error {
    move |source| Error::Classifier { folder: folder.to_owned(), source }
}
