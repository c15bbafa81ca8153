//! `warden policy explain`.

use std::path::Path;

use miette::{ensure, miette};
use warden_model::{
    Mode, Verdict,
    json::{Document, Json},
};

use crate::{
    commands::receipts::source::{Finding, Receipt, Source},
    terminal::printable,
};

/// What a decision rested on.
const GROUNDS: [&str; 10] =
    ["seen", "assessment", "provenance", "second_opinion", "drift", "history", "plan", "grant", "hold", "grant_ids"];
/// What every receipt has.
const FRAME: [&str; 10] = ["format", "time", "kind", "task", "decision", "key", "id", "prev", "proof", "signature"];

pub fn run(config: &Path, source: &Source, id: &str) -> miette::Result<()> {
    let mut found = None::<Receipt>;
    source.read_mentioning(config, &[id, r#""hold""#], |receipt, line| {
        let Ok(document) = Document::parse(line) else { return };
        if receipt.id == id {
            if receipt.is_decision() {
                print_decision(&receipt, &document);
            }
            found = Some(receipt);
        } else if receipt.decision.as_deref() == Some(id) {
            let members = document.root().entries().filter(|(key, _)| !FRAME.contains(&key.as_ref()));
            let members: Vec<_> = members.map(|(key, value)| format!("{key} {}", value.raw())).collect();
            print_row("then", &format!("{}: {}", receipt.kind, members.join(", ")));
        } else if receipt.hold.is_some() && found.as_ref().is_some_and(|found| found.hold == receipt.hold) {
            print_hold_event(&receipt, &document);
        }
    })?;
    let help = "an id looks like `9f3c61d07a52be48-17`, and each replica has a log of its own";
    let found = found.ok_or_else(|| miette!(help = help, "there is no receipt `{}`", printable(id)))?;
    ensure!(
        found.is_decision(),
        help =
            format!("explain the decision that it follows: {}", printable(found.decision.as_deref().unwrap_or("none"))),
        "this receipt is of kind `{}`",
        printable(&found.kind)
    );
    Ok(())
}

fn print_decision(receipt: &Receipt, document: &Document) {
    let name = receipt.action.as_ref().or(receipt.requested.as_ref()).map_or("", String::as_str);
    println!("{} {}", receipt.verdict.map_or("", |verdict| verdict.as_str()), printable(name));
    if receipt.findings.is_empty() {
        print_row("because", "no stage objected");
    }
    let mut findings: Vec<_> = receipt.findings.iter().collect();
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.enforced, finding.verdict)));
    for Finding { stage, verdict, reason, enforced, .. } in findings {
        let label = match receipt.stages.mode(*stage) {
            _ if *enforced => "because",
            Mode::Enforce => "released",
            Mode::Observe | Mode::Disabled => "observed",
        };
        print_row(label, &format!("{stage:?}, {}: {reason}", verdict.as_str()));
    }
    let user = receipt.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
    print_row("caller", &format!("{}{user}, in task {}", receipt.agent, receipt.task));
    if receipt.trust != warden_policy::Trust::NEW {
        print_row("trust", &format!("{} ({})", receipt.trust.points(), receipt.trust.tier()));
    }
    if receipt.anomaly != warden_policy::Severity::None {
        print_row("anomaly", receipt.anomaly.as_str());
    }
    print_row("time", &receipt.time);
    for (label, form) in [("sent", receipt.original.as_deref()), ("arguments", Some(receipt))] {
        if let Some((form, arguments)) = form.and_then(|form| Some((form, form.arguments.as_ref()?))) {
            print_row(label, &[arguments.get(), if form.arguments_truncated { " (cut short)" } else { "" }].concat());
        }
    }
    if receipt.action.is_some() {
        print_row("risk", receipt.risk.as_str());
    }
    for (key, value) in GROUNDS.into_iter().filter_map(|key| Some((key, document.root().get(key)?))) {
        print_row(key, value.raw());
    }
}

/// Retries that go on waiting are left out.
fn print_hold_event(receipt: &Receipt, document: &Document) {
    let reviewer = document.root().follow(["resolution", "statement", "reviewer"]);
    let signed = reviewer.and_then(Json::as_str).map(|name| format!(", signed by {name}")).unwrap_or_default();
    let released = receipt.verdict.is_some_and(Verdict::forwards).then_some("released");
    if let Some(event) = receipt.event.as_deref().or(released) {
        print_row("then", &format!("hold: {event}{signed} ({})", receipt.id));
    }
}

fn print_row(label: &str, text: &str) {
    println!("  {label:<10} {}", printable(text));
}
