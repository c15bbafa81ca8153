//! `warden holds`.

pub mod view;

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use clap::{Args, Subcommand};
use jiff::Timestamp;
use miette::{IntoDiagnostic, ensure};
use serde::Serialize;
use warden_registry::{Answer, ApprovalError, Arguments, Hold, Place, Signed, Status, TaskGrant};

use super::{
    admin::{self, Admin},
    output::Style,
    reviewer::SignIn,
};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin::Options,
}

#[derive(Subcommand)]
enum Command {
    /// List the calls that wait for a reviewer
    List {
        /// Also those that were answered or have ended
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        style: Style,
    },
    /// Show a held call in full, and why it is held
    Show {
        /// As `warden holds list` gives it
        id: String,
        #[command(flatten)]
        style: Style,
    },
    /// Show a held call, and sign an approval that lets it run once
    Approve(Signing),
    /// Show a held call, and sign its denial
    Deny(Signing),
    /// Show a held call, and sign that its task need not ask again about a host or folder
    Grant(Granting),
    /// List the grants in force
    Grants(Style),
    /// End a grant
    Revoke {
        /// Its id, as `warden holds grants` gives it
        grant: String,
    },
}

#[derive(Args)]
struct Signing {
    /// As `warden holds list` gives it
    id: String,
    #[command(flatten)]
    sign_in: SignIn,
}

#[derive(Args)]
struct Granting {
    #[command(flatten)]
    signing: Signing,
    /// A host that the call names
    #[arg(long, required_unless_present = "folder")]
    host: Vec<String>,
    /// A folder that holds a path of the call's, spelled as the hold shows it
    #[arg(long)]
    folder: Vec<String>,
    /// How long it lasts, unless the task ends first
    #[arg(long = "for", value_name = "TIME", default_value = "8h", value_parser = humantime::parse_duration)]
    lasting: Duration,
}

pub fn run(config: &Path, options: &Options) -> miette::Result<()> {
    super::runtime()?.block_on(async {
        let admin = Admin::connect(config, &options.admin)?;
        match &options.command {
            Command::List { all, style } => list(&admin, *all, *style).await,
            Command::Show { id, style } => style.show(&admin.hold(id).await?, |hold| println!("{}", view::whole(hold))),
            Command::Approve(signing) => resolve(&admin, signing, Answer::Approve).await,
            Command::Deny(signing) => resolve(&admin, signing, Answer::Deny).await,
            Command::Grant(granting) => grant(&admin, granting).await,
            Command::Grants(style) => list_grants(&admin, *style).await,
            Command::Revoke { grant } => admin.revoke(grant).await.and_then(|()| print("Revoked.")),
        }
    })
}

async fn list(admin: &Admin, all: bool, style: Style) -> miette::Result<()> {
    let mut holds = admin.holds().await?;
    holds.retain(|hold| all || hold.status == Status::Pending);
    style.list(&holds, "No call is waiting.", |hold| println!("{}", view::summary(hold)))
}

async fn list_grants(admin: &Admin, style: Style) -> miette::Result<()> {
    #[derive(Serialize)]
    struct Listed {
        id: String,
        #[serde(flatten)]
        signed: Signed<TaskGrant>,
    }
    let grants: Vec<_> = admin.grants().await?.into_iter().map(|signed| Listed { id: signed.id(), signed }).collect();
    style.list(&grants, "No grant is in force.", |grant| println!("{}", view::grant(&grant.signed)))
}

/// What is then signed is computed from the value that this has printed.
async fn show(admin: &Admin, id: &str) -> miette::Result<Hold> {
    let hold = admin.hold(id).await?;
    print(&view::whole(&hold)).map(|()| hold)
}

async fn resolve(admin: &Admin, signing: &Signing, answer: Answer) -> miette::Result<()> {
    let hold = show(admin, &signing.id).await?;
    let is_whole = matches!(hold.call.arguments, Arguments::Whole(_));
    ensure!(is_whole || answer == Answer::Deny, "{}", ApprovalError::TooLong);
    admin.resolve(&signing.sign_in.unlock(admin).await?.resolve(&hold, answer).into_diagnostic()?).await?;
    print(match answer {
        Answer::Approve => "Approved. The call runs once: now if its agent is waiting, or else when it retries.",
        Answer::Deny => "Denied.",
    })
}

async fn grant(admin: &Admin, granting: &Granting) -> miette::Result<()> {
    ensure!(!granting.lasting.is_zero(), "`--for` must be above zero");
    let hold = show(admin, &granting.signing.id).await?;
    let reviewer = granting.signing.sign_in.unlock(admin).await?;
    let expires = Timestamp::now().checked_add(granting.lasting).into_diagnostic()?;
    let hosts = granting.host.iter().map(|host| Place::Host(host.to_lowercase()));
    let places = hosts.chain(granting.folder.iter().cloned().map(Place::Folder));
    let grants: Result<Vec<_>, _> = places.map(|place| reviewer.grant(&hold, place, expires)).collect();
    for grant in grants.into_diagnostic()? {
        admin.grant(&grant).await?;
        print(&format!("Granted: {}", view::grant(&grant)))?;
    }
    Ok(())
}

/// A failure matters here, as nothing may be signed that was not shown.
fn print(text: &str) -> miette::Result<()> {
    writeln!(io::stdout(), "{text}").into_diagnostic()
}
