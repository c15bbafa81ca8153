//! What is wrong with a config file, told without giving away a secret that is typed in it.

mod excerpt;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use miette::{Diagnostic, LabeledSpan, SourceCode};

use self::excerpt::Excerpt;

/// Displays as `FILE:LINE: what is wrong`. As a [`Diagnostic`] it adds the line's excerpt and a suggestion.
#[derive(Debug)]
pub struct ConfigError {
    file: PathBuf,
    message: String,
    help: String,
    excerpt: Option<Box<Excerpt>>,
}

/// An error that has not yet been joined with its file. Its texts never hold a value that could be secret.
#[derive(Debug)]
pub(crate) struct Problem {
    pub span: Span,
    pub message: String,
    pub help: String,
    /// Whether the excerpt may show what is written at `span`.
    shown: bool,
}

/// Counted in characters. Line 0 stands for the file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub line: u64,
    pub offset: usize,
    pub length: usize,
}

impl ConfigError {
    /// Counted from 1. `None` if the fault is with the file as a whole.
    pub fn line(&self) -> Option<u64> {
        self.excerpt.as_ref().map(|excerpt| excerpt.line)
    }

    pub(crate) fn unreadable(file: &Path, cause: &io::Error) -> Self {
        let help = match cause.kind() {
            io::ErrorKind::NotFound => "run `warden init` to write one, or name another with `--config`",
            _ => "fix the file, or name another with `--config`",
        };
        Span::default().problem(format!("cannot be read: {cause}"), help).in_file(file, "")
    }
}

impl Span {
    pub fn problem(self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem { span: self, message: message.into(), help: help.into(), shown: false }
    }
}

impl Problem {
    /// For a place where no secret belongs.
    pub fn shown(self) -> Self {
        Self { shown: true, ..self }
    }

    pub fn in_file(self, file: &Path, text: &str) -> ConfigError {
        let excerpt = (self.span.line > 0).then(|| Box::new(Excerpt::new(file, text, self.span, self.shown)));
        ConfigError { file: file.to_owned(), message: self.message, help: self.help, excerpt }
    }
}

/// The nearest of the `known` words if one is near, or else some of them.
pub(crate) fn suggest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    match warden_model::nearest(written, &known) {
        Some(word) => format!("did you mean `{word}`?"),
        None if known.is_empty() => "there is none to choose from".to_owned(),
        None => {
            let more = if known.len() > MOST_LISTED { ", …" } else { "" };
            format!("write one of `{}`{more}", known[..known.len().min(MOST_LISTED)].join("`, `"))
        }
    }
}

/// Whether text is a plain name, and so neither several values run together nor a danger to a terminal.
pub(crate) fn is_word(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
}

/// `noun`, followed by the text if that is a plain name.
pub(crate) fn naming(noun: &str, text: &str) -> String {
    if is_word(text) { format!("{noun} `{text}`") } else { noun.to_owned() }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line().map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

impl std::error::Error for ConfigError {}

impl Diagnostic for ConfigError {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(&self.help))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.excerpt.as_deref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.excerpt.as_ref()?.mark))))
    }
}
