//! Writes what a plan holds. Nothing that exists is lost without consent.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use miette::{IntoDiagnostic, WrapErr, ensure};
use warden_config::import::Plan;

use super::shown;
use crate::{commands::confirm, state_dir};

const SCHEMA_NAME: &str = "warden.schema.json";

pub struct Files<'a> {
    pub plan: &'a Plan,
    pub config_file: &'a Path,
    /// A config that commands use now, and would no longer.
    pub displaced: Option<PathBuf>,
    pub sources: &'a [PathBuf],
}

impl Files<'_> {
    pub fn write(&self, force: bool) -> miette::Result<()> {
        let (schema_file, schema) = (self.config_file.with_file_name(SCHEMA_NAME), warden_config::json_schema());
        let secrets = self.plan.keys.iter().filter(|(file, _)| !file.exists()).chain(&self.plan.secrets);
        // The config is last, so that it never names a file that is not there yet.
        let mut files: Vec<_> = secrets.map(|(file, secret)| (file.as_path(), secret.expose())).collect();
        files.extend([(&*schema_file, &*schema), (self.config_file, &*self.plan.config_text)]);
        files.retain(|(file, text)| !fs::read(file).is_ok_and(|present| present == text.as_bytes()));

        let existing = files.iter().map(|(file, _)| *file).filter(|file| file.symlink_metadata().is_ok());
        self.get_consent(&existing.collect::<Vec<_>>(), force)?;
        let parents = files.iter().filter_map(|(file, _)| file.parent());
        for folder in parents.chain(self.plan.folders.iter().map(PathBuf::as_path)) {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.into_diagnostic().wrap_err_with(|| format!("cannot make {}", shown(folder)))?;
        }
        for (file, text) in files {
            state_dir::write(file, text)?;
            println!("Wrote {}", shown(file));
        }
        Ok(())
    }

    fn get_consent(&self, existing: &[&Path], force: bool) -> miette::Result<()> {
        let sources: Vec<_> = self.sources.iter().filter_map(|source| source.canonicalize().ok()).collect();
        for file in existing {
            ensure!(
                !file.canonicalize().is_ok_and(|file| sources.contains(&file)),
                help = "`--config` names the file to write; name the files to read after `init`",
                "{} is a client's file, which `init` never overwrites",
                shown(file)
            );
        }
        if force || (existing.is_empty() && self.displaced.is_none()) {
            return Ok(());
        }
        existing.iter().for_each(|file| eprintln!("{} exists, and would be overwritten.", shown(file)));
        if let Some(file) = &self.displaced {
            eprintln!("{} exists, and {} would be used in its place.", shown(file), shown(self.config_file));
        }
        ensure!(confirm("Go on?", "--force")?, "nothing was written");
        Ok(())
    }
}
