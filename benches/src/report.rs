//! Markdown on standard output.

use std::fs;

use crate::{Result, tables::Bench};

pub fn preamble(bench: &Bench) -> Result {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!(
        "{}, Linux {}. Medians of {} rounds of {:?}.",
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        bench.rounds,
        bench.round,
    );
    if cfg!(debug_assertions) {
        println!("\n**The load comes from a debug build: these figures are not for quoting.**");
    }
    Ok(())
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// A dash stands for what does not apply, or was not measured.
pub fn figure(value: impl Into<Option<f64>>, decimals: usize, unit: &str) -> String {
    let value = value.into().filter(|value| value.is_finite());
    value.map_or("–".into(), |value| format!("{value:.decimals$}{unit}"))
}

pub fn micros(value: impl Into<Option<f64>>) -> String {
    figure(value, 1, " µs")
}

pub fn megabytes(value: Option<f64>) -> String {
    figure(value, 1, " MB")
}

pub fn ratio(value: Option<f64>, yardstick: Option<f64>) -> String {
    figure(value.zip(yardstick).map(|(value, yardstick)| value / yardstick), 2, "")
}
