//! Mistakes in a policy file, with their place and a way out.

use std::{collections::BTreeSet, sync::Arc};

use miette::{Diagnostic, NamedSource, SourceCode, SourceSpan};

const MOST_CHOICES_LISTED: usize = 12;
const LONGEST_EXCERPT: usize = 8 << 10;

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{}:{line}: {message}", .file.name())]
pub struct PolicyError {
    message: String,
    #[help]
    help: String,
    #[source_code]
    file: Arc<NamedSource<String>>,
    #[label]
    span: Option<SourceSpan>,
    line: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct File(Arc<NamedSource<String>>);

impl File {
    pub fn new(name: &str, text: &str) -> Self {
        Self(Arc::new(NamedSource::new(name, text.trim_start_matches('\u{feff}').to_owned())))
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn text(&self) -> &str {
        self.0.inner()
    }

    pub fn newlines_between(&self, start: usize, end: usize) -> usize {
        self.text().get(start..end).unwrap_or_default().matches('\n').count()
    }

    pub fn error(&self, span: SourceSpan, message: impl Into<String>, help: impl Into<String>) -> PolicyError {
        let line = 1 + self.newlines_between(0, span.offset());
        let fits = self.0.read_span(&span, 1, 1).is_ok_and(|lines| lines.data().len() <= LONGEST_EXCERPT);
        let span = fits.then_some(span);
        PolicyError { message: message.into(), help: help.into(), file: self.0.clone(), span, line }
    }
}

/// Advice on a name that is none of `choices`. They may come from a server, so they are escaped.
pub(crate) fn suggest<'a>(written: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: BTreeSet<&str> = choices.into_iter().collect();
    if let Some(nearest) = warden_model::nearest(written, &choices) {
        return format!("did you mean `{}`?", nearest.escape_debug());
    }
    let listed: Vec<_> =
        choices.iter().take(MOST_CHOICES_LISTED).map(|name| format!("`{}`", name.escape_debug())).collect();
    match choices.len() {
        0 => "there are none to choose from".into(),
        1..=MOST_CHOICES_LISTED => format!("choose from {}", listed.join(", ")),
        all => format!("choose from {} and {} more", listed.join(", "), all - MOST_CHOICES_LISTED),
    }
}

/// How Cedar spells `subject operator number` when `subject` is a decimal.
pub(crate) fn decimal_comparison(subject: &str, operator: &str, number: &str) -> Option<String> {
    let method = match operator {
        "==" | "!=" => return Some(format!("{subject} {operator} decimal(\"{number}\")")),
        "<" => "lessThan",
        "<=" => "lessThanOrEqual",
        ">" => "greaterThan",
        ">=" => "greaterThanOrEqual",
        _ => return None,
    };
    Some(format!("{subject}.{method}(decimal(\"{number}\"))"))
}
