//! A tree while it is being installed. Each install gets a new folder, so none changes what an earlier pin uses.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use warden_model::{Allowlist, Digest, Installation, Network, Package};

use crate::{
    Error, Run, Step,
    host::{Host, file_name, real_path, utf8},
    settings::Settings,
    startup::Startup,
    tree, verify,
};

/// Install scripts and source packages use the shell, git and compilers.
const SYSTEM_PROGRAMS: [&str; 5] = ["/bin", "/usr/bin", "/usr/libexec", "/usr/local/bin", "/usr/local/libexec"];
const SYSTEM_HEADERS: [&str; 2] = ["/usr/include", "/usr/local/include"];

/// Its folders are removed if it is dropped unfinished.
pub struct Site<'a> {
    pub host: &'a Host<'a>,
    tree: TempDir,
    /// The steps' home, temporary folder and cache.
    scratch: TempDir,
    run: Run<'a>,
}

pub struct Installed {
    pub name: String,
    pub version: String,
    pub entry_point: PathBuf,
    /// The folder of the tree's programs, for the server's `PATH`.
    pub bin: PathBuf,
}

/// How the name of every tree that is installed for a request begins.
pub fn prefix(command: &str, manager_args: &[String]) -> String {
    format!("{:.16}-", Digest::of(format!("{command}\0{}", manager_args.join("\0"))).to_string())
}

pub fn can_keep(previous: &Installation, store: &Path, prefix: &str) -> bool {
    let Some(Package { tree, .. }) = &previous.package else { return false };
    tree.parent() == store.canonicalize().ok().as_deref()
        && file_name(tree).starts_with(prefix)
        && previous.read.iter().chain(&previous.exec).chain([&previous.program]).all(|path| path.exists())
        && verify(previous).is_ok()
}

impl<'a> Site<'a> {
    pub fn create(host: &'a Host<'a>, store: &Path, prefix: &str, run: Run<'a>) -> Result<Self, Error> {
        if !store.exists() {
            fs::create_dir_all(store).map_err(Error::at(store))?;
            fs::set_permissions(store, Permissions::from_mode(0o755)).map_err(Error::at(store))?;
        }
        let store = real_path(store)?;
        let folder = |prefix| {
            let private = Permissions::from_mode(0o700);
            tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(&store).map_err(Error::at(&store))
        };
        Ok(Self { host, tree: folder(prefix)?, scratch: folder(".scratch-")?, run })
    }

    pub fn tree(&self) -> &Path {
        self.tree.path()
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn run(
        &self,
        manager: &'static str,
        mut startup: Startup<'_>,
        args: &[&str],
        settings: &Settings,
    ) -> Result<(), Error> {
        let own = [self.tree(), self.scratch()];
        SYSTEM_PROGRAMS.iter().map(Path::new).chain(own).for_each(|path| startup.grants.exec(path));
        SYSTEM_HEADERS.iter().for_each(|path| startup.grants.read(path));
        settings.files.iter().for_each(|path| startup.grants.read(path));

        let Installation { program, leading_args, mut env, read, exec, .. } = startup.into_installation();
        let scratch = utf8(self.scratch())?;
        env.extend(settings.env.clone());
        env.extend(["HOME", "TMPDIR"].map(|name| (name.into(), scratch.clone())));
        let step = Step {
            program,
            args: leading_args.into_iter().chain(args.iter().map(|&arg| arg.into())).collect(),
            env,
            cwd: self.tree().into(),
            allowlist: Allowlist {
                read,
                write: own.map(PathBuf::from).into(),
                exec,
                network: Network::Any,
                ..Allowlist::default()
            },
        };
        match (self.run)(step) {
            Ok(output) if output.success => Ok(()),
            Ok(output) => Err(Error::step(manager, &format!("{}\n{}", output.stdout, output.stderr))),
            Err(reason) => Err(Error::step(manager, &reason)),
        }
    }

    pub fn finish(self, installed: Installed) -> Result<Installation, Error> {
        tree::publish(self.tree())?;
        let tree_digest = tree::digest(self.tree())?;
        let entry_point = real_path(&installed.entry_point)?;
        if !entry_point.starts_with(self.tree()) {
            return Err(Error::EntryPointEscapes(installed.entry_point));
        }
        let mut startup = Startup::of(self.host, &entry_point, &[])?;
        startup.grants.exec(self.tree());
        startup.add_to_path(&installed.bin)?;
        let package = Package { name: installed.name, version: installed.version, tree: self.tree.keep(), tree_digest };
        Ok(Installation { package: Some(package), ..startup.into_installation() })
    }
}
