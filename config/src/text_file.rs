use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use bytesize::ByteSize;

/// The file's text, without a byte-order mark.
pub fn read(path: &Path, limit: ByteSize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit.0 + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit.0 {
        return Err(io::Error::other(format!("it is larger than {limit}")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}
