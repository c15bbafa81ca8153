//! Puts `warden hook` in a client's settings.

use std::{
    env,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, chown},
    path::{self, Path, PathBuf},
};

use miette::{IntoDiagnostic, WrapErr, miette};
use warden_config::{
    Reporter,
    import::{
        Relocations,
        hooks::{HookClient, Purpose, Target},
    },
};
use warden_model::Digest;

use super::event::BYTE_ORDER_MARK;
use crate::{
    commands::{
        environment,
        init::{home, shown},
    },
    state_dir,
};

pub struct Installation {
    target: Target,
    is_for_tools: bool,
    /// With links followed, so that one into a repository of dotfiles stays a link.
    pub file: PathBuf,
    /// None if the file has the hook already.
    pub text: Option<String>,
}

impl Installation {
    pub fn prepare(
        target: Target,
        purpose: Purpose<'_>,
        config_file: &Path,
        agent: Option<&str>,
        ca_file: Option<&Path>,
    ) -> miette::Result<Self> {
        let reporter = match purpose {
            Purpose::Prompts => Reporter::load(config_file, &environment, agent)?,
            Purpose::Tools { group, .. } => Reporter::of_tools(config_file, &environment, agent, group)?,
        };
        let ca_file = ca_file.map(path::absolute).transpose().into_diagnostic()?;
        let command =
            (target.client.command(purpose, &env::current_exe().into_diagnostic()?, &reporter, ca_file.as_deref()))
                .ok_or_else(|| miette!("a client's settings can only name paths that are UTF-8"))?;
        let mut file = match target.is_user_wide {
            true => Relocations::in_environment(&environment).user_file(&home::user()?, target.file()),
            false => home::current_folder()?.join(target.file()),
        };
        if file.symlink_metadata().is_ok() {
            file = file.canonicalize().into_diagnostic().wrap_err_with(|| format!("cannot follow {}", shown(&file)))?;
        }
        let is_for_tools = purpose != Purpose::Prompts;
        Ok(Self { target, is_for_tools, text: target.client.added_to(&file, purpose, &command)?, file })
    }

    pub fn carry_out(&self) -> miette::Result<()> {
        let (file, kind) = (shown(&self.file), if self.is_for_tools { "tool" } else { "prompt" });
        let Some(text) = &self.text else {
            println!("The {kind} hook is already in {file}");
            return Ok(());
        };
        let failed = || format!("cannot add the hook to {file}");
        if self.file.exists() {
            self.replace(text).wrap_err_with(failed)?;
        } else {
            self.file.parent().map(fs::create_dir_all).transpose().into_diagnostic().wrap_err_with(failed)?;
            state_dir::write(&self.file, text)?;
        }
        println!("Added the {kind} hook to {file}");
        if self.is_for_tools {
            println!("From now on, Claude Code can use its tools only while `warden serve` runs.");
        }
        if !self.target.is_user_wide {
            println!("It names paths on this machine, so do not commit it.");
        }
        if self.target.client == HookClient::Codex {
            println!("Codex skips a hook until you trust it: start Codex, and type /hooks.");
        }
        Ok(())
    }

    fn replace(&self, text: &str) -> miette::Result<()> {
        let (old, metadata) = (fs::read(&self.file).into_diagnostic()?, self.file.metadata().into_diagnostic()?);
        // Settings can hold secrets, so the copy stays out of the project.
        let folder = home::base()?.join("backups");
        let backup = folder.join(format!("{}.{}.json", self.target.client.word(), &Digest::of(&old).to_string()[..16]));
        let copy = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            fs::write(&backup, &old)
        };
        copy().into_diagnostic().wrap_err_with(|| format!("cannot write {}", shown(&backup)))?;
        println!("Kept a copy of {} as {}", shown(&self.file), shown(&backup));
        let mark = if old.starts_with(BYTE_ORDER_MARK.as_bytes()) { BYTE_ORDER_MARK } else { "" };
        state_dir::write(&self.file, &format!("{mark}{text}"))?;
        let _only_root_may = chown(&self.file, Some(metadata.uid()), Some(metadata.gid()));
        fs::set_permissions(&self.file, metadata.permissions()).into_diagnostic()
    }
}
