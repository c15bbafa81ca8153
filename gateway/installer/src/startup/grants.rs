use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::host::Host;

/// Real paths to read and to execute. One that does not exist, or is too broad, is left out.
#[derive(Clone)]
pub struct Grants<'a> {
    host: &'a Host<'a>,
    read: BTreeSet<PathBuf>,
    exec: BTreeSet<PathBuf>,
}

impl<'a> Grants<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        Self { host, read: BTreeSet::new(), exec: BTreeSet::new() }
    }

    pub fn read(&mut self, path: impl AsRef<Path>) {
        self.read.extend(self.admit(path.as_ref()));
    }

    pub fn exec(&mut self, path: impl AsRef<Path>) {
        self.exec.extend(self.admit(path.as_ref()));
    }

    /// What to read and what to execute, without the paths that another covers.
    pub fn into_lists(self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let within = |path: &Path, set: &BTreeSet<PathBuf>| path.ancestors().skip(1).any(|above| set.contains(above));
        let read = self.read.difference(&self.exec).filter(|it| !within(it, &self.read) && !within(it, &self.exec));
        let exec = self.exec.iter().filter(|path| !within(path, &self.exec));
        (read.cloned().collect(), exec.cloned().collect())
    }

    fn admit(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok().filter(|real| path.is_absolute() && !self.host.is_too_broad(real))
    }
}
