//! One task, pieced together from the receipts.

use std::{collections::HashMap, path::Path};

use miette::ensure;
use serde::{Deserialize, Serialize};
use warden_registry::{
    CardChain, SignedCard,
    delegation::{Chain, SignedLink},
};

use crate::{commands::receipts::source::Source, terminal::printable};

#[derive(Serialize)]
pub struct History {
    /// As it last stood.
    pub chain: Chain,
    /// The identity cards that it stands on.
    pub cards: Vec<SignedCard>,
    /// Such as `expired`.
    pub ending: Option<String>,
    pub events: Vec<Entry>,
}

/// A receipt about a task's life or its calls.
#[derive(Serialize)]
pub struct Entry {
    pub time: String,
    pub receipt: String,
    /// Such as `opened`, or a call's verdict.
    pub event: String,
    pub action: Option<String>,
}

/// The members that a receipt of kind `task` adds.
#[derive(Deserialize)]
struct Event {
    event: String,
    link: Option<SignedLink>,
    card_chain: Option<CardChain>,
}

impl History {
    pub fn read(config: &Path, source: &Source, id: &str) -> miette::Result<Self> {
        let (mut latest, mut ending, mut events, mut cards) = (HashMap::new(), None, Vec::new(), Vec::new());
        source.read_mentioning(config, &[id, r#""link""#], |receipt, line| {
            let mut note = |event: &str, action: Option<&String>| {
                if receipt.task == id {
                    let (time, receipt) = (receipt.time.clone(), receipt.id.clone());
                    events.push(Entry { time, receipt, event: event.to_owned(), action: action.cloned() });
                }
            };
            if receipt.is_decision() {
                note(
                    receipt.verdict.map_or("", |it| it.as_str()),
                    receipt.action.as_ref().or(receipt.requested.as_ref()),
                );
            } else if receipt.kind == "task"
                && ending.is_none()
                && let Ok(Event { event, link, card_chain }) = serde_json::from_str(line)
            {
                note(&event, None);
                if let Some(chain) = card_chain.filter(|_| receipt.task == id) {
                    cards = chain.cards;
                }
                match link {
                    Some(link) => drop(latest.insert(receipt.task, link)),
                    None if receipt.task == id => ending = Some(event),
                    None => {}
                }
            }
        })?;
        let mut links: Vec<SignedLink> =
            std::iter::successors(latest.remove(id), |link| latest.remove(link.statement.parent.as_ref()?)).collect();
        ensure!(
            !links.is_empty(),
            help = "an implicit task has none, it may have been pruned, and each replica has a log of its own. \
                    `warden receipts search --task ID` shows what is here",
            "the receipts do not record the opening of a task `{}`",
            printable(id)
        );
        if let Some(parent) = links.last().and_then(|link| link.statement.parent.as_ref()) {
            let parent = printable(parent);
            eprintln!("The chain is partial: the opening of task {parent} was pruned, or is in another replica's log.");
        }
        links.reverse();
        Ok(Self { chain: Chain(links), cards, ending, events })
    }
}
