//! A registry's files. None of them is secret, and none is trusted until its signature is checked.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use serde::{Deserialize, Serialize};

use crate::state_dir;

#[derive(Clone)]
pub struct Folder(PathBuf);

/// The text of all that a gateway needs. Agents bring their own cards.
#[derive(Serialize, Deserialize)]
pub struct Bundle {
    pub list: String,
    /// By server.
    pub manifests: BTreeMap<String, String>,
}

impl Bundle {
    /// In bytes.
    pub const LARGEST: usize = 128 << 20;
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn list_file(&self) -> PathBuf {
        self.0.join("registry.json")
    }

    pub fn manifest_file(&self, server: &str) -> PathBuf {
        self.0.join("manifests").join(format!("{server}.json"))
    }

    pub fn card_file(&self, agent: &str, deployment: &str) -> PathBuf {
        self.0.join("cards").join(format!("{agent}.{deployment}.json"))
    }

    pub fn list(&self) -> miette::Result<String> {
        let help = "name the registry's folder, or make one with `warden registry init`; \
                    a gateway's own copy is fetched by `warden serve`";
        Self::read(&self.list_file())?.ok_or_else(|| miette!(help = help, "{} holds no registry", self.0.display()))
    }

    pub fn manifest(&self, server: &str) -> miette::Result<Option<String>> {
        Self::read(&self.manifest_file(server))
    }

    pub fn servers(&self) -> Vec<String> {
        let files = self.files_in("manifests");
        let names = files.iter().filter_map(|file| file.file_stem()?.to_str());
        names.filter(|name| Self::is_name(name)).map(str::to_owned).collect()
    }

    pub fn card_files(&self) -> Vec<PathBuf> {
        self.files_in("cards")
    }

    /// Those that a [`Bundle`] is made of.
    pub fn published_files(&self) -> Vec<PathBuf> {
        [vec![self.list_file()], self.files_in("manifests")].concat()
    }

    /// A manifest that cannot be read is left out, so that it cannot hold up a revocation.
    pub fn bundle(&self) -> miette::Result<Bundle> {
        let (list, mut manifests) = (self.list()?, BTreeMap::new());
        // Quoting can double a text.
        let mut room = (Bundle::LARGEST / 2).saturating_sub(list.len());
        for server in self.servers() {
            match self.manifest(&server) {
                Ok(Some(text)) if text.len() < room => {
                    room -= text.len();
                    manifests.insert(server, text);
                }
                Ok(Some(_)) => tracing::error!("`{server}` is left out, as a registry's files may take 64 MiB in all"),
                Ok(None) => {}
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(Bundle { list, manifests })
    }

    /// Whether it can be part of a file's name, and be printed as it is.
    pub fn is_name(name: &str) -> bool {
        warden_config::is_plain_name(name) && !name.starts_with('.')
    }

    /// None if there is no such file.
    pub fn read(file: &Path) -> miette::Result<Option<String>> {
        let read = || -> io::Result<String> {
            // Opening a pipe would wait for ever.
            if !fs::metadata(file)?.is_file() {
                return Err(io::Error::other("it is not a plain file"));
            }
            warden_config::read_text_within(file, Bundle::LARGEST as u64)
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some).map_err(|error| miette!("cannot read {}: {error}", file.display())),
        }
    }

    /// Replaces a file whole, for anyone to read.
    pub fn write(file: &Path, text: &str) -> miette::Result<()> {
        ensure!(text.len() < Bundle::LARGEST / 2, "{} would take more than 64 MiB", file.display());
        let unwritable = || format!("cannot write {}", file.display());
        file.parent().map_or(Ok(()), fs::create_dir_all).into_diagnostic().wrap_err_with(unwritable)?;
        state_dir::write(file, text)?;
        fs::set_permissions(file, Permissions::from_mode(0o644)).into_diagnostic().wrap_err_with(unwritable)
    }

    fn files_in(&self, part: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.join(part)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = entries.filter(|file| file.extension().is_some_and(|end| end == "json")).collect();
        files.sort();
        files
    }
}
