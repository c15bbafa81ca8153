use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::PermissionsExt,
    thread,
};

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;
use warden_receipts::{Error, Log, MAX_LINE, Summary};

use crate::fixture::*;

#[test]
fn many_threads_make_one_chain_that_verifies_while_it_grows() {
    let folder = TempDir::new().unwrap();
    let log = &Log::open(folder.path(), key()).unwrap();
    let returned: HashMap<String, String> = thread::scope(|scope| {
        let write = |text: String| (note(log, &text).unwrap().id().to_string(), text);
        let spawn = |thread| scope.spawn(move || (0..250).map(|n| write(format!("{thread}/{n}"))).collect::<Vec<_>>());
        let writers: Vec<_> = (0..8).map(spawn).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            check(&folder).unwrap();
        }
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    log.close().unwrap();
    assert_eq!(check(&folder).unwrap().receipts, 2000);
    for line in lines(&segment(&folder, 1)) {
        let receipt: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(receipt["note"], returned[receipt["id"].as_str().unwrap()]);
    }
}

#[test]
fn receipts_that_wait_together_share_signatures() {
    let folder = batch_of(100);
    assert_eq!(check(&folder).unwrap().receipts, 100);
    let signature = |line: String| serde_json::from_str::<Value>(&line).unwrap()["signature"].to_string();
    assert_eq!(lines(&segment(&folder, 1)).into_iter().map(signature).collect::<HashSet<_>>().len(), 2);
    extend(folder.path(), 1);
    assert_eq!(check(&folder).unwrap().receipts, 101);
}

#[test]
fn no_byte_of_a_line_that_shares_its_signature_can_change() {
    let folder = batch_of(3);
    let file = segment(&folder, 1);
    let (whole, first) = (fs::read(&file).unwrap(), lines(&file)[0].len());
    for at in first..first + lines(&file)[1].len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        fs::write(&file, changed).unwrap();
        assert_eq!(check(&folder).unwrap_err().line, Some(2), "byte {at}");
    }
}

#[test]
fn a_queued_receipt_that_is_dropped_is_written() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    let queued = log.queue(Timestamp::now(), |_| {}).unwrap();
    assert!(lines(&segment(&folder, 1)).is_empty());
    drop(queued);
    assert_eq!(lines(&segment(&folder, 1)).len(), 1);
}

#[test]
fn closing_writes_the_receipts_that_are_waiting() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    let queued = log.queue(Timestamp::now(), |_| {}).unwrap();
    log.close().unwrap();
    assert_eq!(check(&folder).unwrap().receipts, 1);
    assert!(queued.write().is_ok());
}

#[test]
fn fill_runs_under_no_lock() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    let outer = log.append(Timestamp::now(), |_| drop(note(&log, "inner"))).unwrap();
    assert!(outer.id().to_string().ends_with("-2"));
}

#[test]
fn reopening_continues_the_chain() {
    let folder = log_of(0);
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 0, files: 1, pruned: 0 });
    extend(folder.path(), 2);
    extend(folder.path(), 3);
    assert_eq!(check(&folder).unwrap(), Summary { receipts: 5, files: 1, pruned: 0 });
}

#[test]
fn one_gateway_at_a_time() {
    let folder = TempDir::new().unwrap();
    let first = Log::open(folder.path(), key()).unwrap();
    assert!(refusal(&folder).starts_with("another gateway is writing receipts"));
    first.close().unwrap();
    assert!(matches!(note(&first, "late"), Err(Error::Closed)));
    extend(folder.path(), 1);
}

#[test]
fn files_are_private() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("receipts");
    extend(&folder, 1);
    for (path, mode) in [(segment(&folder, 1), 0o600), (checkpoint(&folder), 0o600), (folder, 0o700)] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn a_receipt_is_one_line_of_bounded_length() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    log.append(Timestamp::now(), |receipt| {
        receipt.raw("copied", "[1,\r\n2]");
    })
    .unwrap();
    assert!(matches!(note(&log, &"x".repeat(MAX_LINE)), Err(Error::TooLong)));
    note(&log, &"x".repeat(MAX_LINE - 800)).unwrap();
    log.close().unwrap();
    extend(folder.path(), 1);
    assert_eq!(check(&folder).unwrap().receipts, 3);
}

#[test]
fn a_log_shorter_than_its_checkpoint_is_refused_and_left_alone() {
    let folder = log_of(3);
    let file = segment(&folder, 1);
    edit(&file, |lines| lines[2].truncate(40));
    let before = fs::read(&file).unwrap();
    let message = refusal(&folder);
    assert!(message.contains("shorter than its checkpoint") && message.contains("move it aside"), "{message}");
    assert_eq!(fs::read(&file).unwrap(), before);
}

#[test]
fn a_torn_line_is_set_aside() {
    for (count, torn) in [(0, b"{\"format\":1,\"ti".to_vec()), (2, b"{\"fo".to_vec()), (2, vec![0; 3 * MAX_LINE])] {
        let folder = log_of(count);
        let file = segment(&folder, 1);
        let side = file.with_extension(format!("{}.torn", fs::metadata(&file).unwrap().len()));
        append_bytes(&file, &torn);
        assert!(check(&folder).is_err());
        extend(folder.path(), 1);
        assert_eq!(check(&folder).unwrap().receipts, count as u64 + 1);
        assert!(fs::read(side).unwrap() == torn);
    }
}

#[test]
fn half_a_line_is_no_fault_while_its_gateway_runs() {
    let folder = log_of(2);
    let log = Log::open(folder.path(), key()).unwrap();
    append_bytes(&segment(&folder, 1), b"{\"format\":1,");
    assert_eq!(check(&folder).unwrap().receipts, 2);
    log.close().unwrap();
    assert!(check(&folder).unwrap_err().to_string().contains("line 3: torn"));
}
