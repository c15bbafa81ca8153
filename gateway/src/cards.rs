//! Identity cards at a gateway.

mod challenges;
mod meetings;

use std::path::Path;

use jiff::Timestamp;
use miette::miette;
use warden_oauth::Rejection;
use warden_registry::{CardChain, CardError, LaterFormat, SignedCard};

pub use self::{
    challenges::Challenges,
    meetings::{Meetings, Missed, Party},
};
use crate::{
    catalog::Catalog,
    gateway::Gateway,
    registry::Folder,
    store::{Ending, Task},
    terminal::printable,
};

/// It checks no signature.
pub fn read(file: &Path) -> miette::Result<SignedCard> {
    let help = "`warden registry card` writes one";
    let text = Folder::read(file)?.ok_or_else(|| miette!(help = help, "there is no card at {}", file.display()))?;
    LaterFormat::check_json(&text, SignedCard::FORMAT)
        .map_err(|error| miette!("cannot use {}: {error}", file.display()))?;
    // The parser's own message could quote a private key that was named by mistake.
    serde_json::from_str(&text)
        .map_err(|error| miette!(help = help, "{} is not a card (see its line {})", file.display(), error.line()))
}

/// Checks cards in full, and notes the list that admits them.
pub fn admit(catalog: &Catalog, cards: Vec<SignedCard>) -> Result<CardChain, Rejection> {
    let registry = catalog.pins.registry().ok_or_else(no_registry)?;
    let (list, now) = (registry.list().map_err(Rejection::Unavailable)?, Timestamp::now());
    let deployment = registry.settings.deployment.as_deref().ok_or_else(no_registry)?;
    for signed in &cards {
        signed.verify(&list, deployment, now).map_err(|error| refused(signed, &error))?;
        check_welcome(catalog, signed)?;
    }
    Ok(CardChain { registry: list.key, list: list.serial, cards })
}

/// Whether the cards that a task was opened with, if any, are good still.
pub fn check(catalog: &Catalog, task: &Task) -> Result<(), Rejection> {
    let Some(chain) = &task.record.cards else { return Ok(()) };
    let registry = catalog.pins.registry().ok_or_else(no_registry)?;
    let (list, now) = (registry.list().map_err(Rejection::Unavailable)?, Timestamp::now());
    let deployment = registry.settings.deployment.as_deref().ok_or_else(no_registry)?;
    chain.cards.iter().try_for_each(|signed| {
        signed.check_standing(&list, deployment, now).map_err(|error| refused(signed, &error))?;
        check_welcome(catalog, signed)
    })
}

/// A list that is too old ends no task, as it may yet be renewed.
pub fn end_withdrawn_tasks(gateway: &Gateway) {
    let catalog = gateway.catalog.load();
    let is_withdrawn = |task: &Task| matches!(check(&catalog, task), Err(Rejection::Invalid(_)));
    drop(gateway.store.close_where(Ending::Revoked, is_withdrawn));
}

pub fn takes_cards(catalog: &Catalog, agent: &str) -> bool {
    catalog.agents.get(agent).is_some_and(|agent| agent.settings.card)
}

fn check_welcome(catalog: &Catalog, signed: &SignedCard) -> Result<(), Rejection> {
    let agent = &signed.card.agent;
    let unwelcome = || Rejection::Invalid(format!("the config lacks `agents.{}.card: true`", printable(agent)));
    takes_cards(catalog, agent).then_some(()).ok_or_else(unwelcome)
}

fn refused(signed: &SignedCard, error: &CardError) -> Rejection {
    Rejection::Invalid(printable(&format!("the card of `{}` is refused: {error}", signed.card.agent)))
}

fn no_registry() -> Rejection {
    Rejection::Invalid("this gateway takes no cards, as it has no `registry.deployment`".into())
}
