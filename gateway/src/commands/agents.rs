//! `warden agents`.

use std::path::Path;

use clap::{Args, Subcommand};
use http::Method;
use miette::{IntoDiagnostic, ensure};

use super::admin::{self, Admin};
use crate::{identity::Identity, store::Suspension, terminal::printable};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin::Options,
}

#[derive(Subcommand)]
enum Command {
    /// List the callers that are suspended, and why
    Suspended,
    /// Let a suspended caller start a new task
    Resume {
        agent: String,
        /// The end user, for a caller that signs in with a JWT
        #[arg(long)]
        user: Option<String>,
    },
}

pub fn run(config: &Path, options: &Options) -> miette::Result<()> {
    super::runtime()?.block_on(async {
        let admin = Admin::connect(config, &options.admin)?;
        let suspensions: Vec<Suspension> = admin.get("/v1/suspensions").await?;
        match &options.command {
            Command::Suspended if suspensions.is_empty() => eprintln!("No caller is suspended."),
            Command::Suspended => suspensions.iter().for_each(print),
            Command::Resume { agent, user } => resume(&admin, &suspensions, agent, user.as_ref()).await?,
        }
        Ok(())
    })
}

async fn resume(admin: &Admin, suspensions: &[Suspension], agent: &str, user: Option<&String>) -> miette::Result<()> {
    let is_named = |it: &&Identity| *it.agent == *agent && it.user.as_ref().map(|user| &user.name) == user;
    let callers: Vec<_> = suspensions.iter().map(|suspension| &suspension.identity).filter(is_named).collect();
    ensure!(
        !callers.is_empty(),
        help = "`warden agents suspended` lists them; name an end user with `--user`",
        "no such caller is suspended"
    );
    for caller in callers {
        admin.send(Method::POST, "/v1/resumptions", Some(serde_json::to_string(caller).into_diagnostic()?)).await?;
        println!("Resumed {}.", name(caller));
    }
    Ok(())
}

fn print(Suspension { identity, since, receipt, reason, .. }: &Suspension) {
    println!("{}, since {since:.0}, by receipt {}: {}", name(identity), printable(receipt), printable(reason));
}

fn name(caller: &Identity) -> String {
    let user = caller.user.as_ref().map(|user| format!(" for {}", user.name)).unwrap_or_default();
    printable(&format!("{}{user}", caller.agent))
}
