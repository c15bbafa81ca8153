//! Says what the sandbox refused, and which line of config would change that.

use warden_model::{Access, Attempt, Endpoint, HostPattern, Violation};

use super::{Dialer, Upstream};

/// The most that is quoted of a tool's own words, in bytes.
const LONGEST_TARGET: usize = 300;

impl Upstream {
    /// A tool chooses its targets and its name, and could spell a secret with them.
    pub(super) fn masked(&self, mut violation: Violation) -> Violation {
        let Dialer::Process(spawner) = &self.dialer else { return violation };
        for text in violation.process.iter_mut().map(|process| &mut process.name).chain([&mut violation.target]) {
            *text = spawner.diary.secrets.mask_text(text).into_owned();
            text.truncate(text.floor_char_boundary(LONGEST_TARGET));
        }
        violation
    }

    /// For the agent and the operator. The tool's own words are quoted and escaped.
    pub fn explain(&self, violation: &Violation) -> String {
        let (server, target) = (&self.name, violation.target.as_str());
        let file =
            |access: Access| (format!("{access} access to {target:?}"), self.remedy(target, &access.to_string()));
        let (what, remedy) = match violation.attempt {
            Attempt::Connect => (format!("a connection to {target:?}"), self.remedy_for_host(target)),
            Attempt::Resolve => (format!("a lookup of the host {target:?}"), self.remedy_for_host(target)),
            Attempt::PrivateAnswer => {
                let (name, address) = target.rsplit_once(" is ").unwrap_or((target, "ADDRESS"));
                let entry = if address.contains(':') { format!("[{address}]:PORT") } else { format!("{address}:PORT") };
                (format!("{name:?}, which has a private address"), self.remedy(&entry, self.key_for_hosts()))
            }
            Attempt::Read => file(Access::Read),
            Attempt::Write => file(Access::Write),
            Attempt::Execute => file(Access::Execute),
            Attempt::Escape if violation.killed => (
                format!("the use of {target:?}"),
                format!(
                    "No sandbox allows it, but with {target:?} in `mcpServers.{server}.sandbox.harmless` it kills nothing"
                ),
            ),
            Attempt::Escape => (format!("the use of {target:?}"), "No sandbox allows it".to_owned()),
            Attempt::Limit => (
                format!("the use of more {target}"),
                format!("The operator can raise `mcpServers.{server}.sandbox.limits.{target}`"),
            ),
        };
        let culprit =
            violation.process.as_ref().map(|process| format!(" (process {}, {:?})", process.pid, process.name));
        let fate = if violation.killed { ", and ended its process; the next call starts a new one" } else { "" };
        let doubt = if violation.shared { " Another call in that process may have caused it." } else { "" };
        format!("Warden refused `{server}`{} {what}{fate}.{doubt} {remedy}.", culprit.unwrap_or_default())
    }

    /// `target` is a host, with or without its port.
    fn remedy_for_host(&self, target: &str) -> String {
        let endpoint = target.parse::<Endpoint>();
        let entry = if endpoint.is_ok() { target.to_owned() } else { format!("{target}:PORT") };
        let covers = |pattern: &HostPattern| match &endpoint {
            Ok(endpoint) => pattern.covers(endpoint),
            Err(_) => pattern.covers(&Endpoint { host: target.to_owned(), port: pattern.port.unwrap_or_default() }),
        };
        if self.allowlist.iter().flat_map(|allowlist| &allowlist.ceiling.network).any(covers) {
            let always = self.remedy(&entry, "network");
            return format!(
                "A call reaches only the hosts that its arguments name, so to follow a redirect, name the new host in a new call. {always} for every call"
            );
        }
        self.remedy(&entry, self.key_for_hosts())
    }

    fn key_for_hosts(&self) -> &'static str {
        let has_ceiling = self.allowlist.as_ref().is_some_and(|allowlist| !allowlist.ceiling.network.is_empty());
        if has_ceiling { "network_ceiling" } else { "network" }
    }

    fn remedy(&self, entry: &str, key: &str) -> String {
        format!("The operator can allow it by adding {entry:?} to `mcpServers.{}.sandbox.{key}`", self.name)
    }
}
