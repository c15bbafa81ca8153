//! The files that the embedder trusts, by hash.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use sha2::{Digest as _, Sha256};
use warden_model::Digest;

use crate::Error;

pub const MODEL_NAME: &str = "all-MiniLM-L6-v2-int8";
pub const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9";

pub const MODEL: Pinned = Pinned {
    origin: "onnx/model_quantized.onnx",
    bytes: 22_972_370,
    sha256: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
};

pub const TOKENIZER: Pinned = Pinned {
    origin: "tokenizer.json",
    bytes: 711_661,
    sha256: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
};

/// As receipts record it.
pub const RUNTIME_NAME: &str = "onnxruntime 1.32.0";
pub const RUNTIME_REQUIREMENT: &str = "onnxruntime==1.32.0";
/// The library does not use Python, so one wheel serves whichever version the machine has.
pub const WHEEL_PYTHON: &str = "3.12";
const LIBRARY: &str = "onnxruntime/capi/libonnxruntime.so.1.32.0";

/// Microsoft's wheel for this platform, if there is one.
pub const WHEEL: Option<Wheel> = if cfg!(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")) {
    Some(Wheel {
        sha256: "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8",
        library: Pinned {
            origin: LIBRARY,
            bytes: 34_824_680,
            sha256: "6c1585d1bbf45b0712ea4a21b705c5fcb4ba04ff2e30f1fbf81a49faf658638f",
        },
    })
} else if cfg!(all(target_os = "linux", target_env = "gnu", target_arch = "aarch64")) {
    Some(Wheel {
        sha256: "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054",
        library: Pinned {
            origin: LIBRARY,
            bytes: 27_165_936,
            sha256: "49852228a93995158b2a813d4df487d47a1b76b0eaa894507ef49e91b6d7954a",
        },
    })
} else {
    None
};

#[derive(Clone, Copy)]
pub struct Wheel {
    pub sha256: &'static str,
    pub library: Pinned,
}

#[derive(Clone, Copy)]
pub struct Pinned {
    /// Its path in the model's repository, or in the wheel.
    pub origin: &'static str,
    pub bytes: u64,
    sha256: &'static str,
}

impl Pinned {
    pub fn name(self) -> &'static str {
        self.origin.rsplit_once('/').map_or(self.origin, |(_, name)| name)
    }

    pub fn matches(self, content: &[u8]) -> bool {
        Digest::of(content).to_string() == self.sha256
    }

    /// Returns the very bytes that were checked.
    pub fn read(self, folder: &Path) -> Result<Vec<u8>, Error> {
        let mut content = Vec::with_capacity(self.bytes as usize + 1);
        self.scan(folder, |piece| content.extend_from_slice(piece))?;
        Ok(content)
    }

    /// As [`Self::read`], without holding the file in memory.
    pub fn check(self, folder: &Path) -> Result<(), Error> {
        self.scan(folder, |_| {})
    }

    fn scan(self, folder: &Path, mut each: impl FnMut(&[u8])) -> Result<(), Error> {
        let path = folder.join(self.name());
        let digest = File::open(&path).and_then(|file| {
            let (mut file, mut hash) = (BufReader::with_capacity(1 << 16, file.take(self.bytes + 1)), Sha256::new());
            while let piece @ [_, ..] = file.fill_buf()? {
                hash.update(piece);
                each(piece);
                let length = piece.len();
                file.consume(length);
            }
            Ok(Digest(hash.finalize().into()))
        });
        match digest {
            Ok(digest) if digest.to_string() == self.sha256 => Ok(()),
            Ok(_) => Err(Error::Altered(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing(path)),
            Err(source) => Err(Error::File { path, source }),
        }
    }
}
