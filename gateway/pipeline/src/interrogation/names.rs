//! Tool names. A name is found only by its exact spelling; one that merely looks right is refused.

use std::{collections::HashMap, sync::OnceLock};

use unicode_normalization::UnicodeNormalization;
use unicode_security::{RestrictionLevel, RestrictionLevelDetection, skeleton};
use warden_model::Stage;

use crate::{Cause, Finding};

/// In bytes. MCP advises 128 characters.
const LONGEST_NAME: usize = 512;

pub struct Names<T> {
    exact: HashMap<String, T>,
    /// Built at the first miss.
    by_appearance: OnceLock<HashMap<String, String>>,
}

impl<T> Names<T> {
    pub fn new(exact: HashMap<String, T>) -> Self {
        Self { exact, by_appearance: OnceLock::new() }
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.exact.get(name)
    }

    pub fn resolve(&self, name: &str) -> Result<&T, Finding> {
        self.get(name).ok_or_else(|| match self.imitated_by(name) {
            Some(real) => Finding::new(
                Stage::Interrogation,
                Cause::LookAlike,
                format!("{} only looks like `{real}`", name.escape_default()),
            ),
            None => Finding::new(
                Stage::Admittance,
                Cause::UnknownTool,
                "no such tool is pinned; if it is new, review it with `warden pin`",
            ),
        })
    }

    fn imitated_by(&self, name: &str) -> Option<&String> {
        let known =
            self.by_appearance.get_or_init(|| self.exact.keys().map(|name| (appearance(name), name.clone())).collect());
        (name.len() <= LONGEST_NAME).then(|| known.get(&appearance(name))).flatten()
    }
}

/// Whether a server's own name for a tool could pass for another name, to a reader or to a policy's author.
pub fn is_deceptive(name: &str) -> bool {
    if name.is_empty() || name.len() > LONGEST_NAME {
        return true;
    }
    if name.is_ascii() {
        return name.trim() != name || name.chars().any(char::is_control);
    }
    !name.nfkc().eq(name.chars())
        || !name.check_restriction_level(RestrictionLevel::HighlyRestrictive)
        || appearance(name).is_ascii()
}

fn appearance(name: &str) -> String {
    let visible: String = name
        .nfkc()
        .filter(|letter| letter.is_alphanumeric() || letter.is_ascii_graphic() || is_dash(*letter))
        .collect();
    skeleton(&visible).collect()
}

fn is_dash(letter: char) -> bool {
    matches!(letter, '\u{2010}'..='\u{2015}' | '\u{2212}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_alike_is_never_the_real_tool() {
        let names = Names::new(HashMap::from([("read_file".to_owned(), 1)]));
        assert_eq!(names.resolve("read_file"), Ok(&1));
        for fake in ["re\u{430}d_file", "ｒead_file", "read_\u{fb01}le", "read\u{200b}_file", "read_fi1e", "read_file "]
        {
            assert_eq!(names.resolve(fake).unwrap_err().cause, Cause::LookAlike, "{fake}");
        }
        assert_eq!(names.resolve("write_file").unwrap_err().cause, Cause::UnknownTool);
    }

    #[test]
    fn honest_names_in_other_scripts_are_not_deceptive() {
        for honest in ["read_file", "admin.tools/list", "Get weather", "créer_fichier", "検索_search", "поиск"]
        {
            assert!(!is_deceptive(honest), "{honest}");
        }
        for deceptive in ["re\u{430}d_file", "\u{441}\u{43e}\u{440}\u{443}", "ｒead", "a\u{202e}b", "a\nb", ""] {
            assert!(is_deceptive(deceptive), "{deceptive}");
        }
    }
}
