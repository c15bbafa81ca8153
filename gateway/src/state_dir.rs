//! The folder that holds keys, manifests, receipts and the store.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use tempfile::NamedTempFile;
use warden_config::Config;
use warden_model::Secret;
use warden_registry::{Manifest, PublicKey, SigningKey, VerifiedManifest, delegation::TokenSecret};

use crate::{random, registry::Folder};

#[derive(Clone)]
pub struct StateDir(PathBuf);

#[derive(Clone, Copy)]
pub enum Key {
    Manifests,
    Receipts,
    Tasks,
}

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// Makes whatever is missing. Keys that exist are kept. A gateway with a registry gets none for manifests.
    pub fn create(&self, config: &Config) -> miette::Result<()> {
        let make = |folder: PathBuf| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let made = [self.0.join("keys"), self.manifests(), self.receipts()].into_iter().try_for_each(make);
        let made = made.and_then(|()| self.close_to_others());
        made.into_diagnostic().wrap_err_with(|| format!("cannot make `state_dir` at {}", self.0.display()))?;
        for key in [Key::Manifests, Key::Receipts, Key::Tasks] {
            if config.registry.is_some() && matches!(key, Key::Manifests) {
                continue;
            }
            if !self.key_file(key, "key").exists() && !self.key_file(key, "pub").exists() {
                write(&self.key_file(key, "key"), &format!("{}\n", random::seed().expose()))?;
            }
            if !self.key_file(key, "pub").exists() {
                write(&self.key_file(key, "pub"), &format!("{}\n", self.signing_key(key)?.public()))?;
            }
        }
        for file in [self.admin_key_file(), self.token_secret_file()].iter().filter(|file| !file.exists()) {
            write(file, &format!("{}\n", random::token().expose()))?;
        }
        Ok(())
    }

    /// A mounted volume's top folder is root's, and only the containers that mount it can reach it.
    fn close_to_others(&self) -> io::Result<()> {
        let folder = fs::metadata(&self.0)?;
        let is_volume = folder.uid() == 0 && folder.dev() != fs::metadata(self.0.join(".."))?.dev();
        match fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700)) {
            Err(error) if is_volume && error.kind() == ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }

    /// The one for a config that sets none.
    pub fn admin_key(&self) -> miette::Result<Secret> {
        read_secret(&self.admin_key_file(), "run `warden pin`, which makes it, or set `admin_key`")
    }

    pub fn token_secret(&self) -> miette::Result<TokenSecret> {
        Ok(TokenSecret::new(&read_secret(&self.token_secret_file(), "run `warden pin`, which makes it")?))
    }

    pub fn token_secret_file(&self) -> PathBuf {
        self.0.join("keys/tokens.key")
    }

    fn admin_key_file(&self) -> PathBuf {
        self.0.join("keys/admin.key")
    }

    pub fn manifests(&self) -> PathBuf {
        self.0.join("manifests")
    }

    /// The gateway's own copy of the registry.
    pub fn registry(&self) -> Folder {
        Folder::new(&self.0.join("registry"))
    }

    pub fn receipts(&self) -> PathBuf {
        self.0.join("receipts")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store.redb")
    }

    pub fn manifest_file(&self, server: &str) -> PathBuf {
        self.manifests().join(format!("{server}.json"))
    }

    pub fn signing_key(&self, key: Key) -> miette::Result<SigningKey> {
        self.read_key(key, "key", |text| SigningKey::from_seed(&Secret::new(text)))
    }

    pub fn public_key(&self, key: Key) -> miette::Result<PublicKey> {
        self.read_key(key, "pub", str::parse)
    }

    /// Of a key that can be rotated, newest first.
    pub fn public_keys(&self, key: Key) -> miette::Result<Vec<PublicKey>> {
        self.read_key(key, "pub", |text| text.split_whitespace().map(str::parse).collect())
    }

    /// None if the server has not been pinned.
    pub fn manifest(&self, server: &str, key: &PublicKey) -> miette::Result<Option<VerifiedManifest>> {
        let file = self.manifest_file(server);
        let verified = match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(text) => VerifiedManifest::verify(&text, server, key).map_err(|error| error.to_string()),
        };
        verified.map(Some).map_err(|problem| {
            miette!(help = "review the server again with `warden pin`", "cannot trust {}: {problem}", file.display())
        })
    }

    pub fn save_manifest(&self, manifest: &Manifest) -> miette::Result<()> {
        write(
            &self.manifest_file(&manifest.server),
            &manifest.sign(&self.signing_key(Key::Manifests)?).into_diagnostic()?,
        )
    }

    pub fn key_file(&self, key: Key, extension: &str) -> PathBuf {
        let name = match key {
            Key::Manifests => "manifests",
            Key::Receipts => "receipts",
            Key::Tasks => "tasks",
        };
        self.0.join("keys").join(name).with_extension(extension)
    }

    pub fn read_key<T, E: std::fmt::Display>(
        &self,
        key: Key,
        extension: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> miette::Result<T> {
        let file = self.key_file(key, extension);
        let text = fs::read_to_string(&file).map_err(|error| match error.kind() {
            ErrorKind::NotFound if !self.manifests().exists() => {
                miette!(help = "run `warden pin` first", "nothing is pinned in {}", self.0.display())
            }
            _ => miette!("cannot read {}: {error}", file.display()),
        })?;
        parse(text.trim()).map_err(|error| miette!("{} is {error}", file.display()))
    }
}

fn read_secret(file: &Path, help: &str) -> miette::Result<Secret> {
    let text =
        fs::read_to_string(file).map_err(|error| miette!(help = help, "cannot read {}: {error}", file.display()))?;
    let help = "restore it from a copy, or delete it and run `warden pin`";
    ensure!(text.trim().len() >= random::TOKEN_LENGTH, help = help, "{} holds no whole key", file.display());
    Ok(Secret::new(text.trim()))
}

/// Replaces a file whole, with mode 0600, and waits for the disk.
pub fn write(file: &Path, text: &str) -> miette::Result<()> {
    let replace = || -> io::Result<()> {
        let folder = file.parent().ok_or(ErrorKind::InvalidInput)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        File::open(folder)?.sync_all()
    };
    replace().into_diagnostic().wrap_err_with(|| format!("cannot write {}", file.display()))
}
