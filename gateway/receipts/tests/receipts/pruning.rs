use std::{
    fs,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;
use warden_receipts::{Bounds, Error, Kept, Log, Problem, Pruned, Summary, prune, segments, verify};

use crate::fixture::*;

const ALL: Bounds = Bounds { older_than: Timestamp::MAX, sent: None, is_dry_run: false };

/// Eight receipts, two in each file.
fn four_files() -> TempDir {
    let folder = log_of(8);
    for (pair, first) in lines(&segment(&folder, 1)).chunks(2).zip((1..).step_by(2)) {
        fs::write(segment(&folder, first), pair.concat()).unwrap();
    }
    folder
}

fn cut(folder: &TempDir, bounds: Bounds) -> Result<Pruned, Error> {
    prune(folder.path(), key(), &[key().public()], bounds)
}

fn cut_through(folder: &TempDir, last: u64) {
    assert_eq!(cut(folder, Bounds { sent: Some(last), ..ALL }).unwrap().through, last);
}

fn statement(folder: impl AsRef<Path>) -> PathBuf {
    folder.as_ref().join("pruned.json")
}

fn problem(folder: &TempDir) -> Problem {
    check(folder).unwrap_err().problem
}

#[test]
fn what_is_left_verifies_and_goes_on() {
    let folder = four_files();
    let log = Log::open(folder.path(), key()).unwrap();
    fs::write(segment(&folder, 1).with_extension("77.torn"), "half").unwrap();
    let planned = cut(&folder, Bounds { is_dry_run: true, ..ALL }).unwrap();
    assert_eq!((check(&folder).unwrap().receipts, statement(&folder).exists()), (8, false));

    assert_eq!(cut(&folder, ALL).unwrap(), planned);
    assert_eq!((planned.files, planned.through, planned.kept), (3, 6, Kept::Latest));
    assert!(!segment(&folder, 1).with_extension("77.torn").exists());
    note(&log, "later").unwrap();
    log.close().unwrap();
    extend(folder.path(), 1);
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 4, files: 1, pruned: 6 });
}

#[test]
fn a_file_stays_if_any_receipt_in_it_must() {
    let folder = four_files();
    let time = warden_receipts::time_in(lines(&segment(&folder, 3))[1].as_bytes()).unwrap();
    let recent = cut(&folder, Bounds { older_than: time, ..ALL }).unwrap();
    assert_eq!((recent.through, recent.kept), (2, Kept::Recent));
    let unsent = cut(&folder, Bounds { sent: Some(5), ..ALL }).unwrap();
    assert_eq!((unsent.through, unsent.kept), (4, Kept::Unsent));

    fs::write(segment(&folder, 9), "").unwrap();
    assert_eq!(cut(&folder, ALL).unwrap().kept, Kept::Latest);
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 2, files: 2, pruned: 6 });
}

#[test]
fn without_the_key_a_removed_head_does_not_pass_as_pruned() {
    let folder = log_of(2);
    let earlier_checkpoint = fs::read_to_string(checkpoint(&folder)).unwrap();
    extend(folder.path(), 2);
    fs::write(segment(&folder, 3), lines(&segment(&folder, 1))[2..].concat()).unwrap();
    fs::remove_file(segment(&folder, 1)).unwrap();
    assert!(matches!(problem(&folder), Problem::Removed { first: 1, last: 2 }));

    // It is signed, and names the right receipt.
    let relabelled = earlier_checkpoint.replace(r#","key":"#, r#","kind":"pruning","key":"#);
    for forgery in [earlier_checkpoint, relabelled] {
        fs::write(statement(&folder), forgery).unwrap();
        assert!(matches!(problem(&folder), Problem::ForgedPruning));
    }
    let replica = four_files();
    cut_through(&replica, 2);
    fs::copy(statement(&replica), statement(&folder)).unwrap();
    assert!(matches!(problem(&folder), Problem::OtherLog { .. }));
}

#[test]
fn a_statement_covers_no_more_than_it_names_and_is_no_checkpoint() {
    let folder = four_files();
    cut_through(&folder, 2);
    let shorter = copy_of(&folder);
    fs::remove_file(segment(&shorter, 3)).unwrap();
    assert!(matches!(problem(&shorter), Problem::Removed { first: 3, last: 4 }));

    fs::copy(statement(&folder), checkpoint(&folder)).unwrap();
    assert!(matches!(problem(&folder), Problem::ForgedCheckpoint));
}

#[test]
fn pruning_hides_no_fault() {
    let damages: [fn(&TempDir); 3] = [
        |folder| fs::remove_file(segment(folder, 3)).unwrap(),
        |folder| edit(&segment(folder, 3), |lines| drop(lines.remove(0))),
        |folder| edit(&segment(folder, 3), |lines| lines[0] = lines[0].replace("hello", "howdy")),
    ];
    for damage in damages {
        let folder = four_files();
        damage(&folder);
        assert!(matches!(cut(&folder, ALL), Err(Error::Unfit(_))));
        assert!(check(&folder).is_err() && segment(&folder, 5).exists());
    }
}

#[test]
fn pruned_files_that_are_still_there_are_verified_and_go_next_time() {
    let folder = four_files();
    let archive = copy_of(&folder);
    cut_through(&folder, 6);
    for first in [3, 5] {
        fs::copy(segment(&archive, first), segment(&folder, first)).unwrap();
    }
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 6, files: 3, pruned: 2 });
    let changed = copy_of(&folder);
    edit(&segment(&changed, 3), |lines| lines[0] = lines[0].replace("hello", "howdy"));
    assert!(matches!(problem(&changed), Problem::Changed));

    assert_eq!(cut(&folder, ALL).unwrap().files, 2);
    assert_eq!(check(&folder).unwrap().pruned, 6);
}

#[test]
fn a_checkpoint_from_before_the_start_vouches_for_nothing() {
    let (folder, mut kept) = (TempDir::new().unwrap(), Vec::new());
    for first in 1..=3 {
        if first > 1 {
            fs::write(segment(&folder, first), "").unwrap();
        }
        extend(folder.path(), 1);
        kept.push(copy_of(&folder));
    }
    cut_through(&folder, 2);
    let against = |copy: &TempDir| verify(folder.path(), &[key().public()], Some(&checkpoint(copy)));
    assert!(matches!(against(&kept[0]).unwrap_err().problem, Problem::BeforeStart { checkpoint: 1, first: 3 }));
    assert!(against(&kept[1]).is_ok() && against(&kept[2]).is_ok());
}

#[test]
fn only_the_newest_key_can_say_what_was_pruned() {
    let (folder, keys) = (four_files(), [other_key().public(), key().public()]);
    cut_through(&folder, 2);
    let thiefs = copy_of(&folder);
    Log::rotate(folder.path(), key().public(), other_key()).unwrap();
    assert_eq!(verify(folder.path(), &keys, None).unwrap().pruned, 2);
    assert!(prune(folder.path(), key(), &keys, ALL).is_err());

    let robbed = copy_of(&folder);
    cut_through(&thiefs, 4);
    fs::copy(statement(&thiefs), statement(&robbed)).unwrap();
    fs::remove_file(segment(&robbed, 3)).unwrap();
    assert!(matches!(verify(robbed.path(), &keys, None).unwrap_err().problem, Problem::ForgedPruning));

    prune(folder.path(), other_key(), &keys, ALL).unwrap();
    assert_eq!(verify(folder.path(), &keys, None).unwrap().pruned, 6);
}

#[test]
fn a_segment_that_began_a_day_ago_is_closed_with_no_new_receipt() {
    for (hours, files) in [(23, 1), (25, 2)] {
        let folder = TempDir::new().unwrap();
        let log = Log::open(folder.path(), key()).unwrap();
        log.append(Timestamp::now() - SignedDuration::from_hours(hours), |_| {}).unwrap();
        log.close().unwrap();
        extend(folder.path(), 0);
        assert_eq!(segments(folder.path()).unwrap().len(), files);
    }
}
