use warden_model::DriftThresholds;

use super::Reader;
use crate::{document::Drift, error::Problem};

pub fn thresholds(reader: &Reader, written: &Drift) -> Result<DriftThresholds, Problem> {
    let score = |text| reader.within(text, "a score", 0.0..=1.0, 0.55);
    let default = DriftThresholds::default();
    let thresholds = DriftThresholds {
        warn: score(&written.warn)?.unwrap_or(default.warn),
        defer: score(&written.defer)?.unwrap_or(default.defer),
        deny: score(&written.deny)?.unwrap_or(default.deny),
    };
    match [&written.warn, &written.defer, &written.deny].into_iter().flatten().next() {
        Some(first) if ![thresholds.warn, thresholds.defer, thresholds.deny].is_sorted() => Err(first
            .span
            .problem(
                "the drift thresholds are out of order",
                "`warn`, `defer` and `deny` must rise; they default to 0.35, 0.55 and 0.75",
            )
            .shown()),
        _ => Ok(thresholds),
    }
}
