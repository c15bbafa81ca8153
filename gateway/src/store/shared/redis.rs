//! Connections to Redis or Redis Cluster. Nothing else uses fred.
//!
//! A link never reconnects and never repeats a command that may have run. After any failure it is broken, and another is made.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use fred::{
    prelude::{
        Client, ClientLike, Config, ConnectionConfig, Error, EventInterface, PubsubInterface, ServerConfig, TcpConfig,
    },
    types::{
        ClusterHash, CustomCommand, Value,
        config::{HostMapping, Server, TlsConfig, TlsHostMapping},
    },
    util::redis_keyslot,
};
use rustls::ClientConfig;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

const SCRIPT: &str = include_str!("book.lua");
const CHANNEL: &str = "warden:news";
const PATIENCE: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(10);
const REPLICA_PATIENCE_MS: &str = "1000";

pub type Node = (String, u16);

pub struct Link {
    commands: Client,
    /// WAIT holds up its connection, so it has its own.
    waits: Client,
    news: Client,
    pub broken: CancellationToken,
    _drivers: [AbortOnDropHandle<()>; 3],
}

/// One run of the script. Its keys share a shard.
pub struct Script {
    pub keys: [String; 5],
    pub arguments: Vec<String>,
}

/// Expects this name of every node that is known only by its address.
#[derive(Debug)]
struct OneName(String);

impl HostMapping for OneName {
    fn map(&self, _: &IpAddr, _: &str) -> Option<String> {
        Some(self.0.clone())
    }
}

impl Link {
    /// `node` says whether it is one of a cluster.
    pub async fn open(
        settings: &warden_config::Store,
        tls: Option<&ClientConfig>,
        node: &Node,
    ) -> Result<Self, String> {
        match (Self::open_as(None, settings, tls, node).await, settings.nodes.first()) {
            // A cluster announces addresses, and a managed one has a certificate only for the name that `store` gives.
            (Err(cause), Some((name, _))) if cause.contains("NotValidForName") => {
                Self::open_as(Some(name.as_str()), settings, tls, node).await
            }
            (outcome, _) => outcome,
        }
    }

    async fn open_as(
        name: Option<&str>,
        settings: &warden_config::Store,
        tls: Option<&ClientConfig>,
        node: &Node,
    ) -> Result<Self, String> {
        let server = Server::new_with_tls(node.0.as_str(), node.1, name.map(str::to_owned));
        let hostnames =
            name.map_or(TlsHostMapping::None, |name| TlsHostMapping::Custom(Arc::new(OneName(name.into()))));
        let mut config = Config {
            server: ServerConfig::Centralized { server: server.clone() },
            username: settings.user.clone(),
            password: settings.password.as_ref().map(|password| password.expose().to_owned()),
            database: settings.database,
            tls: tls.cloned().map(|tls| TlsConfig { connector: tls.into(), hostnames }),
            ..Config::default()
        };
        let (scout, _driver) = connect(&config, &CancellationToken::new()).await?;
        let info = within(scout.custom::<Value, _>(command("INFO", ""), vec!["cluster"])).await?;
        if info.as_string().is_some_and(|info| info.contains("cluster_enabled:1")) {
            config.server = ServerConfig::Clustered { hosts: vec![server], policy: Default::default() };
        }
        let broken = CancellationToken::new();
        let (commands, waits, news) =
            tokio::try_join!(connect(&config, &broken), connect(&config, &broken), connect(&config, &broken))?;
        within(news.0.subscribe(CHANNEL)).await?;
        Ok(Self { commands: commands.0, waits: waits.0, news: news.0, broken, _drivers: [commands.1, waits.1, news.1] })
    }

    /// The primaries, any of which can say where the others are.
    pub fn nodes(&self) -> Vec<Node> {
        self.commands.active_connections().into_iter().map(|server| (server.host.to_string(), server.port)).collect()
    }

    pub async fn run(&self, script: &Script) -> Result<Vec<String>, String> {
        self.attempt(|| evaluate(&self.commands, script)).await.map(strings)
    }

    /// As [`Self::run`], on the connection that [`Self::run_and_wait`] uses, which keeps that from idling out.
    pub async fn run_aside(&self, script: &Script) -> Result<Vec<String>, String> {
        self.attempt(|| evaluate(&self.waits, script)).await.map(strings)
    }

    /// Also says whether a replica has acknowledged all that the script's shard had written by then.
    pub async fn run_and_wait(&self, script: &Script) -> Result<(Vec<String>, bool), String> {
        let both = || async move {
            let pipeline = self.waits.pipeline();
            pipeline.custom::<Value, _>(command("EVAL", &script.keys[0]), script.after(SCRIPT)).await?;
            pipeline.custom::<Value, _>(command("WAIT", &script.keys[0]), vec!["1", REPLICA_PATIENCE_MS]).await?;
            pipeline.all::<Value>().await
        };
        let mut replies = self.attempt(both).await?.into_array();
        let is_acknowledged = replies.pop().and_then(|count| count.as_i64()).is_some_and(|count| count > 0);
        Ok((replies.pop().map(strings).unwrap_or_default(), is_acknowledged))
    }

    /// Runs until the link breaks. Some news may be missed.
    pub async fn listen(&self, hear: impl Fn(&str)) {
        let mut messages = self.news.message_rx();
        while let Some(received) = self.broken.run_until_cancelled(messages.recv()).await {
            match received {
                Ok(message) => hear(&message.value.as_string().unwrap_or_default()),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    async fn attempt<F: Future<Output = Result<Value, Error>>>(&self, work: impl Fn() -> F) -> Result<Value, String> {
        let until_it_runs = async move {
            loop {
                match work().await {
                    Err(error) if is_moving(&error) => tokio::time::sleep(ASK_AGAIN_AFTER).await,
                    outcome => return outcome,
                }
            }
        };
        let outcome = self.broken.run_until_cancelled(within(until_it_runs)).await;
        outcome.unwrap_or_else(|| Err("the connection was lost".into())).inspect_err(|_| self.broken.cancel())
    }
}

impl Script {
    fn after(&self, first: &str) -> Vec<Value> {
        let rest = self.keys.iter().chain(&self.arguments).map(String::as_str);
        [first, "5"].into_iter().chain(rest).map(Value::from).collect()
    }
}

async fn connect(config: &Config, broken: &CancellationToken) -> Result<(Client, AbortOnDropHandle<()>), String> {
    let connection = ConnectionConfig {
        connection_timeout: PATIENCE,
        internal_command_timeout: PATIENCE,
        max_command_attempts: 1,
        // fred would count following one as an attempt. This way it learns where the slot is, and says so.
        max_redirections: 0,
        tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
        ..ConnectionConfig::default()
    };
    let performance = fred::prelude::PerformanceConfig { broadcast_channel_capacity: 4096, ..Default::default() };
    let client = Client::new(config.clone(), Some(performance), Some(connection), None);
    // `init` would leave the router running, with its connections, if this were cancelled. The first poll of `connected`
    // subscribes, and so comes before the router can fail.
    #[expect(clippy::async_yields_async, reason = "the router is kept, and not awaited here")]
    let (connected, start) = (within(client.wait_for_connect()), async { AbortOnDropHandle::new(client.connect()) });
    let (connected, router) = tokio::join!(biased; connected, start);
    connected?;
    let broken = broken.clone();
    let driver = tokio::spawn(async move {
        let _ended = router.await;
        broken.cancel();
    });
    Ok((client, AbortOnDropHandle::new(driver)))
}

async fn evaluate(client: &Client, script: &Script) -> Result<Value, Error> {
    static NAME: LazyLock<String> = LazyLock::new(|| hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, SCRIPT.as_bytes())));
    match client.custom::<Value, _>(command("EVALSHA", &script.keys[0]), script.after(&NAME)).await {
        Err(error) if error.details().starts_with("NOSCRIPT") => {
            client.custom(command("EVAL", &script.keys[0]), script.after(SCRIPT)).await
        }
        outcome => outcome,
    }
}

/// The script has not run, as its slot is on its way to another shard, or has arrived there.
fn is_moving(error: &Error) -> bool {
    ["TRYAGAIN", "Too many redirections"].iter().any(|start| error.details().starts_with(start))
}

fn command(name: &'static str, key: &str) -> CustomCommand {
    CustomCommand::new_static(name, ClusterHash::Custom(redis_keyslot(key.as_bytes())), false)
}

async fn within<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    let outcome = tokio::time::timeout(PATIENCE, work).await.map_err(|_| format!("no answer in {PATIENCE:?}"))?;
    outcome.map_err(|error| error.to_string())
}

fn strings(reply: Value) -> Vec<String> {
    reply.into_array().into_iter().map(|value| value.into_string().unwrap_or_default()).collect()
}
