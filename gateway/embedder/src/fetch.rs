//! Fills the cache. A file appears there only whole and checked, so any number of fetches can run at once.

mod hub;
mod wheel;

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::NamedTempFile;

use crate::{
    Assets, Error,
    pinned::{MODEL, Pinned, TOKENIZER, WHEEL},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// Says that the slower engine will be used, and why.
    pub runtime_note: Option<String>,
}

impl Assets {
    /// Downloads what is missing or corrupt. A folder that the operator filled is only checked.
    pub async fn fetch(&self) -> Result<Fetched, Error> {
        for file in [MODEL, TOKENIZER] {
            match self.on_disk(move |assets| file.check(assets.folder())).await {
                Err(Error::Missing(_) | Error::Altered(_)) if self.downloads => {
                    let content = hub::download(file).await?;
                    self.on_disk(move |assets| save(file, &content, assets.folder())).await?;
                }
                checked => checked?,
            }
        }
        let obstacle = self.fetch_runtime().await?;
        Ok(Fetched { runtime_note: obstacle.map(|why| format!("Embeddings will use rten, the slower engine: {why}")) })
    }

    /// Returns why there is no runtime, if there is none.
    async fn fetch_runtime(&self) -> Result<Option<String>, Error> {
        let Some(wheel) = WHEEL else {
            return Ok(Some("ONNX Runtime is pinned only for x86_64 and aarch64 Linux with glibc".into()));
        };
        match self.on_disk(Self::runtime).await {
            Ok(Some(_)) => return Ok(None),
            Ok(None) if self.downloads => {}
            Ok(None) => return Ok(Some(format!("{:?} has no {}", self.folder(), wheel.library.name()))),
            // Left in place, it would stop even the slower engine. Another fetch may have removed it first.
            Err(Error::Altered(path)) if self.downloads => match fs::remove_file(&path) {
                Err(source) if path.exists() => return Err(Error::File { path, source }),
                _ => {}
            },
            Err(error) => return Err(error),
        }
        let staging = tempfile::tempdir_in(self.folder()).map_err(Error::at(self.folder()))?;
        match wheel::download(wheel, staging.path()).await {
            Ok(content) => self.on_disk(move |assets| save(wheel.library, &content, assets.folder())).await?,
            Err(obstacle) => return Ok(Some(obstacle.to_string())),
        }
        Ok(None)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let assets = self.clone();
        tokio::task::spawn_blocking(move || work(&assets))
            .await
            .map_err(|error| Error::at(self.folder())(error.into()))?
    }
}

fn save(file: Pinned, content: &[u8], folder: &Path) -> Result<(), Error> {
    if !file.matches(content) {
        return Err(Error::WrongDownload(file.name()));
    }
    let path = folder.join(file.name());
    let write = || {
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&path)?;
        Ok(())
    };
    write().map_err(Error::at(&path))
}
