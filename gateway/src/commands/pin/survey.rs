//! Finds which eras a server speaks, and what it offers in each.

use std::{collections::HashSet, sync::Arc, time::Duration};

use miette::{IntoDiagnostic, miette};
use serde_json::value::RawValue;
use warden_config::Server;
use warden_model::{Grant, json::Json};
use warden_registry::Listing;
use warden_wire::{Era, List, Message, Plain, Revision, meta};

use crate::{
    catalog::Tool,
    terminal::printable,
    upstream::{Executors, Failure, Hello, Link, Upstream},
};

/// Some legacy servers never answer a method that they do not know, so the modern era gets only this long once the
/// legacy one has answered.
const GRACE: Duration = Duration::from_secs(5);

/// For a server that answers the handshake and then goes quiet.
const PATIENCE: Duration = Duration::from_secs(90);

/// Also says whether the server speaks only the HTTP+SSE transport of 2024.
pub async fn listings(
    name: &str,
    server: &Server,
    max_message_size: usize,
    executors: &Arc<Executors>,
) -> miette::Result<(Vec<Listing>, bool)> {
    let upstream = |http_sse| Upstream::new(name, server, max_message_size, None, http_sse, executors).map(Arc::new);
    // Each era gets a process of its own, as the first request locks some servers to one.
    let (first, second) = (upstream(false)?, upstream(false)?);
    let started = std::time::Instant::now();
    let legacy = look(&first, Era::Legacy, PATIENCE).await;
    let modern =
        look(&second, Era::Modern, if legacy.is_ok() { GRACE + started.elapsed() * 2 } else { PATIENCE }).await;
    let failure = match (modern, legacy) {
        (Err(modern), Err(Failure::Declined { method: "initialize", .. }))
            if !matches!(modern, Failure::Declined { method: "server/discover", .. }) =>
        {
            modern
        }
        (Err(_), Err(legacy)) => legacy,
        (modern, legacy) => {
            return Ok((
                modern.into_iter().chain(legacy).map(|seen| seen.listing(name)).collect::<miette::Result<_>>()?,
                false,
            ));
        }
    };
    if matches!(failure, Failure::Rejected(status) if matches!(status.as_u16(), 400 | 404 | 405))
        && let Ok(seen) = look(&upstream(true)?, Era::Legacy, PATIENCE).await
    {
        return Ok((vec![seen.listing(name)?], true));
    }
    let last_words = first.last_words();
    Err(match last_words.is_empty() {
        true => miette!("{failure}"),
        false => miette!(
            help = format!("if it was denied a file, a program or a host, add that to `mcpServers.{name}.sandbox`"),
            "{failure}. It printed:{last_words}"
        ),
    })
}

struct Seen {
    era: Era,
    greeting: Message,
    pages: Vec<Message>,
}

async fn look(upstream: &Arc<Upstream>, era: Era, patience: Duration) -> Result<Seen, Failure> {
    let looking = async {
        let (link, greeting) =
            Link::open(upstream, era, &Arc::new(Hello::new(None, Hello::EVERY_CAPABILITY.into())), &Grant::default())
                .await?;
        let greeting = match greeting {
            Some(greeting) => greeting,
            None => discover(&link).await?,
        };
        let declares_tools =
            greeting.get("capabilities").is_some_and(|capabilities| capabilities.get("tools").is_some());
        let pages = link
            .list(List::Tools)
            .await
            .or_else(|failure| if declares_tools { Err(failure) } else { Ok(Vec::new()) })?;
        Ok(Seen { era, greeting, pages })
    };
    tokio::time::timeout(patience, looking)
        .await
        .unwrap_or_else(|_| Err(Failure::Unreachable("it did not list its tools in time".into())))
}

/// A server is modern only if its answer has the modern shape.
async fn discover(link: &Arc<Link>) -> Result<Message, Failure> {
    let greeting = link.ask(Plain::Discover, "{}").await?;
    let mut versions = greeting.get("supportedVersions").into_iter().flat_map(Json::items).filter_map(Json::as_str);
    let is_modern =
        greeting.get("resultType").is_some() && versions.any(|version| version == Revision::MODERN.as_str());
    if is_modern { Ok(greeting) } else { Err(Failure::Unreachable("it does not speak 2026-07-28".into())) }
}

impl Seen {
    fn listing(&self, server: &str) -> miette::Result<Listing> {
        let raw = |text: &str| RawValue::from_string(text.to_owned()).into_diagnostic();
        let object =
            |value: Option<Json<'_>>, absent| raw(value.filter(|value| value.is_object()).map_or(absent, Json::raw));
        let (mut tools, mut names) = (Vec::new(), HashSet::new());
        for tool in self.pages.iter().filter_map(|page| page.get("tools")).flat_map(Json::items) {
            let name = tool.get("name").and_then(Json::as_str).unwrap_or_default();
            match Tool::vet(tool.raw()).and_then(|vetted| {
                names.insert(name.clone()).then_some(vetted).ok_or("another tool has its name".into())
            }) {
                Ok(_) => tools.push(raw(tool.raw())?),
                Err(problem) => {
                    eprintln!("Warning: `{server}/{}` is left out: {}", name.escape_default(), printable(&problem))
                }
            }
        }
        let revision = match self.era {
            Era::Modern => Revision::MODERN.as_str().into(),
            Era::Legacy => self.greeting.get_str("protocolVersion").unwrap_or_default().into_owned(),
        };
        Ok(Listing {
            revision,
            server_info: object(
                self.greeting.get("serverInfo").or(self.greeting.get_meta(meta::SERVER_INFO)),
                crate::IMPLEMENTATION,
            )?,
            capabilities: object(self.greeting.get("capabilities"), "{}")?,
            instructions: self.greeting.get_str("instructions").map(Into::into),
            tools,
        })
    }
}
