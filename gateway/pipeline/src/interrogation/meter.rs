//! A bound on the work of checking arguments. A server writes the schema and a model the arguments, and either can
//! make the other's costly. Work is counted in steps, not in time, so the verdict is the same on every machine.

use std::cell::Cell;

/// For one match.
pub(super) const MOST_BACKTRACKS: usize = 10_000;

pub(super) struct Meter {
    left: Cell<usize>,
    /// For each value that the validator goes into.
    pub per_value: usize,
    /// For each key, as `patternProperties` may be tried on it.
    pub per_key: Matching,
}

/// What it may cost to try some patterns on one text.
#[derive(Clone, Copy, Default)]
pub(super) struct Matching {
    pub patterns: usize,
    /// Those that backtrack, or are so large that they may as well.
    pub costly: usize,
    /// What the others take for four bytes.
    rate: usize,
}

impl Matching {
    pub const COSTLY: Self = Self { patterns: 1, costly: 1, rate: 0 };

    pub fn linear(rate: usize) -> Self {
        Self { patterns: 1, costly: 0, rate }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }

    #[inline]
    pub fn steps(self, bytes: usize) -> usize {
        let backtracking = MOST_BACKTRACKS / 10 + bytes.saturating_mul(bytes.max(MOST_BACKTRACKS)) / 256;
        (self.rate.saturating_mul(bytes) / 4).saturating_add(self.costly.saturating_mul(backtracking))
    }

    fn combine(self, other: Self, by: fn(usize, usize) -> usize) -> Self {
        Self {
            patterns: by(self.patterns, other.patterns),
            costly: by(self.costly, other.costly),
            rate: by(self.rate, other.rate),
        }
    }
}

impl Meter {
    pub fn new(steps: usize, per_value: usize, per_key: Matching) -> Self {
        Self { left: Cell::new(steps), per_value, per_key }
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
