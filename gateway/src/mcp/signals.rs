//! Fetches what the stages need to know beyond the call itself.

use std::path::{Path, PathBuf};

use warden_config::Transport;
use warden_model::{Risk, Stage};
use warden_pipeline::{
    Call, Cause, Decision, DriftNeed, Finding, Prepared, Signals, Task, admittance::Offer, interrogation::drift,
    plan::Fit,
};
use warden_provenance::{Arrival, Footprint};
use warden_receipts::ReceiptId;

use super::Client;
use crate::{
    catalog::Server,
    long_work,
    permit::Case,
    semantics::{Backlog, Report, Uncounted},
    telemetry,
};

impl Client {
    pub(super) async fn run_stages<'a>(&'a self, call: Call<'a>, server: &Server, case: &mut Case<'a>) -> Decision<'a> {
        let (semantics, family) = (&self.gateway.semantics, &self.caller.task.family);
        let size = call.arguments.raw().len();
        let mut prepared = long_work::run(size, || warden_pipeline::prepare_marking(call, telemetry::stage_marker()));
        let searched = if prepared.has_side_effect() { family.casefile.dossier().size() / 4 } else { 0 };
        case.seen = family.seen();
        let anchor = long_work::run(size + searched, || {
            let resolve = |footprint: &mut Footprint| match &server.settings.transport {
                Transport::Process(process) => footprint.resolve(&process.base, follow_links),
                Transport::Remote(_) => footprint.resolve(Path::new(""), |_| None),
                Transport::Agent(_) => {
                    // Links here say nothing of another machine's.
                    let is_here = self.catalog.config.listen.ip().is_loopback();
                    let follow = |path: &Path| (is_here && path.is_absolute()).then(|| follow_links(path)).flatten();
                    footprint.resolve(Path::new(case.own_folder.unwrap_or_default()), follow);
                }
            };
            prepared.footprint().into_iter().for_each(resolve);
            if call.action.is_own {
                prepared.keep_from(&self.catalog.guarded, &resolve);
            }
            if let Some(plan) = &family.plan {
                prepared.follow(Fit::new(plan, call.action, call.arguments, &resolve));
            }
            self.examine(&mut prepared, server, case)
        });

        let (need, doubtful) = (prepared.drift_need(), prepared.doubtful().collect::<Vec<_>>());
        if need != DriftNeed::None {
            telemetry::enter(Stage::Interrogation);
        }
        let unavailable = |error| Finding::new(Stage::Interrogation, Cause::Unavailable, error);
        let described = || drift::describe(&call.action.definition.name(), call.arguments);
        (case.drift, case.uncounted) = (None, None);
        if let Some(objective) = anchor.filter(|_| need != DriftNeed::None) {
            let settled = match need {
                DriftNeed::Exactly => {
                    let own = (!case.is_repeat).then(described);
                    Box::pin(semantics.settle(family, &objective, Backlog::Each, own)).await.map(Some)
                }
                // Doubts are weighed against the objective, so that must have been embedded.
                _ if !doubtful.is_empty() => {
                    Box::pin(semantics.settle(family, &objective, Backlog::None, None)).await.map(|_| None)
                }
                _ if prepared.has_side_effect() => semantics.check_model().await.map(|()| None),
                _ => Ok(None),
            };
            match settled {
                Ok(None) => (case.drift, case.uncounted) = (semantics.standing(family), Some(objective)),
                Ok(exact) => case.drift = exact,
                Err(error) => prepared.add(unavailable(error)),
            }
        }
        let opinions = match doubtful.is_empty() || !crate::catalog::needs_model(&self.catalog.config) {
            true => Ok(Vec::new()),
            false => Box::pin(semantics.opinions(family, self.catalog.classifier.clone(), described(), doubtful)).await,
        };
        let opinions = opinions.map_err(|error| prepared.add(unavailable(error))).unwrap_or_default();
        let drift = case.drift.map(|reading| (reading.score, self.catalog.config.drift.level(reading.score)));
        let anomaly = self.gateway.anomaly(&self.catalog.config, family);
        prepared.decide(Signals { drift, opinions: &opinions, anomaly })
    }

    /// Adds a call that did not wait for its drift to its task's course.
    pub(super) fn count_drift(&self, call: &Call<'_>, case: &Case<'_>, decision: ReceiptId) {
        let (Some(objective), gateway, task) = (&case.uncounted, self.gateway, &self.caller.task) else { return };
        let text = (!case.is_repeat).then(|| drift::describe(&call.action.definition.name(), call.arguments));
        let report = || Report { log: &gateway.log, task: task.clone(), decision };
        let report = (call.action.risk > Risk::Read).then(report);
        gateway.semantics.note(&task.family, objective, Uncounted { text, report });
    }

    /// Gives the text that drift is measured from.
    fn examine(
        &self,
        prepared: &mut Prepared<'_>,
        server: &Server,
        case: &Case<'_>,
    ) -> Option<std::borrow::Cow<'_, str>> {
        let (family, objective) = (&self.caller.task.family, self.caller.objective());
        let unreported = prepared.footprint().and_then(|_| family.unreported());
        let mut dossier = family.casefile.dossier();
        if prepared.has_side_effect() {
            for suspect in self.catalog.suspect_descriptions() {
                let (server, action) = (&suspect.server, &suspect.tool.action);
                let is_shown = match suspect.is_instructions {
                    true => self.authority().reaches(server),
                    false => self.authority().sees(action, Offer::AsPinned),
                };
                if is_shown {
                    let (name, label, content) = (&suspect.name, action.label, suspect.text.root());
                    dossier.perceive_description(Arrival {
                        server,
                        name,
                        receipt: None,
                        label,
                        arguments: None,
                        content,
                        credentials: Some(&|text: &str| self.catalog.credentials.find(text)),
                    });
                }
            }
        }
        let answered = server.view(self.era).tools.iter().take_while(|_| prepared.is_misfit());
        let answered = answered.filter(|tool| dossier.has_output_of(&tool.action.name));
        let outputs: Vec<_> = answered.filter_map(|tool| tool.action.definition.json().get("outputSchema")).collect();
        dossier.supposing_unexamined(unreported, |dossier| {
            prepared.examine(Task { dossier, objective, seen: case.seen, outputs: &outputs });
        });
        self.caller.latest_objective(&dossier)
    }
}

/// Where a path leads now. The part of it that does not exist yet is kept as it is.
fn follow_links(path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let existing = longest_existing(&path)?;
        let rest = path.strip_prefix(existing).ok()?;
        let extend = |start: PathBuf| start.components().chain(rest.components()).collect();
        match existing.canonicalize() {
            Ok(real) => return Some(extend(real)),
            // A link to nothing: writing through it creates its target.
            Err(_) => path = extend(existing.parent()?.join(existing.read_link().ok()?)),
        }
    }
    None
}

/// All that is above a path that exists does too, so one of thousands of steps is searched by halves.
fn longest_existing(path: &Path) -> Option<&Path> {
    let exists = |part: &&Path| part.symlink_metadata().is_ok();
    path.ancestors().take(2).find(exists).or_else(|| {
        let above: Vec<_> = path.ancestors().skip(2).filter(|part| !part.as_os_str().is_empty()).collect();
        above.get(above.partition_point(|part| !exists(part))).copied()
    })
}
