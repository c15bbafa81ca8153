//! Warden's own files. A sandbox keeps a server from them, and nothing but this keeps an agent's own tool from them.

use std::{
    borrow::Cow,
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use warden_model::Stage;
use warden_provenance::{Deeds, Effect, Footprint};

use crate::{Cause, Finding, decision::excerpt};

/// How a shell names the home folder.
const HOME: [&str; 3] = ["~", "$HOME", "${HOME}"];
const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// Each place stands for all that is below it too.
#[derive(Default)]
pub struct GuardedFiles {
    pub secret: HashSet<PathBuf>,
    pub read_only: HashSet<PathBuf>,
    pub home: Option<PathBuf>,
}

impl GuardedFiles {
    pub(crate) fn check(&self, effect: &Effect) -> Result<(), Finding> {
        let Footprint { reads, writes, .. } = &effect.footprint;
        let (is_secret, is_read_only) = (self.among(&self.secret), self.among(&self.read_only));
        let removes_secret = |path: &&PathBuf| {
            let path = self.expanded(path);
            self.secret.iter().any(|place| path.is_absolute() && is_above(&path, place))
        };
        let removed = || writes.iter().filter(|_| effect.deeds.contains(Deeds::DELETE)).find(removes_secret);
        let secret = reads.iter().chain(writes).find(|path| is_secret(path));
        let changed = || writes.iter().find(|path| is_read_only(path));
        let (deed, path, kind) = match (secret, removed(), changed()) {
            (Some(path), ..) => ("open", path, "is among Warden's own keys and records"),
            (_, Some(path), _) => ("remove", path, "holds Warden's own keys and records"),
            (_, _, Some(path)) => ("change", path, "is among Warden's own settings and programs"),
            (None, None, None) => return Ok(()),
        };
        let reason = format!("it may {deed} {:?}, which {kind}", excerpt(&path.to_string_lossy()));
        Err(Finding::new(Stage::Classification, Cause::GuardedFile, reason))
    }

    fn among<'a>(&'a self, places: &'a HashSet<PathBuf>) -> impl Fn(&Path) -> bool + 'a {
        let longest = places.iter().map(|place| place.as_os_str().len()).max().unwrap_or(0);
        let is_inside = move |path: &Path| {
            path.ancestors().any(|part| part.as_os_str().len() <= longest && places.contains(part))
                || path.to_string_lossy().contains(WILDCARDS) && places.iter().any(|place| may_be_inside(path, place))
        };
        move |path| is_inside(path) || matches!(self.expanded(path), Cow::Owned(path) if is_inside(&path))
    }

    /// With the home folder in place of a shell's name for it.
    fn expanded<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        let home = path.ancestors().find(|part| HOME.iter().any(|name| part.ends_with(name)));
        let expanded = home.and_then(|home| Some(self.home.as_ref()?.join(path.strip_prefix(home).ok()?)));
        expanded.map_or(path.into(), Cow::Owned)
    }
}

fn may_be_inside(pattern: &Path, place: &Path) -> bool {
    let mut parts = pattern.iter();
    place.iter().all(|name| parts.next().is_some_and(|part| may_match(part, name)))
}

fn is_above(pattern: &Path, place: &Path) -> bool {
    let mut names = place.iter();
    pattern.iter().all(|part| names.next().is_some_and(|name| may_match(part, name)))
}

/// As a shell would match one name, except that all from the first wildcard to the last matches anything.
fn may_match(pattern: &OsStr, name: &OsStr) -> bool {
    let (pattern, name) = (pattern.to_string_lossy(), name.to_string_lossy());
    let Some((start, rest)) = pattern.split_once(WILDCARDS) else { return pattern == name };
    let end = rest.rsplit(WILDCARDS).next().unwrap_or(rest);
    let is_hidden = name.starts_with('.') && pattern.starts_with(['*', '?', '[']);
    // Only these can stand for more than they spell, so jq's `.[]` does not match `.env`.
    let is_long_enough = pattern.contains(['*', '{']) || name.chars().count() <= pattern.len();
    !is_hidden && is_long_enough && name.strip_prefix(start).is_some_and(|name| name.ends_with(end))
}
