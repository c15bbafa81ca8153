//! The file or folder that an argument names. Links are the executor's business, as it alone can follow them safely.

use std::path::{Path, PathBuf};

use warden_model::{Access, Allowlist, LONGEST_PATH, Piece, Template, tidy};

use super::Fault;

pub(super) const LEAVES_ITS_FOLDER: &str = "leaves the folder that this tool works in";

/// An absolute path with no `.` or `..`.
pub(super) fn named(text: &str, access: Access, base: &Path, sandbox: &Allowlist) -> Result<PathBuf, Fault> {
    let unclear = |problem| Err(Fault::Unclear(text.to_owned(), problem));
    if text.len() >= LONGEST_PATH || text.contains('\0') {
        return unclear("is not a path");
    }
    if text == "~" || text.starts_with("~/") {
        return unclear("starts at a home folder, and the server's is not yours; give the full path");
    }
    if access == Access::Execute && !text.contains('/') {
        let programs = sandbox.exec.iter().chain(&sandbox.ceiling.exec);
        return match programs.into_iter().find(|program| program.file_name().is_some_and(|name| name == text)) {
            Some(program) => Ok(program.clone()),
            None => unclear("is not a program that its sandbox lists by name; give the full path"),
        };
    }
    Ok(tidy(&base.join(text)))
}

/// Values that are harmless apart can spell `..` together, so the whole is held to the folder that its template names.
pub(super) fn check_inside(path: &Path, template: &Template, base: &Path) -> Result<(), Fault> {
    let [Piece::Text(start), _, ..] = template.pieces.as_slice() else { return Ok(()) };
    match start.rfind('/') {
        Some(last) if !path.starts_with(tidy(&base.join(&start[..=last]))) => {
            Err(Fault::Unclear(path.display().to_string(), LEAVES_ITS_FOLDER))
        }
        _ => Ok(()),
    }
}

/// What to grant for `path` once it has climbed. None if the server has that anyway.
pub(super) fn needed(
    path: PathBuf,
    access: Access,
    climb: usize,
    sandbox: &Allowlist,
) -> Result<Option<PathBuf>, Fault> {
    let is_open = |path: &Path| covers(sandbox.files(), path, access);
    let is_allowed = |path: &&Path| is_open(path) || covers(sandbox.ceiling.files(), path, access);
    let highest = path.ancestors().take(climb.saturating_add(1)).take_while(is_allowed).last();
    match highest {
        Some(highest) => Ok((!is_open(highest)).then(|| highest.to_owned())),
        None => Err(Fault::Path(path.ancestors().nth(climb).unwrap_or(&path).to_owned(), access)),
    }
}

fn covers<'a>(mut grants: impl Iterator<Item = (&'a Path, Access)>, path: &Path, wanted: Access) -> bool {
    grants.any(|(granted, access)| access.includes(wanted) && path.starts_with(granted))
}
