//! These tests use the real model on both engines. They fetch it into the user's cache, and need pip and uv.
#![cfg(test)]

mod classifying;
mod embedding;
mod fetching;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    thread,
};

use tempfile::TempDir;
use warden_embedder::{Assets, Error, Fetched};

const MODEL: &str = "model_quantized.onnx";
const TOKENIZER: &str = "tokenizer.json";
const LIBRARY: &str = "libonnxruntime.so.1.32.0";
const CHILD: &str = "WARDEN_TEST_CHILD";

static CACHE: LazyLock<Assets> = LazyLock::new(|| {
    let assets = Assets::in_cache().unwrap();
    assert_eq!(fetch(&assets).unwrap().runtime_note, None);
    assets
});

fn fetch(assets: &Assets) -> Result<Fetched, Error> {
    tokio::runtime::Runtime::new().unwrap().block_on(assets.fetch())
}

/// A cache of its own, whose `warden` folder holds copies of these files.
fn cache_with(files: &[&str]) -> (TempDir, PathBuf) {
    let cache = TempDir::new().unwrap();
    let folder = cache.path().join("warden");
    fs::create_dir(&folder).unwrap();
    for file in files {
        fs::copy(CACHE.folder().join(file), folder.join(file)).unwrap();
    }
    (cache, folder)
}

fn flip_a_bit(path: &Path) {
    let mut content = fs::read(path).unwrap();
    content[100_000] ^= 1;
    fs::write(path, content).unwrap();
}

/// A process cannot safely change its environment. So the calling test runs again in a child that `prepare` sets up,
/// and `check` runs there. What `prepare` returns lives until the child ends.
fn in_child<T>(prepare: impl FnOnce(&mut Command) -> T, check: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return check();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env(CHILD, "1").env_remove("ORT_DISABLE_TELEMETRY");
    let _kept = prepare(&mut child);
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}{}", output.stderr.escape_ascii());
}
