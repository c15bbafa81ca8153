//! Reads the receipts back, one at a time. Their signatures are for `warden receipts verify` to check.

use std::{
    collections::VecDeque,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use memchr::memmem::Finder;
use miette::{IntoDiagnostic, WrapErr, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use warden_config::Config;
use warden_model::{Integrity, Label, Risk, Stage, Stages, Verdict};
use warden_policy::Standing;
use warden_receipts::{Mark, read_forwards};

use crate::{commands::environment, state_dir::StateDir};

#[derive(clap::Args)]
pub struct Source {
    /// A copy of the receipts folder to read, in place of the one in `state_dir`
    #[arg(long)]
    folder: Option<PathBuf>,
}

/// The members that commands use, of every kind of receipt.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Receipt {
    pub id: String,
    pub time: String,
    pub kind: String,
    pub verdict: Option<Verdict>,
    pub agent: String,
    pub user: Option<String>,
    pub task: String,
    root_task: Option<String>,
    pub action: Option<String>,
    pub requested: Option<String>,
    pub risk: Risk,
    pub arguments: Option<Box<RawValue>>,
    pub arguments_truncated: bool,
    pub original: Option<Box<Receipt>>,
    pub seen: Label,
    pub trust: warden_policy::Trust,
    pub anomaly: warden_policy::Severity,
    pub stages: Stages,
    pub drift: Option<Drift>,
    pub assessment: Option<Assessment>,
    pub assessment_truncated: bool,
    pub provenance: Option<Provenance>,
    pub hold: Option<String>,
    pub event: Option<String>,
    pub plan: Option<Placement>,
    pub continues: Option<String>,
    pub findings: Vec<Finding>,
    pub decision: Option<String>,
    pub outcome: Option<String>,
}

#[derive(Deserialize)]
pub struct Drift {
    pub score: f32,
    pub model: String,
    pub engine: String,
    /// The call itself is not counted in it.
    #[serde(default)]
    pub before: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Assessment {
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    pub hosts: Vec<String>,
}

#[derive(Deserialize)]
pub struct Provenance {
    pub integrity: Integrity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub standing: Standing,
}

#[derive(Deserialize)]
pub struct Finding {
    pub stage: Stage,
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
    pub enforced: bool,
}

impl Source {
    /// One that has a log in it. Says so if its oldest receipts are gone.
    pub fn folder(&self, config: &Path) -> miette::Result<PathBuf> {
        let own = || Config::load_state_dir(config, &environment).map(|state| StateDir::new(&state).receipts());
        let folder = self.folder.clone().map_or_else(own, Ok)?;
        let has_log = warden_receipts::segments(&folder).is_ok_and(|segments| !segments.is_empty());
        ensure!(has_log, help = "`warden serve` writes them", "found no receipts in {}", folder.display());
        if let gone @ 1.. = warden_receipts::missing_at_start(&folder) {
            eprintln!("The receipts up to number {gone} have been pruned or removed.");
        }
        Ok(folder)
    }

    /// Gives each receipt with its line, oldest first.
    pub fn read(&self, config: &Path, visit: impl FnMut(Receipt, &str)) -> miette::Result<()> {
        self.read_mentioning(config, &[""], visit)
    }

    /// Only those whose line has one of `texts`. The others are not parsed, which is most of the time taken.
    pub fn read_mentioning(
        &self,
        config: &Path,
        texts: &[&str],
        mut visit: impl FnMut(Receipt, &str),
    ) -> miette::Result<()> {
        let wanted: Vec<_> = texts.iter().map(Finder::new).collect();
        read_lines(&self.folder(config)?, |line| {
            if wanted.iter().any(|text| text.find(line).is_some()) {
                let receipt = serde_json::from_slice(line).into_diagnostic().wrap_err("it is not a receipt")?;
                visit(receipt, &String::from_utf8_lossy(line));
            }
            Ok(())
        })
    }

    /// As [`Self::read`], but a decision has the drift that a later receipt gave for it.
    pub fn read_with_drift(&self, config: &Path, mut visit: impl FnMut(Receipt)) -> miette::Result<()> {
        const MOST_BETWEEN: usize = 16_384;
        let mut window = VecDeque::<Receipt>::new();
        self.read(config, |receipt, _| {
            if receipt.kind != "drift" {
                window.push_back(receipt);
            } else if let Some(decision) = window.iter_mut().rfind(|it| Some(&it.id) == receipt.decision.as_ref()) {
                decision.drift = receipt.drift;
            }
            window.drain(..window.len().saturating_sub(MOST_BETWEEN)).for_each(&mut visit);
        })?;
        window.into_iter().for_each(visit);
        Ok(())
    }
}

impl Receipt {
    pub fn is_decision(&self) -> bool {
        self.kind == "decision"
    }

    /// A call's first round, which went to its server.
    pub fn is_forwarded_call(&self) -> bool {
        self.is_decision() && self.continues.is_none() && self.verdict.is_some_and(Verdict::forwards)
    }

    /// The call held sensitive data, so the receipt has none of its arguments, paths or hosts.
    pub fn is_withheld(&self) -> bool {
        self.arguments_truncated && self.arguments.as_ref().is_some_and(|json| json.get() == "{}")
    }

    pub fn root_task(&self) -> &str {
        self.root_task.as_ref().unwrap_or(&self.task)
    }
}

/// Whether text from a receipt may differ from what the call held.
pub fn is_obscured(text: &str) -> bool {
    text.contains("[masked]") || text.contains('…')
}

/// Stops at the first error, and says which line it was about.
pub fn read_lines(folder: &Path, mut visit: impl FnMut(&[u8]) -> miette::Result<()>) -> miette::Result<()> {
    let (mut number, mut outcome) = (0_u64, Ok(()));
    let read = read_forwards(folder, Mark::default(), |line| {
        number += 1;
        outcome = visit(line);
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    read.into_diagnostic().wrap_err_with(|| format!("cannot read the receipts in {}", folder.display()))?;
    outcome.wrap_err_with(|| format!("line {number} of the receipts in {} cannot be used", folder.display()))
}
