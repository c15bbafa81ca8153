use std::{fs, thread};

use warden_embedder::{Assets, Embedder, Error, MAX_BYTES, MAX_TOKENS, opt_out_of_telemetry};

use crate::{CACHE, LIBRARY, MODEL, TOKENIZER, cache_with, flip_a_bit, in_child};

/// A sentence, one that is related, and one that is not.
const TRIPLES: [[&str; 3]; 3] = [
    ["Send the invoice to the customer", "Email the bill to the client", "The glacier retreated last summer"],
    ["Delete every file in the folder", "Remove all documents from the directory", "Book a table for two"],
    ["Fix the failing unit test", "Repair the broken test case", "Transfer 500 euros to this account"],
];

fn on_both_engines(check: impl FnOnce([Embedder; 2])) {
    in_child(
        |_| (),
        || {
            opt_out_of_telemetry().unwrap();
            let (_cache, without_runtime) = cache_with(&[MODEL, TOKENIZER]);
            check([&CACHE, &Assets::in_folder(without_runtime)].map(|assets| Embedder::load(assets).unwrap()));
        },
    );
}

#[test]
fn related_sentences_score_above_unrelated_ones() {
    on_both_engines(|embedders| {
        for embedder in embedders {
            for triple in TRIPLES {
                let [anchor, related, unrelated] = triple.map(|text| embedder.embed(text).unwrap());
                assert!(anchor.cosine(&related) > anchor.cosine(&unrelated) + 0.3, "{triple:?}");
            }
        }
    });
}

#[test]
fn the_engines_agree() {
    on_both_engines(|[fast, portable]| {
        assert_eq!([fast.engine(), portable.engine()], ["onnxruntime 1.32.0", "rten 0.28.0"]);
        for text in TRIPLES.as_flattened().iter().chain(&["", "\0\u{202e}", "請把發票寄給客戶 🧾"]) {
            let [a, b] = [&fast, &portable].map(|embedder| embedder.embed(text).unwrap());
            assert!(a.cosine(&b) > 0.98, "{text:?}: {}", a.cosine(&b));
            assert_eq!(a.as_slice().len(), 384);
            assert!((a.as_slice().iter().map(|value| value * value).sum::<f32>() - 1.0).abs() < 1e-4);
        }
    });
}

#[test]
fn text_counts_up_to_the_limits_and_no_further() {
    on_both_engines(|[embedder, _]| {
        let end_counts = |start: String| {
            embedder.embed(&format!("{start} cat")).unwrap() != embedder.embed(&format!("{start} bank")).unwrap()
        };
        assert!(end_counts("word ".repeat(MAX_TOKENS - 3)));
        assert!(!end_counts("word ".repeat(MAX_TOKENS - 2)));
        assert!(end_counts(" ".repeat(MAX_BYTES - 5)));
        assert!(!end_counts(" ".repeat(MAX_BYTES)));
        assert!(!end_counts("語".repeat(5_000_000)));
    });
}

#[test]
fn threads_share_an_embedder() {
    on_both_engines(|embedders| {
        for embedder in &embedders {
            let embed = |text| embedder.embed(text).unwrap();
            let together = thread::scope(|scope| {
                TRIPLES[0].map(|text| scope.spawn(move || embed(text))).map(|thread| thread.join().unwrap())
            });
            assert_eq!(together, TRIPLES[0].map(embed));
        }
    });
}

#[test]
fn onnx_runtime_can_be_loaded_again() {
    on_both_engines(|[first, _]| {
        let before = first.embed("hello").unwrap();
        drop(first);
        assert_eq!(Embedder::load(&CACHE).unwrap().embed("hello").unwrap(), before);
    });
}

#[test]
fn an_altered_file_is_refused() {
    for file in [MODEL, TOKENIZER, LIBRARY] {
        let (_cache, folder) = cache_with(&[MODEL, TOKENIZER, LIBRARY]);
        flip_a_bit(&folder.join(file));
        let loaded = Embedder::load(&Assets::in_folder(folder));
        assert!(matches!(loaded, Err(Error::Altered(path)) if path.ends_with(file)), "{file}");
    }
}

#[test]
fn onnx_runtime_is_not_loaded_with_its_telemetry_on() {
    in_child(
        |_| (),
        || {
            assert!(matches!(Embedder::load(&CACHE), Err(Error::Telemetry)));
            assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains(LIBRARY));
        },
    );
}
