//! A call on its way through the stages.

use warden_model::{DriftLevel, Label, Mode, Risk, Stage, Verdict, json::Json};
use warden_provenance::{Deeds, Dossier, Doubt, Effect, Footprint, Opinion, Trace};

use crate::{
    Call, Decision, Finding, admittance,
    classification::{Assessment, GuardedFiles, private_host},
    grant, interrogation,
    plan::{Fit, Resolve},
    rules,
    watchtower::Severity,
};

/// In one call's arguments, keys included. The stages keep something for each.
const MOST_VALUES: usize = 1_000_000;

pub struct Prepared<'a> {
    call: Call<'a>,
    decision: Decision<'a>,
    /// How the arguments fail the input schema, until the second check.
    misfit: Option<String>,
    /// Most reads need none.
    effect: Option<Effect>,
    trace: Option<Trace>,
    /// A file or a host that needs the person's word.
    unasked: Option<Finding>,
    seen: Label,
    fit: Option<Box<Fit>>,
}

/// The task as it stands.
pub struct Task<'a> {
    pub dossier: &'a mut Dossier,
    /// The launcher's objective, or the agent's purpose.
    pub objective: Option<&'a str>,
    pub seen: Label,
    /// The output schemas of this server's tools that have answered the task. Needed only if [`Prepared::is_misfit`].
    pub outputs: &'a [Json<'a>],
}

/// What the gateway does about drift before deciding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftNeed {
    None,
    /// Add the call to the task's trajectory, but do not wait.
    Later,
    /// For a policy, whose verdict must not depend on how fast the calls came.
    Exactly,
}

/// The signals that were asked for.
#[derive(Clone, Copy, Default)]
pub struct Signals<'a> {
    pub drift: Option<(f32, DriftLevel)>,
    /// On each of [`Prepared::doubtful`].
    pub opinions: &'a [Opinion],
    pub anomaly: Severity,
}

pub fn prepare(call: Call<'_>) -> Prepared<'_> {
    prepare_marking(call, drop)
}

/// As [`prepare`]. From here to the decision, `marker` is told of each stage as its turn begins, so that it can time them.
pub fn prepare_marking(call: Call<'_>, marker: fn(Stage)) -> Prepared<'_> {
    let (action, mut decision, mut misfit) = (call.action, Decision::new(call.authority.stages), None);
    (decision.marker, decision.assessment) = (marker, Assessment::of_tier(action.risk));
    decision.run(Stage::Admittance, || admittance::check(&call.authority, action, call.offer));
    if call.arguments.size() > MOST_VALUES {
        decision.findings.push(too_large("one call may have 1,000,000 keys and values"));
    }
    decision.run(Stage::Interrogation, || interrogation::check(&call).map(|problem| misfit = problem));
    decision.enter(Stage::Classification);
    let is_open = decision.verdict() != Verdict::Deny;
    let needs_effect =
        action.risk > Risk::Read || action.opens_any_host || action.rules.reads_places() || action.rules.reads_origin();
    let mut effect = (is_open && needs_effect).then(|| effect_of(&call));
    if effect.take_if(|effect| !effect.footprint.is_within_limits()).is_some() {
        // Policy could not see them, so no stage's mode lifts this.
        decision.findings.push(too_many_paths());
    }
    Prepared { call, decision, misfit, effect, trace: None, unasked: None, seen: Label::default(), fit: None }
}

impl<'a> Prepared<'a> {
    /// For the gateway to resolve, as that takes I/O.
    pub fn footprint(&mut self) -> Option<&mut Footprint> {
        self.effect.as_mut().map(|effect| &mut effect.footprint)
    }

    /// For a tool that the agent runs itself, once [`Self::footprint`] is resolved. Here a read's paths count too.
    pub fn keep_from(&mut self, files: &GuardedFiles, resolve: Resolve<'_>) {
        let Self { call, decision, effect, .. } = self;
        decision.run(Stage::Classification, || {
            if let Some(effect) = effect {
                return files.check(effect);
            }
            let mut effect = effect_of(call);
            if !effect.footprint.is_within_limits() {
                return Err(too_many_paths());
            }
            resolve(&mut effect.footprint);
            files.check(&effect)
        });
    }

    /// For a task that has a plan.
    pub fn follow(&mut self, fit: Fit) {
        self.fit = Some(Box::new(fit));
    }

    pub fn is_misfit(&self) -> bool {
        self.misfit.is_some()
    }

    pub fn has_side_effect(&self) -> bool {
        self.call.action.risk > Risk::Read
    }

    pub fn examine(&mut self, task: Task<'_>) {
        let Self { call, decision, .. } = self;
        self.seen = task.seen;
        if let Some(problem) = &self.misfit {
            decision.run(Stage::Interrogation, || interrogation::check_misfit(call, problem, task.outputs));
        }
        if decision.verdict() == Verdict::Deny {
            return;
        }
        decision.enter(Stage::Classification);
        let is_on = |stage| call.authority.stages.mode(stage) != Mode::Disabled;
        // Looking for secrets costs more than all the rest, so a call that has no way out is spared it.
        let may_leave = call.action.is_remote
            || call.action.tool.is_none()
            || call.action.definition.hint("openWorldHint").unwrap_or(call.action.risk > Risk::Read)
            || self.effect.as_ref().is_some_and(|effect| !effect.footprint.hosts.is_empty());
        let leaks = (may_leave && is_on(Stage::Classification)).then(|| task.dossier.leaks(call.arguments));
        decision.has_sensitive_data = leaks.as_ref().map(|leaks| !leaks.is_empty());
        let leaks = leaks.unwrap_or_default();
        if self.effect.is_none() && leaks.is_empty() {
            return;
        }
        let effect = self.effect.get_or_insert_with(|| {
            // This read's paths were neither resolved nor counted, and nothing asks for them.
            let mut effect = effect_of(call);
            effect.footprint.reads.clear();
            effect
        });
        decision.acts_beyond_footprint = effect.deeds.contains(Deeds::RUN) || effect.is_privileged;
        let seen = if is_on(Stage::Classification) { task.seen } else { Label::default() };
        let (assessment, stakes) = Assessment::new(call.action, effect, seen, leaks);
        // A later round repeats arguments that were judged before any of the server's questions came.
        if !call.continues {
            let objective = || task.dossier.objective(task.objective);
            let host = || call.action.opens_any_host.then(|| private_host::unasked(&effect.footprint, objective))?;
            self.unasked = assessment.unasked_file(effect, objective).or_else(host);
        }
        if is_on(Stage::Interrogation) && (assessment.risk > Risk::Read || call.action.rules.reads_origin()) {
            decision.enter(Stage::Interrogation);
            self.trace = Some(task.dossier.trace(task.objective, effect, stakes));
        }
        decision.assessment = assessment;
    }

    pub fn drift_need(&self) -> DriftNeed {
        let Call { action, authority, continues, .. } = self.call;
        if self.decision.verdict() == Verdict::Deny || continues || authority.stages.interrogation == Mode::Disabled {
            DriftNeed::None
        } else if action.rules.reads_drift() {
            DriftNeed::Exactly
        } else {
            DriftNeed::Later
        }
    }

    /// The passages on which a model's opinion could change the verdict.
    pub fn doubtful(&self) -> impl Iterator<Item = Doubt> {
        self.trace.iter().filter(|_| !self.call.continues).flat_map(Trace::doubtful)
    }

    /// For a signal that could not be had.
    pub fn add(&mut self, finding: Finding) {
        self.decision.add(finding);
    }

    pub fn decide(self, signals: Signals<'_>) -> Decision<'a> {
        let Self { call, mut decision, trace, unasked, seen, fit, .. } = self;
        let attribution = trace.map(|trace| trace.conclude(signals.opinions));
        if let Some(attribution) =
            attribution.as_ref().filter(|_| !call.continues && decision.assessment.risk > Risk::Read)
        {
            decision.run(Stage::Interrogation, || interrogation::check_origin(attribution));
        }
        let leak = decision.assessment.check_leaks(attribution.as_ref());
        decision.run(Stage::Classification, || if call.continues { Ok(()) } else { leak });
        decision.run(Stage::Classification, || unasked.map_or(Ok(()), Err));
        decision.attribution = attribution;

        decision.enter(Stage::Rules);
        if decision.verdict() != Verdict::Deny {
            match grant::derive(call.action, call.arguments) {
                Ok(grant) => decision.grant = grant,
                // The sandbox is no stage, so no stage's mode lifts this.
                Err(finding) => decision.findings.push(finding),
            }
        }
        if let Some(fit) = fit {
            fit.apply(&call, &mut decision);
        }
        rules::apply(&call, &mut decision, seen, signals);
        decision
    }
}

fn too_many_paths() -> Finding {
    too_large("one call may name 10,000 paths and hosts, in 2 MiB, and a path may have 4,096 bytes")
}

fn too_large(limit: &str) -> Finding {
    Finding::new(Stage::Interrogation, crate::Cause::InvalidArguments, format!("{limit}; split it into several"))
}

fn effect_of(call: &Call<'_>) -> Effect {
    Effect::of(
        &call.action.definition.name(),
        call.action.definition.input_schema(),
        call.arguments,
        call.action.risk == Risk::Read,
    )
}
