//! `warden attest`, and how `run` and `stdio` prove a card's key for an agent that knows nothing of cards.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use http::{Method, StatusCode};
use miette::{WrapErr, ensure};
use serde_json::Value;
use url::Url;
use warden_model::{Pattern, Scope, Secret};
use warden_registry::{Proof, SignedCard, SigningKey, Terms};

use super::{
    api::{Api, Failure},
    launched::Task,
};
use crate::{
    cards,
    registry::{code, keyring},
    terminal::printable,
};

/// The gateway may wait for a peer, and load the embedding model.
const OPENING: Duration = Duration::from_secs(90);

#[derive(Args)]
pub struct Options {
    /// The gateway, such as http://127.0.0.1:8420
    #[arg(long, requires = "card")]
    url: Url,
    #[command(flatten)]
    credentials: Credentials,
    /// The only tools that the task may call [default: all that the cards allow]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tools: Option<Vec<Pattern>>,
    /// Extra roots to trust, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Credentials {
    /// Sign in with this identity card, whose key is in the keyring
    #[arg(long, value_name = "FILE")]
    pub card: Option<PathBuf>,
    /// Attest with this agent, which must do the same within 30 s, for the tools that both may call
    #[arg(long, value_name = "AGENT", requires = "card")]
    peer: Option<String>,
}

/// A card and its key, before one gateway.
pub struct Holder {
    url: Url,
    ca_file: Option<PathBuf>,
    api: Api,
    card: SignedCard,
    key: SigningKey,
    peer: Option<String>,
}

pub fn run(options: &Options) -> miette::Result<()> {
    let Some(holder) = options.credentials.holder(&options.url, options.ca_file.as_deref())? else { return Ok(()) };
    let terms = Terms { tools: options.tools.clone().map(Scope), ..Terms::default() };
    let opened = super::runtime()?.block_on(holder.open(terms))?;
    println!("{opened}");
    Ok(())
}

impl Credentials {
    /// None without `--card`.
    pub fn holder(&self, url: &Url, ca_file: Option<&Path>) -> miette::Result<Option<Holder>> {
        let Some(file) = &self.card else { return Ok(None) };
        let card = cards::read(file)?;
        if let Some(path) = &card.card.code_path {
            ensure!(
                code::digest(Path::new(path)).wrap_err("cannot hash the code that the card names")? == card.card.code,
                help = "restore it, or issue a card for the new code with `warden registry card`",
                "{} is not the code that the card was issued for",
                printable(path)
            );
        }
        let key = keyring::load(&card.card.key, &format!("the agent `{}`", printable(&card.card.agent)))?;
        let api = Api::anonymous(url, ca_file, OPENING)?;
        Ok(Some(Holder {
            url: url.clone(),
            ca_file: ca_file.map(Path::to_owned),
            api,
            card,
            key,
            peer: self.peer.clone(),
        }))
    }
}

impl Holder {
    /// Also gives the gateway as the task's own token reaches it.
    pub async fn open_task(&self, terms: Terms) -> miette::Result<(Api, Task)> {
        let task = Task { is_closed_by_token: true, ..Task::of(self.open(terms).await?)? };
        Ok((Api::new(&self.url, &Secret::new(&task.token), self.ca_file.as_deref(), OPENING)?, task))
    }

    async fn open(&self, terms: Terms) -> Result<Value, Failure> {
        self.prove(Terms { peer: self.peer.clone(), ..terms }, StatusCode::CREATED, OPENING).await
    }

    pub async fn renew(&self, task: &str, patience: Duration) -> Result<Value, Failure> {
        self.prove(Terms { renew: Some(task.to_owned()), ..Terms::default() }, StatusCode::OK, patience).await
    }

    async fn prove(&self, terms: Terms, expected: StatusCode, patience: Duration) -> Result<Value, Failure> {
        let post = |route: &str| self.api.request(Method::POST, route).timeout(patience);
        let issued = self.api.send(post("challenges"), StatusCode::CREATED).await?;
        let challenge = issued["challenge"].as_str().unwrap_or_default().to_owned();
        let terms = Terms { challenge, audience: self.url.origin().ascii_serialization(), ..terms };
        self.api.send(post("proofs").json(&Proof::new(self.card.clone(), terms, &self.key)), expected).await
    }
}
