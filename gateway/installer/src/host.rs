//! The machine as the person who pins sees it: its programs, and the folders that are never granted whole.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Error;

/// Each keeps a `shims` folder, and answers `which NAME`.
const VERSION_MANAGERS: [&str; 5] = ["pyenv", "nodenv", "rbenv", "asdf", "mise"];

pub struct Host<'a> {
    folder: PathBuf,
    /// Tools run as the config's owner, who need not be the one who pins.
    owner: u32,
    pub environment: &'a BTreeMap<String, String>,
}

impl<'a> Host<'a> {
    pub fn new(folder: &Path, environment: &'a BTreeMap<String, String>) -> Result<Self, Error> {
        let owner = fs::metadata(folder).map_err(Error::at(folder))?.uid();
        Ok(Self { folder: real_path(folder)?, owner, environment })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// An absolute path that a variable holds.
    pub fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.environment.get(variable).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Finds a bare name on `PATH`, and any other against the config's folder.
    pub fn locate(&self, command: &Path) -> Result<PathBuf, Error> {
        let found = match command.to_str().filter(|name| !name.contains('/')) {
            Some(name) => self.find(name),
            None => self.behind_shim(self.folder.join(command).components().collect()),
        };
        found.ok_or_else(|| Error::NotFound(command.to_owned()))
    }

    /// The first on `PATH` that the tool's user can reach, or else the first.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let mut found = self.search_path().filter_map(|folder| self.behind_shim(folder.join(name))).peekable();
        let first = found.peek().cloned();
        found.find(|program| self.owner_can_reach(program)).or(first)
    }

    pub fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        self.environment.get("PATH").into_iter().flat_map(env::split_paths).filter(|folder| folder.is_absolute())
    }

    /// Whether a real path is, or holds, a home or a temporary folder.
    pub fn is_shared(&self, path: &Path) -> bool {
        let known = ["/root", "/home", "/tmp", "/var/tmp"].map(PathBuf::from);
        let mut shared = known.into_iter().chain(self.path_in("HOME")).chain(self.path_in("TMPDIR"));
        path.parent() == Some(Path::new("/home"))
            || shared.any(|folder| folder.canonicalize().unwrap_or(folder).starts_with(path))
    }

    pub fn is_too_broad(&self, path: &Path) -> bool {
        self.folder.starts_with(path) || self.is_shared(path)
    }

    /// The program itself, or the one that a version manager's shim would choose in the config's folder.
    fn behind_shim(&self, program: PathBuf) -> Option<PathBuf> {
        if !is_executable(&program) {
            return None;
        }
        let Some((name, manager)) = self.manager_of(&program) else { return Some(program) };
        let answer = Command::new(manager)
            .arg("which")
            .arg(program.file_name()?)
            .envs(self.environment)
            .env("PWD", &self.folder)
            .env(format!("{}_ROOT", name.to_uppercase()), program.parent()?.parent()?)
            .current_dir(&self.folder)
            .output();
        let chosen = PathBuf::from(str::from_utf8(&answer.ok()?.stdout).ok()?.trim_end());
        (chosen.is_absolute() && is_executable(&chosen)).then_some(chosen)
    }

    fn manager_of(&self, program: &Path) -> Option<(&'static str, PathBuf)> {
        let root = program.parent().filter(|folder| folder.ends_with("shims"))?.parent()?;
        VERSION_MANAGERS.into_iter().find_map(|name| {
            let is_its_root = root.ends_with(name) || root.ends_with(format!(".{name}"));
            let folders = [root.join("bin")].into_iter().chain(self.search_path().filter(|_| is_its_root));
            Some((name, folders.map(|folder| folder.join(name)).find(|manager| is_executable(manager))?))
        })
    }

    fn owner_can_reach(&self, program: &Path) -> bool {
        let can_enter = |path: &Path| fs::metadata(path).is_ok_and(|it| it.uid() == self.owner || it.mode() & 1 != 0);
        self.owner == 0 || program.canonicalize().is_ok_and(|real| real.ancestors().all(can_enter))
    }
}

pub fn real_path(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().map_err(Error::at(path))
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// A path as an argument or a variable.
pub fn utf8(path: &Path) -> Result<String, Error> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::NotUtf8(path.to_owned()))
}
