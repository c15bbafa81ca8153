//! What the kernel opens for one call: what its arguments name, if that is within its server's ceiling.
//!
//! A server may read an argument otherwise than this does. It is then denied, as it gets only what was derived here.

mod expand;
mod host;
mod path;

use std::{path::PathBuf, sync::Arc};

use warden_model::{Access, Allowlist, Endpoint, Grant, Stage, Templates, json::Json};

use self::expand::Arguments;
use crate::{Action, Cause, Finding, decision::excerpt};

/// For one call, in paths and hosts, and in the bytes that spell them.
const MOST_TARGETS: usize = Grant::MOST_TARGETS;
const MOST_BYTES: usize = 32 << 10;

/// A tool's templates, and the sandbox that they work in.
pub struct Reach {
    pub templates: Templates,
    pub sandbox: Arc<Allowlist>,
}

/// Why an argument gives no grant.
enum Fault {
    TooMuch,
    /// The text, and what is wrong with it.
    Unclear(String, &'static str),
    Path(PathBuf, Access),
    Host(Endpoint),
}

/// What is open to the server anyway is left out, so that a call which needs no more can share a process.
pub(crate) fn derive(action: &Action, arguments: Json<'_>) -> Result<Grant, Finding> {
    let Some(reach) = &action.reach else { return Ok(Grant::default()) };
    let arguments = Arguments::new(arguments, action.definition.input_schema());
    reach.grant(arguments).map_err(|fault| fault.finding(&action.server))
}

/// The host that an argument would be granted, if it were the whole of a template.
pub fn endpoint_in(argument: &str) -> Option<Endpoint> {
    host::named(argument, true).ok().flatten()
}

impl Reach {
    fn grant(&self, mut arguments: Arguments<'_>) -> Result<Grant, Fault> {
        let mut grant = Grant::default();
        for (access, template) in &self.templates.files {
            for text in arguments.expand(template)? {
                let named = path::named(&text, *access, &self.templates.base, &self.sandbox)?;
                path::check_inside(&named, template, &self.templates.base)?;
                let Some(path) = path::needed(named, *access, template.climb, &self.sandbox)? else { continue };
                let paths = match access {
                    Access::Read => &mut grant.read,
                    Access::Write => &mut grant.write,
                    Access::Execute => &mut grant.exec,
                };
                add(paths, path);
            }
        }
        for template in &self.templates.network {
            for text in arguments.expand(template)? {
                match host::named(&text, template.pieces.len() == 1)? {
                    Some(endpoint) if self.sandbox.network.is_open(&endpoint) => {}
                    Some(endpoint) if self.sandbox.ceiling.covers_host(&endpoint) => add(&mut grant.network, endpoint),
                    Some(endpoint) => return Err(Fault::Host(endpoint)),
                    None => {}
                }
            }
        }
        Ok(grant)
    }
}

impl Fault {
    fn finding(self, server: &str) -> Finding {
        let beyond = |kind: &str, target: &str| {
            let line = format!("{:?} to `mcpServers.{server}.sandbox.{kind}_ceiling`", excerpt(target));
            let need = format!("it needs {kind} access beyond its server's sandbox");
            (Cause::BeyondCeiling, format!("{need}; the operator can allow that by adding {line}"))
        };
        let (cause, reason) = match self {
            Self::TooMuch => (
                Cause::InvalidArguments,
                format!(
                    "one call may name {MOST_TARGETS} paths and hosts, in {} KiB; split it into several",
                    MOST_BYTES >> 10
                ),
            ),
            Self::Unclear(text, problem) => (Cause::InvalidArguments, format!("{:?} {problem}", excerpt(&text))),
            Self::Path(path, access) => beyond(&access.to_string(), &path.to_string_lossy()),
            Self::Host(endpoint) => beyond("network", &endpoint.to_string()),
        };
        Finding::new(Stage::Rules, cause, reason)
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

#[cfg(test)]
mod tests;
