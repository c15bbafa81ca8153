//! How a tool's arguments name what one call of it may touch.

use std::{path::PathBuf, str::FromStr};

use crate::Access;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Templates {
    pub files: Vec<(Access, Template)>,
    pub network: Vec<Template>,
    /// Where the server starts a relative path in an argument.
    pub base: PathBuf,
}

/// Text in which `{name}` or `{outer.inner}` stands for an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub pieces: Vec<Piece>,
    /// Folders to go up by, though never out of the ceiling: one for each final `/..`, and all for `/...`.
    pub climb: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// The keys that lead to it.
    Argument(Vec<String>),
}

#[derive(Debug, thiserror::Error)]
#[error("a brace here does not enclose an argument's name")]
pub struct TemplateError;

impl Templates {
    /// The keys that lead to each argument that is used.
    pub fn arguments(&self) -> impl Iterator<Item = &[String]> {
        let all = self.files.iter().map(|(_, template)| template).chain(&self.network);
        all.flat_map(|template| &template.pieces).filter_map(|piece| match piece {
            Piece::Argument(keys) => Some(keys.as_slice()),
            Piece::Text(_) => None,
        })
    }
}

impl Template {
    pub fn fixed(text: String) -> Self {
        Self { pieces: vec![Piece::Text(text)], climb: 0 }
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (mut rest, climb) = match (text.strip_suffix("/..."), text.trim_end_matches("/..")) {
            (Some(rest), _) => (rest, usize::MAX),
            (None, rest) if rest.contains('{') => (rest, (text.len() - rest.len()) / "/..".len()),
            (None, _) => (text, 0),
        };
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let (plain, after) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            if !plain.is_empty() {
                pieces.push(Piece::Text(plain.to_owned()));
                rest = after;
                continue;
            }
            let (name, after) = after.strip_prefix('{').and_then(|after| after.split_once('}')).ok_or(TemplateError)?;
            if name.split('.').any(|key| key.is_empty() || key.contains('{') || key.trim() != key) {
                return Err(TemplateError);
            }
            pieces.push(Piece::Argument(name.split('.').map(str::to_owned).collect()));
            rest = after;
        }
        if pieces.is_empty() { Err(TemplateError) } else { Ok(Self { pieces, climb }) }
    }
}
