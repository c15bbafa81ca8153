//! `warden policy explain --tool`: which layer keeps an agent from a tool.

mod layer;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use miette::{ensure, miette};
use warden_config::{Agent, Config};
use warden_model::{Stage, ToolId};
use warden_policy::Outlook;

use self::layer::{Effect, Layer, print};
use crate::{
    cards,
    catalog::Rulebook,
    commands::{
        load_config,
        output::{self, Style},
        receipts::source::Source,
        rulebook,
        tasks::History,
    },
    terminal::printable,
};

#[derive(clap::Args)]
#[command(mut_arg("json", |it| it.conflicts_with("receipt")))]
pub struct Question {
    /// In place of a receipt: say which layer, if any, keeps an agent from this tool
    #[arg(long, value_name = "SERVER/TOOL")]
    tool: Option<String>,
    /// The agent [default: the task's, the card's, or the only one]
    #[arg(long, value_name = "NAME", requires = "tool")]
    agent: Option<String>,
    /// Ask about this task, and each one above it
    #[arg(long, value_name = "ID", requires = "tool")]
    task: Option<String>,
    /// Ask about the holder of this identity card
    #[arg(long, value_name = "FILE", requires = "tool", conflicts_with = "task")]
    card: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
}

pub fn run(config_file: &Path, source: &Source, question: &Question) -> miette::Result<()> {
    let text = question.tool.as_deref().unwrap_or_default();
    let (server, tool) =
        text.split_once('/').ok_or_else(|| miette!("write `--tool` as SERVER/TOOL, as in `files/write_file`"))?;
    let (tool, rulebook) = (ToolId::new(server, tool), rulebook(load_config(config_file)?)?);
    let history = question.task.as_ref().map(|id| History::read(config_file, source, id)).transpose()?;
    let config = &rulebook.config;
    let card = question.card.as_deref().map(cards::read).transpose()?;
    let holder = history.as_ref().and_then(|history| history.chain.0.last()).map(|link| &link.statement.agent);
    let owner = holder.or(card.as_ref().map(|signed| &signed.card.agent)).map(String::as_str);
    let (name, agent) = agent(config, question.agent.as_deref(), owner)?;

    let mut layers = vec![pin(&rulebook, &tool)];
    layers.push(Layer::of_scope("agent", &format!("`agents.{name}.tools`"), &agent.tools, &tool, config));
    for card in card.iter().chain(history.iter().flat_map(|history| &history.cards)).map(|signed| &signed.card) {
        layers.push(Layer::of_scope("card", &format!("the card of `{}`", card.agent), &card.tools, &tool, config));
    }
    match &history {
        Some(history) => layers.extend(tasks(history, &tool, config)),
        None if card.is_some() => {}
        None if agent.card => {
            let reason = "a card may allow less; ask about one with `--card`".into();
            layers.push(Layer::new("card", Effect::Depends, reason));
        }
        None if agent.require_task => {
            let reason = format!("it needs a task's token (`agents.{name}.require_task`); ask about one with `--task`");
            layers.push(Layer::new("task", Effect::Depends, reason));
        }
        None => {}
    }
    if rulebook.tiers.contains_key(tool.as_str()) {
        layers.extend(rules(&rulebook, name, &tool).into_iter().map(|layer| layer.within(Stage::Rules, config)));
    }
    if question.style.json {
        return layers.iter().try_for_each(output::json);
    }
    print(name, &tool, &layers);
    // A gateway that has never run has no receipts.
    if let Ok(Some(refusal)) = last_refusal(config_file, source, name, &tool, question.task.as_deref()) {
        println!("\n{}", printable(&refusal));
    }
    Ok(())
}

fn agent<'a>(
    config: &'a Config,
    asked: Option<&'a str>,
    owner: Option<&'a str>,
) -> miette::Result<(&'a str, &'a Agent)> {
    if let Some((asked, owner)) = asked.zip(owner) {
        ensure!(asked == owner, "that task or card is `{}`'s, not `{}`'s", printable(owner), printable(asked));
    }
    let names: Vec<_> = config.agents.keys().map(String::as_str).collect();
    let help = format!("give `--agent` one of: {}", names.join(", "));
    let only = names.first().copied().filter(|_| names.len() == 1);
    let name = asked.or(owner).or(only).ok_or_else(|| miette!(help = help.clone(), "which agent?"))?;
    let agent =
        config.agents.get(name).ok_or_else(|| miette!(help = help, "there is no agent `{}`", printable(name)))?;
    Ok((name, agent))
}

fn pin(rulebook: &Rulebook, tool: &ToolId) -> Layer {
    let server = tool.server();
    if let Some(reason) = rulebook.shut_out.get(server) {
        return Layer::new("registry", Effect::Removes, reason.clone());
    }
    if let Some(tier) = rulebook.tiers.get(tool.as_str()) {
        return Layer::new("manifest", Effect::Allows, format!("it is pinned, with the tier `{}`", tier.as_str()));
    }
    let nearest = warden_model::nearest(tool.as_str(), rulebook.tiers.keys());
    let hint = nearest.map(|known| format!(" (did you mean `{known}`?)")).unwrap_or_default();
    if rulebook.config.servers.contains_key(server) {
        let reason = format!("`{server}` has no such pinned tool{hint}; if it is new, review it with `warden pin`");
        Layer::new("manifest", Effect::Removes, reason)
    } else {
        Layer::new("config", Effect::Removes, format!("`mcpServers` has no `{server}`{hint}"))
    }
}

/// From the root down, so that the first to remove the tool is the one that did.
fn tasks(history: &History, tool: &ToolId, config: &Config) -> Vec<Layer> {
    let links = || history.chain.0.iter().map(|signed| &signed.statement);
    let scoped = links().filter_map(|link| Some((&link.task, link.tools.as_ref()?)));
    let mut layers: Vec<_> =
        scoped.map(|(id, tools)| Layer::of_scope("task", &format!("task {id}"), tools, tool, config)).collect();
    let has_expired = links().filter_map(|link| link.expires).any(|expires| expires <= Timestamp::now());
    layers.push(match history.ending.as_deref().or(has_expired.then_some("expired")) {
        Some(ending) => Layer::new("token", Effect::Removes, format!("its task has ended ({ending})")),
        None => Layer::new("token", Effect::Allows, "its task is open".into()),
    });
    layers
}

fn rules(rulebook: &Rulebook, agent: &str, tool: &ToolId) -> Vec<Layer> {
    let config = &rulebook.config;
    let hold = |name, cause: String| {
        if config.reviewers.is_empty() {
            Layer::new(name, Effect::Removes, format!("{cause}, and `reviewers` names nobody who could approve it"))
        } else {
            Layer::new(name, Effect::Holds, cause)
        }
    };
    let Outlook { ruling, conditional } = rulebook.policies.rules(tool.as_str()).outlook(agent);
    let mut layers = vec![match ruling.strictest().filter(|(verdict, ..)| !verdict.forwards()) {
        Some((verdict, rule, reason)) if verdict.waits() => hold("policy", format!("{rule} holds it: {reason}")),
        Some((_, rule, reason)) => Layer::new("policy", Effect::Removes, format!("{rule}: {reason}")),
        None if conditional.is_empty() => Layer::new("policy", Effect::Allows, "no policy objects".into()),
        None => Layer::new("policy", Effect::Depends, format!("each call is put to {}", conditional.join(", "))),
    }];
    let settings = config.servers.get(tool.server()).and_then(|server| server.tools.get(tool.name()));
    if settings.is_some_and(|settings| settings.needs_approval) {
        let key = format!("mcpServers.{}.tools.{}.approval", tool.server(), tool.name());
        layers.push(hold("approval", format!("`{key}` holds every call")));
    }
    for limit in config.limits.iter().filter(|limit| limit.tools.allows(tool)) {
        layers.push(Layer::new(
            "limit",
            Effect::Depends,
            format!("the limit on line {} of the config applies", limit.line),
        ));
    }
    layers
}

/// It shows what no file can: a changed tool, a spent limit, a suspension.
fn last_refusal(
    config_file: &Path,
    source: &Source,
    agent: &str,
    tool: &ToolId,
    task: Option<&str>,
) -> miette::Result<Option<String>> {
    let mut last = None;
    source.read(config_file, |receipt, _| {
        let is_theirs = receipt.agent == agent && task.is_none_or(|task| task == receipt.task);
        if receipt.is_decision() && is_theirs && receipt.action.as_deref() == Some(tool.as_str()) {
            last = Some(receipt);
        }
    })?;
    Ok(last.and_then(|receipt| {
        let refusals = receipt.findings.iter().filter(|finding| finding.enforced && !finding.verdict.forwards());
        let reason = &refusals.max_by_key(|finding| finding.verdict)?.reason;
        Some(format!("Its last call was refused: {reason}. See `warden policy explain {}`.", receipt.id))
    }))
}
