//! An installed tree as a whole. Links are never followed.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;
use warden_model::Digest;

use crate::Error;

/// Covers every name, type, mode, content and link target, but not owners or times.
pub fn digest(root: &Path) -> Result<Digest, Error> {
    let mut tree = Sha256::new();
    let mut buffer = vec![0; 64 * 1024];
    for entry in entries(root) {
        let (path, metadata) = entry?;
        let content = if metadata.is_file() {
            file_digest(&path, &mut buffer).map_err(Error::at(&path))?
        } else if metadata.is_symlink() {
            Digest::of(fs::read_link(&path).map_err(Error::at(&path))?.as_os_str().as_bytes())
        } else if metadata.is_dir() {
            Digest::default()
        } else {
            return Err(Error::SpecialFile(path));
        };
        // A name holds no NUL and the rest is of fixed size, so no two trees give the same bytes.
        tree.update(path.strip_prefix(root).unwrap_or(&path).as_os_str().as_bytes());
        tree.update([0]);
        tree.update(metadata.mode().to_be_bytes());
        tree.update(content.0);
    }
    Ok(Digest(tree.finalize().into()))
}

/// Lets everyone read the tree and only its owner write it, whatever the umask was. Clears set-id bits.
pub fn publish(root: &Path) -> Result<(), Error> {
    for entry in entries(root) {
        let (path, metadata) = entry?;
        let mode = if metadata.is_dir() || metadata.mode() & 0o111 != 0 { 0o755 } else { 0o644 };
        if !metadata.is_symlink() {
            fs::set_permissions(&path, Permissions::from_mode(mode)).map_err(Error::at(&path))?;
        }
    }
    Ok(())
}

fn entries(root: &Path) -> impl Iterator<Item = Result<(PathBuf, Metadata), Error>> {
    WalkDir::new(root).follow_root_links(false).sort_by_file_name().into_iter().map(move |entry| {
        entry
            .and_then(|entry| entry.metadata().map(|metadata| (entry.into_path(), metadata)))
            .map_err(|error| Error::at(root)(error.into()))
    })
}

fn file_digest(path: &Path, buffer: &mut [u8]) -> io::Result<Digest> {
    let (mut file, mut hash) = (File::open(path)?, Sha256::new());
    loop {
        match file.read(buffer)? {
            0 => return Ok(Digest(hash.finalize().into())),
            length => hash.update(&buffer[..length]),
        }
    }
}
