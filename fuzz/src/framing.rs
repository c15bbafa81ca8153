use std::{iter::from_fn, time::Duration};

use warden_wire::{
    TooLarge, lines,
    sse::{Decoder, Event, encode},
};

/// Small, so that many inputs pass it.
const LIMIT: usize = 100;
const CHUNK_SIZES: [usize; 3] = [1, 7, usize::MAX];

#[derive(Debug, Default, PartialEq)]
struct Reading {
    events: Vec<Event>,
    is_too_large: bool,
    last_id: Option<Vec<u8>>,
    retry: Option<Duration>,
}

/// Reads the same however the bytes are cut, and any text that is written arrives as one event.
pub fn sse(data: &[u8]) {
    let [first, others @ ..] = CHUNK_SIZES.map(|size| read(data, size, LIMIT));
    others.iter().for_each(|other| assert_eq!(*other, first));

    let text = format!("{{{}", String::from_utf8_lossy(data));
    let expected = Event { name: Vec::new(), data: text.replace(['\r', '\n'], " ").into() };
    let limit = text.len();
    assert_eq!(read(&encode(text), usize::MAX, limit), Reading { events: vec![expected], ..Reading::default() });
}

/// Gives the lines that splitting the whole would, however the bytes are cut, and writes any text as one line.
pub fn stdio(data: &[u8]) {
    let whole = data.split_inclusive(|byte| *byte == b'\n').filter_map(|line| match line.strip_suffix(b"\n") {
        ended if ended.unwrap_or(line).len() > LIMIT => Some(Err(TooLarge(LIMIT))),
        ended => ended.map(|line| Ok(line.to_vec())),
    });
    let expected: Vec<_> = whole.collect();
    for size in CHUNK_SIZES {
        let (mut decoder, mut found) = (lines::Decoder::new(LIMIT), Vec::new());
        data.chunks(size).for_each(|mut chunk| found.extend(from_fn(|| decoder.next(&mut chunk))));
        assert_eq!(found, expected);
    }
    let line = lines::encode(String::from_utf8_lossy(data).into_owned());
    assert_eq!(line.iter().position(|byte| b"\r\n".contains(byte)), Some(line.len() - 1));
}

fn read(stream: &[u8], chunk_size: usize, limit: usize) -> Reading {
    let (mut decoder, mut events) = (Decoder::new(limit), Vec::new());
    let outcome = stream.chunks(chunk_size).try_for_each(|mut chunk| {
        from_fn(|| decoder.next(&mut chunk).transpose()).try_for_each(|event| event.map(|event| events.push(event)))
    });
    Reading { events, is_too_large: outcome.is_err(), last_id: decoder.last_id, retry: decoder.retry }
}
