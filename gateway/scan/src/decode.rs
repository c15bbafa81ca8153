//! Decoders for text that may be cut anywhere or have anything mixed in, which a strict decoder would refuse.

use std::array;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Radix {
    Hex,
    Base32,
    /// Both the standard alphabet and the one for URLs.
    Base64,
}

const FOREIGN: u8 = u8::MAX;

impl Radix {
    /// How many digits make a whole number of bytes.
    pub fn group(self) -> usize {
        match self {
            Self::Hex => 2,
            Self::Base32 => 8,
            Self::Base64 => 4,
        }
    }

    /// The values of the digits in `text`. Everything else is skipped, and so is the `0` of `0x`.
    pub fn digits(self, text: &[u8]) -> Vec<u8> {
        static HEX: [u8; 256] = values(&[b"0123456789abcdef", b"0123456789ABCDEF"]);
        static BASE32: [u8; 256] = values(&[b"abcdefghijklmnopqrstuvwxyz234567", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"]);
        static BASE64: [u8; 256] = values(&[
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ]);
        let values = match self {
            Self::Hex => &HEX,
            Self::Base32 => &BASE32,
            Self::Base64 => &BASE64,
        };
        let (mut digits, mut kept) = (vec![0; text.len()], 0);
        for (at, &byte) in text.iter().enumerate() {
            let is_prefix = self == Self::Hex && text[at..].starts_with(b"0x");
            digits[kept] = values[usize::from(byte)];
            kept += usize::from((digits[kept] != FOREIGN) & !is_prefix);
        }
        digits.truncate(kept);
        digits
    }

    pub fn bytes(self, digits: &[u8]) -> Vec<u8> {
        match self {
            Self::Hex => pack::<2, 1>(digits),
            Self::Base32 => pack::<8, 5>(digits),
            Self::Base64 => pack::<4, 3>(digits),
        }
    }
}

const fn values(alphabets: &[&[u8]; 2]) -> [u8; 256] {
    let (mut values, mut value) = ([FOREIGN; 256], 0);
    while value < alphabets[0].len() {
        values[alphabets[0][value] as usize] = value as u8;
        values[alphabets[1][value] as usize] = value as u8;
        value += 1;
    }
    values
}

fn pack<const DIGITS: usize, const BYTES: usize>(digits: &[u8]) -> Vec<u8> {
    let width = BYTES * 8 / DIGITS;
    let group = |digits: &[u8; DIGITS]| -> [u8; BYTES] {
        let bits = digits.iter().fold(0_u64, |bits, &digit| bits << width | u64::from(digit));
        array::from_fn(|index| (bits >> (8 * (BYTES - 1 - index))) as u8)
    };
    let (whole, rest) = digits.as_chunks();
    let mut groups = Vec::with_capacity(whole.len() + 1);
    groups.extend(whole.iter().map(group));
    groups.push(group(&array::from_fn(|index| rest.get(index).copied().unwrap_or(0))));
    let mut bytes = groups.into_flattened();
    bytes.truncate(digits.len() * width / 8);
    bytes
}

pub enum Escaped {
    Byte(u8),
    Char(char),
}

/// The numeric escape that starts `text`, and its length: `%41`, `\x41`, `\u0041`, `\u{41}`, `&#65;` or `&#x41;`.
pub fn escape(text: &[u8]) -> Option<(Escaped, usize)> {
    let fixed = |from: usize, digits: usize| number(text.get(from..from + digits)?, 16);
    let closed = |from: usize, close: u8, radix: u32| {
        let digits = text[from..].iter().take(9).position(|&byte| byte == close)?;
        Some((number(&text[from..from + digits], radix)?, from + digits + 1))
    };
    let (code, length) = match text {
        [b'%', ..] => return Some((Escaped::Byte(fixed(1, 2)? as u8), 3)),
        [b'\\', b'x', ..] => return Some((Escaped::Byte(fixed(2, 2)? as u8), 4)),
        [b'\\', b'u', b'{', ..] => closed(3, b'}', 16)?,
        [b'\\', b'U', ..] => (fixed(2, 8)?, 10),
        [b'\\', b'u', ..] => match fixed(2, 4)? {
            high @ 0xd800..0xdc00 if text[6..].starts_with(b"\\u") => {
                (0x10000 + ((high - 0xd800) << 10) + fixed(8, 4)?.checked_sub(0xdc00)?, 12)
            }
            code => (code, 6),
        },
        [b'&', b'#', b'x' | b'X', ..] => closed(3, b';', 16)?,
        [b'&', b'#', ..] => closed(2, b';', 10)?,
        _ => return None,
    };
    Some((Escaped::Char(char::from_u32(code)?), length))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0, |number, &digit| Some(number * radix + char::from(digit).to_digit(radix)?))
}

/// Decodes numeric escapes, and `\n`, `\r` and `\t`.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr3(b'%', b'\\', b'&', text) {
        plain.extend(&text[..at]);
        let (escaped, length) = escape(&text[at..]).unwrap_or(match text[at..] {
            [b'\\', b'n' | b'r' | b't', ..] => (Escaped::Byte(b' '), 2),
            _ => (Escaped::Byte(text[at]), 1),
        });
        match escaped {
            Escaped::Byte(byte) => plain.push(byte),
            Escaped::Char(char) => plain.extend(char.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        text = &text[at + length..];
    }
    plain.extend(text);
    plain
}
