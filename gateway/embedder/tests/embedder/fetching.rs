use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    process::Command,
    thread,
};

use tempfile::TempDir;
use warden_embedder::{Assets, Embedder, Error};

use crate::{LIBRARY, MODEL, TOKENIZER, cache_with, fetch, flip_a_bit, in_child};

fn use_cache_with(files: &[&str], child: &mut Command) -> TempDir {
    let (cache, _) = cache_with(files);
    child.env("XDG_CACHE_HOME", cache.path());
    cache
}

fn names_in(assets: &Assets) -> Vec<String> {
    let entries = fs::read_dir(assets.folder()).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn simultaneous_fetches_repair_a_cache() {
    in_child(
        |child| use_cache_with(&[TOKENIZER, LIBRARY], child),
        || {
            let assets = Assets::in_cache().unwrap();
            flip_a_bit(&assets.folder().join(TOKENIZER));
            flip_a_bit(&assets.folder().join(LIBRARY));
            assert!(!assets.present());
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| assert_eq!(fetch(&assets).unwrap().runtime_note, None));
                }
            });
            assert_eq!(names_in(&assets), [LIBRARY, MODEL, TOKENIZER]);
            assert_eq!(fetch(&Assets::in_folder(assets.folder().into())).unwrap().runtime_note, None);
        },
    );
}

#[test]
fn uv_and_pip_can_each_fetch_the_runtime() {
    for installer in ["uv", "pip3"] {
        in_child(
            |child| {
                let cache = use_cache_with(&[MODEL, TOKENIZER], child);
                let path = env::var("PATH").unwrap();
                for other in ["uv", "pip3", "pip"].into_iter().filter(|&other| other != installer) {
                    symlink("/bin/false", cache.path().join(other)).unwrap();
                }
                // uv needs an interpreter, but must not be rescued by its pip.
                fs::write(cache.path().join("pip.py"), "raise SystemExit(1)").unwrap();
                if installer == "uv" {
                    child.env("PYTHONPATH", cache.path());
                }
                child.env("PATH", format!("{}:{path}", cache.path().display()));
                cache
            },
            || assert_eq!(fetch(&Assets::in_cache().unwrap()).unwrap().runtime_note, None),
        );
    }
}

#[test]
fn without_pip_or_uv_the_slower_engine_runs() {
    in_child(
        |child| use_cache_with(&[MODEL, TOKENIZER, LIBRARY], child.env("PATH", "/nonexistent")),
        || {
            let assets = Assets::in_cache().unwrap();
            assert_eq!(fetch(&assets).unwrap().runtime_note, None);
            flip_a_bit(&assets.folder().join(LIBRARY));
            assert!(fetch(&assets).unwrap().runtime_note.unwrap().contains("neither is installed"));
            assert!(Embedder::load(&assets).unwrap().engine().starts_with("rten"));
        },
    );
}

#[test]
fn a_mirror_that_sends_something_else_leaves_nothing_behind() {
    in_child(
        |child| {
            let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
            child.env("HF_ENDPOINT", format!("http://{}/", mirror.local_addr().unwrap())).env("NO_PROXY", "127.0.0.1");
            thread::spawn(move || {
                let (mut stream, _) = mirror.accept()?;
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                // It promises more than it sends: a client that read to the end would report that instead.
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 999999999\r\n\r\n")?;
                io::copy(&mut io::repeat(0).take(50_000_000), &mut stream)
            });
            use_cache_with(&[], child)
        },
        || {
            let assets = Assets::in_cache().unwrap();
            assert!(matches!(fetch(&assets), Err(Error::WrongDownload(MODEL))));
            assert!(names_in(&assets).is_empty());
        },
    );
}

#[test]
fn an_operators_folder_is_only_checked() {
    let (_cache, folder) = cache_with(&[MODEL, TOKENIZER]);
    let assets = Assets::in_folder(folder.clone());
    assert!(assets.present());
    assert!(fetch(&assets).unwrap().runtime_note.unwrap().contains(LIBRARY));

    flip_a_bit(&folder.join(TOKENIZER));
    assert!(matches!(fetch(&assets), Err(Error::Altered(_))));
    fs::remove_file(folder.join(MODEL)).unwrap();
    assert!(matches!(fetch(&assets), Err(Error::Missing(_))));
    assert_eq!(names_in(&assets), [TOKENIZER]);
}
