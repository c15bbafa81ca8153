//! One spelling for each value: no spaces, sorted keys, the shortest escapes, and numbers as written.
//!
//! RFC 8785 would round integers above 2^53, and so give two different calls one digest.

use super::{Escapes, Json, Kind, push_string};
use crate::Digest;

impl Json<'_> {
    pub fn canonical(self) -> String {
        let mut text = String::with_capacity(self.raw().len());
        self.push_canonical(&mut text);
        text
    }

    /// The SHA-256 of [`Self::canonical`].
    pub fn digest(self) -> Digest {
        Digest::of(self.canonical())
    }

    fn push_canonical(self, out: &mut String) {
        match self.kind() {
            Kind::String if self.node().escapes == Escapes::Valid => push_string(out, &self.text()),
            Kind::Array => push_list(out, ['[', ']'], self.items(), Self::push_canonical),
            Kind::Object => {
                let mut members: Vec<_> = self.members().map(|(key, value)| (key.text(), key, value)).collect();
                members.sort_by(|a, b| a.0.cmp(&b.0));
                push_list(out, ['{', '}'], members, |(_, key, value), out| {
                    key.push_canonical(out);
                    out.push(':');
                    value.push_canonical(out);
                });
            }
            _ => out.push_str(self.raw()),
        }
    }
}

fn push_list<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    push: impl Fn(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push(item, out);
    }
    out.push(close);
}
