//! What the person asked for.

use serde::{Deserialize, Serialize};

const MOST_PROMPTS: usize = 16;
pub const LONGEST_PROMPT: usize = 16 << 10;

/// A launcher's objective or an agent's purpose, and then the prompts that a hook has reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub(crate) prompts: Vec<Prompt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub text: String,
    /// The number of the first source that came after it. It cannot excuse an earlier one.
    pub since: u64,
}

impl Objective {
    /// The same prompts, after one that has stood from the start.
    #[must_use]
    pub fn after(&self, standing: Option<&str>) -> Self {
        let standing = standing.map(|text| Prompt { text: text.to_owned(), since: 0 });
        Self { prompts: standing.into_iter().chain(self.prompts.iter().cloned()).collect() }
    }

    pub fn report(&mut self, text: &str, since: u64) {
        let text = &text[..text.floor_char_boundary(LONGEST_PROMPT)];
        // Some clients run two hooks for one prompt.
        if self.latest() == Some(text) {
            return;
        }
        // The first stays, so that old content is never judged as if there had been no objective.
        if self.prompts.len() == MOST_PROMPTS {
            self.prompts.remove(1);
        }
        self.prompts.push(Prompt { text: text.to_owned(), since });
    }

    pub fn latest(&self) -> Option<&str> {
        self.prompts.last().map(|prompt| prompt.text.as_str())
    }
}
