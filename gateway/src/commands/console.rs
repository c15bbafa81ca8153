//! `warden console`: a page on loopback, with the reviewer's key in this process and never in the browser.

mod assets;
mod desk;
mod pairing;
mod site;

use std::{
    convert::Infallible,
    io::{self, BufRead},
    net::Ipv4Addr,
    path::Path,
    sync::Arc,
};

use clap::Args;
use futures_util::FutureExt;
use http::Method;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use miette::IntoDiagnostic;
use tokio::net::TcpListener;

use self::{desk::Desk, pairing::Pairing, site::Site};
use super::{
    admin::{self, Admin},
    reviewer::SignIn,
};

#[derive(Args)]
#[command(mut_arg("reviewer", |it| it.help("Your name under `reviewers` [default: nobody, so the page is read-only]")))]
pub struct Options {
    #[command(flatten)]
    sign_in: SignIn,
    #[command(flatten)]
    admin: admin::Options,
}

pub fn run(config: &Path, options: &Options) -> miette::Result<()> {
    super::runtime()?.block_on(async {
        let admin = Admin::connect(config, &options.admin)?;
        admin.send(Method::GET, "/v1/overview", None).await?;
        let reviewer = if options.sign_in.is_asked_for() { Some(options.sign_in.unlock(&admin).await?) } else { None };
        // A new port each time is a new origin, in which nothing else can have left a service worker.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.into_diagnostic()?;
        let host = listener.local_addr().into_diagnostic()?.to_string();
        match &reviewer {
            Some(reviewer) => println!("The console signs as {} until you press Ctrl-C.", reviewer.name()),
            None => println!("The console is read-only. To answer holds, pass `--reviewer NAME`."),
        }
        println!("\n  Open  http://{host}/");
        let site = Arc::new(Site { host, pairing: Pairing::default(), desk: Desk { admin, reviewer } });
        offer_codes(site.clone());
        tokio::select! {
            never = accept(&listener, &site) => match never {},
            stopped = super::stop_requested() => stopped,
        }
    })
}

/// The code is typed and never part of a link, as a terminal hands links to the browser on a command line.
fn offer_codes(site: Arc<Site>) {
    let offer = move || {
        let (code, minutes) = (site.pairing.new_code(), pairing::CODE_LIFE.as_secs() / 60);
        println!("  Code  {code}\n\nThe code works once, within {minutes} minutes. Press Enter for another.");
    };
    offer();
    std::thread::spawn(move || io::stdin().lock().split(b'\n').map_while(Result::ok).for_each(|_| offer()));
}

async fn accept(listener: &TcpListener, site: &Arc<Site>) -> Infallible {
    loop {
        let socket = super::next_connection(listener).await;
        let site = site.clone();
        let service = service_fn(move |request| site.clone().respond(request).map(Ok::<_, Infallible>).boxed());
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}
