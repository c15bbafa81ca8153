//! Server-sent events.

use std::{mem::take, time::Duration};

use crate::{TooLarge, lines};

pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// An empty event, whose id gives the client somewhere to resume from.
pub const PRIMING: &[u8] = b"retry: 1000\ndata: \n\n";

/// Room for a field's name beside a message of the largest size.
const FIELD_ALLOWANCE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// Empty for the default, `message`.
    pub name: Vec<u8>,
    pub data: Vec<u8>,
}

/// Reads events from bytes, with any line ending and split anywhere.
#[derive(Clone, Default)]
pub struct Decoder {
    limit: usize,
    line: Vec<u8>,
    after_cr: bool,
    started: bool,
    event: Event,
    event_id: Option<Vec<u8>>,
    /// Where a broken stream can be resumed from.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Forgets a half-read event, for going on with a new connection.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::new(self.limit) };
    }

    /// Takes bytes from the front of `input` until it has an event with data. None means that it needs more.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>, TooLarge> {
        while !input.is_empty() {
            if take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
            }
            let end = memchr::memchr2(b'\n', b'\r', input);
            let (part, rest) = input.split_at(end.unwrap_or(input.len()));
            if self.event.data.len() + self.line.len() + part.len() > self.limit + FIELD_ALLOWANCE {
                return Err(TooLarge(self.limit));
            }
            self.line.extend_from_slice(part);
            self.after_cr = rest.first() == Some(&b'\r');
            *input = rest.get(1..).unwrap_or_default();
            if end.is_some()
                && let Some(event) = self.end_line()
            {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> Option<Event> {
        let owned = take(&mut self.line);
        let is_first = !std::mem::replace(&mut self.started, true);
        let line = owned.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&owned);
        if line.is_empty() {
            self.last_id = self.event_id.take().or(self.last_id.take()).filter(|id| !id.is_empty());
            let mut event = take(&mut self.event);
            event.data.pop();
            return (!event.data.trim_ascii().is_empty()).then_some(event);
        }
        let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.strip_prefix(b": ").or(value.get(1..)).unwrap_or_default();
        match field {
            b"data" => {
                self.event.data.reserve(value.len() + 1);
                self.event.data.extend_from_slice(value);
                self.event.data.push(b'\n');
            }
            b"event" => self.event.name = if value == b"message" { Vec::new() } else { value.to_vec() },
            b"id" if !value.contains(&0) => self.event_id = Some(value.to_vec()),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                let millis = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                self.retry = millis.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        None
    }
}

pub fn encode(message: String) -> Vec<u8> {
    [b"event: message\ndata: ", &lines::flattened(message)[..], b"\n\n"].concat()
}

/// Goes before the event that it names.
pub fn id(id: &str) -> Vec<u8> {
    format!("id: {id}\n").into_bytes()
}

/// Tells a client of the 2024 transport where to post.
pub fn endpoint(path: &str) -> Vec<u8> {
    format!("event: endpoint\ndata: {path}\n\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_ending_and_any_split_give_the_same_events() {
        let stream = "\u{feff}id: 1\nretry: 50\ndata:\n\n: note\nevent: message\ndata: {\ndata:}\n\nevent: endpoint\ndata: /a\n\nid: 2\ndata: cut";
        for (ending, size) in
            ["\n", "\r\n", "\r"].into_iter().flat_map(|ending| (1..40).map(move |size| (ending, size)))
        {
            let (mut decoder, mut events) = (Decoder::new(100), Vec::new());
            for mut chunk in stream.replace('\n', ending).as_bytes().chunks(size) {
                events.extend(std::iter::from_fn(|| decoder.next(&mut chunk).unwrap()));
            }
            let expected = [
                Event { name: vec![], data: b"{\n}".to_vec() },
                Event { name: b"endpoint".to_vec(), data: b"/a".to_vec() },
            ];
            assert_eq!(events, expected, "{ending:?} {size}");
            assert_eq!((decoder.last_id.as_deref(), decoder.retry), (Some(&b"1"[..]), Some(Duration::from_millis(50))));
        }
    }

    #[test]
    fn an_empty_id_clears_the_last_and_a_bad_id_or_retry_is_ignored() {
        let mut decoder = Decoder::new(100);
        let mut read = |stream: &str| {
            assert_eq!(decoder.next(&mut stream.as_bytes()), Ok(None));
            (decoder.last_id.clone(), decoder.retry.map(|retry| retry.as_millis()))
        };
        assert_eq!(read("id: 1\nretry: 50\n\nid: \0\nretry: x\nretry: +7\nretry\n\n"), (Some(b"1".to_vec()), Some(50)));
        assert_eq!(read("id:\n\n"), (None, Some(50)));
    }

    #[test]
    fn an_event_past_the_limit_is_an_error() {
        let lines = "data: 0123456789\n".repeat(10);
        assert_eq!(Decoder::new(50).next(&mut lines.as_bytes()), Err(TooLarge(50)));
    }
}
