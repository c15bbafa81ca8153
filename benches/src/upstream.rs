//! The echo server's transports.

use std::{
    io::{self, BufRead, Write},
    net::{Ipv4Addr, SocketAddr},
    thread,
};

use http_body_util::BodyExt;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::{Result, echo::Catalogue, issuer};

/// Added to a catalogue's URL, this makes each reply a stream of events.
pub const AS_EVENTS: &str = "?events";

/// Serves every [`Catalogue`] over HTTP, on a thread of its own, until the program ends.
pub struct Upstream {
    pub address: SocketAddr,
}

impl Upstream {
    pub fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        thread::spawn(move || {
            if let Err(error) = runtime.block_on(accept(listener)) {
                eprintln!("the upstream stopped: {error}");
            }
        });
        Ok(Self { address })
    }

    pub fn url(&self, catalogue: Catalogue) -> String {
        format!("http://{}{}", self.address, catalogue.path())
    }
}

pub fn serve_stdio() -> Result {
    let mut output = io::stdout().lock();
    for line in io::stdin().lock().split(b'\n') {
        if let Some(reply) = Catalogue::STDIO.respond(&line?)? {
            output.write_all((reply + "\n").as_bytes())?;
        }
    }
    Ok(())
}

async fn accept(listener: TcpListener) -> Result {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<String>> {
    let empty = |status| Ok(Response::builder().status(status).body(String::new())?);
    let typed = |kind, body| Ok(Response::builder().header(header::CONTENT_TYPE, kind).body(body)?);
    if request.uri().path() == issuer::KEYS_PATH {
        return typed("application/json", issuer::keys()?.to_string());
    }
    let Some(catalogue) = Catalogue::from_path(request.uri().path()) else { return empty(StatusCode::NOT_FOUND) };
    if request.method() != Method::POST {
        return empty(StatusCode::METHOD_NOT_ALLOWED);
    }
    let as_events = request.uri().query() == AS_EVENTS.strip_prefix('?');
    match catalogue.respond(&request.into_body().collect().await?.to_bytes()) {
        Ok(Some(reply)) if as_events => typed("text/event-stream", format!("event: message\ndata: {reply}\n\n")),
        Ok(Some(reply)) => typed("application/json", reply),
        Ok(None) => empty(StatusCode::ACCEPTED),
        Err(_) => empty(StatusCode::BAD_REQUEST),
    }
}
