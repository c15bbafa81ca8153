//! Turns the many paths that were touched into the few that are worth listing.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
};

use warden_enforcer::{Launch, Perimeter};
use warden_model::Access;

use super::yaml;

/// This many entries of one folder stand for the folder.
const SIBLINGS: usize = 4;
/// A program that uses part of one of these will use other parts next time.
const WHOLES: [&str; 4] = [".git", "node_modules", "site-packages", "dist-packages"];
/// Too much lives in these for a server to be given one unasked. The relative ones are in the operator's home.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "/", "/bin", "/etc", "/home", "/mnt", "/opt", "/root", "/run", "/tmp", "/usr", "/usr/bin", "/usr/local",
    "/usr/local/bin", "/usr/sbin", "/var", "/var/lib", "/var/log", "/var/tmp",
    "", ".cache", ".config", ".local", ".local/share", ".local/state",
];
const ACCESSES: [Access; 3] = [Access::Read, Access::Write, Access::Execute];

#[derive(Clone, Default)]
pub struct Paths([BTreeSet<PathBuf>; ACCESSES.len()]);

pub struct Folders {
    perimeter: Perimeter,
    shared: Vec<PathBuf>,
    /// Those on the server's command line, which are the operator's own idea of its workspace.
    named: Vec<PathBuf>,
}

impl Paths {
    pub fn add(&mut self, path: PathBuf, access: Access) {
        self.0[access as usize].insert(path);
    }

    pub fn with(&self, access: Access) -> &BTreeSet<PathBuf> {
        &self.0[access as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, Access)> {
        ACCESSES.into_iter().flat_map(|access| self.with(access).iter().map(move |path| (path.as_path(), access)))
    }

    pub fn covers(&self, path: &Path, wanted: Access) -> bool {
        path.ancestors().any(|folder| self.lists(folder, wanted, None))
    }

    /// Without the entries that another covers.
    pub fn outermost(&self) -> Self {
        let is_needed = |(path, access): &(&Path, Access)| {
            !self.lists(path, *access, Some(*access))
                && !path.parent().is_some_and(|folder| self.covers(folder, *access))
        };
        self.iter().filter(is_needed).collect()
    }

    fn lists(&self, path: &Path, wanted: Access, but: Option<Access>) -> bool {
        ACCESSES
            .into_iter()
            .any(|access| Some(access) != but && access.includes(wanted) && self.with(access).contains(path))
    }
}

impl<'a> FromIterator<(&'a Path, Access)> for Paths {
    fn from_iter<T: IntoIterator<Item = (&'a Path, Access)>>(entries: T) -> Self {
        let mut paths = Self::default();
        entries.into_iter().for_each(|(path, access)| paths.add(path.to_owned(), access));
        paths
    }
}

impl Folders {
    pub fn new(launch: &Launch, perimeter: Perimeter) -> Self {
        let home = env::home_dir().unwrap_or_else(|| "/".into());
        let named = launch.args.iter().filter_map(|argument| fs::canonicalize(launch.cwd.join(argument)).ok());
        let shared = SHARED.iter().map(|folder| home.join(folder)).collect();
        Self { perimeter, shared, named: named.filter(|path| path.is_dir()).collect() }
    }

    /// Why a path cannot be proposed.
    pub fn objection(&self, path: &Path, access: Access) -> Option<&'static str> {
        if self.perimeter.forbids(path, access) {
            Some("no sandbox may have it, as Warden's own files are there")
        } else if self.shared.iter().any(|shared| shared == path) {
            Some("too much else is there; point the server at a folder of its own")
        } else if !path.to_str().is_some_and(yaml::is_plain) {
            Some("its name cannot be written safely")
        } else {
            None
        }
    }

    /// The folder that other calls like this one will want.
    pub fn ceiling_for(&self, path: &Path, access: Access) -> PathBuf {
        let named = self.named.iter().map(PathBuf::as_path).filter(|folder| path.starts_with(folder));
        let mut wider = named.chain(path.parent().filter(|_| !path.is_dir()));
        wider.find(|folder| access != Access::Execute && self.allows(folder, access)).unwrap_or(path).to_owned()
    }

    /// Programs stay as they are, each by name.
    pub fn collapse(&self, paths: &Paths) -> Paths {
        let mut collapsed = paths.clone();
        for access in [Access::Read, Access::Write] {
            let mut entries: BTreeMap<&Path, usize> = BTreeMap::new();
            for path in paths.with(access) {
                let is_whole = |folder: &&Path| WHOLES.iter().any(|name| folder.ends_with(name));
                if let Some(whole) = path.ancestors().filter(is_whole).last().filter(|whole| self.allows(whole, access))
                {
                    collapsed.add(whole.to_owned(), access);
                } else if let Some(folder) = path.parent() {
                    *entries.entry(folder).or_default() += 1;
                }
            }
            // The deepest come last, and a folder that is taken counts towards its own.
            while let Some((folder, count)) = entries.pop_last() {
                if count >= SIBLINGS && self.allows(folder, access) {
                    collapsed.add(folder.to_owned(), access);
                    folder.parent().into_iter().for_each(|outer| *entries.entry(outer).or_default() += 1);
                }
            }
        }
        collapsed.outermost()
    }

    fn allows(&self, path: &Path, access: Access) -> bool {
        self.objection(path, access).is_none()
    }
}
