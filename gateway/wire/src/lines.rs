//! The stdio transport: one message on each line.

use crate::TooLarge;

/// Splits bytes into lines, however they arrive.
pub struct Decoder {
    limit: usize,
    line: Vec<u8>,
    /// The rest of a line that was too long is being thrown away.
    skipping: bool,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { limit, line: Vec::new(), skipping: false }
    }

    /// Takes bytes from the front of `input` until it has a line. None means that it needs more.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Result<Vec<u8>, TooLarge>> {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input);
            let part = &input[..end.unwrap_or(input.len())];
            *input = &input[end.map_or(input.len(), |end| end + 1)..];
            if self.skipping {
                self.skipping = end.is_none();
            } else if self.line.len() + part.len() > self.limit {
                (self.line, self.skipping) = (Vec::new(), end.is_none());
                return Some(Err(TooLarge(self.limit)));
            } else {
                self.line.extend_from_slice(part);
                if end.is_some() {
                    return Some(Ok(std::mem::take(&mut self.line)));
                }
            }
        }
        None
    }
}

pub fn encode(message: String) -> Vec<u8> {
    let mut line = flattened(message);
    line.push(b'\n');
    line
}

/// Inside JSON, a line end can only be space between tokens.
pub(crate) fn flattened(message: String) -> Vec<u8> {
    let mut bytes = message.into_bytes();
    if memchr::memchr2(b'\n', b'\r', &bytes).is_some() {
        bytes.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_reported_once_and_the_next_is_whole() {
        for size in 1..20 {
            let (mut decoder, mut lines) = (Decoder::new(4), Vec::new());
            for mut chunk in b"abcd\n0123456789abc\nef\n".chunks(size) {
                lines.extend(std::iter::from_fn(|| decoder.next(&mut chunk)));
            }
            assert_eq!(lines, [Ok(b"abcd".to_vec()), Err(TooLarge(4)), Ok(b"ef".to_vec())]);
        }
    }

    #[test]
    fn a_message_cannot_become_two_lines() {
        assert_eq!(encode("{\"a\":\r\n{\"b\":1}\n}".into()), b"{\"a\":  {\"b\":1} }\n");
    }
}
