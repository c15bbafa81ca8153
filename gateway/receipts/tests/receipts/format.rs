use std::{fs, path::Path, process::Command};

use tempfile::TempDir;
use warden_receipts::Summary;

use crate::fixture::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const SHARED_SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1-proofs");
const MANUAL: &str = include_str!("../../../../docs/receipt-format.md");

#[test]
fn a_format_1_log_verifies_and_can_be_continued() {
    assert_eq!(check(SAMPLE).unwrap(), Summary { receipts: 3, files: 2, pruned: 0 });
    let folder = copy_of(SAMPLE);
    extend(folder.path(), 1);
    assert_eq!(check(&folder).unwrap().receipts, 4);
}

#[test]
fn a_format_1_log_with_proofs_verifies_and_can_be_continued() {
    assert!(lines(&segment(SHARED_SAMPLE, 1)).iter().all(|line| line.contains(r#","proof":""#)));
    let folder = copy_of(SHARED_SAMPLE);
    assert_eq!(check(&folder).unwrap().receipts, 5);
    extend(folder.path(), 1);
    assert_eq!(check(&folder).unwrap().receipts, 6);
}

#[test]
fn the_manual_verifies_a_line_with_openssl() {
    let (_, section) = MANUAL.split_once("## Verifying one line with other tools").unwrap();
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let passes = |line: &str| {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("receipt.json"), line).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("KEY", key().public().to_string()).current_dir(&folder);
        shell.output().unwrap().status.success()
    };
    let alone = lines(&segment(Path::new(SAMPLE), 1)).remove(1);
    let batch = batch_of(3);
    for line in lines(&segment(&batch, 1)).into_iter().chain([alone]) {
        assert!(passes(&line));
        assert!(!passes(&line.replace("DENY", "ALLOW")));
    }
}
