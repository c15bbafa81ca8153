//! Rules: the operator's policies, approvals and limits.

pub(crate) mod history;
pub(crate) mod limits;
pub(crate) mod quota;
pub(crate) mod strikes;

use warden_model::{Label, Mode, Stage, Verdict, json::Json};
use warden_policy::{Amendment, Condition, Facts, Past, Ruling, Trust};
use warden_provenance::Footprint;

use self::history::Event;
use crate::{Action, Authority, Call, Cause, Charge, Counters, Counts, Decision, Finding, Signals, watchtower};

/// What policies make of a call's arguments. Unless Rules only observes, the stages judge these and no others.
pub fn amend(
    authority: Authority<'_>,
    action: &Action,
    arguments: Json<'_>,
    seen: Label,
    continues: bool,
    counts: &dyn Counts,
) -> Option<Amendment> {
    if authority.stages.rules == Mode::Disabled {
        return None;
    }
    let history = history::recall(authority.root_task, action, continues, counts);
    action.rules.amend(&Facts {
        history: &history,
        trust: counts.trust(&authority),
        ..plain_facts(authority, arguments, seen)
    })
}

/// What to count once a call has succeeded.
pub fn successes(authority: &Authority<'_>, action: &Action) -> Vec<Charge<'static>> {
    let marks = action.quotas.iter().filter_map(|quota| quota.success(authority, action));
    let marks = marks.chain(history::mark(authority, action, Event::Success));
    marks.filter(|_| authority.stages.rules != Mode::Disabled).collect()
}

pub(crate) fn apply<'a>(call: &Call<'a>, decision: &mut Decision<'a>, seen: Label, signals: Signals<'_>) {
    let Call { authority, action, continues, .. } = *call;
    if decision.verdict().is_final() {
        return;
    }
    // Also with Rules off, as a replay of the receipt needs it.
    decision.trust = Some(call.counts.trust(&authority));
    decision.anomaly = signals.anomaly;
    if authority.stages.rules == Mode::Disabled {
        return;
    }
    let facts = facts(call, decision, seen, signals);
    let history = history::recall(authority.root_task, action, continues, call.counts);
    let ruling = rule(action, facts, &decision.assessment.footprint, &history);
    for condition in call.amendment.iter().flat_map(|amendment| &amendment.conditions) {
        decision.add(provided(Cause::ChangedArguments, condition));
    }
    // A refusal for a low score must not lower it further.
    let if_trusted = (action.rules.reads_trust() && !ruling.verdict().forwards()).then(|| {
        rule(action, Facts { trust: Trust::FULL, ..facts }, &decision.assessment.footprint, &history).verdict()
    });
    for finding in findings(&ruling) {
        let is_for_trust =
            finding.cause == Cause::Policy && if_trusted.is_some_and(|verdict| verdict < finding.verdict);
        decision.add(if is_for_trust { Finding { cause: Cause::LowTrust, ..finding } } else { finding });
    }
    if let (Ruling::Provided(conditions), Mode::Enforce) = (&ruling, authority.stages.rules) {
        conditions.iter().for_each(|condition| decision.redaction.include(&condition.redaction));
    }
    let risk = facts.risk;
    decision.run(Stage::Rules, || watchtower::check(signals.anomaly, risk, continues));
    if action.needs_approval && !ruling.verdict().is_final() {
        let reason = format!(
            "it needs a person's approval (`approval: always` at `{}.{}.tools.{}`)",
            if action.is_own { "own_tools" } else { "mcpServers" },
            action.server,
            action.definition.name()
        );
        decision.add(Finding::new(Stage::Rules, Cause::ApprovalRequired, reason));
    }
    if !decision.verdict().is_final() && !continues {
        decision.charges.extend(action.quotas.iter().flat_map(|quota| quota.charges(call)));
        decision.charges.extend(history::mark(&authority, action, Event::Call));
        if !history.is_empty() && authority.stages.rules == Mode::Enforce {
            decision.charges.push(recheck(call, facts, decision.assessment.footprint.clone(), ruling));
        }
    }
    decision.history = history;
}

fn plain_facts<'a>(authority: Authority<'a>, arguments: Json<'a>, seen: Label) -> Facts<'a> {
    Facts {
        agent: authority.agent,
        user: authority.user.map(|user| user.name),
        args: Some(arguments),
        seen: if authority.stages.classification == Mode::Enforce { seen } else { Label::default() },
        is_unamended: authority.stages.rules != Mode::Enforce,
        ..Facts::default()
    }
}

/// A stage that is not enforcing must not refuse a call through the facts that it gives to policy.
fn facts<'a>(call: &Call<'a>, decision: &Decision<'_>, seen: Label, signals: Signals<'_>) -> Facts<'a> {
    let enforcing = |stage| call.authority.stages.mode(stage) == Mode::Enforce;
    let drift = signals.drift.filter(|_| enforcing(Stage::Interrogation));
    let attribution = decision.attribution.as_ref().filter(|_| enforcing(Stage::Interrogation));
    Facts {
        risk: if enforcing(Stage::Classification) { decision.assessment.risk } else { call.action.risk },
        trust: decision.trust.unwrap_or_default(),
        anomaly: signals.anomaly,
        drift: drift.map(|(score, _)| score),
        drift_level: drift.map(|(_, level)| level),
        origin: attribution.map(|attribution| attribution.integrity).unwrap_or_default(),
        plan: decision.plan.as_ref().map(|placement| placement.standing).unwrap_or_default(),
        ..plain_facts(call.authority, call.arguments, seen)
    }
}

fn rule(action: &Action, facts: Facts<'_>, footprint: &Footprint, history: &[Past<'_>]) -> Ruling {
    let Footprint { reads, writes, hosts, .. } = footprint;
    action.rules.evaluate(&Facts { reads, writes, hosts, history, ..facts })
}

/// Calls that race each see the history from before any of them, so the ruling is made again as they spend in turn.
fn recheck<'a>(call: &Call<'a>, facts: Facts<'a>, footprint: Footprint, earlier: Ruling) -> Charge<'a> {
    let (root_task, action) = (call.authority.root_task, call.action);
    Charge::Recheck(Box::new(move |counters: &Counters| {
        let ruling = rule(action, facts, &footprint, &history::recall(root_task, action, false, counters));
        let known = findings(&earlier);
        match findings(&ruling).into_iter().find(|finding| !known.contains(finding)) {
            None => Ok(()),
            Some(finding) if finding.verdict.is_final() => Err(finding),
            Some(_) => {
                let reason = "another call changed the task's history while this one was judged; send it again";
                Err(Finding::new(Stage::Rules, Cause::Sequence, reason))
            }
        }
    }))
}

fn findings(ruling: &Ruling) -> Vec<Finding> {
    let Ruling::Provided(conditions) = ruling else {
        let refusal = ruling.strictest().map(|(verdict, rule, reason)| of_policy(Cause::Policy, verdict, rule, reason));
        return refusal.into_iter().collect();
    };
    let cause = |condition: &Condition| if condition.verdict.forwards() { Cause::Redaction } else { Cause::Policy };
    conditions.iter().map(|condition| provided(cause(condition), condition)).collect()
}

fn provided(cause: Cause, condition: &Condition) -> Finding {
    let Condition { verdict, rule, reason, awaits, .. } = condition;
    Finding { awaits: awaits.clone(), ..of_policy(cause, *verdict, rule, reason) }
}

fn of_policy(cause: Cause, verdict: Verdict, rule: &str, reason: &str) -> Finding {
    Finding { verdict, rule: Some(rule.into()), ..Finding::new(Stage::Rules, cause, format!("{reason} ({rule})")) }
}
