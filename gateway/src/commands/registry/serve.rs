//! `warden registry serve`. It holds no key, so whoever takes it over can only withhold news, until `max_age`.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH},
};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use miette::{IntoDiagnostic, ensure, miette};
use tokio::{net::TcpListener, sync::watch};
use warden_model::Digest;
use warden_registry::{VerifiedManifest, VerifiedRoster};

use crate::registry::{
    Bundle, Folder,
    source::{BUNDLE_PATH, LONGEST_WAIT, Source},
};

const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct Edition {
    tag: HeaderValue,
    body: Bytes,
}

pub fn run(folder: &Folder, address: SocketAddr) -> miette::Result<()> {
    super::read_list(folder, None)?;
    crate::commands::runtime()?.block_on(async {
        let mut source = Source::folder(folder.clone());
        let latest = watch::Sender::new(Edition::of(source.next().await?)?);
        let listener = TcpListener::bind(address).await.map_err(|error| {
            miette!(
                help = "stop what is using the address, or change `--listen`",
                "cannot listen on {address}: {error}"
            )
        })?;
        tracing::info!("the registry is at http://{}", listener.local_addr().into_diagnostic()?);
        tokio::spawn(accept(listener, latest.subscribe()));
        tokio::spawn(publish(source, latest));
        crate::commands::stop_requested().await
    })
}

async fn publish(mut source: Source, latest: watch::Sender<Edition>) {
    let mut complaint = None;
    loop {
        match source.next().await.and_then(Edition::of) {
            Ok(edition) => {
                complaint = None;
                latest.send_replace(edition);
            }
            Err(error) => {
                if complaint.replace(error.to_string()) != Some(error.to_string()) {
                    tracing::error!("{error}; the last files stay published");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn accept(listener: TcpListener, latest: watch::Receiver<Edition>) {
    loop {
        let socket = crate::commands::next_connection(&listener).await;
        let (latest, mut builder) = (latest.clone(), http1::Builder::new());
        builder.timer(TokioTimer::new()).header_read_timeout(LONGEST_WAIT);
        let service = service_fn(move |request| respond(request, latest.clone()));
        tokio::spawn(builder.serve_connection(TokioIo::new(socket), service));
    }
}

/// A gateway that has the latest edition is answered when there is another.
async fn respond(
    request: Request<Incoming>,
    mut latest: watch::Receiver<Edition>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (mut response, head) = (Response::new(Full::default()), request.into_parts().0);
    if head.method != Method::GET || head.uri.path() != BUNDLE_PATH {
        *response.status_mut() = if head.uri.path() == "/healthz" { StatusCode::OK } else { StatusCode::NOT_FOUND };
        return Ok(response);
    }
    // A proxy that compresses marks the tag as weak.
    let known = head.headers.get(IF_NONE_MATCH).map_or(&[][..], HeaderValue::as_bytes);
    let news = async {
        let edition = latest.wait_for(|edition| !known.ends_with(edition.tag.as_bytes())).await;
        edition.ok().map(|edition| Edition::clone(&edition))
    };
    match tokio::time::timeout(LONGEST_WAIT, news).await {
        Ok(Some(Edition { tag, body })) => {
            response.headers_mut().insert(ETAG, tag);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            *response.body_mut() = Full::new(body);
        }
        Ok(None) | Err(_) => *response.status_mut() = StatusCode::NOT_MODIFIED,
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

impl Edition {
    /// Only what is signed goes out, as a link that came through Git could lead to any file that this user can read.
    fn of(mut bundle: Bundle) -> miette::Result<Self> {
        let is_signed = VerifiedRoster::verify(&bundle.list, None).is_ok();
        ensure!(is_signed, "the list is not as it was signed (see `warden registry verify`)");
        bundle.manifests.retain(|server, text| {
            let is_signed = VerifiedManifest::verify_published(text, server).is_ok();
            if !is_signed {
                tracing::error!("`{server}` is left out, as it is not as it was signed (see `warden registry verify`)");
            }
            is_signed
        });
        let body = serde_json::to_vec(&bundle).into_diagnostic()?;
        Ok(Self {
            tag: HeaderValue::try_from(format!("\"{}\"", Digest::of(&body))).into_diagnostic()?,
            body: body.into(),
        })
    }
}
