//! What a token must say.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use warden_config::Issuer;

use super::{Destination, Identity, Rejection};

/// How far the issuer's clock may be from ours.
const LEEWAY: SignedDuration = SignedDuration::from_secs(30);
const MAX_NAME_LENGTH: usize = 1024;

#[derive(Clone, Copy)]
pub struct Validity {
    not_before: Option<Timestamp>,
    expires: Timestamp,
}

impl Validity {
    pub fn of(claims: &Value) -> Result<Self, Rejection> {
        let time = |name| {
            (claims[name].as_f64())
                .and_then(|seconds| Timestamp::from_second(seconds as i64).ok())
                .ok_or_else(|| Rejection::invalid(format!("the token's `{name}` claim is missing or is not a time")))
        };
        Ok(Self { not_before: claims.get("nbf").map(|_| time("nbf")).transpose()?, expires: time("exp")? })
    }

    pub fn check(self, now: Timestamp) -> Result<(), Rejection> {
        if now.duration_since(self.expires) >= LEEWAY {
            return Err(Rejection::invalid("the token has expired"));
        }
        if self.not_before.is_some_and(|start| start.duration_since(now) > LEEWAY) {
            return Err(Rejection::invalid("the token is not valid yet: check the clocks"));
        }
        Ok(())
    }
}

/// The index of the first entry with the token's issuer and one of its audiences, among those that apply `at` a place.
pub fn choose_issuer<'a>(
    claims: &Value,
    at: Destination<'_>,
    issuers: impl Iterator<Item = &'a Issuer>,
) -> Result<usize, Rejection> {
    let (mut wanted, mut is_listed) = (Vec::new(), false);
    for (index, issuer) in issuers.enumerate().filter(|(_, issuer)| claims["iss"] == issuer.issuer) {
        is_listed = true;
        if !at.takes(issuer) {
            continue;
        }
        if strings(&claims["aud"]).any(|audience| audience == issuer.audience) {
            return Ok(index);
        }
        wanted.push(issuer.audience.as_str());
    }
    Err(match (is_listed, wanted.is_empty()) {
        (false, _) => Rejection::invalid("the token's issuer is not listed under `jwt`"),
        (true, true) => Rejection::invalid("the token's issuer has no `audience` for this endpoint"),
        (true, false) => Rejection::invalid(format!("the token's audience must include {}", wanted.join(" or "))),
    })
}

pub fn identify(claims: &Value, issuer: &Issuer, validity: Validity) -> Result<Identity, Rejection> {
    let agent = issuer.agents.get(name(claims, &issuer.agent_claim)?).ok_or_else(|| {
        Rejection::invalid(format!("the token's `{}` is not listed in its issuer's `agents`", issuer.agent_claim))
    })?;
    let user = name(claims, &issuer.user_claim)?;
    // Many providers let people type in any address. Some spell the flag as a string.
    if matches!(issuer.user_claim.as_str(), "email" | "/email")
        && claims.get("email_verified").is_some_and(|verified| verified != true && verified != "true")
    {
        return Err(Rejection::invalid("the token's `email` is not verified"));
    }
    let granted = || strings(&claims["scope"]).chain(strings(&claims["scp"])).flat_map(|list| list.split(' '));
    if !issuer.scopes.iter().all(|needed| granted().any(|scope| scope == needed)) {
        return Err(Rejection::InsufficientScope(issuer.scopes.clone()));
    }
    Ok(Identity {
        issuer: issuer.issuer.clone(),
        agent: agent.clone(),
        user: user.to_owned(),
        expires: validity.expires,
    })
}

/// The value of `claim`, which is a claim's name or a JSON Pointer. It will be shown in receipts and on terminals.
fn name<'a>(claims: &'a Value, claim: &str) -> Result<&'a str, Rejection> {
    let value = if claim.starts_with('/') { claims.pointer(claim) } else { claims.get(claim) };
    let value = value.ok_or_else(|| Rejection::invalid(format!("the token has no `{claim}` claim")))?;
    (value.as_str())
        .filter(|name| (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.contains(char::is_control))
        .ok_or_else(|| {
            Rejection::invalid(format!("the token's `{claim}` must be printable text of 1 to {MAX_NAME_LENGTH} bytes"))
        })
}

/// A claim that may be one string or a list of them.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}
