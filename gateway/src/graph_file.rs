//! The reference memory server knows nothing of callers, so each gets a graph file of its own. The config says whose
//! the configured file is, with whatever is in it already.

use std::fs;

use miette::ensure;
use warden_config::Process;
use warden_model::{Digest, Secret};

use crate::identity::Identity;

/// The agent that has the configured file, if any does.
pub struct Owner(Option<String>);

impl Owner {
    /// None unless each caller has a file.
    pub fn of(process: &Process) -> Option<Self> {
        process.graph_file.as_ref().map(|_| Self(process.graph_owner.clone()))
    }

    /// What sets the name of this caller's file apart. None if it has the configured one.
    pub fn tag_for(&self, caller: &Identity) -> Option<String> {
        if caller.user.is_none() && self.0.as_deref() == Some(&*caller.agent) {
            return None;
        }
        let agent: String = caller.agent.chars().filter(|letter| is_plain(*letter)).take(32).collect();
        let user = caller.user.as_ref().map(|user| (&user.issuer, &user.name));
        Some(format!("{agent}-{}", short_digest(&serde_json::json!([&*caller.agent, user]).to_string())))
    }
}

/// Whether the configured file has notes that no caller is given.
pub fn is_unowned(process: &Process) -> bool {
    let has_notes = |file: &Secret| fs::metadata(file.expose()).is_ok_and(|file| file.len() > 0);
    process.graph_owner.is_none() && process.graph_file.as_ref().is_some_and(has_notes)
}

/// For the executor, which does not trust the tag to stay in the folder.
pub fn beside(configured: &Secret, tag: &str) -> miette::Result<Secret> {
    ensure!(tag.chars().all(is_plain), "that is not the name of a caller's graph file");
    Ok(Secret::new(format!("{}.{tag}", configured.expose())))
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

fn short_digest(text: &str) -> String {
    Digest::of(text).to_string().chars().take(32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_cannot_name_another_folder() {
        let configured = Secret::new("/graphs/memory.jsonl");
        assert_eq!(beside(&configured, "bob-1f").unwrap().expose(), "/graphs/memory.jsonl.bob-1f");
        assert!(beside(&configured, "d/../../other").is_err());
    }
}
