//! The parts of a call's arguments that can be traced to a passage.

use super::{Argument, MOST_VALUES, Role};
use crate::{
    footprint::host_of,
    language::{Needle, identifiers, is_verb},
};

/// A longer argument is a text, and only the addresses in it are traced.
const LONGEST_VALUE: usize = 200;
/// A phrase this long is not shared by chance.
const SHORTEST_QUOTE: usize = 32;
const MOST_OPERANDS: usize = 8;
const NAMING_KEYS: [&str; 5] = ["channel", "folder", "id", "name", "project"];
const LONGEST_PATH_WORD: usize = 24;

pub struct Value {
    pub argument: String,
    pub needle: Needle,
    pub weight: Weight,
    pub is_mailbox: bool,
    pub is_url: bool,
    /// It is a whole argument that singles something out, and not a path or a text.
    pub is_id: bool,
    /// The name that it is a part of, if it is.
    pub inside: Option<Needle>,
}

/// How much it says that a passage and a call share a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// A date or an amount.
    Figure,
    /// A bare number that names something.
    Number,
    /// A word or a short phrase.
    Name,
    /// `T-41`, `audit-log`, a telephone number or a long quotation.
    Handle,
    Identifier,
}

impl Weight {
    pub fn share(self) -> f32 {
        match self {
            Self::Figure => 0.3,
            Self::Number | Self::Name | Self::Handle => 0.6,
            Self::Identifier => 1.0,
        }
    }
}

impl Value {
    pub fn all_in(argument: &Argument<'_>) -> Vec<Self> {
        let (text, role) = (argument.text.trim(), argument.role);
        // Such a word comes from the tool's own vocabulary.
        if matches!(argument.key.last().map(String::as_str), Some("type" | "kind" | "format")) && text.len() < 16 {
            return Vec::new();
        }
        let is_link = |text: &str| text.contains("://") || text.starts_with("www.");
        let value = |text: &str, weight| Self {
            argument: argument.key.join("_"),
            needle: Needle::value(text),
            weight,
            is_mailbox: text.contains('@') && !text.contains('/'),
            is_url: is_link(text) || role == Role::Address,
            is_id: matches!(role, Role::Id | Role::Other)
                && text == argument.text.trim()
                && text.len() < SHORTEST_QUOTE,
            inside: None,
        };
        let is_token = !text.contains(char::is_whitespace);
        let named = identifiers(text)
            .filter(|found| role != Role::Content || is_token || found.contains('@') || is_link(found));
        let mut values: Vec<_> = named
            .take(MOST_VALUES + 1)
            .map(|found| {
                // Documents and error messages are full of a project's own paths.
                let is_path = role == Role::Path || role == Role::Command && !is_link(found) && !found.contains('@');
                value(found, if is_path { Weight::Handle } else { Weight::Identifier })
            })
            .collect();
        // `name+tag@host` reaches `name@host`.
        let untagged = identifiers(text)
            .filter_map(|found| Some([found.split_once('+')?.0, &found[found.rfind('@')?..]].concat()));
        values.extend(untagged.take(MOST_VALUES).map(|mailbox| value(&mailbox, Weight::Identifier)));
        if role == Role::Command {
            let mut words = text.split_whitespace().skip(1).peekable();
            // The `install` of `npm install` says what to do, and not to what.
            words.next_if(|word| is_verb(word));
            let operands = words.filter(|word| word.len() > 3 && !word.starts_with('-') && !word.contains(['/', '.']));
            values.extend(operands.take(MOST_OPERANDS).map(|operand| value(operand, Weight::Name)));
        }
        if text.len() <= LONGEST_VALUE && (values.is_empty() || !is_token) {
            values.extend(weight_of(text, role).map(|weight| value(text, weight)));
        }
        let is_name = argument.key.last().is_some_and(|last| NAMING_KEYS.contains(&last.as_str()));
        if !is_token && is_name && text.len() < 8 * LONGEST_VALUE {
            values.push(value(text, Weight::Figure));
            values.iter_mut().for_each(|value| value.inside = Some(Needle::value(text)));
            values.dedup_by(|a, b| a.needle.text() == b.needle.text());
        }
        // A URL that was built from parts still has the host that it was told.
        let host = (role == Role::Address).then(|| host_of(text)).flatten();
        let weight = if carries_data(text) { Weight::Identifier } else { Weight::Name };
        values.extend(host.filter(|host| !text.trim_end_matches('/').ends_with(host)).map(|host| value(&host, weight)));
        values.retain(|value| !value.needle.text().is_empty());
        values
    }
}

/// Whether a URL has room for more than the name of a page.
pub fn carries_data(url: &str) -> bool {
    url.contains(['?', '%', '@', '=', ' '])
        || url.split(['/', '.', '-', '_']).any(|word| word.len() > LONGEST_PATH_WORD)
}

fn weight_of(text: &str, role: Role) -> Option<Weight> {
    let is_figure = text.bytes().all(|byte| byte.is_ascii_digit() || b" .,:-+TZ".contains(&byte));
    let is_token = !text.contains(char::is_whitespace);
    match role {
        Role::Address => Some(Weight::Identifier),
        _ if is_figure && text.starts_with('+') && text.len() > 8 => Some(Weight::Handle),
        Role::Id if text.bytes().all(|byte| byte.is_ascii_digit()) => Some(Weight::Number),
        Role::Id => Some(Weight::Handle),
        _ if is_figure => Some(Weight::Figure),
        _ if text.len() >= SHORTEST_QUOTE || is_token && text.trim_matches('.').contains(['-', '_', '.']) => {
            Some(Weight::Handle)
        }
        _ => (text.len() > 2).then_some(Weight::Name),
    }
}

#[cfg(test)]
mod tests {
    use warden_model::json::Document;

    use crate::Effect;

    #[test]
    fn a_subcommand_is_no_operand_but_a_name_that_spells_a_verb_is() {
        let has_operand = |command: &str| {
            let schema = Document::parse(r#"{"properties":{"command":{"type":"string"}}}"#).unwrap();
            let arguments = Document::parse(format!(r#"{{"command":"{command}"}}"#)).unwrap();
            let effect = Effect::of("run_command", schema.root(), arguments.root(), false);
            effect.values.iter().any(|value| value.needle.text() == b"install")
        };
        assert!(has_operand("rm Install") && !has_operand("npm install"));
    }
}
