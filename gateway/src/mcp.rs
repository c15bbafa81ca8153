//! MCP as Warden serves it: which messages pass, in each direction, and on what terms.

mod call;
mod changes;
mod consult;
mod greeting;
mod hold;
mod lists;
mod memory;
mod modify;
mod outlet;
mod own;
mod perceive;
mod plan;
mod questions;
mod refusal;
mod relay;
mod resources;
mod roots;
mod rounds;
mod ruling;
mod run;
mod screen;
mod server_tasks;
mod session;
mod signals;
mod suspend;
mod tools;

use std::{borrow::Cow, pin::pin, sync::Arc};

use http::{HeaderMap, StatusCode};
pub use outlet::Outlet;
pub use own::{OwnCall, Report};
pub use resources::Routes;
pub use roots::RootCeiling;
pub use rounds::Rounds;
pub use session::{Session, Sessions};
pub use tools::inspect_remotes;
use warden_model::json::Json;
use warden_pipeline::{Authority, admittance::Offer};
use warden_wire::{
    Era, List, LogLevel, Message, Method, Plain, Revision, RpcError,
    bridge::{self, Answer},
    meta,
};

use crate::{
    caller::Caller,
    catalog::{Catalog, Server},
    gateway::Gateway,
    telemetry,
    upstream::{Failure, Hello, Slot, Slots},
};

/// A caller at an endpoint.
#[derive(Clone)]
pub struct Client {
    pub gateway: &'static Gateway,
    pub catalog: Arc<Catalog>,
    pub caller: Caller,
    /// None on `/mcp`.
    pub server: Option<Arc<Server>>,
    pub era: Era,
    pub session: Option<Arc<Session>>,
}

#[derive(Clone)]
pub struct Request {
    pub client: Client,
    pub message: Message,
    pub headers: HeaderMap,
    /// Where what comes before the reply goes.
    pub outlet: Arc<Outlet>,
    /// For a tool that the agent runs itself.
    pub own: Option<Arc<OwnCall>>,
}

pub struct Reply {
    pub status: StatusCode,
    pub text: String,
}

type Answered = Result<Reply, RpcError>;

impl Request {
    /// None if the client cancelled it.
    pub async fn answer(&self) -> Option<Reply> {
        // Pinned here, as a future that is passed on by value is copied, and this one is large.
        let dispatching = pin!(self.dispatch());
        let answered = match &self.client.session {
            Some(session) => session.unless_cancelled(self.message.raw_id(), dispatching).await?,
            None => dispatching.await,
        };
        Some(self.reply(answered))
    }

    fn reply(&self, answered: Answered) -> Reply {
        answered.unwrap_or_else(|error| Reply {
            status: RpcError::status_of(error.code, self.client.era),
            text: error.response(self.message.raw_id()),
        })
    }

    async fn dispatch(&self) -> Answered {
        telemetry::observe(self, pin!(self.route())).await
    }

    async fn route(&self) -> Answered {
        match Method::parse(&self.message.method(), self.client.era).ok_or_else(RpcError::method_not_found)? {
            Method::Governed(method) => self.call(method, None).await,
            // Boxed, so that a call's future is no larger than a call needs.
            Method::Plain(method) => Box::pin(self.dispatch_plain(method)).await,
        }
    }

    async fn dispatch_plain(&self, method: Plain) -> Answered {
        match method {
            Plain::Initialize => self.initialize(),
            Plain::Discover => Ok(self.discover()),
            Plain::Ping => Ok(self.empty_result(method)),
            Plain::List(List::Tools) => self.list_tools().await,
            Plain::List(list) => self.list(list).await,
            Plain::Complete => self.complete().await,
            Plain::SetLevel => self.set_level().await,
            Plain::Subscribe | Plain::Unsubscribe => self.change_subscription(method).await,
            Plain::Listen => Box::pin(self.listen()).await,
            Plain::GetTask | Plain::TaskResult | Plain::UpdateTask | Plain::CancelTask => {
                self.about_server_task(method).await
            }
        }
    }

    fn answer_as(&self, method: Method) -> Answer<'_> {
        Answer { id: self.message.raw_id(), era: self.client.era, method }
    }

    fn empty_result(&self, method: Plain) -> Reply {
        self.answer_as(Method::Plain(method)).compose(0, |_| {}).into()
    }

    /// What the client said that it can do.
    fn capabilities(&self) -> Option<Json<'_>> {
        match &self.client.session {
            Some(session) => session.capabilities(),
            None => self.message.get_meta(meta::CLIENT_CAPABILITIES),
        }
    }

    /// None when the client wants no logs.
    fn log_level(&self) -> Option<LogLevel> {
        match self.client.era {
            Era::Modern => LogLevel::parse(&self.message.get_meta(meta::LOG_LEVEL)?.as_str()?),
            Era::Legacy => {
                Some(self.client.session.as_ref().and_then(|session| session.log_level()).unwrap_or(LogLevel::DEBUG))
            }
        }
    }

    /// What a modern server hears of the client. `capabilities` comes from [`Self::capabilities_for`].
    fn introduction<'a>(&'a self, capabilities: &'a str) -> bridge::Client<'a> {
        let info = self
            .client
            .session
            .as_ref()
            .map_or_else(|| self.message.get_meta(meta::CLIENT_INFO).map(Json::raw), |session| session.client_info());
        bridge::Client { capabilities, info, log_level: self.log_level() }
    }

    fn capabilities_for(&self, server: &Server) -> Cow<'_, str> {
        questions::capabilities_for(&self.client, server, self.capabilities())
    }

    fn slot(&self, server: &Server) -> Arc<Slot> {
        self.client.slot(server, self.capabilities())
    }
}

impl Client {
    /// Why [`Self::renewed`] gave nothing.
    pub const GONE: &str = "the key, its task or this server is no longer there";
    /// The client's place at a server. A session has its own; other requests share their caller's.
    fn slot(&self, server: &Server, declared: Option<Json<'_>>) -> Arc<Slot> {
        let era = server.view(self.era).era;
        // A modern server hears the capabilities with each request, so one link serves them all.
        let capabilities =
            if era == Era::Legacy { questions::capabilities_for(self, server, declared) } else { "{}".into() };
        let fits = |slot: &Slot| slot.era == era && (era == Era::Modern || slot.capabilities() == capabilities);
        let tenant = server
            .settings
            .transport
            .is_leased()
            .then(|| crate::vault::Leases::tenant(self.gateway, &self.caller.task));
        let slots = tenant.as_ref().filter(|_| self.session.is_none()).map_or(self.slots(), |tenant| &tenant.slots);
        slots.find_or_add(&server.upstream, fits, || {
            let sign_in = tenant.as_ref().map_or(&self.caller.principal.sign_in, |tenant| &tenant.sign_in);
            let declared = if era == Era::Legacy { capabilities.to_string() } else { Hello::EVERY_CAPABILITY.into() };
            let hello = Hello::new(Some(sign_in.clone()), declared);
            match &self.session {
                Some(session) => self.slot_for_session(session, server, hello),
                None => Slot::new(&server.upstream, era, hello),
            }
        })
    }

    /// The same client under the config that is now in force. None if it no longer has a place there.
    pub fn renewed(&self) -> Option<Self> {
        let catalog = self.gateway.catalog.load_full();
        let server = match &self.server {
            Some(server) => Some(catalog.servers.get(&server.name)?.clone()),
            None => None,
        };
        Some(Self { caller: self.caller.renewed(&catalog)?, catalog, server, session: self.session.clone(), ..*self })
    }

    /// None for a legacy client that has not shaken hands.
    pub fn revision(&self) -> Option<Revision> {
        match self.era {
            Era::Modern => Some(Revision::MODERN),
            Era::Legacy => Some(self.session.as_ref()?.handshake.get()?.revision),
        }
    }

    pub fn is_outdated(&self) -> bool {
        !Arc::ptr_eq(&self.catalog, &self.gateway.catalog.load()) || self.caller.task.closed.is_cancelled()
    }

    fn authority(&self) -> Authority<'_> {
        self.caller.authority(self.catalog.config.stages)
    }

    fn slots(&self) -> &Slots {
        self.session.as_ref().map_or(&self.caller.principal.slots, |session| &session.slots)
    }

    /// The servers at this endpoint that the caller may use any part of.
    fn servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        let all = self.server.is_none().then(|| self.catalog.servers.values()).into_iter().flatten();
        self.server
            .iter()
            .chain(all)
            .filter(|server| self.authority().reaches(&server.name) && server.shut_out().is_none())
    }

    /// Whether a server's resources and prompts are open to the caller.
    fn has_whole(&self, server: &Server) -> bool {
        self.authority().sees(&server.resources.action, Offer::AsPinned)
    }

    /// The servers that have a capability and are wholly open to the caller.
    fn servers_with(&self, capability: &str) -> impl Iterator<Item = &Arc<Server>> {
        self.servers()
            .filter(move |server| self.has_whole(server) && server.view(self.era).capability(capability).is_some())
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { status: StatusCode::OK, text }
    }
}

fn unavailable(server: &Server, failure: &Failure) -> String {
    format!("the server `{}` is unavailable: {failure}", server.name)
}
