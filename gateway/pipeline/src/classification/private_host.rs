//! Keeps a server that fetches URLs from this machine and its networks, where no sandbox does.

use warden_model::{Stage, is_public};
use warden_provenance::Footprint;

use crate::{Cause, Finding, decision::excerpt};

/// Names that are set aside for private use, with all that are beneath them.
const PRIVATE_DOMAINS: [&str; 4] = ["home.arpa", "internal", "local", "localhost"];

/// The first private host that the person did not name.
pub fn unasked(footprint: &Footprint, objective: impl FnOnce() -> String) -> Option<Finding> {
    let mut private = footprint.hosts.iter().filter(|host| is_private(host)).peekable();
    private.peek()?;
    let objective = objective().to_lowercase();
    let host = private.find(|host| !names(&objective, host))?;
    let reason = format!("it would reach {:?}, which is on this machine or a private network", excerpt(host));
    Some(Finding::new(Stage::Classification, Cause::PrivateHost, reason))
}

fn is_private(host: &str) -> bool {
    let is_beneath = |domain| host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
    match host.parse() {
        Ok(address) => !is_public(address),
        // A name with no dot is looked up in the local network's own domain.
        Err(_) => !host.contains('.') || PRIVATE_DOMAINS.into_iter().any(is_beneath),
    }
}

fn names(objective: &str, host: &str) -> bool {
    let is_in_host = |letter: char| letter.is_alphanumeric() || ".-_".contains(letter);
    let is_word = || objective.split(|letter| !is_in_host(letter)).any(|word| word.trim_end_matches('.') == host);
    // A host such as `metadata` is also an everyday word, so it counts only in a URL.
    let is_distinctive = host.contains('.') || host == "localhost";
    objective.contains(&format!("[{host}]"))
        || is_word() && (is_distinctive || objective.contains(&format!("://{host}")))
}
