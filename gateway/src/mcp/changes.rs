//! What servers announce outside any request, on its way to a session's stream or a `subscriptions/listen`.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use http::HeaderMap;
use tokio::{
    sync::{Notify, mpsc::Receiver},
    task::JoinSet,
};
use warden_model::json::{Json, quoted};
use warden_wire::{Era, LogLevel, Message, Method, Notice, Plain, RpcError, TraceParent, bridge, envelope, meta};

use super::{Answered, Client, Outlet, Reply, Request, Session, lists::briefly, perceive::Speaker, tools, unavailable};
use crate::{
    catalog::Server,
    telemetry,
    upstream::{Hello, Interest, MOST_SUBSCRIPTIONS, Slot, Unsolicited},
};

const LISTS: [(Notice, &str); 3] = [
    (Notice::ToolsChanged, "toolsListChanged"),
    (Notice::PromptsChanged, "promptsListChanged"),
    (Notice::ResourcesChanged, "resourcesListChanged"),
];

/// How often a `subscriptions/listen` shows that its links are still wanted.
const HEARTBEAT: Duration = Duration::from_secs(60);

type Watched = Vec<(Interest, Receiver<Unsolicited>)>;

/// Where announcements go, and which.
struct Audience {
    /// As it was when it began to listen, without its session.
    client: Client,
    session: Weak<Session>,
    outlet: Arc<Outlet>,
    /// None for a session, which hears everything.
    subscription: Option<Arc<Subscription>>,
}

struct Subscription {
    /// The `_meta` of each notification.
    tag: String,
    lists: Vec<Notice>,
    uris: Vec<String>,
}

impl Request {
    /// As [`Self::answer`], keeping `held` meanwhile. Thousands of these wait for hours, so it has no room for a call.
    pub fn answer_listen(mut self, held: impl Send) -> impl Future<Output = Option<Reply>> + Send {
        // The headers as they came would keep a buffer of the connection's from being used again.
        let parent = TraceParent::in_headers(&self.headers);
        self.headers = HeaderMap::new();
        TraceParent::write(parent, &mut self.headers);
        async move {
            let _held = held;
            Some(self.reply(telemetry::observe(&self, pin!(self.listen())).await))
        }
    }

    pub(super) async fn listen(&self) -> Answered {
        let filter = self.message.get("notifications").filter(|filter| filter.is_object());
        let filter = filter.ok_or_else(|| RpcError::invalid_params("`params.notifications` must be an object"))?;
        let wanted: Vec<_> =
            LISTS.into_iter().filter(|list| filter.get(list.1).and_then(Json::as_bool) == Some(true)).collect();
        let uris: Vec<_> =
            filter.get("resourceSubscriptions").into_iter().flat_map(Json::items).filter_map(Json::as_str).collect();
        if uris.len() > MOST_SUBSCRIPTIONS {
            return Err(RpcError::invalid_params(format!(
                "a client may subscribe to {MOST_SUBSCRIPTIONS} resources at most"
            )));
        }
        Box::pin(self.learn_routes(&uris)).await;
        let locate = |uri: &str| {
            let server = self.known_server_of_resource(uri).ok()?;
            let subscribes = server.view(self.client.era).capability("resources")?.get("subscribe")?.as_bool()?;
            subscribes.then(|| (server.name.clone(), uri.to_owned()))
        };
        let located: Vec<_> = uris.iter().filter_map(|uri| locate(uri)).collect();
        located.iter().try_for_each(|(server, uri)| self.client.screen_uri(server, uri))?;
        let subscription = Arc::new(Subscription {
            tag: bridge::edited(None, &[(meta::SUBSCRIPTION_ID, Some(self.message.raw_id()))]),
            lists: wanted.iter().map(|list| list.0).collect(),
            uris: located.iter().map(|(_, uri)| uri.clone()).collect(),
        });
        let mut changes = self.client.gateway.changes.subscribe();
        let watched = Box::pin(self.watch_servers(&located)).await;

        let taken = watched.iter().flat_map(|(interest, _)| {
            interest.uris.iter().filter(|uri| interest.slot.is_subscribed(uri) && !interest.slot.has_declined(uri))
        });
        let uris = Some(envelope::array(taken.map(|uri| quoted(uri)))).filter(|uris| uris != "[]");
        let honoured: Vec<_> = wanted
            .iter()
            .map(|list| (list.1, Some("true")))
            .chain([("resourceSubscriptions", uris.as_deref())])
            .collect();
        let params = bridge::edited(
            None,
            &[("notifications", Some(&bridge::edited(None, &honoured))), ("_meta", Some(&subscription.tag))],
        );
        self.outlet.push(envelope::notification(Notice::Acknowledged, Some(&params)));

        let (audience, mut lapses) =
            (self.audience(&subscription), pin!(self.client.caller.lapses(self.client.gateway)));
        let (mut _pumps, mut interests) = audience.pump_all(watched);
        loop {
            tokio::select! {
                () = &mut lapses => break,
                () = tokio::time::sleep(HEARTBEAT) => interests.iter().for_each(|interest| interest.slot.last_use.touch()),
                _ = changes.changed() => {
                    let Some(client) = audience.current() else { break };
                    // A reload may have replaced servers.
                    let renewed = Box::new(Self { client, ..self.clone() });
                    (_pumps, interests) = audience.pump_all(Box::pin(renewed.watch_servers(&located)).await);
                    audience.announce_all();
                }
            }
        }
        Ok(self
            .answer_as(Method::Plain(Plain::Listen))
            .compose(0, |result| result.key("_meta").push_str(&subscription.tag))
            .into())
    }

    pub(super) async fn change_subscription(&self, method: Plain) -> Answered {
        let uri = self.message.require_str("uri")?;
        if self.client.session.is_none() {
            return Err(RpcError::invalid_request("a subscription needs a session; send `initialize` first"));
        }
        let server = self.server_of_resource(&uri).await.map_err(|finding| RpcError::invalid_params(finding.reason))?;
        self.client.screen_uri(&server.name, &uri)?;
        let slot = self.slot(server);
        let changed = if method == Plain::Subscribe {
            slot.watch(&[uri.to_string()]).await
        } else {
            slot.unsubscribe(&uri).await
        };
        changed.map_err(|failure| RpcError::internal(unavailable(server, &failure)))?;
        if method == Plain::Subscribe && slot.has_declined(&uri) {
            let _declined_either_way = slot.unsubscribe(&uri).await;
            return Err(RpcError::invalid_params("the server does not announce updates to this resource"));
        }
        Ok(self.empty_result(method))
    }

    /// `located` is each URI to watch, after its server's name.
    async fn watch_servers(&self, located: &[(String, String)]) -> Watched {
        let client = &self.client;
        let uris_at = |server: &Server| {
            located.iter().filter(|(name, _)| *name == server.name).map(|(_, uri)| uri.clone()).collect::<Vec<_>>()
        };

        let (mut receivers, mut opening) = (Vec::new(), Vec::new());
        for server in client.servers() {
            let (slot, uris) = (self.slot(server), uris_at(server));
            receivers.push((slot.clone().want(uris.clone()), slot.unsolicited()));
            if !announces(server, client.era) && uris.is_empty() {
                continue;
            }
            slot.want_changes();
            // On `/mcp`, no process is started only in case it changes. It is listened to once something starts it.
            if client.server.is_some() || !server.upstream.is_process() || !uris.is_empty() || slot.current().is_some()
            {
                opening.push(server.upstream.errand(async move { slot.watch(&uris).await }));
            }
        }
        if !located.is_empty() {
            let _ready_or_slow = tokio::time::timeout(Duration::from_secs(5), join_all(opening)).await;
        } else {
            briefly(opening).await;
        }
        receivers
    }

    fn audience(&self, subscription: &Arc<Subscription>) -> Arc<Audience> {
        Arc::new(Audience {
            client: self.client.clone(),
            session: Weak::new(),
            outlet: self.outlet.clone(),
            subscription: Some(subscription.clone()),
        })
    }
}

impl Client {
    pub fn is_listen(&self, message: &Message) -> bool {
        self.era == Era::Modern && message.method() == Method::Plain(Plain::Listen).name()
    }

    /// A session's own slot, whose announcements and questions go to the session's stream.
    pub(super) fn slot_for_session(&self, session: &Arc<Session>, server: &Server, mut hello: Hello) -> Arc<Slot> {
        let view = server.view(self.era);
        hello.for_session = true;
        session.client_info().inspect(|info| hello.client_info = (*info).to_owned());
        let slot = Slot::new(&server.upstream, view.era, hello);
        slot.wish_level(session.log_level());
        if view.era == Era::Legacy || announces(server, self.era) {
            slot.want_changes();
        }
        tokio::spawn(self.session_audience(session).pump(Arc::downgrade(&slot), slot.unsolicited()));
        slot
    }

    /// Tells an open session stream of reloads, and returns when the stream has to end.
    pub async fn attend_session(self, ends_with_stream: bool) {
        let Some(session) = &self.session else { return };
        let _ending = ends_with_stream.then(|| EndOnDrop(&self, session));
        let (audience, mut changes) = (self.session_audience(session), self.gateway.changes.subscribe());
        let announcing = async {
            while changes.changed().await.is_ok() {
                audience.current().inspect(|client| client.move_subscriptions(session));
                audience.announce_all();
            }
        };
        tokio::select! {
            biased;
            () = self.caller.lapses(self.gateway) => {}
            () = announcing => {}
        }
        if self.gateway.stopping.is_cancelled() {
            session.drained().await;
        }
    }

    /// A slot at the server that replaced a stranded one takes its subscriptions over, and reconnects by itself.
    fn move_subscriptions(&self, session: &Session) {
        for stranded in session.slots.all().iter().filter(|slot| slot.is_stranded()) {
            self.servers()
                .find(|server| server.name == stranded.server())
                .map(|server| self.slot(server, session.capabilities()));
        }
    }

    fn session_audience(&self, session: &Arc<Session>) -> Arc<Audience> {
        Arc::new(Audience {
            client: Self { session: None, ..self.clone() },
            session: Arc::downgrade(session),
            outlet: session.outlet.clone(),
            subscription: None,
        })
    }
}

/// In the transport of 2024, a session lasts as long as its stream.
struct EndOnDrop<'a>(&'a Client, &'a Session);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.caller.principal.sessions.end(self.1);
    }
}

impl Audience {
    /// The pumps stop when their set is dropped.
    fn pump_all(self: &Arc<Self>, watched: Watched) -> (JoinSet<()>, Vec<Interest>) {
        watched
            .into_iter()
            .map(|(interest, receiver)| (self.clone().pump(Arc::downgrade(&interest.slot), receiver), interest))
            .unzip()
    }

    /// Its steps are boxed, as each stream has a pump for each server, and most never get a message.
    async fn pump(self: Arc<Self>, slot: Weak<Slot>, mut receiver: Receiver<Unsolicited>) {
        let tools_changed = Notify::new();
        let delivering = async {
            while let Some(unsolicited) = receiver.recv().await {
                match unsolicited.message.notice() {
                    Some(Notice::ToolsChanged) => tools_changed.notify_one(),
                    _ => _ = Box::pin(self.deliver(&slot, &unsolicited)).await,
                }
            }
        };
        // Apart, as the server may have a question to put before it lists its tools. Changes meanwhile count as one.
        let looking = async {
            loop {
                tools_changed.notified().await;
                Box::pin(self.announce_tools(&slot)).await;
            }
        };
        tokio::select! { () = delivering => {}, () = looking => {} }
    }

    /// They are looked at first, so that the list which the client then asks for is right.
    async fn announce_tools(&self, slot: &Weak<Slot>) -> Option<()> {
        let (client, slot) = (self.client.renewed()?, slot.upgrade()?);
        let server = client.servers().find(|server| server.name == slot.server())?;
        let _shut_out_either_way =
            tools::inspect(client.gateway, server, client.era, &slot, tools::FRESH_FOR_A_CALL).await;
        self.announce(Notice::ToolsChanged);
        Some(())
    }

    async fn deliver(&self, slot: &Weak<Slot>, Unsolicited { message, link }: &Unsolicited) -> Option<()> {
        let (client, slot) = (self.current()?, slot.upgrade()?);
        let server = client.servers().find(|server| server.name == slot.server())?;
        match message.notice() {
            Some(notice @ (Notice::PromptsChanged | Notice::ResourcesChanged)) if client.has_whole(server) => {
                self.announce(notice)
            }
            Some(Notice::ResourceUpdated) if client.has_whole(server) => {
                let uri = message.get_str("uri")?;
                if self
                    .subscription
                    .as_ref()
                    .is_none_or(|subscription| subscription.uris.iter().any(|subscribed| uri.starts_with(subscribed)))
                {
                    client
                        .notify(
                            &self.outlet,
                            Speaker::server(server, server.label),
                            Notice::ResourceUpdated,
                            message,
                            &[("_meta", self.tag())],
                        )
                        .await;
                }
            }
            _ if let Some(session) = &client.session => {
                let level = session.log_level().unwrap_or(LogLevel::DEBUG);
                client.pass_on(&self.outlet, server, server.worst_label, &link.upgrade()?, message, Some(level)).await;
            }
            _ => {}
        }
        Some(())
    }

    /// Says only that a list changed. None of the server's words go with it, so it taints nothing.
    fn announce(&self, notice: Notice) {
        if self.subscription.as_ref().is_none_or(|subscription| subscription.lists.contains(&notice)) {
            self.outlet.notify(envelope::notification(
                notice,
                self.tag().map(|tag| format!(r#"{{"_meta":{tag}}}"#)).as_deref(),
            ));
        }
    }

    fn announce_all(&self) {
        self.announce(Notice::ToolsChanged);
        for (capability, notice) in [("prompts", Notice::PromptsChanged), ("resources", Notice::ResourcesChanged)] {
            if [Some(self.client.clone()), self.current()]
                .iter()
                .flatten()
                .any(|client| client.servers_with(capability).next().is_some())
            {
                self.announce(notice);
            }
        }
    }

    fn tag(&self) -> Option<&str> {
        self.subscription.as_ref().map(|subscription| subscription.tag.as_str())
    }

    /// The client under today's config. None if it no longer has a place there.
    fn current(&self) -> Option<Client> {
        Some(Client { session: self.session.upgrade(), ..self.client.renewed()? })
    }
}

fn announces(server: &Server, client: Era) -> bool {
    let capabilities = server.view(client).capabilities.root();
    capabilities
        .members()
        .flat_map(|(_, capability)| ["listChanged", "subscribe"].map(|flag| capability.get(flag)))
        .any(|flag| flag.and_then(Json::as_bool) == Some(true))
}
