use std::{convert::Infallible, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::FutureExt;
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};

use super::{admin, response::Response};
use crate::gateway::Gateway;

const TLS_TIMEOUT: Duration = Duration::from_secs(10);

/// Also how long a connection may sit idle. It is above what clients and load balancers keep one for, so that they
/// are the ones to close it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

const LINGER: Duration = Duration::from_secs(2);
const MOST_DISCARDED: u64 = 8 << 20;

const LARGEST_HEAD: usize = 128 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    Agents,
    Admin,
}

/// Agents are served until the gateway stops. Operators are served to the end, as a call in flight may await one.
pub async fn accept(gateway: &'static Gateway, listener: TcpListener, interface: Interface) {
    let stopping = if interface == Interface::Agents { gateway.stopping.clone() } else { Default::default() };
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let socket = match accepted.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // Out of descriptors, most likely, and an instant retry would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        match gateway.catalog.load().tls.clone() {
            _ if interface == Interface::Admin => tokio::spawn(serve(gateway, socket, interface)),
            None => gateway.in_flight.spawn(serve(gateway, socket, interface)),
            Some(tls) => gateway.in_flight.spawn(async move {
                if let Ok(Ok(socket)) = tokio::time::timeout(TLS_TIMEOUT, tls.accept(socket)).await {
                    serve(gateway, socket, interface).await;
                }
            }),
        };
    }
}

async fn serve(
    gateway: &'static Gateway,
    mut socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    interface: Interface,
) {
    // Boxed, so that an idle connection or an open stream does not keep a whole request's worth of memory.
    let service = service_fn(move |request| respond(gateway, request, interface).boxed());
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(LARGEST_HEAD).writev(false);
    // A token of its own, as polling the shared one would take its lock.
    let stopping = if interface == Interface::Agents { gateway.stopping.child_token() } else { Default::default() };
    {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut socket), service));
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _finished = connection.await;
        }
    }
    Box::pin(stopping.run_until_cancelled(linger(socket))).await;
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
) -> Result<Response, Infallible> {
    let mut response = match interface {
        Interface::Agents => super::respond(gateway, request).await,
        Interface::Admin => Box::pin(gateway.in_flight.track_future(admin::respond(gateway, request))).await,
    };
    // Closing an idle connection later could cross with its next request.
    if gateway.is_leaving.load(Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
