//! Paths by their spelling.

use std::path::{Component, Path, PathBuf};

/// In bytes. The kernel counts the NUL that ends one.
pub const LONGEST_PATH: usize = 4096;

/// Takes out `.` and `..` without following links, as most servers do before they open a path.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() || tidy.has_root() => drop(tidy.pop()),
            _ => tidy.push(part),
        }
        tidy
    })
}
