use std::{env, fs, path::Path, process::Command, sync::Arc, thread, time::Duration};

use jiff::Timestamp;
use tempfile::TempDir;
use tokio::task::JoinSet;
use warden_receipts::{Error, Log};

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn waiters_are_served_across_segments() {
    let folder = TempDir::new().unwrap();
    let log = Arc::new(Log::with_segment_size(folder.path(), key(), 16 << 10).unwrap());
    let mut tasks = JoinSet::new();
    for log in vec![Arc::clone(&log); 32] {
        tasks.spawn(async move {
            for _ in 0..10 {
                log.durable(&note(&log, "hello").unwrap()).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    log.close().unwrap();
    extend(folder.path(), 1);
    let summary = check(&folder).unwrap();
    assert!(summary.receipts == 321 && summary.files > 2, "{summary:?}");
}

#[tokio::test]
async fn closing_makes_receipts_durable_in_their_own_log_only() {
    let folders = [log_of(0), log_of(0)];
    let [ours, theirs] = folders.each_ref().map(|folder| Log::open(folder.path(), key()).unwrap());
    let written = note(&ours, "hello").unwrap();
    ours.close().unwrap();
    ours.durable(&written).await.unwrap();
    assert!(matches!(theirs.durable(&written).await, Err(Error::OtherLog(_))));
}

#[test]
fn the_checkpoint_catches_up_unasked() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    let id = note(&log, "hello").unwrap().id().to_string();
    let caught_up = (0..1200).any(|_| {
        thread::sleep(Duration::from_millis(50));
        lines(&checkpoint(&folder))[0].contains(&id)
    });
    assert!(caught_up);
}

#[test]
fn receipts_past_the_checkpoint_survive_a_crash() {
    let folder = log_of(1);
    let stale = fs::read(checkpoint(&folder)).unwrap();
    extend(folder.path(), 2);
    fs::write(checkpoint(&folder), stale).unwrap();
    assert_eq!(check(&folder).unwrap().receipts, 3);
    extend(folder.path(), 0);
    assert!(lines(&checkpoint(&folder))[0].contains("-3\","));
}

#[tokio::test]
async fn a_failed_sync_poisons_the_log() {
    let folder = TempDir::new().unwrap();
    let log = Log::open(folder.path(), key()).unwrap();
    log.durable(&note(&log, "kept").unwrap()).await.unwrap();
    fs::remove_file(segment(&folder, 1)).unwrap();
    let lost = note(&log, "lost").unwrap();
    assert!(matches!(log.durable(&lost).await, Err(Error::Poisoned(_))));
    assert!(matches!(note(&log, "refused"), Err(Error::Poisoned(_))));
    assert!(log.close().unwrap_err().to_string().contains("it was deleted"));
}

/// Runs itself again in a mount namespace of its own, with a small tmpfs.
#[test]
fn a_full_disk_refuses_receipts_until_there_is_space() {
    const DISK: &str = "WARDEN_TEST_SMALL_DISK";
    if let Some(disk) = env::var_os(DISK) {
        return fill_and_free(Path::new(&disk));
    }
    let disk = TempDir::new().unwrap();
    let script = format!(r#"mount -t tmpfs -o size=256k tmpfs "${DISK}" && exec "$@""#);
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"])
        .arg(env::current_exe().unwrap())
        .arg("a_full_disk_refuses_receipts_until_there_is_space")
        .env(DISK, disk.path())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

fn fill_and_free(disk: &Path) {
    let (folder, ballast) = (disk.join("receipts"), disk.join("ballast"));
    fs::write(&ballast, vec![1; 128 << 10]).unwrap();
    let log = Log::open(&folder, key()).unwrap();
    let written: u64 = thread::scope(|scope| {
        let write = || (0..200).filter(|_| note(&log, "hello").is_ok()).count() as u64;
        [(); 6].map(|()| scope.spawn(write)).into_iter().map(|writer| writer.join().unwrap()).sum()
    });
    assert!((1..1200).contains(&written));
    let error = note(&log, &"x".repeat(16 << 10)).unwrap_err().to_string();
    assert!(error.contains("No space left"), "{error}");
    let kept = lines(&segment(&folder, 1));
    assert!(kept.len() as u64 == written && kept.iter().all(|line| line.ends_with("}\n")));

    // A reader may have seen the whole lines of a write that then failed, so they stay.
    fs::write(&ballast, vec![1; 96 << 10]).unwrap();
    let queue = |_| log.queue(Timestamp::now(), |receipt| _ = receipt.string("note", &"x".repeat(1000))).unwrap();
    let fates: Vec<_> = (0..50).map(queue).collect::<Vec<_>>().into_iter().map(|it| it.write().is_ok()).collect();
    let stayed = fates.iter().take_while(|is_written| **is_written).count();
    assert!((1..50).contains(&stayed) && !fates[stayed..].contains(&true), "{fates:?}");

    fs::remove_file(ballast).unwrap();
    note(&log, "recovered").unwrap();
    log.close().unwrap();
    assert_eq!(check(&folder).unwrap().receipts, written + stayed as u64 + 1);
}
