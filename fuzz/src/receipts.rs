use std::{fs, ops::ControlFlow};

use tempfile::TempDir;
use warden_receipts::{Mark, id_in, read_backwards, read_forwards, time_in, verify};

use crate::signed::KEY;

const SIGNED: &[u8] = include_bytes!("../seeds/receipts/log");

/// The first line is a checkpoint, and the rest a segment. Only the very bytes that were signed verify, and reading
/// either way gives the whole lines.
pub fn receipts(data: &[u8]) {
    let (folder, (checkpoint, segment)) = (TempDir::new().unwrap(), parts(data));
    let folder = folder.path();
    fs::write(folder.join("checkpoint.json"), checkpoint).unwrap();
    fs::write(folder.join("00000000000000000001.jsonl"), segment).unwrap();
    let is_signed = checkpoint.trim_ascii() == parts(SIGNED).0.trim_ascii() && segment == parts(SIGNED).1;
    assert_eq!(verify(folder, &[*KEY], None).is_ok(), is_signed);

    let lines: Vec<_> =
        segment.split_inclusive(|byte| *byte == b'\n').filter_map(|it| it.strip_suffix(b"\n")).collect();
    let mut expected = lines.iter().chain(lines.iter().rev());
    let mut visit = |line: &[u8]| {
        assert_eq!(Some(line), expected.next().copied());
        let _neither_panics = (id_in(line), time_in(line));
        ControlFlow::Continue(())
    };
    read_forwards(folder, Mark::default(), &mut visit).unwrap();
    read_backwards(folder, Mark::default()..Mark::END, &mut visit).unwrap();
    assert_eq!(expected.next(), None);
}

fn parts(data: &[u8]) -> (&[u8], &[u8]) {
    data.split_at(data.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1))
}
