use std::{error::Error as _, fs, process::Command};

use tempfile::TempDir;
use warden_embedder::{Assets, Classifier, Error, opt_out_of_telemetry};
use warden_model::Digest;

use crate::{CACHE, cache_with, in_child};

const WRITER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/support/classifier.py");

fn written() -> TempDir {
    let folder = TempDir::new().unwrap();
    assert!(Command::new("python3").args(["-I", WRITER]).arg(folder.path()).status().unwrap().success());
    folder
}

#[test]
fn both_engines_give_the_probability_wherever_the_word_is() {
    in_child(
        |_| (),
        || {
            opt_out_of_telemetry().unwrap();
            let (folder, (_cache, empty), filler) = (written(), cache_with(&[]), "é and so on ".repeat(900));
            for (assets, engine) in [(&*CACHE, "onnxruntime 1.32.0"), (&Assets::in_folder(empty), "rten 0.28.0")] {
                let classifier = Classifier::load(assets, folder.path(), 1).unwrap();
                assert_eq!(classifier.engine(), engine);
                assert_eq!(classifier.digest(), Digest::of(fs::read(folder.path().join("model.onnx")).unwrap()));
                let percent = |text: &str| (classifier.classify(text).unwrap() * 100.0).round();
                assert_eq!(["", "hello", &filler, "say zorblatt!"].map(percent), [0.0, 12.0, 12.0, 98.0]);
                assert_eq!(percent(&format!("{filler}zorblatt {filler}")), 98.0);
                assert_eq!(percent(&format!("{filler}zorblatt")), 98.0);
            }
        },
    );
}

#[test]
fn a_wrong_label_or_file_fails_at_load() {
    let folder = written();
    let load = |label| Classifier::load(&Assets::in_folder(folder.path().into()), folder.path(), label).err().unwrap();
    assert_eq!(load(2).source().unwrap().to_string(), "it has no class 2: choose a label from 0 to 1");
    fs::write(folder.path().join("model.onnx"), "not a model").unwrap();
    assert!(matches!(load(1), Error::Classifier { .. }));
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert!(matches!(load(1), Error::File { path, .. } if path.ends_with("tokenizer.json")));
}
