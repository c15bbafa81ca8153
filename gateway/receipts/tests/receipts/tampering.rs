use std::{fs, path::Path};

use tempfile::TempDir;
use warden_receipts::{Log, MAX_LINE, Problem, Summary, verify};

use crate::fixture::*;

#[track_caller]
fn assert_fault(folder: impl AsRef<Path>, file: &Path, rest: &str) {
    let (message, expected) = (check(folder).unwrap_err().to_string(), format!("{}{rest}", file.display()));
    assert!(message.starts_with(&expected), "{message}\ndoes not start with\n{expected}");
}

#[track_caller]
fn assert_edit_gives(expected: &str, change: impl FnOnce(&mut Vec<String>)) {
    let folder = log_of(6);
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 6, files: 1, pruned: 0 });
    edit(&segment(&folder, 1), change);
    assert_fault(&folder, &segment(&folder, 1), expected);
}

/// Receipts 1, 2 and 3 in a file each, and an empty file for the next.
async fn rotated() -> TempDir {
    let folder = TempDir::new().unwrap();
    let log = Log::with_segment_size(folder.path(), key(), 1).unwrap();
    for _ in 0..3 {
        log.durable(&note(&log, "hello").unwrap()).await.unwrap();
    }
    log.close().unwrap();
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 3, files: 4, pruned: 0 });
    folder
}

#[test]
fn a_change_to_any_byte_names_its_line() {
    let folder = log_of(3);
    let file = segment(&folder, 1);
    let (original, lines) = (fs::read(&file).unwrap(), lines(&file));
    for at in lines[0].len()..lines[0].len() + lines[1].len() {
        let mut bytes = original.clone();
        bytes[at] ^= [1, 0x20, 0x80][at % 3];
        fs::write(&file, bytes).unwrap();
        assert_fault(&folder, &file, ", line 2: changed");
    }
}

#[test]
fn inserted_text_is_a_change() {
    assert_edit_gives(", line 3: changed", |lines| lines.insert(2, "\n".into()));
    assert_edit_gives(", line 7: changed", |lines| lines.push("{}\n".into()));
    assert_edit_gives(", line 2: changed", |lines| lines[1] = lines[1].replace("}\n", ",\"verdict\":\"DENY\"}\n"));
    assert_edit_gives(", line 4: changed", |lines| lines.insert(3, "x".repeat(3 * MAX_LINE)));
}

#[test]
fn removed_lines() {
    assert_edit_gives(", line 1: removed: receipt 1 is missing", |lines| drop(lines.remove(0)));
    assert_edit_gives(", line 3: removed: receipts 3 to 4 are missing", |lines| drop(lines.drain(2..4)));
    assert_edit_gives(", line 5: removed: the log is shorter than its checkpoint", |lines| lines.truncate(4));
}

#[test]
fn reordered_and_repeated_lines() {
    assert_edit_gives(", line 2: reordered: receipt 3 stands before receipt 2", |lines| lines.swap(1, 2));
    assert_edit_gives(", line 1: reordered", |lines| lines.rotate_left(1));
    assert_edit_gives(", line 4: repeated: receipt 3", |lines| lines.insert(3, lines[2].clone()));
    assert_edit_gives(", line 7: repeated: receipt 1", |lines| lines.push(lines[0].clone()));
}

#[test]
fn a_torn_line() {
    assert_edit_gives(", line 6: torn", |lines| lines[5].truncate(40));
}

#[test]
fn lines_from_another_key_or_log() {
    let theirs = TempDir::new().unwrap();
    note(&Log::open(theirs.path(), other_key()).unwrap(), "hello").unwrap();
    assert_edit_gives(", line 1: other key", |ours| ours[0] = lines(&segment(&theirs, 1)).remove(0));
    assert!(refusal(&theirs).contains("other key"));

    let replica = log_of(6);
    assert_edit_gives(", line 3: other log", |ours| ours[2] = lines(&segment(&replica, 1)).remove(2));
}

#[test]
fn lines_from_another_history_of_the_same_log() {
    let folder = log_of(2);
    let fork = copy_of(&folder);
    extend(folder.path(), 3);
    extend(fork.path(), 3);
    let file = segment(&folder, 1);
    edit(&file, |ours| ours[3] = lines(&segment(&fork, 1)).remove(3));
    assert_fault(&folder, &file, ", line 4: changed");

    fs::copy(segment(&fork, 1), &file).unwrap();
    assert_fault(&folder, &file, ", line 5: changed");
    assert!(refusal(&folder).contains("another history"));
}

#[tokio::test]
async fn removed_and_reordered_files() {
    let whole = rotated().await;
    for (removed, file, rest) in
        [(1, 2, ", line 1: removed: receipt 1"), (2, 3, ", line 1: removed: receipt 2"), (3, 2, ", line 2: removed")]
    {
        let folder = copy_of(&whole);
        fs::remove_file(segment(&folder, removed)).unwrap();
        assert_fault(&folder, &segment(&folder, file), rest);
    }
    fs::rename(segment(&whole, 2), segment(&whole, 9)).unwrap();
    assert_fault(&whole, &segment(&whole, 3), ", line 1: reordered");
}

#[test]
fn everything_removed() {
    let folder = log_of(2);
    fs::remove_file(segment(&folder, 1)).unwrap();
    assert_fault(&folder, folder.path(), ": removed: the checkpoint counts receipts");
    assert!(refusal(&folder).contains("all of them are missing"));
    fs::remove_dir_all(&folder).unwrap();
    assert_fault(&folder, folder.path(), ": removed: there are no receipts and no checkpoint");
}

#[test]
fn a_missing_or_forged_checkpoint() {
    let folder = log_of(3);
    let file = checkpoint(&folder);
    edit(&file, |lines| lines[0] = lines[0].replace("-3\",", "-2\","));
    assert_fault(&folder, &file, ": forged checkpoint");
    assert!(refusal(&folder).contains("forged checkpoint"));

    fs::write(&file, lines(&segment(&folder, 1))[1].replace("\"prev\"", "\"hash\"")).unwrap();
    assert_fault(&folder, &file, ": forged checkpoint");

    fs::remove_file(&file).unwrap();
    assert_fault(&folder, &file, ": missing checkpoint");
    assert!(refusal(&folder).contains("missing checkpoint"));
}

#[test]
fn only_a_checkpoint_kept_elsewhere_shows_a_rollback() {
    let folder = log_of(2);
    let earlier = copy_of(&folder);
    extend(folder.path(), 2);
    assert!(verify(folder.path(), &[key().public()], Some(&checkpoint(&earlier))).is_ok());

    assert!(check(&earlier).is_ok());
    let fault = verify(earlier.path(), &[key().public()], Some(&checkpoint(&folder))).unwrap_err();
    assert!(matches!(fault.problem, Problem::CutShort { end: 2, checkpoint: 4 }), "{fault}");
}

#[test]
fn the_first_of_many_faults_is_the_one_reported() {
    let folder = log_of(3000);
    let file = segment(&folder, 1);
    edit(&file, |lines| {
        lines[1500..].iter_mut().for_each(|line| *line = "garbage\n".into());
        lines.remove(1400);
    });
    fs::remove_file(checkpoint(&folder)).unwrap();
    assert_fault(&folder, &file, ", line 1401: removed: receipt 1401 is");
}
