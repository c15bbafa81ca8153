//! Which server a resource or a prompt belongs to.
//!
//! URIs are never rewritten, as tool results link to them. On `/mcp` one goes to the single server that claims it, and
//! is shown to no other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use warden_model::{
    Stage,
    json::{Json, quoted},
};
use warden_pipeline::{Cause, Finding};
use warden_wire::{List, Method, Plain, RpcError, bridge};

use super::{Answered, Request, lists::Listed, perceive::Speaker};
use crate::catalog::Server;

/// What each server last listed for one caller: its resources' URIs, and its templates up to their first variable.
#[derive(Default)]
pub struct Routes(Mutex<HashMap<(String, List), HashSet<String>>>);

/// Greater is stronger.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    SameScheme,
    Template,
    Listed,
}

impl Routes {
    pub(super) fn learn(&self, listed: &Listed<'_>, list: List) {
        let route = |item: Json<'_>| match list {
            List::Templates => item
                .get("uriTemplate")?
                .as_str()?
                .split('{')
                .next()
                .filter(|start| start.contains(':'))
                .map(str::to_owned),
            _ => Some(item.get("uri")?.as_str()?.into_owned()),
        };
        self.0.lock().insert((listed.server.name.clone(), list), listed.items().filter_map(route).collect());
    }

    fn knows(&self, server: &str) -> bool {
        [List::Resources, List::Templates].iter().all(|list| self.0.lock().contains_key(&(server.to_owned(), *list)))
    }

    fn claim(&self, server: &str, uri: &str) -> Option<Claim> {
        let routes = self.0.lock();
        let [resources, templates] =
            [List::Resources, List::Templates].map(|list| routes.get(&(server.to_owned(), list)));
        if resources.is_some_and(|resources| resources.contains(uri)) {
            Some(Claim::Listed)
        } else if templates.into_iter().flatten().any(|start| uri.starts_with(start)) {
            Some(Claim::Template)
        } else {
            let scheme = |uri: &str| uri.split(':').next().map(str::to_ascii_lowercase);
            resources
                .into_iter()
                .chain(templates)
                .flatten()
                .any(|known| scheme(known) == scheme(uri))
                .then_some(Claim::SameScheme)
        }
    }
}

impl Request {
    pub(super) async fn server_of_resource(&self, uri: &str) -> Result<&Arc<Server>, Finding> {
        self.learn_routes(&[uri]).await;
        self.known_server_of_resource(uri)
    }

    /// Asks the servers for their lists, unless each URI has a firm claim on it already.
    pub(super) async fn learn_routes(&self, uris: &[impl AsRef<str>]) {
        let is_firm = |uri: &str| self.claims(uri).iter().any(|claim| claim.0 > Claim::SameScheme);
        if self.client.servers_with("resources").count() > 1 && !uris.iter().all(|uri| is_firm(uri.as_ref())) {
            tokio::join!(self.gather(List::Resources), self.gather(List::Templates));
        }
    }

    fn claims(&self, uri: &str) -> Vec<(Claim, &Arc<Server>)> {
        let routes = &self.client.caller.principal.routes;
        self.client
            .servers_with("resources")
            .filter_map(|server| Some((routes.claim(&server.name, uri)?, server)))
            .collect()
    }

    pub(super) fn known_server_of_resource(&self, uri: &str) -> Result<&Arc<Server>, Finding> {
        let candidates: Vec<_> = self.client.servers_with("resources").collect();
        if let [only] = candidates[..] {
            return Ok(only);
        }
        let (routes, mut claims) = (&self.client.caller.principal.routes, self.claims(uri));
        claims.sort_by(|a, b| b.0.cmp(&a.0));
        let is_guess = claims.first().is_none_or(|claim| claim.0 == Claim::SameScheme);
        match (&claims[..], candidates.iter().find(|server| is_guess && !routes.knows(&server.name))) {
            (_, Some(silent)) => Err(unroutable(format!(
                "the server `{}` has not listed its resources, and this may be one",
                silent.name
            ))),
            ([], _) => Err(unknown("resource")),
            ([first, second, ..], _) if first.0 == second.0 => {
                Err(unroutable("more than one server claims this URI".into()))
            }
            ([first, ..], _) => Ok(first.1),
        }
    }

    /// The server, and the prompt's name there.
    pub(super) fn server_of_prompt<'a>(&'a self, name: &'a str) -> Result<(&'a Arc<Server>, &'a str), Finding> {
        let at = |server: &'a Arc<Server>| match self.client.server {
            Some(_) => Some((server, name)),
            None => Some((server, name.strip_prefix(server.prefix())?.strip_prefix("__")?)),
        };
        self.client
            .servers_with("prompts")
            .filter_map(at)
            .min_by_key(|found| found.1.len())
            .ok_or_else(|| unknown("prompt"))
    }

    pub(super) async fn complete(&self) -> Answered {
        let (method, reference) = (Method::Plain(Plain::Complete), self.message.get("ref"));
        let text = |key| reference.and_then(|reference| reference.get(key)?.as_str()).unwrap_or_default();
        let (name, uri) = (text("name"), text("uri"));
        let found = match &*text("type") {
            "ref/prompt" => self.server_of_prompt(&name).map(|(server, name)| (server, Some(quoted(name)))),
            "ref/resource" => self.server_of_resource(&uri).await.map(|server| (server, None)),
            _ => return Err(RpcError::invalid_params("`params.ref` must name a prompt or a resource")),
        };
        let (server, name) = found.map_err(|finding| RpcError::invalid_params(finding.reason))?;
        if server.view(self.client.era).capability("completions").is_none() && self.client.server.is_none() {
            return Ok(self
                .answer_as(method)
                .compose(0, |result| result.key("completion").push_str(r#"{"values":[]}"#))
                .into());
        }
        let reference = bridge::edited(reference, &[("name", name.as_deref())]);
        let response = self.pass(server, server.label, Plain::Complete, &[("ref", Some(&reference))]).await?;
        self.relay(method, Speaker::server(server, server.label), &response, &[]).await
    }
}

fn unknown(what: &str) -> Finding {
    Finding::new(
        Stage::Admittance,
        Cause::UnknownTool,
        format!("no server that is open to this caller has such a {what}"),
    )
}

fn unroutable(reason: String) -> Finding {
    Finding::new(Stage::Admittance, Cause::Unavailable, reason + "; read it at /mcp/SERVER")
}
