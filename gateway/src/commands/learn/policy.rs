//! `warden learn policy`: permits for what agents were seen to do, and nothing else.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use miette::ensure;
use warden_model::Mode;

use crate::commands::{
    load_config,
    receipts::source::{Assessment, Source, is_obscured},
    rulebook,
};

/// A tool that reached more hosts than this is taken to need any.
const MOST_HOSTS: usize = 12;

/// What one agent did with one action.
#[derive(Default)]
struct Usage {
    calls: u64,
    /// The deepest folder that holds all that it wrote.
    folder: Option<PathBuf>,
    hosts: BTreeSet<String>,
    needs_any_host: bool,
}

pub fn run(config_file: &Path, source: &Source) -> miette::Result<()> {
    let rulebook = rulebook(load_config(config_file)?)?;
    let (mut usages, mut objected) = (BTreeMap::<_, Usage>::new(), 0);
    source.read(config_file, |receipt, _| {
        let is_current = |action: &String| {
            rulebook.tiers.contains_key(action) && rulebook.config.agents.contains_key(&receipt.agent)
        };
        let Some(action) = receipt.action.clone().filter(is_current).filter(|_| receipt.is_forwarded_call()) else {
            return;
        };
        if receipt.findings.iter().any(|it| receipt.stages.mode(it.stage) == Mode::Observe && !it.verdict.forwards()) {
            objected += 1;
        } else {
            usages.entry((receipt.agent, action)).or_default().add(receipt.assessment.unwrap_or_default());
        }
    })?;
    ensure!(
        !usages.is_empty(),
        help = "let agents work through the gateway first",
        "the receipts hold no call to learn from"
    );

    println!("// Drafted from receipts. Read it before you use it: it permits whatever agents did, wisely or not.");
    if objected > 0 {
        println!("// Left out: {objected} calls that an observing stage would have refused.");
    }
    for ((agent, action), usage) in &usages {
        println!("\n// Calls: {}.", usage.calls);
        print!("permit (principal == Agent::{agent:?}, action == Action::{action:?}, resource)");
        usage.conditions().for_each(|condition| print!("\nwhen {{ {condition} }}"));
        println!(";");
    }
    Ok(())
}

impl Usage {
    fn add(&mut self, Assessment { writes, hosts, .. }: Assessment) {
        self.calls += 1;
        for path in &writes {
            let parent = path.parent().unwrap_or(path);
            let shared = self.folder.as_deref().unwrap_or(parent).ancestors().find(|folder| parent.starts_with(folder));
            self.folder = Some(shared.map(Path::to_owned).unwrap_or_default());
        }
        let is_in_name = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || ".-".contains(letter);
        let is_odd = |host: &String| host.is_empty() || !host.chars().all(is_in_name);
        self.needs_any_host |= hosts.len() > 1 || hosts.iter().any(is_odd) || self.hosts.len() > MOST_HOSTS;
        if !self.needs_any_host {
            self.hosts.extend(hosts);
        }
    }

    fn conditions(&self) -> impl Iterator<Item = String> {
        let folder = self.folder.as_ref().filter(|folder| folder.has_root() && folder.parent().is_some());
        let folder = folder.and_then(|folder| folder.to_str()).filter(|text| !is_obscured(text) && !text.contains('*'));
        let writes = folder.map(|folder| format!("context.writes.all.contains({:?})", format!("{folder}/*")));
        let hosts = (!self.needs_any_host && !self.hosts.is_empty())
            .then(|| format!("context.hosts.all.containsAny({:?})", self.hosts.iter().collect::<Vec<_>>()));
        writes.into_iter().chain(hosts)
    }
}
