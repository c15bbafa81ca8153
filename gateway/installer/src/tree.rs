//! An installed tree as a whole. Links are never followed.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata, Permissions},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;
use warden_model::Digest;

use crate::Error;

/// Some file systems keep times to the second, so a second change within this long of the first might not show.
const SETTLING: Duration = Duration::from_secs(2);

/// Trees that were found whole, each with the digest that it had and its stamp at that time.
static WHOLE: Mutex<BTreeMap<PathBuf, (Digest, Digest)>> = Mutex::new(BTreeMap::new());

/// Whether the tree has this digest. Its files are read again only if the kernel's record of any has changed.
pub fn is_whole(root: &Path, pinned: Digest) -> Result<bool, Error> {
    let whole = || WHOLE.lock().unwrap_or_else(PoisonError::into_inner);
    let seen = stamp(root)?.map(|stamp| (pinned, stamp));
    if seen.is_some() && whole().get(root) == seen.as_ref() {
        return Ok(true);
    }
    let is_whole = digest(root)? == pinned;
    if let Some(seen) = seen.filter(|_| is_whole) {
        whole().insert(root.to_owned(), seen);
    }
    Ok(is_whole)
}

/// Covers each entry's inode and time of change, which no call can set. Adding or renaming one changes its folder's.
/// None if a change is too recent to rely on.
fn stamp(root: &Path) -> Result<Option<Digest>, Error> {
    let settled = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(SETTLING).as_secs();
    let mut stamp = Sha256::new();
    for entry in entries(root) {
        let (_, metadata) = entry?;
        let (seconds, nanoseconds) = (metadata.ctime().cast_unsigned(), metadata.ctime_nsec().cast_unsigned());
        if seconds >= settled {
            return Ok(None);
        }
        for number in [metadata.dev(), metadata.ino(), metadata.size(), seconds, nanoseconds] {
            stamp.update(number.to_be_bytes());
        }
    }
    Ok(Some(Digest(stamp.finalize().into())))
}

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

#[test]
fn a_tree_that_was_found_whole_is_still_watched() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (root, file) = (folder.path(), folder.path().join("index.js"));
    fs::write(&file, "honest")?;
    let (pinned, modified) = (digest(root)?, file.metadata()?.modified()?);
    std::thread::sleep(SETTLING + Duration::from_secs(1));
    assert!(is_whole(root, pinned)? && WHOLE.lock()?.contains_key(root));
    assert!(!is_whole(root, Digest::default())?);

    fs::write(&file, "edited")?;
    File::open(&file)?.set_modified(modified)?;
    assert!(!is_whole(root, pinned)?);
    std::thread::sleep(SETTLING + Duration::from_secs(1));
    assert!(!is_whole(root, pinned)?);
    Ok(())
}

/// Manifests hold these digests, so a change would stop every pinned server.
#[test]
fn a_tree_has_the_digest_of_format_1() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (root, file) = (folder.path(), folder.path().join("index.js"));
    fs::write(&file, "honest")?;
    std::os::unix::fs::symlink("index.js", root.join("main"))?;
    fs::set_permissions(root, Permissions::from_mode(0o755))?;
    fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    assert_eq!(digest(root)?.to_string(), "062bb97e57146e5698824443de597b6c302cc35a3a2471830aaa2b0cb804d66b");
    Ok(())
}
