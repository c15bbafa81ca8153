//! `warden memory`.

use std::{io, path::Path};

use clap::{Args, Subcommand};
use miette::{IntoDiagnostic, ensure};
use warden_model::Label;

use super::{
    admin::{self, Admin},
    output::Style,
};
use crate::{
    lineage::{Choice, History, Lookup, SourceReport, Step},
    terminal::printable,
};

#[derive(Args)]
#[command(mut_arg("json", |it| it.global(true)))]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin::Options,
    #[command(flatten)]
    style: Style,
}

#[derive(Subcommand)]
enum Command {
    /// Show the label and lineage of each stored line in a text
    Show {
        /// The name in `mcpServers` of the server that stores it
        server: String,
        /// A whole note, or lines of a file [default: standard input]
        #[arg(allow_hyphen_values = true)]
        text: Option<String>,
    },
    /// List what stored items came from
    Sources,
    /// Withhold from every agent all that came from a source
    Quarantine {
        /// Its id, its address or path, or a tool such as web/fetch for all that it returned
        source: String,
    },
    /// End a quarantine
    Release {
        /// As it was given to `quarantine`
        source: String,
    },
}

pub fn run(config: &Path, options: &Options) -> miette::Result<()> {
    super::runtime()?.block_on(async {
        let admin = Admin::connect(config, &options.admin)?;
        let change = async |path: &str, source: &str| admin.ask(path, &Choice { source: source.to_owned() }).await;
        let sources: Vec<SourceReport> = match &options.command {
            Command::Show { server, text } => return show(&admin, server, text.clone(), options.style).await,
            Command::Sources => admin.get("/v1/memory/sources").await?,
            Command::Quarantine { source } => change("/v1/memory/quarantines", source).await?,
            Command::Release { source } => change("/v1/memory/releases", source).await?,
        };
        options.style.list(&sources, "No stored item came from a source.", |it| println!("{}", printable(&line(it))))
    })
}

async fn show(admin: &Admin, server: &str, text: Option<String>, style: Style) -> miette::Result<()> {
    let text = text.map_or_else(|| io::read_to_string(io::stdin()), Ok).into_diagnostic()?;
    let histories: Vec<History> = admin.ask("/v1/memory/lookups", &Lookup { server: server.to_owned(), text }).await?;
    ensure!(!histories.is_empty(), help = "give a whole line, as it was stored", "no line of this text has a record");
    histories.iter().try_for_each(|history| style.show(history, print_history))
}

fn print_history(History { text, steps }: &History) {
    println!("{}", printable(text));
    let row = |name: &str, value: &str| println!("{name:>9} │ {}", printable(value));
    for (age, Step { lineage, sources }) in steps.iter().enumerate() {
        let labels: Vec<_> = lineage.labels.iter().map(label).collect();
        let basis = if lineage.is_clear { "" } else { " (its support was unclear, so its task's worst)" };
        row(if age == 0 { "Label" } else { "Earlier" }, &format!("{}{basis}", labels.join(" or ")));
        let stored = &lineage.stored;
        let user = stored.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
        row("Stored", &format!("{} by {}{user}, with {}", stored.time, stored.agent, stored.action));
        row("Receipt", &format!("{}, in task {}", stored.receipt, stored.task));
        if age == 0 {
            let own = if lineage.is_clear { "the objective" } else { "the agent" };
            row("Origin", &lineage.origin.as_ref().map_or(own.into(), ToString::to_string));
            sources.iter().for_each(|source| row("Source", &line(source)));
            lineage.is_cut.then(|| row("Source", "and more than are kept"));
        }
    }
}

fn line(source: &SourceReport) -> String {
    format!("{}  {:<11}  {}", source.id, if source.is_quarantined { "quarantined" } else { "readable" }, source.origin)
}

fn label(label: &Label) -> String {
    format!("{}, {}", label.integrity.as_str(), label.sensitivity.as_str())
}
