//! `warden agents`.

use std::path::Path;

use clap::{Args, Subcommand};
use miette::ensure;
use warden_pipeline::trust::{Conduct, Move, Trust};

use super::{
    admin::{self, Admin},
    output::Style,
};
use crate::{
    identity::Identity,
    store::Suspension,
    terminal::printable,
    trust::{Report, TaskScore},
};

#[derive(Args)]
#[command(mut_arg("json", |it| it.global(true)))]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    admin: admin::Options,
    #[command(flatten)]
    style: Style,
}

#[derive(Subcommand)]
enum Command {
    /// List the agents and their end users, with their trust scores. This is the default
    List,
    /// Show why a caller's trust score moved
    Show(Named),
    /// Give a caller the trust score of a new one, and clear its flag
    Reset(Named),
    /// List the callers that are suspended, and why
    Suspended,
    /// Let a suspended caller start a new task
    Resume(Named),
}

#[derive(Args)]
struct Named {
    /// Its name under `agents`
    agent: String,
    /// The end user, as `warden agents` lists them
    #[arg(long)]
    user: Option<String>,
}

pub fn run(config: &Path, options: &Options) -> miette::Result<()> {
    super::runtime()?.block_on(async {
        let admin = Admin::connect(config, &options.admin)?;
        let style = options.style;
        match options.command.as_ref().unwrap_or(&Command::List) {
            Command::List => style.list(&admin.get::<Vec<_>>("/v1/agents").await?, "There is no agent.", print_score),
            Command::Show(named) => named.reports(&admin).await?.iter().try_for_each(|it| style.show(it, print_record)),
            Command::Reset(named) => reset(&admin, named, style).await,
            Command::Suspended => {
                style.list(&admin.get::<Vec<_>>("/v1/suspensions").await?, "No caller is suspended.", print_suspension)
            }
            Command::Resume(named) => resume(&admin, named, style).await,
        }
    })
}

impl Named {
    /// Two issuers may each have a user of this name.
    fn is(&self, caller: &Identity) -> bool {
        *caller.agent == *self.agent && caller.user.as_ref().map(|user| &user.name) == self.user.as_ref()
    }

    async fn reports(&self, admin: &Admin) -> miette::Result<Vec<Report>> {
        let pairs = [("agent", &self.agent)].into_iter().chain(self.user.iter().map(|user| ("user", user)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let mut reports: Vec<Report> = admin.get(&format!("/v1/agents?{query}")).await?;
        reports.retain(|report| self.is(&report.identity));
        ensure!(
            !reports.is_empty(),
            help = "`warden agents` lists them; an end user has a record once its score has moved",
            "no such caller has a record"
        );
        Ok(reports)
    }
}

async fn reset(admin: &Admin, named: &Named, style: Style) -> miette::Result<()> {
    for Report { identity, score, suspended, .. } in named.reports(admin).await? {
        admin.post("/v1/resets", &identity).await?;
        style.show(&identity, |identity| {
            println!("Reset {} from {} to {}.", name(identity), score.points(), Trust::NEW.points());
            if suspended {
                println!("It is still suspended; `warden agents resume` lets it call again.");
            }
        })?;
    }
    Ok(())
}

async fn resume(admin: &Admin, named: &Named, style: Style) -> miette::Result<()> {
    let mut suspensions: Vec<Suspension> = admin.get("/v1/suspensions").await?;
    suspensions.retain(|suspension| named.is(&suspension.identity));
    ensure!(
        !suspensions.is_empty(),
        help = "`warden agents suspended` lists them; name an end user with `--user`",
        "no such caller is suspended"
    );
    for Suspension { identity, .. } in suspensions {
        admin.post("/v1/resumptions", &identity).await?;
        style.show(&identity, |identity| println!("Resumed {}.", name(identity)))?;
    }
    Ok(())
}

fn print_score(report: &Report) {
    let notes =
        [(report.flagged, "flagged"), (report.suspended, "suspended"), (!report.may_delegate, "cannot delegate")];
    let notes: String = notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| format!(", {note}")).collect();
    println!("{:>4}  {:<9}  {}{notes}", report.score.points(), report.score.tier(), name(&report.identity));
}

fn print_record(report: &Report) {
    print_score(report);
    for TaskScore { task, score } in &report.tasks {
        println!("{:>4}  {:<9}  its task {}", score.points(), score.tier(), printable(task));
    }
    println!();
    for Move { time, conduct, points, score, action, evidence, .. } in &report.moves {
        let (what, kind) = (describe(*conduct), if *conduct == Conduct::Denial { "hold" } else { "receipt" });
        let (action, evidence) = (printable(action), printable(evidence));
        println!("{time:.0}  {points:>+4} to {:<4}  {action}: {what} ({kind} {evidence})", score.points());
    }
    match report.moves.is_empty() {
        true => println!("Its score has not moved."),
        false => println!("Below {}, it also regains a point each minute.", Trust::NEW.points()),
    }
}

fn describe(conduct: Conduct) -> &'static str {
    match conduct {
        Conduct::Work => "clean work",
        Conduct::Approval => "let through after review",
        Conduct::Slip => "invalid arguments",
        Conduct::Escalation => "needed a review",
        Conduct::Refusal => "refused",
        Conduct::Violation => "stopped by the sandbox",
        Conduct::Denial => "denied by a reviewer",
        Conduct::Escape => "killed by the sandbox",
        Conduct::Suspension => "suspended",
    }
}

fn print_suspension(Suspension { identity, since, receipt, reason, .. }: &Suspension) {
    println!("{}, since {since:.0}, by receipt {}: {}", name(identity), printable(receipt), printable(reason));
}

fn name(caller: &Identity) -> String {
    let user = caller.user.as_ref().map(|user| format!(" for {}", user.name)).unwrap_or_default();
    printable(&format!("{}{user}", caller.agent))
}
