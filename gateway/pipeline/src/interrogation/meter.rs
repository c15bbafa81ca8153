//! A bound on the work of checking arguments. A server writes the schema and a model the arguments, and either can
//! make the other's costly. Work is counted in steps, not in time, so the verdict is the same on every machine.

use std::cell::Cell;

pub(super) struct Meter {
    left: Cell<usize>,
    /// For each value that the validator goes into.
    pub per_value: usize,
    pub key_patterns: KeyPatterns,
}

/// How many of a schema's `patternProperties` may be tried on one key.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyPatterns {
    pub simple: usize,
    pub costly: usize,
}

impl Meter {
    pub fn new(steps: usize, per_value: usize, key_patterns: KeyPatterns) -> Self {
        Self { left: Cell::new(steps), per_value, key_patterns }
    }

    /// Says whether the work may be done. Once it has said no, it always does.
    #[inline]
    pub fn spend(&self, steps: usize) -> bool {
        self.left.set(self.left.get().saturating_sub(steps));
        !self.is_spent()
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.left.get() == 0
    }
}
