mod fingerprinting;
mod hiding;
mod robustness;
mod sensitivity;
mod steering;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Stands in for the random part of a secret, so that no whole token is written in the source.
const RANDOM: &str = "q7Lm2Xv9Tb4Rk8Zc1Wn6Hd3Yf5Js0PgAe7Ui";
