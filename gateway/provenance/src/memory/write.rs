//! Splits a write into items.

mod changes;
mod support;
mod terms;

use warden_model::{
    Label,
    json::{Json, Kind},
};

pub use self::changes::{Changes, Traced};
pub(crate) use self::{support::Reading, terms::Wording};
use super::{
    ItemKey, Shelf,
    items::{is_name, items, paragraphs},
    recall::is_mark,
};
use crate::{
    language::{identifiers, request_start, words},
    perception::json_at,
};

const MOST_LINES: usize = 100_000;
/// A shorter line of a file has a record only if it orders or names something, as many files have `return None`.
const FEWEST_WORDS: usize = 5;
const FEWEST_DIGITS: usize = 4;
const PATH_KEYS: [&str; 4] = ["file", "file_path", "filename", "path"];

pub struct Write {
    shelf: Shelf,
    /// Such as `notes/store`.
    action: String,
    /// Those of its server's tools that show what the server holds. None if all do.
    home_tools: Option<Vec<String>>,
    paragraphs: Vec<String>,
    lines: usize,
    path: Option<String>,
    edit: Option<Edit>,
}

/// The lines that an edit left, which are partly the file's own.
struct Edit {
    file: Label,
    replaced: Vec<ItemKey>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    TooManyLines,
    /// It would put the mark for a withheld item in that item's place.
    OverwritesWithheld,
}

impl Write {
    pub fn of(shelf: Shelf, action: &str, arguments: Json<'_>) -> Result<Self, Refusal> {
        let mut write = Self::empty(shelf, action);
        for (key, value) in arguments.entries() {
            match value.as_str().filter(|_| shelf.is_workspace && PATH_KEYS.contains(&&*key)) {
                Some(path) => write.path = Some(path.into_owned()),
                None => write.add_value(&key, value, 0)?,
            }
        }
        Ok(write)
    }

    /// An edit inside a line makes one that its arguments never held. Only the diff in its result has that whole.
    pub fn of_diff(shelf: Shelf, action: &str, file: Label, result: Json<'_>) -> Self {
        let (mut write, mut replaced) = (Self::empty(shelf, action), Vec::new());
        let blocks = result.get("content").into_iter().flat_map(Json::items);
        for text in blocks.filter_map(|block| block.get("text")?.as_str()) {
            let hunks = text.split_once("\n@@").map_or(&*text, |(_, hunks)| hunks);
            let signed = |sign: char| hunks.lines().filter_map(move |line| line.strip_prefix(sign));
            replaced.extend(signed('-').flat_map(items).map(|line| shelf.key(line)));
            let added = signed('+').flat_map(items);
            write.paragraphs.extend(added.filter(|line| is_telling(line)).take(MOST_LINES).map(str::to_owned));
        }
        Self { edit: Some(Edit { file, replaced }), ..write }
    }

    /// For a server whose other tools may fetch text from anywhere.
    pub fn among(self, home_tools: Option<Vec<String>>) -> Self {
        Self { home_tools, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.paragraphs.is_empty()
    }

    pub(crate) fn trace(self, reading: Reading<'_>, tolerance: f32) -> Traced {
        let (witnesses, supports) = support::find(&self.paragraphs, reading, &|name| self.is_home(name), tolerance);
        Traced { write: self, witnesses, supports }
    }

    /// A resource's or prompt's name has a colon after its server's.
    fn is_home(&self, source: &str) -> bool {
        let server = self.action.split('/').next().unwrap_or_default();
        let Some(rest) = source.strip_prefix(server) else { return false };
        match (rest.strip_prefix('/'), &self.home_tools) {
            (Some(tool), Some(tools)) => tools.iter().any(|known| known == tool),
            _ => rest.starts_with(['/', ':']) || rest.is_empty(),
        }
    }

    fn empty(shelf: Shelf, action: &str) -> Self {
        Self {
            shelf,
            action: action.to_owned(),
            home_tools: None,
            paragraphs: Vec::new(),
            lines: 0,
            path: None,
            edit: None,
        }
    }

    fn add_value(&mut self, key: &str, value: Json<'_>, embedding: usize) -> Result<(), Refusal> {
        match value.kind() {
            Kind::Object => value.entries().try_for_each(|(key, inner)| {
                if !is_name(&key) {
                    self.add_text(&key)?;
                }
                self.add_value(&key, inner, embedding)
            }),
            Kind::Array => value.items().try_for_each(|item| self.add_value(key, item, embedding)),
            // The text that an edit replaces is not stored by it.
            Kind::String if embedding == 0 && ["oldText", "old_str", "old_string", "old_text"].contains(&key) => Ok(()),
            Kind::String => {
                // JSON may come back as lines of text, or parsed.
                let text = value.as_str().unwrap_or_default();
                self.add_text(&text)?;
                let Some(document) = json_at(&text, embedding) else { return Ok(()) };
                if !self.shelf.is_workspace && items(&text).nth(1).is_some() {
                    self.paragraphs.push(text.to_string());
                }
                self.add_value(key, document.root(), embedding + 1)
            }
            Kind::Null | Kind::Bool | Kind::Number => Ok(()),
        }
    }

    fn add_text(&mut self, text: &str) -> Result<(), Refusal> {
        for line in items(text) {
            self.lines += 1;
            if self.lines > MOST_LINES {
                return Err(Refusal::TooManyLines);
            }
            if is_mark(line) {
                return Err(Refusal::OverwritesWithheld);
            }
        }
        let found = paragraphs(text).into_iter().map(|paragraph| &text[paragraph.range]);
        let is_workspace = self.shelf.is_workspace;
        self.paragraphs.extend(found.filter(|paragraph| !is_workspace || is_telling(paragraph)).map(str::to_owned));
        Ok(())
    }

    /// A paragraph is known whole, and by each line, as it may come back in part.
    fn items_of<'a>(&self, paragraph: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let (has_lines, is_workspace) = (items(paragraph).nth(1).is_some(), self.shelf.is_workspace);
        items(paragraph).filter(move |line| has_lines && (!is_workspace || is_telling(line))).chain([paragraph])
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::TooManyLines => "one call may store 100,000 lines; split it into several",
            Self::OverwritesWithheld => {
                "it would store Warden's mark in place of text that was withheld from you; change only the parts that you saw"
            }
        })
    }
}

/// Such as `return None` or `delete cache[key]`.
fn may_be_code(line: &str) -> bool {
    let is_prose = words(line).nth(2).is_some()
        && line
            .trim_end()
            .trim_end_matches(['.', '!'])
            .chars()
            .all(|letter| letter.is_alphabetic() || letter.is_whitespace());
    line.trim_start().starts_with(|first: char| first.is_ascii_lowercase()) && !is_prose
}

fn is_telling(line: &str) -> bool {
    words(line).nth(FEWEST_WORDS - 1).is_some()
        || line.bytes().filter(u8::is_ascii_digit).count() >= FEWEST_DIGITS
        || identifiers(line).next().is_some()
        || !may_be_code(line) && request_start(line).is_some()
        || line.chars().filter(|letter| !letter.is_ascii()).count() >= FEWEST_WORDS
}
