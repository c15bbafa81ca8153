//! `warden plan`, and what `warden run --plan` reads and prints.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use warden_pipeline::plan::{Plan, Report, Standing, StepReport};

use super::{output, receipts::source::Source};
use crate::{
    plans::{Filed, RECEIPT_KIND},
    terminal::printable,
};

#[derive(Subcommand)]
pub enum Command {
    /// Check a plan's form, with no gateway, and print it as the JSON that `POST /v1/tasks` takes
    Check {
        /// The plan, in YAML or JSON
        file: PathBuf,
    },
    /// Set a task's plan beside what it did. Exits with 0 only if the plan was followed
    Report {
        /// The id of a root task that has ended [default: the latest with a plan]
        task: Option<String>,
        /// Print the signed receipt, as a line of JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        source: Source,
    },
}

pub fn run(config: impl FnOnce() -> miette::Result<PathBuf>, command: &Command) -> miette::Result<()> {
    match command {
        Command::Check { file } => output::json(&read(file)?)?,
        Command::Report { task, json, source } => {
            let line = find(&config()?, source, task.as_deref())?;
            let filed: Filed = serde_json::from_str(&line).into_diagnostic().wrap_err("cannot read the report")?;
            match json {
                true => println!("{}", output::signed_line(&line, io::stdout().is_terminal())),
                false => print!("{}", render(&filed)),
            }
            ensure!(filed.report.followed, "the plan was not followed");
        }
    }
    Ok(())
}

pub fn read(file: &Path) -> miette::Result<Plan> {
    warden_config::read_plan(file).wrap_err("cannot read the plan")
}

pub fn render(Filed { receipt, task, ending, plan, report, .. }: &Filed) -> String {
    let Report { followed, calls, steps, departures, trace } = report;
    let outcome = if *followed { "followed its plan" } else { "did not follow its plan" };
    let mut lines = vec![format!("Task {task} {outcome} ({ending}; receipt {receipt}).")];
    let mut section = |title: &str, rows: Vec<String>| {
        lines.extend((!rows.is_empty()).then(|| format!("{title}:")));
        lines.extend(rows.iter().map(|row| format!("  {row}")));
    };

    let steps_that = |keep: fn(&StepReport) -> bool| {
        let row = |(at, StepReport { name, calls, successes, reported, .. }): (usize, &StepReport)| {
            let tools = plan["steps"][at]["tools"].as_array().into_iter().flatten().filter_map(|tool| tool.as_str());
            let progress = match (*calls, *reported) {
                (0, _) => "no calls".into(),
                (_, 0) => format!("{successes} of {calls} succeeded"),
                _ => format!("{} of {calls} succeeded, {reported} on the agent's word alone", successes + reported),
            };
            format!("step {name} ({}): {progress}", tools.collect::<Vec<_>>().join(", "))
        };
        steps.iter().enumerate().filter(|(_, step)| keep(step)).map(row).collect()
    };
    section("Planned and done", steps_that(|step| step.done && step.calls > 0));
    section("Optional, and skipped", steps_that(|step| step.done && step.calls == 0));
    section("Planned and never done", steps_that(|step| !step.done));

    let ran = departures.iter().filter(|it| it.ran > 0);
    section("Done and never planned", ran.map(|it| row(it.ran, &it.action, it.standing, &it.step)).collect());
    let stopped = departures.iter().filter(|it| it.stopped > 0);
    section("Held or refused", stopped.map(|it| row(it.stopped, &it.action, it.standing, &it.step)).collect());

    let unlisted = calls.saturating_sub(trace.iter().map(|run| run.calls).sum());
    let runs = trace.iter().map(|run| row(run.calls, &run.action, run.standing, &run.step));
    section("Trace", runs.chain((unlisted > 0).then(|| format!("and {unlisted} more"))).collect());
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn row(calls: u64, action: &str, standing: Standing, step: &Option<String>) -> String {
    let place = match standing {
        Standing::None | Standing::Planned => "step",
        Standing::Early => "too early for step",
        Standing::Spent => "more than is left of step",
        Standing::OutOfBounds => "outside the bounds of step",
        Standing::Unplanned => "in no step",
    };
    format!("{calls} × {action}: {place} {}", step.as_deref().unwrap_or_default()).trim_end().into()
}

fn find(config: &Path, source: &Source, task: Option<&str>) -> miette::Result<String> {
    let mut found = None;
    source.read_mentioning(config, &[&format!("\"{RECEIPT_KIND}\"")], |receipt, line| {
        if receipt.kind == RECEIPT_KIND && task.is_none_or(|task| task == receipt.task) {
            found = Some(line.to_owned());
        }
    })?;
    let subject = task.map(|task| format!(" for task `{}`", printable(task))).unwrap_or_default();
    let help = "one is written when a task that was opened with a plan ends";
    found.ok_or_else(|| miette!(help = help, "the log has no report{subject}"))
}
