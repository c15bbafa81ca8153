//! Connections to one remote server.

use std::{path::Path, sync::OnceLock, time::Duration};

use bytes::Bytes;
use http::{Request, Uri, uri::Scheme};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::{
        legacy::{
            Client, ResponseFuture,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use miette::ensure;

use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type DirectClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// For plain HTTP, and for HTTPS with the system's roots. Servers behind one host then share its connections.
static SHARED: [OnceLock<DirectClient>; 2] = [OnceLock::new(), OnceLock::new()];

pub enum Pool {
    Direct(DirectClient),
    /// Through `HTTPS_PROXY`. Plain HTTP never goes that way, as the proxy would see its credentials.
    Proxied(Client<HttpsConnector<Tunnel<HttpConnector>>, Full<Bytes>>),
}

impl Pool {
    pub fn new(uri: &Uri, ca_file: Option<&Path>) -> miette::Result<Self> {
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let (tls, mut tcp) = (tls::client(secure, ca_file)?, HttpConnector::new());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        // A call sent as the server closes a connection is lost. Node and uvicorn close after 5 s, and the
        // proxies that end TLS after 60.
        let mut builder = Client::builder(TokioExecutor::new());
        // Copying a body beside its head costs less than the kernel takes to gather them.
        builder.http1_writev(false);
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(if secure { 50 } else { 4 }));

        let Some(proxy) = secure.then(|| Matcher::from_env().intercept(uri)).flatten() else {
            let build = || builder.build((tcp, tls).into());
            return Ok(Self::Direct(if ca_file.is_some() {
                build()
            } else {
                SHARED[usize::from(secure)].get_or_init(build).clone()
            }));
        };
        ensure!(proxy.uri().scheme() == Some(&Scheme::HTTP), "`HTTPS_PROXY` must be an http:// URL");
        let tunnel =
            proxy.basic_auth().into_iter().cloned().fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
        Ok(Self::Proxied(builder.build((tunnel, tls).into())))
    }

    pub fn request(&self, request: Request<Full<Bytes>>) -> ResponseFuture {
        match self {
            Self::Direct(client) => client.request(request),
            Self::Proxied(client) => client.request(request),
        }
    }
}
