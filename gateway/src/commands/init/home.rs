//! Where a project's config and secrets are kept when they cannot be in the project.

use std::{
    env,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, WrapErr, miette};
use warden_model::Digest;

pub const CONFIG_NAME: &str = "warden.yaml";

/// The config for a command that names none.
///
/// One that is kept outside the project wins. It is there because a tool can write the project, and so could plant a
/// `warden.yaml` in it, or in any folder below.
pub fn default_config() -> miette::Result<PathBuf> {
    let local = PathBuf::from(CONFIG_NAME);
    let Some(kept) = kept_config(&current_folder()?) else { return Ok(local) };
    if local.exists() {
        tracing::warn!(
            "./{CONFIG_NAME} is ignored, as a tool may have written it; using {kept:?}. Choose with `--config FILE`"
        );
    }
    Ok(kept)
}

/// The config that is kept for `folder`, or for the nearest folder above it that has one.
pub fn kept_config(folder: &Path) -> Option<PathBuf> {
    let homes = folder.ancestors().filter_map(|project| of(&project.join(CONFIG_NAME)).ok());
    homes.map(|home| home.join(CONFIG_NAME)).find(|file| file.symlink_metadata().is_ok())
}

/// The private folder that stands for the config at this absolute path, whether or not the file is there.
pub fn of(config_file: &Path) -> miette::Result<PathBuf> {
    let project = config_file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let label: String = project.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(32).collect();
    let digest = Digest::of(config_file.as_os_str().as_encoded_bytes()).to_string();
    Ok(base()?.join(format!("{label}.{}", &digest[..16]).trim_start_matches('.')))
}

/// It holds every project's private folder.
pub fn base() -> miette::Result<PathBuf> {
    let base = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Ok(base.map_or_else(|| user().map(|home| home.join(".config")), Ok)?.join("warden"))
}

pub fn user() -> miette::Result<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| miette!("set HOME to your home folder"))
}

pub fn current_folder() -> miette::Result<PathBuf> {
    env::current_dir().into_diagnostic().wrap_err("cannot tell the current folder")
}
