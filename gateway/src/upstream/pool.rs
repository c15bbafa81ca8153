//! Connections to one remote server.
//!
//! hyper-util's own pool would cost each call a task and several allocations.

use std::{
    error::Error,
    path::Path,
    sync::{Arc, LazyLock, Once, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use dashmap::DashMap;
use http::{Request, Response, Uri, uri::Scheme};
use http_body_util::Full;
use hyper::{
    body::{Body, Incoming},
    client::conn::http1,
};
use hyper_rustls::HttpsConnector;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use miette::ensure;
use parking_lot::Mutex;
use tower_service::Service;

use super::{Failure, root_cause};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Sender = http1::SendRequest<Full<Bytes>>;

/// By origin. Servers behind one host share its connections, unless they trust other roots.
static SHARED: LazyLock<DashMap<String, Arc<Idle>>> = LazyLock::new(DashMap::new);

pub struct Pool {
    uri: Uri,
    connector: Connector,
    idle: Arc<Idle>,
}

enum Connector {
    Direct(HttpsConnector<HttpConnector>),
    /// Through `HTTPS_PROXY`. Plain HTTP never goes that way, as the proxy would see its credentials.
    Proxied(HttpsConnector<Tunnel<HttpConnector>>),
}

struct Idle {
    /// Each with when it expires, the latest last. Some may still be reading the end of a response.
    senders: Mutex<Vec<(Sender, Instant)>>,
    timeout: Duration,
    sweeper: Once,
}

impl Pool {
    pub fn new(uri: &Uri, ca_file: Option<&Path>) -> miette::Result<Self> {
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let (tls, mut tcp) = (tls::client(secure, ca_file)?, HttpConnector::new());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let connector = match secure.then(|| Matcher::from_env().intercept(uri)).flatten() {
            None => Connector::Direct((tcp, tls).into()),
            Some(proxy) => {
                ensure!(proxy.uri().scheme() == Some(&Scheme::HTTP), "`HTTPS_PROXY` must be an http:// URL");
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                Connector::Proxied(
                    (proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth), tls).into(),
                )
            }
        };
        // A call sent as the server closes a connection is lost. Node and uvicorn close after 5 s, and the
        // proxies that end TLS after 60.
        let timeout = Duration::from_secs(if secure { 50 } else { 4 });
        let new = || Arc::new(Idle { senders: Mutex::default(), timeout, sweeper: Once::new() });
        let origin = format!("{:?} {:?}", uri.scheme(), uri.authority());
        let idle = if ca_file.is_some() { new() } else { SHARED.entry(origin).or_insert_with(new).clone() };
        Ok(Self { uri: uri.clone(), connector, idle })
    }

    /// Only the path and the query of the request's URI count.
    pub async fn request(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        loop {
            let (mut sender, is_reused) = match self.idle.take() {
                Some(sender) => (sender, true),
                None => (Box::pin(self.connect()).await.map_err(|error| unreachable(&*error))?, false),
            };
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => {
                    self.idle.give_back(sender, response.body());
                    return Ok(response);
                }
                Err(error) => error,
            };
            // hyper returns a request only if none of it was sent.
            match error.take_message().filter(|_| is_reused) {
                Some(unsent) => request = unsent,
                None => return Err(Failure::Lost(root_cause(&error.into_error()))),
            }
        }
    }

    async fn connect(&self) -> Result<Sender, Box<dyn Error + Send + Sync>> {
        let opening = match &self.connector {
            Connector::Direct(connector) => connector.clone().call(self.uri.clone()),
            Connector::Proxied(connector) => connector.clone().call(self.uri.clone()),
        };
        // Copying a body beside its head costs less than the kernel takes to gather them.
        let (mut sender, connection) = http1::Builder::new().writev(false).handshake(opening.await?).await?;
        tokio::spawn(connection);
        self.idle.sweeper.call_once(|| drop(tokio::spawn(Idle::sweep(Arc::downgrade(&self.idle), self.idle.timeout))));
        sender.ready().await?;
        Ok(sender)
    }
}

impl Idle {
    fn take(&self) -> Option<Sender> {
        let mut senders = self.senders.lock();
        let latest = senders.iter().rposition(|(sender, _)| sender.is_ready())?;
        let (sender, expiry) = senders.remove(latest);
        (Instant::now() < expiry).then_some(sender)
    }

    fn give_back(self: &Arc<Self>, mut sender: Sender, body: &Incoming) {
        if body.size_hint().exact().is_some() {
            return self.keep(sender);
        }
        // A stream may last for hours, and every request would have to look past it.
        let idle = self.clone();
        tokio::spawn(async move { sender.ready().await.map(|()| idle.keep(sender)) });
    }

    fn keep(&self, sender: Sender) {
        let mut senders = self.senders.lock();
        // Some servers close every connection.
        while senders.pop_if(|(last, _)| last.is_closed()).is_some() {}
        senders.push((sender, Instant::now() + self.timeout));
    }

    async fn sweep(idle: Weak<Self>, every: Duration) {
        loop {
            tokio::time::sleep(every).await;
            let (Some(idle), now) = (idle.upgrade(), Instant::now()) else { return };
            idle.senders.lock().retain(|(sender, expiry)| now < *expiry && !sender.is_closed());
        }
    }
}

fn unreachable(error: &(dyn Error + 'static)) -> Failure {
    let cause = root_cause(error);
    let is_private = cause.contains("UnknownIssuer");
    let advice = if is_private { "; if a private authority signed it, set the server's `ca_file`" } else { "" };
    Failure::Unreachable(format!("cannot connect: {cause}{advice}"))
}
