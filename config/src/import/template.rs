//! A value with its variables, between a client's syntax and Warden's.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::variables::{self, Part};

/// No two `Text` pieces are adjacent, and none is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(String),
    Variable {
        name: String,
        default: Option<String>,
    },
    /// A value that the client asks the user for, and the variable that stands in for it.
    Input(String),
    File(PathBuf),
}

/// What a client's variables stand for.
pub struct Context<'a> {
    pub expands: bool,
    pub project: &'a Path,
    pub home: &'a Path,
    /// VS Code's list of prompts.
    pub inputs: &'a Value,
}

impl Template {
    pub fn read(mut text: &str, context: &Context<'_>) -> Self {
        let mut template = Self::default();
        while context.expands
            && let Some((before, rest)) = text.split_once("${")
            && let Some((inside, after)) = rest.split_once('}')
        {
            template.push(Piece::Text(before.to_owned()));
            template.push(context.piece(inside));
            text = after;
        }
        template.push(Piece::Text(text.to_owned()));
        template
    }

    pub fn text(text: impl Into<String>) -> Self {
        [Piece::Text(text.into())].into_iter().collect()
    }

    pub fn path(path: &Path) -> Self {
        Self::text(path.to_string_lossy())
    }

    /// The text, unless it depends on a variable.
    pub fn literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The text before any variable.
    pub fn start(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// In Warden's syntax.
    pub fn spelling(&self) -> String {
        let spell = |(index, piece): (usize, &Piece)| match piece {
            Piece::Text(text) => variables::escape(text, index + 1 < self.0.len()),
            Piece::Variable { name, default: Some(default) } => format!("${{{name}:-{default}}}"),
            Piece::Variable { name, default: None } | Piece::Input(name) => format!("${{{name}}}"),
            Piece::File(path) => format!("${{file:{}}}", path.display()),
        };
        self.0.iter().enumerate().map(spell).collect()
    }

    fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(text)) => *last += &text,
            (_, Piece::Text(text)) if text.is_empty() => {}
            (_, piece) => self.0.push(piece),
        }
    }
}

impl FromIterator<Piece> for Template {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut template = Self::default();
        pieces.into_iter().for_each(|piece| template.push(piece));
        template
    }
}

impl Context<'_> {
    fn piece(&self, inside: &str) -> Piece {
        let path = |path: &Path| Piece::Text(path.to_string_lossy().into_owned());
        let inside_env = inside.strip_prefix("env:").unwrap_or(inside);
        match variables::reference(inside_env) {
            Some(Part::Variable { name, default }) => match name {
                "workspaceFolder" | "workspaceRoot" | "cwd" | "PWD" | "CLAUDE_PROJECT_DIR" => path(self.project),
                "workspaceFolderBasename" => path(self.project.file_name().unwrap_or_default().as_ref()),
                "userHome" | "HOME" => path(self.home),
                "pathSeparator" => Piece::Text("/".to_owned()),
                _ => Piece::Variable { name: name.to_owned(), default: default.map(str::to_owned) },
            },
            _ => match inside.split_once(':') {
                Some(("input", id)) => self.input(id),
                Some(("config" | "command" | "workspaceFolder", _)) => Piece::Input(variable_name(inside)),
                None if inside == "/" => Piece::Text("/".to_owned()),
                _ => Piece::Text(format!("${{{inside}}}")),
            },
        }
    }

    fn input(&self, id: &str) -> Piece {
        let input = self.inputs.as_array().into_iter().flatten().find(|input| input["id"] == id);
        match input
            .and_then(|input| input["default"].as_str())
            .filter(|text| !text.is_empty() && !text.contains(['{', '}']))
        {
            Some(default) => Piece::Variable { name: variable_name(id), default: Some(default.to_owned()) },
            None => Piece::Input(variable_name(id)),
        }
    }
}

fn variable_name(id: &str) -> String {
    let name = id.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    if variables::is_name(&name) { name } else { format!("_{name}") }
}
