//! Names of tools, and sets of them.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// `SERVER/TOOL`. A server's name has no slash; a tool's may.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ToolId {
    text: Arc<str>,
    slash: usize,
}

/// `*`, `SERVER/*`, `SERVER/PREFIX*` or `SERVER/TOOL`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(String);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a tool pattern: write `SERVER/TOOL`, `SERVER/PREFIX*`, `SERVER/*` or `*`")]
pub struct PatternError(String);

/// The tools that match any of some patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope(pub Vec<Pattern>);

impl ToolId {
    pub fn new(server: &str, tool: &str) -> Self {
        Self { text: format!("{server}/{tool}").into(), slash: server.len() }
    }

    pub fn server(&self) -> &str {
        &self.text[..self.slash]
    }

    pub fn name(&self) -> &str {
        &self.text[self.slash + 1..]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Pattern {
    /// The one server that this names; none for `*`.
    pub fn server(&self) -> Option<&str> {
        self.0.split_once('/').map(|(server, _)| server)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, tool: &ToolId) -> bool {
        self.matches_text(tool.as_str())
    }

    /// Whether this matches everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches_text(&other.0)
    }

    fn matches_text(&self, text: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == text, |prefix| text.starts_with(prefix))
    }
}

impl Scope {
    pub fn allows(&self, tool: &ToolId) -> bool {
        self.0.iter().any(|pattern| pattern.matches(tool))
    }

    /// Whether any tool of the server could be in scope.
    pub fn touches(&self, server: &str) -> bool {
        self.0.iter().any(|pattern| pattern.server().is_none_or(|named| named == server))
    }

    /// Whether the whole server is in scope, which brings its resources and prompts too.
    pub fn includes_server(&self, server: &str) -> bool {
        self.0.iter().any(|pattern| pattern.0 == "*" || pattern.0.strip_suffix("/*") == Some(server))
    }

    /// The first pattern of `other` that reaches beyond this scope.
    pub fn first_excess<'a>(&self, other: &'a Self) -> Option<&'a Pattern> {
        other.0.iter().find(|wanted| !self.0.iter().any(|held| held.covers(wanted)))
    }

    /// The tools that both allow. Two patterns either share no tool, or one covers the other.
    pub fn intersection(&self, other: &Self) -> Self {
        let is_within = |scope: &Self, pattern: &Pattern| scope.0.iter().any(|held| held.covers(pattern));
        let mut shared: Vec<_> = self.0.iter().filter(|pattern| is_within(other, pattern)).cloned().collect();
        shared.extend(other.0.iter().filter(|pattern| is_within(self, pattern)).cloned());
        shared.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        shared.dedup();
        Self(shared)
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let names_tools = text.split_once('/').is_some_and(|(server, tool)| !server.is_empty() && !tool.is_empty());
        let star_is_last = !text.strip_suffix('*').unwrap_or(text).contains('*');
        if text == "*" || (names_tools && star_is_last) {
            Ok(Self(text.to_owned()))
        } else {
            Err(PatternError(text.to_owned()))
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for ToolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(patterns: &[&str]) -> Scope {
        Scope(patterns.iter().map(|text| text.parse().unwrap()).collect())
    }

    #[test]
    fn a_server_wildcard_stops_at_that_server() {
        assert!(scope(&["files/*"]).allows(&ToolId::new("files", "read")));
        assert!(!scope(&["files/*"]).allows(&ToolId::new("files2", "read")));
        assert!(!scope(&["files/read"]).allows(&ToolId::new("files", "read_all")));
    }

    #[test]
    fn only_a_whole_server_brings_its_resources() {
        assert!(scope(&["files/*"]).includes_server("files"));
        assert!(!scope(&["files/read*"]).includes_server("files"));
        assert!(!scope(&["files/a/*"]).includes_server("files"));
    }

    #[test]
    fn a_wider_pattern_is_an_excess() {
        let held = scope(&["files/read*", "web/fetch"]);
        assert_eq!(held.first_excess(&scope(&["files/read_file", "files/read_*", "web/fetch"])), None);
        for wider in ["*", "files/*", "files/rea*", "web/fetch*", "crm/refund"] {
            assert_eq!(held.first_excess(&scope(&[wider])).unwrap().as_str(), wider);
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in ["", "files", "files*", "/read", "files/", "*/read", "files/*_file"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
