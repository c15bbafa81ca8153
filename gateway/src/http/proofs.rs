//! `/v1/challenges` and `/v1/proofs`: signing in with an identity card, alone or by attesting with a peer.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use serde_json::json;
use url::Url;
use warden_config::Config;
use warden_model::Scope;
use warden_oauth::Rejection;
use warden_registry::{CardChain, Proof, SignedCard, Terms, delegation::Caps};

use super::{
    read_as,
    response::{Answered, Response, problem, unavailable, unstored, wrong_method},
    tasks::{self, forbidden},
};
use crate::{
    cards::{self, Missed, Party},
    catalog::{Agent, Catalog},
    gateway::Gateway,
    store::{Delegation, Ending, Opening},
};

const LARGEST_PROOF: usize = 64 * 1024;
const ATTESTED_TTL: Duration = Duration::from_mins(10);

pub fn challenge(gateway: &Gateway, method: &Method) -> Response {
    if method != Method::POST {
        return wrong_method("POST");
    }
    unstored(StatusCode::CREATED, &json!({"challenge": gateway.challenges.issue()}))
}

pub async fn respond(gateway: &'static Gateway, head: &Parts, body: Incoming) -> Answered {
    if head.method != Method::POST {
        return Ok(wrong_method("POST"));
    }
    let proof: Proof = read_as(&head.headers, body, LARGEST_PROOF).await?;
    let catalog = &*gateway.catalog.load_full();
    let chain = check(gateway, catalog, &proof)?;
    let Proof { card, terms, .. } = proof;
    let agent = catalog.agents.get(&card.card.agent).ok_or_else(|| forbidden("no such agent"))?;
    if let Some(id) = &terms.renew {
        return renew(gateway, id, &card, life(&catalog.config, &terms)).await;
    }
    let own = own_scope(agent, &card, &terms)?;
    let Some(peer) = &terms.peer else { return open(gateway, catalog, agent, chain, own, terms).await };

    if *peer == card.card.agent || !cards::takes_cards(catalog, peer) {
        return Err(forbidden("`peer` must name another agent that has `card: true`"));
    }
    let party = Party { card: card.clone(), tools: own.intersection(&agent.settings.tools) };
    let met = gateway.stopping.run_until_cancelled(gateway.meetings.meet(party.clone(), peer)).await;
    let met = met.ok_or_else(|| unavailable("the gateway is stopping"))?;
    let other = met.map_err(|missed| match missed {
        Missed::Late => problem(StatusCode::REQUEST_TIMEOUT, missed),
        Missed::Crowded => problem(StatusCode::TOO_MANY_REQUESTS, missed),
    })?;
    narrow(&party.tools, &other.card.card.tools, &format!("the card of `{peer}`"))?;
    let shared = narrow(&party.tools, &other.tools, &format!("`agents.{peer}.tools`, or what `{peer}` asked for,"))?;
    let chain = cards::admit(catalog, vec![card, other.card]).map_err(rejected)?;
    open(gateway, catalog, agent, chain, shared, terms).await
}

/// The challenge is spent last, so that only a card's holder can make the gateway remember anything.
fn check(gateway: &Gateway, catalog: &Catalog, proof: &Proof) -> Result<CardChain, Box<Response>> {
    let refuse = |reason: &str| Box::new(problem(StatusCode::UNAUTHORIZED, reason));
    let stale = || refuse("the challenge is spent, has expired, or is not this gateway's; get another");
    let challenge = gateway.challenges.recognise(&proof.terms.challenge).ok_or_else(stale)?;
    if !is_own_origin(&catalog.config, &proof.terms.audience) {
        return Err(refuse("the proof is for another address; reach the gateway at its `public_url`, or set that"));
    }
    if !proof.is_by_holder() {
        return Err(refuse("the proof is not signed with the card's key"));
    }
    let chain = cards::admit(catalog, vec![proof.card.clone()]).map_err(rejected)?;
    if gateway.challenges.spend(challenge) { Ok(chain) } else { Err(stale()) }
}

/// By the config alone, as whoever passes a proof on chooses `Host`.
fn is_own_origin(config: &Config, audience: &str) -> bool {
    let Ok(audience) = Url::parse(audience) else { return false };
    if let Some(public) = &config.public_url {
        return public.origin() == audience.origin();
    }
    let (scheme, listen) = (config.scheme(), config.listen);
    let by_name = listen.ip().is_loopback().then(|| format!("localhost:{}", listen.port()));
    let by_address = (!listen.ip().is_unspecified()).then(|| listen.to_string());
    let mut own =
        by_name.into_iter().chain(by_address).filter_map(|host| Url::parse(&format!("{scheme}://{host}")).ok());
    own.any(|own| own.origin() == audience.origin())
}

/// The card's tools, or those of them that were asked for.
fn own_scope(agent: &Agent, signed: &SignedCard, terms: &Terms) -> Result<Scope, Box<Response>> {
    let (card, name) = (&signed.card, &agent.identity.agent);
    match &terms.objective {
        Some(_) if !card.launcher => {
            return Err(forbidden("only a card that was issued with `--launcher` can state an objective"));
        }
        Some(objective) if objective.trim().is_empty() => {
            return Err(problem(StatusCode::BAD_REQUEST, "the objective is empty").into());
        }
        None if terms.plan.is_some() => return Err(forbidden("a `plan` needs a launcher's card, and an objective")),
        None if agent.settings.require_task => {
            return Err(forbidden(format!("`agents.{name}.require_task` needs a launcher's card, and an objective")));
        }
        _ => {}
    }
    let wanted = terms.tools.as_ref().unwrap_or(&card.tools);
    if wanted.0.len() > 1024 {
        return Err(problem(StatusCode::PAYLOAD_TOO_LARGE, "a proof may ask for 1024 tool patterns at most").into());
    }
    if let Some(excess) = card.tools.first_excess(wanted) {
        return Err(forbidden(format!("`{excess}` is more than the card of `{name}` allows")));
    }
    narrow(wanted, &agent.settings.tools, &format!("`agents.{name}.tools`"))?;
    Ok(wanted.clone())
}

fn narrow(scope: &Scope, layer: &Scope, name: &str) -> Result<Scope, Box<Response>> {
    let shared = scope.intersection(layer);
    if shared.0.is_empty() { Err(forbidden(format!("{name} leaves this task no tool"))) } else { Ok(shared) }
}

/// Only a launcher's objective starts afresh. Any other task joins its agent's implicit one, so that signing in again
/// resets no limit and washes out no taint.
async fn open(
    gateway: &'static Gateway,
    catalog: &Catalog,
    agent: &Agent,
    chain: CardChain,
    scope: Scope,
    terms: Terms,
) -> Answered {
    let (ttl, is_renewable) = (life(&catalog.config, &terms), terms.peer.is_none());
    let peer = chain.cards.get(1).cloned();
    let (scope, cards) = (Some(scope), Some(Arc::new(chain)));
    let (task, token) = if terms.objective.is_some() {
        let (identity, objective) = (agent.identity.clone(), terms.objective);
        let plan = terms.plan.map(serde_json::from_value).transpose();
        let plan = plan.map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
        tasks::open_anchored(gateway, catalog, Opening { identity, objective, plan, scope, ttl, is_renewable, cards })
            .await?
    } else {
        let implicit = gateway.store.current_implicit_task(&agent.identity).await.map_err(unavailable)?;
        implicit.family.last_use.touch();
        implicit.family.ensure_saved().await.map_err(unavailable)?;
        let delegation = Delegation { scope, ttl: Some(ttl), is_renewable, cards };
        gateway.store.open_child(&implicit, delegation, Caps::WIDEST).await?
    };
    // A revocation may have come just before there was a task for it to end.
    if let Err(rejection) = cards::check(catalog, &task) {
        drop(gateway.store.close(&task, Ending::Revoked));
        return Err(rejected(rejection));
    }
    let (id, tools) = (&task.record.id, &task.record.scope);
    let opened = json!({"id": id, "token": token.expose(), "tools": tools, "expires": task.expires(), "peer": peer});
    Ok(unstored(StatusCode::CREATED, &opened))
}

async fn renew(gateway: &Gateway, id: &str, card: &SignedCard, ttl: Duration) -> Answered {
    let is_holders = |chain: &Arc<CardChain>| matches!(&chain.cards[..], [own] if own.id == card.id);
    let task = gateway
        .store
        .find(id)
        .await
        .map_err(unavailable)?
        .filter(|task| task.record.cards.as_ref().is_some_and(is_holders));
    let task =
        task.ok_or_else(|| problem(StatusCode::NOT_FOUND, "this card has no open task of its own with this id"))?;
    gateway.store.renew(&task, ttl).await.map_err(tasks::not_renewed)?;
    Ok(tasks::standing(&task))
}

fn life(config: &Config, terms: &Terms) -> Duration {
    let asked = terms.ttl.map(|seconds| Duration::from_secs(seconds.get()));
    let attested = terms.peer.as_ref().map(|_| ATTESTED_TTL);
    asked.into_iter().chain(attested).fold(config.task_ttl, Duration::min)
}

fn rejected(rejection: Rejection) -> Box<Response> {
    Box::new(match rejection {
        Rejection::Unavailable(reason) => problem(StatusCode::SERVICE_UNAVAILABLE, reason),
        Rejection::Invalid(reason) => problem(StatusCode::UNAUTHORIZED, reason),
        Rejection::InsufficientScope(_) => problem(StatusCode::FORBIDDEN, "the card is refused"),
    })
}
