//! The grammar of RFC 8259.

use super::{Escapes, Kind, Node};

/// Arrays and objects may nest this deep.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {offset}")]
pub struct SyntaxError {
    pub offset: usize,
    pub problem: &'static str,
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
}

pub(super) fn index(bytes: &[u8]) -> Result<Vec<Node>, SyntaxError> {
    let mut parser = Parser { bytes, at: 0, nodes: Vec::with_capacity(32) };
    if u32::try_from(bytes.len()).is_err() {
        return parser.fail("more than 4 GiB of text");
    }
    parser.value(0)?;
    if parser.peek_token().is_some() {
        return parser.fail("text after the value");
    }
    Ok(parser.nodes)
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let first = self.peek_token();
        let (index, start) = (self.nodes.len(), self.at as u32);
        let mut node = Node { kind: Kind::Null, escapes: Escapes::None, start, end: 0, after: 0 };
        self.nodes.push(node);
        node.kind = match first {
            Some(b'"') => {
                node.escapes = self.string()?;
                Kind::String
            }
            Some(b'{' | b'[') if depth == MAX_DEPTH => return self.fail("nesting deeper than 128 levels"),
            Some(b'{') => self.container(Kind::Object, b'}', depth + 1)?,
            Some(b'[') => self.container(Kind::Array, b']', depth + 1)?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ if self.eat_word(b"true") || self.eat_word(b"false") => Kind::Bool,
            _ if self.eat_word(b"null") => Kind::Null,
            _ => return self.fail("expected a value"),
        };
        self.nodes[index] = Node { end: self.at as u32, after: self.nodes.len() as u32, ..node };
        Ok(())
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Result<Kind, SyntaxError> {
        self.at += 1;
        if self.eat_token(close) {
            return Ok(kind);
        }
        loop {
            if kind == Kind::Object {
                if self.peek_token() != Some(b'"') {
                    return self.fail("expected a key");
                }
                self.value(depth)?;
                if !self.eat_token(b':') {
                    return self.fail("expected a colon");
                }
            }
            self.value(depth)?;
            if self.eat_token(close) {
                return Ok(kind);
            }
            if !self.eat_token(b',') {
                return self.fail("expected a comma or a closing bracket");
            }
        }
    }

    fn number(&mut self) -> Result<Kind, SyntaxError> {
        self.eat_any(b"-");
        if !self.eat_any(b"0") {
            self.digits()?;
        }
        if self.eat_any(b".") {
            self.digits()?;
        }
        if self.eat_any(b"eE") {
            self.eat_any(b"+-");
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { self.fail("expected a digit") } else { Ok(()) }
    }

    fn string(&mut self) -> Result<Escapes, SyntaxError> {
        self.at += 1;
        let (start, mut escapes) = (self.at, Escapes::None);
        loop {
            let Some(plain) = memchr::memchr2(b'"', b'\\', self.rest()) else { return self.fail("unclosed string") };
            self.at += plain;
            if self.bytes[self.at] == b'"' {
                break;
            }
            let Some((decoded, length)) = escape(self.rest()) else { return self.fail("invalid escape") };
            escapes = escapes.max(match decoded {
                Some(character) if length == 2 && character != '/' => Escapes::Shortest,
                Some(_) => Escapes::Valid,
                None => Escapes::LoneSurrogate,
            });
            self.at += length;
        }
        // A fold with no early exit is what the compiler vectorises.
        if self.bytes[start..self.at].iter().fold(false, |found, &byte| found | (byte < b' ')) {
            return self.fail("a control character in the string that ends");
        }
        self.at += 1;
        Ok(escapes)
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    fn peek_token(&mut self) -> Option<u8> {
        while self.eat_any(b" \t\r\n") {}
        self.bytes.get(self.at).copied()
    }

    fn eat_token(&mut self, byte: u8) -> bool {
        let found = self.peek_token() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn eat_any<const N: usize>(&mut self, choices: &[u8; N]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| choices.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn eat_word(&mut self, word: &[u8]) -> bool {
        let found = self.rest().starts_with(word);
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn fail<T>(&self, problem: &'static str) -> Result<T, SyntaxError> {
        Err(SyntaxError { offset: self.at, problem })
    }
}

/// The escape at the start of `bytes`: its character (none for a lone surrogate) and its length.
fn escape(bytes: &[u8]) -> Option<(Option<char>, usize)> {
    let simple = match bytes.get(1)? {
        b'u' => {
            let first = code_unit(bytes)?;
            let units = [Some(first), code_unit(&bytes[6..])];
            let decoded = char::decode_utf16(units.into_iter().flatten()).next()?.ok();
            return Some((decoded, 6 * decoded.map_or(1, char::len_utf16)));
        }
        &byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return None,
    };
    Some((Some(simple), 2))
}

fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// Decodes the inside of a string that has been parsed.
pub(super) fn unescape(mut inside: &str) -> String {
    let mut text = String::with_capacity(inside.len());
    while let Some(plain) = memchr::memchr(b'\\', inside.as_bytes()) {
        let (decoded, length) = escape(&inside.as_bytes()[plain..]).unwrap_or((None, 1));
        text.push_str(&inside[..plain]);
        text.push(decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
        inside = &inside[plain + length..];
    }
    text + inside
}
