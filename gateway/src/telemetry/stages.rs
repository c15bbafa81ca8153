//! Times the stages. The pipeline has no clock, so it only says which stage it is entering.

use std::time::{Duration, Instant, SystemTime};

use opentelemetry::{KeyValue, trace::SpanBuilder};
use warden_model::{Stage, Stages};
use warden_pipeline::Decision;

use super::{
    operation::with_current,
    series, spelt,
    trace::{self, OpenSpan},
};

const STAGES: [(Stage, &str); 4] = [
    (Stage::Admittance, "admittance"),
    (Stage::Interrogation, "interrogation"),
    (Stage::Classification, "classification"),
    (Stage::Rules, "rules"),
];

#[derive(Default)]
pub(super) struct Laps {
    began: Option<SystemTime>,
    running: Option<(Stage, Instant)>,
    /// By stage. None for one that the call has not reached.
    spent: [Option<Duration>; STAGES.len()],
}

/// The time from here to the next such call, or to the receipt, is this stage's.
pub fn enter(stage: Stage) {
    with_laps(|laps| laps.turn_to(Some(stage)));
}

/// [`enter`] if the trace is sampled, and otherwise a function that does nothing.
pub fn stage_marker() -> fn(Stage) {
    if with_laps(|_| ()).is_some() { enter } else { drop }
}

/// Ends the last stage's turn, and times the writing of the receipt.
pub fn receipt_span() -> OpenSpan {
    with_laps(|laps| laps.turn_to(None)).map(|()| trace::span("receipt")).unwrap_or_default()
}

fn with_laps<T>(act: impl FnOnce(&mut Laps) -> T) -> Option<T> {
    with_current(|operation| Some(act(&mut operation.trace.as_mut()?.recording.as_mut()?.laps)))?
}

impl Laps {
    /// The stages take turns, so each span is as long as its stage's turns together, and they lie end to end.
    pub fn into_spans(self, modes: Stages, decision: &Decision<'_>) -> Vec<(SpanBuilder, SystemTime)> {
        let (mut start, mut spans) = (self.began.unwrap_or_else(SystemTime::now), Vec::new());
        for (stage, name) in STAGES {
            let findings = decision.findings.iter().filter(|finding| finding.stage == stage);
            let strictest = findings.rev().max_by_key(|finding| finding.verdict);
            let Some(spent) = self.spent[stage as usize].or(strictest.map(|_| Duration::ZERO)) else { continue };
            let mut attributes = vec![spelt("warden.stage.mode", modes.mode(stage))];
            if let Some(finding) = strictest {
                let enforced = KeyValue::new("warden.enforced", finding.enforced);
                attributes.extend([series::verdict(finding.verdict), spelt("warden.cause", finding.cause), enforced]);
            }
            spans
                .push((SpanBuilder::from_name(name).with_start_time(start).with_attributes(attributes), start + spent));
            start += spent;
        }
        spans
    }

    fn turn_to(&mut self, next: Option<Stage>) {
        self.began.get_or_insert_with(SystemTime::now);
        let now = Instant::now();
        if let Some((stage, since)) = std::mem::replace(&mut self.running, next.map(|stage| (stage, now))) {
            *self.spent[stage as usize].get_or_insert_default() += now - since;
        }
    }
}
