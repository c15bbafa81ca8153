//! Accepting connections, and serving each until it ends or has to make room.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::io::Errno;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};
use tokio_util::io::InspectReader;

use super::{
    admin,
    response::{Response, keeping},
};
use crate::{
    capacity::{ADMIN, AGENTS, Connections, Presence, Visitor},
    gateway::Gateway,
};

/// Also how long a connection may sit idle. It is above what clients and load balancers keep one for, so that they
/// are the ones to close it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

const LINGER: Duration = Duration::from_secs(2);
const MOST_DISCARDED: u64 = 64 << 20;

const LARGEST_HEAD: usize = 128 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    Agents,
    Admin,
}

/// Lets a connection be closed to make room again, when it is dropped.
struct Serving(Arc<Visitor>);

/// Agents are served until the gateway stops. Operators are served to the end, as a call in flight may await one.
pub async fn accept(gateway: &'static Gateway, listener: TcpListener, interface: Interface) {
    let (connections, stopping): (&'static Connections, _) = match interface {
        Interface::Agents => (&*AGENTS, gateway.stopping.clone()),
        Interface::Admin => (&*ADMIN, Default::default()),
    };
    let mut is_failing = false;
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let socket = match accepted.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
            Ok(socket) => socket,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                let lacks_descriptors = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
                let has_made_room = lacks_descriptors && connections.close_one();
                // An instant retry would spin.
                tokio::time::sleep(Duration::from_millis(if has_made_room { 1 } else { 100 })).await;
                continue;
            }
        };
        is_failing = false;
        let catalog = gateway.catalog.load();
        let patience = catalog.config.client_timeout;
        // The kernel times a client that has vanished or reads nothing, which spares each reply a timer.
        let _only_on_linux = warden_enforcer::limit_stalls(&socket, patience);
        // A token of its own also spares each poll the shared one's lock.
        let presence = connections.admit(stopping.child_token());
        match catalog.tls.clone() {
            _ if interface == Interface::Admin => tokio::spawn(serve(gateway, socket, interface, presence)),
            None => gateway.in_flight.spawn(serve(gateway, socket, interface, presence)),
            Some(tls) => gateway.in_flight.spawn(async move {
                let handshake = tokio::time::timeout(patience, tls.accept(socket));
                let shaken = presence.0.closing.run_until_cancelled(handshake).await;
                if let Some(Ok(Ok(socket))) = shaken {
                    serve(gateway, socket, interface, presence).await;
                }
            }),
        };
        // The connection that made room keeps its descriptor until its own task has run.
        if connections.is_full() {
            tokio::task::yield_now().await;
        }
    }
}

async fn serve(
    gateway: &'static Gateway,
    mut socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    interface: Interface,
    presence: Presence,
) {
    let (visitor, reader, served) = (&presence.0, presence.0.clone(), presence.0.clone());
    // Boxed, so that an idle connection or an open stream does not keep a whole request's worth of memory.
    let service = service_fn(move |request| respond(gateway, request, interface, Serving(served.clone())).boxed());
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(LARGEST_HEAD).writev(false);
    builder.max_header_size(LARGEST_HEAD);
    {
        let metered = InspectReader::new(&mut socket, move |read: &[u8]| reader.has_read(read.len()));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(metered), service));
        let is_closing = visitor.closing.run_until_cancelled(connection.as_mut()).await.is_none();
        if is_closing && (visitor.is_busy() || (interface == Interface::Agents && gateway.stopping.is_cancelled())) {
            connection.as_mut().graceful_shutdown();
            let _finished = connection.await;
        }
    }
    Box::pin(visitor.closing.run_until_cancelled(linger(socket))).await;
}

/// Closing on a body that was refused unread would reset the connection, and a proxy would report 502 for the refusal.
async fn linger(mut socket: impl AsyncRead + AsyncWrite + Unpin) {
    let discard = async {
        socket.shutdown().await?;
        io::copy(&mut socket.take(MOST_DISCARDED), &mut io::sink()).await
    };
    let _closed_or_not = tokio::time::timeout(LINGER, discard).await;
}

async fn respond(
    gateway: &'static Gateway,
    request: Request<Incoming>,
    interface: Interface,
    serving: Serving,
) -> Result<Response, Infallible> {
    let mut response = match interface {
        Interface::Agents => super::respond(gateway, &serving.0, request).await,
        Interface::Admin => {
            Box::pin(gateway.in_flight.track_future(admin::respond(gateway, &serving.0, request))).await
        }
    };
    // Closing an idle connection later could cross with its next request.
    if gateway.is_leaving.load(Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(keeping(response, serving))
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.rest();
    }
}
