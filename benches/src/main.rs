//! Warden's benchmarks.
fn main() {}
