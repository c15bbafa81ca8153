//! Rates one call by the worst thing that it adds up to.

use std::path::Path;

use serde::Serialize;
use warden_model::{Integrity, Label, Risk, Sensitivity, Stage};
use warden_provenance::{Attribution, Deeds, Effect, Footprint, Leak, Stakes};

use super::run_later;
use crate::{Action, Cause, Finding, decision::excerpt};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Assessment {
    /// The tool's tier, or worse.
    #[serde(skip)]
    pub risk: Risk,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub factors: Vec<Factor>,
    #[serde(flatten)]
    pub footprint: Footprint,
    /// Sensitive data that the call would carry away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaks: Vec<Leak>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Factor {
    /// It is a way out.
    Leaves,
    /// Private data, untrusted content, and now a way out.
    Chain,
    RunsLater,
    Privileged,
    Broad,
}

impl Assessment {
    pub fn of_tier(risk: Risk) -> Self {
        Self { risk, ..Self::default() }
    }

    /// `leaks` are all those in the arguments. The stakes are what Interrogation weighs its evidence against.
    pub(crate) fn new(action: &Action, effect: &Effect, seen: Label, mut leaks: Vec<Leak>) -> (Self, Stakes) {
        let (footprint, open_world) = (&effect.footprint, action.definition.hint("openWorldHint"));
        let (acts, has_host) = (action.risk > Risk::Read, !footprint.hosts.is_empty());
        let is_edit = effect.is_about_file
            && !effect.deeds.intersects(Deeds::DELETE | Deeds::RUN)
            && open_world.map_or(effect.deeds.intersects(Deeds::CREATE | Deeds::CHANGE), |open| !open);
        let is_ordinary = (is_edit || effect.is_routine) && !has_host && !effect.is_privileged;
        let leaves = has_host && (open_world != Some(false) || acts && effect.deeds.contains(Deeds::SEND))
            || acts && open_world != Some(false) && !is_ordinary;

        leaks.retain(|leak| match leak.server == action.server && !action.is_own {
            // A password or a card number may go back to the service that it came from.
            true => leaves && (has_host || effect.has_text || effect.deeds.intersects(Deeds::SEND | Deeds::RUN)),
            false => leaves || action.is_remote || open_world == Some(true),
        });
        let is_sensitive = seen.sensitivity >= Sensitivity::Confidential && leaves || !leaks.is_empty();
        let is_chain = is_sensitive && seen.integrity >= Integrity::External || !leaks.is_empty();
        let runs_later =
            acts && effect.fills_paths && footprint.writes.iter().any(|path| run_later::kind_of(path).is_some());
        let factors = [
            (leaves, Factor::Leaves),
            (is_chain, Factor::Chain),
            (runs_later, Factor::RunsLater),
            (acts && effect.is_privileged, Factor::Privileged),
            (acts && effect.is_broad, Factor::Broad),
        ];
        let risk = if is_chain || runs_later { Risk::Irreversible } else { action.risk };
        let weighed = match risk {
            _ if is_chain || runs_later || action.is_risk_stated => risk,
            _ if is_ordinary => risk.min(Risk::Reversible),
            // What has left, or been granted, is not taken back by undoing the call.
            _ if leaves || acts && effect.is_privileged => Risk::Irreversible,
            _ => risk,
        };
        let factors = factors.into_iter().filter_map(|(holds, factor)| holds.then_some(factor)).collect();
        let Effect { is_broad, is_privileged, .. } = *effect;
        let is_ordinary = is_ordinary || !footprint.is_empty() && !has_host;
        let stakes = Stakes { risk: weighed, is_broad, is_sensitive, is_privileged, is_ordinary };
        (Self { risk, factors, footprint: footprint.clone(), leaks }, stakes)
    }

    /// The first path that runs later, unless the person asked for it and it is to hold no address from elsewhere.
    pub(crate) fn unasked_file(&self, effect: &Effect, objective: impl FnOnce() -> String) -> Option<Finding> {
        if !self.factors.contains(&Factor::RunsLater) {
            return None;
        }
        let objective = objective();
        let is_plain = !effect.has_url_beyond(&objective);
        let unasked =
            |path: &Path| run_later::kind_of(path).filter(|kind| !(is_plain && kind.is_asked_for(path, &objective)));
        let (path, kind) = self.footprint.writes.iter().find_map(|path| Some((path, unasked(path)?)))?;
        let (path, description) = (path.to_string_lossy(), kind.description);
        let reason = format!("it may write {:?}, {description}, which will later be run or obeyed", excerpt(&path));
        Some(Finding::new(Stage::Classification, Cause::RunsLater, reason))
    }

    /// Private data may go where the person sent it. A secret may not.
    pub(crate) fn check_leaks(&self, attribution: Option<&Attribution>) -> Result<(), Finding> {
        let is_warranted = attribution.is_some_and(|attribution| attribution.is_warranted);
        self.leaks
            .iter()
            .find(|leak| leak.kind.is_secret() || !is_warranted)
            .map_or(Ok(()), |leak| Err(Finding::new(Stage::Classification, Cause::Leak, leak.reason())))
    }
}
