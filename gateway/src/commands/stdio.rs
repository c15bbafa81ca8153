//! `warden stdio`: a way to the gateway for clients that can only spawn a command.

pub mod endpoint;
mod relay;
mod session;

use std::{io, path::PathBuf, pin::pin, time::Duration};

use clap::Args;
use miette::miette;
use tokio::{io::AsyncWriteExt, sync::mpsc, time::timeout};
use url::Url;
use warden_model::Secret;
use warden_registry::Terms;
use warden_wire::lines;

use self::{
    endpoint::{Endpoint, LARGEST_MESSAGE},
    relay::Relay,
};
use super::{
    api::{self, KEY_VARIABLE, TASK_VARIABLE},
    attest::Credentials,
    launched,
};
use crate::lines::Lines;

/// How long requests in flight get once the input has ended.
const DRAIN: Duration = Duration::from_secs(25);

/// How long the gateway gets to hear that the session has ended, and the client to read what is left.
const FAREWELL: Duration = Duration::from_secs(5);

/// Past this many unread messages, a slow client holds up the gateway's streams.
const BACKLOG: usize = 16;

#[derive(Args)]
pub struct Options {
    /// The gateway's endpoint, such as http://127.0.0.1:8420/mcp
    #[arg(long)]
    url: Url,
    /// A file that holds the API key or task token [default: the value of WARDEN_API_KEY]
    #[arg(long, value_name = "FILE", conflicts_with = "card")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    credentials: Credentials,
    /// Extra roots to trust, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub fn run(options: &Options) -> miette::Result<()> {
    api::check_url(&options.url)?;
    let runtime = super::runtime()?;
    let served = runtime.block_on(sign_in_and_serve(options));
    // A read of standard input cannot be interrupted.
    runtime.shutdown_background();
    served
}

async fn sign_in_and_serve(options: &Options) -> miette::Result<()> {
    let (url, ca_file) = (&options.url, options.ca_file.as_deref());
    let is_launched = api::secret_in(TASK_VARIABLE).is_some();
    let holder = if is_launched { None } else { options.credentials.holder(url, ca_file)? };
    let Some(holder) = holder else { return serve(Endpoint::new(url.clone(), &key(options)?, ca_file)?).await };
    let (api, task) = holder.open_task(Terms::default()).await?;
    let mut serving = pin!(serve(Endpoint::new(url.clone(), &Secret::new(&task.token), ca_file)?));
    let served = tokio::select! {
        served = &mut serving => served,
        () = launched::keep_alive(&api, &task.id, Some(&holder)) => serving.await,
    };
    let _or_else_it_expires = launched::close(&api, &task).await;
    served
}

fn key(options: &Options) -> miette::Result<Secret> {
    // The client's config names the agent's own key, which would take its calls out of the task.
    let key = match (api::secret_in(TASK_VARIABLE), &options.key_file) {
        (Some(token), _) => Some(token),
        (None, Some(file)) => api::read_key(file)?,
        (None, None) => api::secret_in(KEY_VARIABLE),
    };
    key.ok_or_else(|| {
        miette!(
            help = format!("put the agent's key in the file that `--key-file` names, or else in {KEY_VARIABLE}"),
            "there is no key to sign in with"
        )
    })
}

async fn serve(endpoint: Endpoint) -> miette::Result<()> {
    let (output, messages) = mpsc::channel(BACKLOG);
    let (writer, mut relay) = (tokio::spawn(write(messages)), Relay::new(endpoint, output.clone()));
    let served = tokio::select! {
        stopped = super::stop_requested() => stopped,
        () = output.closed() => Ok(()),
        () = read(&mut relay) => Ok(()),
    };
    let _gateway_may_be_silent = timeout(FAREWELL, relay.close()).await;
    drop((relay, output));
    let _client_may_be_gone = timeout(FAREWELL, writer).await;
    served
}

async fn read(relay: &mut Relay) {
    let mut input = Lines::new(tokio::io::stdin(), LARGEST_MESSAGE);
    while let Some(line) = input.next_or_last().await {
        relay.take(line).await;
    }
    if timeout(DRAIN, relay.drain()).await.is_err() {
        tracing::warn!("the input has ended, so the requests that are still running are abandoned");
    }
}

/// The only writer, so that no line is cut short or mixed with another.
async fn write(mut messages: mpsc::Receiver<String>) -> io::Result<()> {
    let mut output = tokio::io::stdout();
    while let Some(message) = messages.recv().await {
        output.write_all(&lines::encode(message)).await?;
        output.flush().await?;
    }
    Ok(())
}
