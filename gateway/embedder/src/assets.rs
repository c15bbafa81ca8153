use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{
    Error,
    pinned::{MODEL, TOKENIZER, WHEEL},
};

/// The folder that holds the model, its tokenizer and, optionally, ONNX Runtime.
#[derive(Clone, Debug)]
pub struct Assets {
    folder: PathBuf,
    pub(crate) downloads: bool,
}

impl Assets {
    /// `$XDG_CACHE_HOME/warden`, or `~/.cache/warden`.
    pub fn in_cache() -> Result<Self, Error> {
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .ok_or(Error::NoCache)?;
        Ok(Self { folder: cache.join("warden"), downloads: true })
    }

    /// A folder that the operator filled. Nothing is downloaded into it.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, downloads: false }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the model's files exist. Their hashes are not checked.
    pub fn present(&self) -> bool {
        [MODEL, TOKENIZER].iter().all(|file| self.folder.join(file.name()).is_file())
    }

    /// The checked path of ONNX Runtime, if it is there.
    pub(crate) fn runtime(&self) -> Result<Option<PathBuf>, Error> {
        let Some(wheel) = WHEEL else { return Ok(None) };
        match wheel.library.check(&self.folder) {
            // The loader would search elsewhere for a relative path.
            Ok(()) => {
                std::path::absolute(self.folder.join(wheel.library.name())).map(Some).map_err(Error::at(&self.folder))
            }
            Err(Error::Missing(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
