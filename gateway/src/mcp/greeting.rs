//! `initialize` and `server/discover`. Both are answered from the pins, so neither waits for a server.

use std::sync::Arc;

use warden_model::json::{Document, Json, ObjectWriter};
use warden_wire::{Era, LogLevel, Method, Plain, Revision, RpcError, bridge, meta};

use super::{Answered, Client, Reply, Request, lists::briefly, session::Handshake};
use crate::{catalog::Server, upstream::Slot};

/// Bytes of its own description that a session keeps for a client.
const LARGEST_INTRODUCTION: usize = 64 * 1024;

impl Request {
    pub(super) fn initialize(&self) -> Answered {
        let wanted = Revision::parse(&self.message.require_str("protocolVersion")?);
        let revision = wanted.filter(|revision| revision.era() == Era::Legacy).unwrap_or(Revision::LATEST_LEGACY);
        if self.message.text().len() > LARGEST_INTRODUCTION {
            return Err(RpcError::invalid_params("`initialize` may take 64 KiB at most"));
        }
        let object = |key| self.message.get(key).filter(|value| value.is_object()).map(Json::raw);
        if let Some(session) = &self.client.session {
            let capabilities = object("capabilities").and_then(|text| Document::parse(text).ok()).unwrap_or_default();
            session.handshake.get_or_init(|| Handshake {
                revision,
                capabilities,
                client_info: object("clientInfo").map(str::to_owned),
            });
        }
        let result = self.answer_as(Method::Plain(Plain::Initialize)).compose(512, |result| {
            self.client.describe(
                result.string("protocolVersion", revision.as_str()).raw("serverInfo", self.client.server_info()),
            );
        });
        Ok(result.into())
    }

    pub(super) fn discover(&self) -> Reply {
        let result = self.answer_as(Method::Plain(Plain::Discover)).compose(512, |result| {
            self.client.describe(result.raw("supportedVersions", &Revision::all_as_json()));
            result.object("_meta").raw(meta::SERVER_INFO, self.client.server_info());
        });
        result.into()
    }

    pub(super) async fn set_level(&self) -> Answered {
        let level = LogLevel::parse(&self.message.require_str("level")?)
            .ok_or_else(|| RpcError::invalid_params("no such log level"))?;
        if let Some(session) = &self.client.session {
            *session.log_level.lock() = Some(level);
            let tell = |slot: Arc<Slot>| slot.upstream.clone().errand(async move { slot.set_level(level).await });
            briefly(session.slots.all().into_iter().map(tell).collect::<Vec<_>>()).await;
        }
        Ok(self.empty_result(Plain::SetLevel))
    }
}

impl Client {
    fn server_info(&self) -> &str {
        self.servers()
            .next()
            .filter(|_| self.server.is_some())
            .map_or(crate::IMPLEMENTATION, |server| &server.view(self.era).server_info)
    }

    fn describe(&self, result: &mut ObjectWriter<'_>) {
        self.write_capabilities(&mut result.object("capabilities"));
        let heading =
            |server: &Server| if self.server.is_some() { String::new() } else { format!("## {}\n\n", server.prefix()) };
        let sections =
            self.servers().filter_map(|server| Some(heading(server) + server.view(self.era).instructions.as_deref()?));
        let instructions = sections.collect::<Vec<_>>().join("\n\n");
        if !instructions.is_empty() {
            result.string("instructions", &instructions);
        }
    }

    fn write_capabilities(&self, out: &mut ObjectWriter<'_>) {
        // A reload, a changed tool or a late answer can alter a list, whatever the servers do.
        out.raw("tools", r#"{"listChanged":true}"#);
        let declared = |name| self.servers_with(name).filter_map(move |server| server.view(self.era).capability(name));
        for (name, flags) in
            [("prompts", &["listChanged"][..]), ("resources", &["listChanged", "subscribe"]), ("completions", &[])]
        {
            if declared(name).next().is_some() {
                let mut capability = out.object(name);
                for flag in flags {
                    capability.value(
                        flag,
                        &(*flag == "listChanged"
                            || declared(name).any(|declared| declared.get(flag).and_then(Json::as_bool) == Some(true))),
                    );
                }
            }
        }
        if self.servers().any(|server| server.view(self.era).capability("logging").is_some()) {
            out.raw("logging", "{}");
        }
        // These have no bridge between eras.
        let in_same_era = |name| {
            self.servers()
                .map(|server| server.view(self.era))
                .filter(|view| view.era == self.era)
                .filter_map(move |view| view.capability(name))
        };
        for name in ["tasks", "extensions", "experimental"] {
            let mut members: Vec<_> = in_same_era(name).flat_map(Json::entries).collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            members.dedup_by(|a, b| a.0 == b.0);
            if !members.is_empty() {
                out.raw(
                    name,
                    &bridge::edited(
                        None,
                        &members.iter().map(|(key, value)| (&**key, Some(value.raw()))).collect::<Vec<_>>(),
                    ),
                );
            }
        }
    }
}
