use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use bytesize::ByteSize;

const LARGEST_FILE: ByteSize = ByteSize::mib(8);

/// For any file that a person saves and names: a policy, a key, a certificate, a list of calls.
pub fn read_text(path: &Path) -> io::Result<String> {
    read(path, LARGEST_FILE)
}

/// As [`read_text`], with a limit of the caller's, in bytes.
pub fn read_text_within(path: &Path, limit: u64) -> io::Result<String> {
    read(path, ByteSize(limit))
}

/// The file's text, without a byte-order mark. It is UTF-8, or UTF-16 if its mark says so.
pub fn read(path: &Path, limit: ByteSize) -> io::Result<String> {
    read_with_owner(path, limit).map(|(text, _)| text)
}

/// Also gives the user and group that own the very file that was read.
pub fn read_with_owner(path: &Path, limit: ByteSize) -> io::Result<(String, (u32, u32))> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let owner = file.metadata().map(|file| (file.uid(), file.gid()))?;
    file.take(limit.0 + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit.0 {
        return Err(io::Error::other(format!("it is larger than {limit}")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok((text.into_owned(), owner)),
        (_, _, true) => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}
