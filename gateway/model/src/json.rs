//! JSON that is parsed once and keeps its text, so that what was judged is what is forwarded.
//!
//! A [`Document`] owns the text and a flat index of its values. A [`Json`] is a cheap view of one of them.

mod ambiguity;
mod canonical;
mod parse;
mod reference;
mod write;

use std::{borrow::Cow, fmt};

pub use ambiguity::{Ambiguity, deserialize};
pub use parse::{MAX_DEPTH, SyntaxError};
pub use write::{ObjectWriter, push_string, quoted};

#[derive(Clone)]
pub struct Document {
    text: String,
    /// In document order. An object's children alternate between key and value.
    nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document,
    index: usize,
}

/// Where a value is in its document, for keeping beside the document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
struct Node {
    kind: Kind,
    escapes: Escapes,
    start: u32,
    end: u32,
    /// The index of the first node that is not inside this one.
    after: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Escapes {
    None,
    /// Each is the shortest way to write its character.
    Shortest,
    Valid,
    LoneSurrogate,
}

/// The values directly inside an array or an object.
#[derive(Clone)]
pub struct Children<'a> {
    next: Json<'a>,
    end: usize,
}

/// An object's keys and values, in the order written.
#[derive(Clone)]
pub struct Members<'a>(Children<'a>);

impl Document {
    /// Accepts exactly RFC 8259 in UTF-8. See [`Json::ambiguity`] for what that still leaves open.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Result<Self, SyntaxError> {
        let text = String::from_utf8(bytes.into())
            .map_err(|error| SyntaxError { offset: error.utf8_error().valid_up_to(), problem: "invalid UTF-8" })?;
        let nodes = parse::index(text.as_bytes())?;
        Ok(Self { text, nodes })
    }

    pub fn root(&self) -> Json<'_> {
        Json { document: self, index: 0 }
    }

    /// `position` must come from a value of this document.
    pub fn at(&self, position: Position) -> Json<'_> {
        Json { document: self, index: position.0 }
    }
}

/// An empty object.
impl Default for Document {
    fn default() -> Self {
        Self {
            text: "{}".into(),
            nodes: vec![Node { kind: Kind::Object, escapes: Escapes::None, start: 0, end: 2, after: 1 }],
        }
    }
}

impl<'a> Json<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        self.node().kind
    }

    pub fn position(self) -> Position {
        Position(self.index)
    }

    /// The value exactly as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        let node = self.node();
        &self.document.text[node.start as usize..node.end as usize]
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.raw() == "true")
    }

    /// Only for a number written with no fraction or exponent.
    pub fn as_i64(self) -> Option<i64> {
        self.raw().parse().ok()
    }

    /// A lone surrogate reads as U+FFFD.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| self.text())
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.members().find_map(|(name, value)| name.spells(key).then_some(value))
    }

    /// The value that these keys lead to, each inside the one before.
    pub fn follow(self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        keys.into_iter().try_fold(self, |at, key| at.get(key.as_ref()))
    }

    /// An array's items, or an object's values.
    pub fn values(self) -> impl Iterator<Item = Self> {
        self.items().chain(self.members().map(|(_, value)| value))
    }

    /// How many [`Self::descendants`] it has.
    #[inline]
    pub fn size(self) -> usize {
        self.node().after as usize - self.index
    }

    /// Empty unless this is an array.
    pub fn items(self) -> Children<'a> {
        self.children(Kind::Array)
    }

    /// Empty unless this is an object.
    #[inline]
    pub fn members(self) -> Members<'a> {
        Members(self.children(Kind::Object))
    }

    /// As [`Self::members`], with the keys decoded.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> + Clone {
        self.members().map(|(key, value)| (key.text(), value))
    }

    /// This value and everything inside it, keys included, in document order.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        (self.index..self.node().after as usize).map(move |index| Self { index, ..self })
    }

    /// Everything inside this value but keys, with siblings side by side.
    pub fn inner_values(self) -> impl Iterator<Item = Self> {
        self.descendants().flat_map(Self::values)
    }

    #[inline]
    fn node(self) -> Node {
        self.document.nodes[self.index]
    }

    #[inline]
    fn children(self, kind: Kind) -> Children<'a> {
        let end = if self.kind() == kind { self.node().after as usize } else { 0 };
        Children { next: Self { index: self.index + 1, ..self }, end }
    }

    /// Whether a string's content is `text`. Most lookups end at comparing the lengths.
    #[inline]
    fn spells(self, text: &str) -> bool {
        let Node { start, end, escapes, .. } = self.node();
        match escapes {
            Escapes::None if (end - start) as usize != text.len() + 2 => false,
            Escapes::None => self.document.text.as_bytes()[start as usize + 1..end as usize - 1] == *text.as_bytes(),
            _ => self.spells_with_escapes(text),
        }
    }

    #[cold]
    fn spells_with_escapes(self, text: &str) -> bool {
        // An escape takes at most six bytes for each that it stands for.
        self.raw().len() <= 6 * text.len() + 2 && self.text() == text
    }

    /// The content of what is known to be a string.
    #[inline]
    fn text(self) -> Cow<'a, str> {
        let raw = self.raw();
        let inside = &raw[1..raw.len() - 1];
        if self.node().escapes == Escapes::None { Cow::Borrowed(inside) } else { Cow::Owned(parse::unescape(inside)) }
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Json<'a>;

    #[inline]
    fn next(&mut self) -> Option<Json<'a>> {
        let current = self.next;
        (current.index < self.end).then(|| {
            self.next.index = current.node().after as usize;
            current
        })
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Json<'a>, Json<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().zip(self.0.next())
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.raw())
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root().fmt(f)
    }
}

#[cfg(test)]
mod tests;
