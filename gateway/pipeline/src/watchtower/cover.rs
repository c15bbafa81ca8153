//! When a subject had calls running.

use serde::{Deserialize, Serialize};

/// Past this, the oldest two become one, so a late event is never blamed for what has been forgotten.
const MOST_SPANS: usize = 64;

/// Spans are widened to multiples of this, so that a busy task changes its record twice a second at most.
const GRAIN: i64 = 500;

/// Its first and last instants, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span(i64, i64);

/// Each list is in order, and its spans do not touch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cover {
    any: Vec<Span>,
    with_side_effects: Vec<Span>,
}

impl Span {
    pub fn around(first: i64, last: i64) -> Self {
        Self(first.min(last) / GRAIN * GRAIN, (first.max(last) / GRAIN + 1) * GRAIN)
    }
}

impl Cover {
    pub fn holds(&self, acts: bool, Span(first, last): Span) -> bool {
        self.spans(acts).iter().rev().any(|span| span.0 <= first && last <= span.1)
    }

    pub fn reaches(&self, acts: bool, time: i64, slack: i64) -> bool {
        self.spans(acts).iter().any(|span| (span.0 - slack..=span.1 + slack).contains(&time))
    }

    pub fn add(&mut self, acts: bool, span: Span) {
        insert(&mut self.any, span);
        if acts {
            insert(&mut self.with_side_effects, span);
        }
    }

    fn spans(&self, acts: bool) -> &[Span] {
        if acts { &self.with_side_effects } else { &self.any }
    }
}

fn insert(spans: &mut Vec<Span>, new: Span) {
    let touching = spans.extract_if(.., |span| span.0 <= new.1 && new.0 <= span.1);
    let joined = touching.fold(new, |joined, span| Span(joined.0.min(span.0), joined.1.max(span.1)));
    spans.insert(spans.partition_point(|span| span.0 < joined.0), joined);
    if spans.len() > MOST_SPANS {
        let Span(first, _) = spans.remove(0);
        spans[0].0 = first;
    }
}
