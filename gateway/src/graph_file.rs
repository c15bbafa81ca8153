//! The reference memory server knows nothing of callers, so each gets a graph file of its own. The config says whose
//! the configured file is, with whatever is in it already.

use std::fs;

use miette::ensure;
use warden_config::Process;
use warden_model::{Digest, Secret};

use crate::identity::Identity;

pub struct Graphs {
    configured: Secret,
    owner: Option<String>,
}

impl Graphs {
    /// None unless each caller has a file.
    pub fn of(process: &Process) -> Option<Self> {
        process.graph_file.clone().map(|configured| Self { configured, owner: process.graph_owner.clone() })
    }

    /// What sets the name of this caller's file apart. None if it has the configured one. Adding or removing an agent
    /// can change the owner, and must not silently leave anyone with an empty graph.
    pub fn tag_for(&self, caller: &Identity) -> miette::Result<Option<String>> {
        let agent: String = caller.agent.chars().filter(|letter| is_plain(*letter)).take(32).collect();
        let user = caller.user.as_ref().map(|user| (&user.issuer, &user.name));
        let tag = format!("{agent}-{}", short_digest(&serde_json::json!([&*caller.agent, user]).to_string()));
        if user.is_some() {
            return Ok(Some(tag));
        }
        let is_in_use = has_notes(&self.configured);
        ensure!(
            self.owner.is_some() || !is_in_use,
            "several agents may use it, so its config must say whose the notes in `MEMORY_FILE_PATH` are, with \
             `memory: {{owner: AGENT}}`"
        );
        let is_owner = self.owner.as_deref() == Some(&*caller.agent);
        let has_configured = is_owner && (is_in_use || !has_notes(&beside(&self.configured, &tag)?));
        Ok((!has_configured).then_some(tag))
    }
}

fn has_notes(file: &Secret) -> bool {
    fs::metadata(file.expose()).is_ok_and(|file| file.len() > 0)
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
