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

/// Says whether the worst of `figures` meets a target. With no figures, it says nothing.
pub fn at_most(measure: &str, most: f64, unit: &str, figures: impl IntoIterator<Item = f64>) {
    if let Some(worst) = figures.into_iter().max_by(f64::total_cmp) {
        verdict(measure, &format!("at most {most}{unit}"), worst <= most, &format!("{worst:.2}{unit}"));
    }
}

pub fn at_least(measure: &str, least: f64, figures: impl IntoIterator<Item = f64>) {
    if let Some(worst) = figures.into_iter().min_by(f64::total_cmp) {
        verdict(measure, &format!("at least {least}"), worst >= least, &format!("{worst:.0}"));
    }
}

fn verdict(measure: &str, target: &str, is_met: bool, worst: &str) {
    println!(
        "\n{measure}: the target is {target}. **{}**, with {worst} at worst.",
        if is_met { "Met" } else { "Not met" }
    );
}

pub fn size(bytes: usize) -> String {
    match bytes.max(1).ilog2() {
        ..10 => format!("{bytes} bytes"),
        10..20 => format!("{} KB", bytes >> 10),
        _ => format!("{} MB", bytes >> 20),
    }
}

/// A dash stands for what does not apply, or was not measured.
pub fn figure(value: impl Into<Option<f64>>, decimals: usize, unit: &str) -> String {
    let value = value.into().filter(|value| value.is_finite());
    value.map_or("–".into(), |value| format!("{value:.decimals$}{unit}"))
}

pub fn micros(value: impl Into<Option<f64>>) -> String {
    figure(value, 1, " µs")
}

pub fn megabytes(value: impl Into<Option<f64>>) -> String {
    figure(value, 1, " MB")
}

pub fn ratio(value: Option<f64>, yardstick: Option<f64>) -> String {
    figure(value.zip(yardstick).map(|(value, yardstick)| value / yardstick), 2, "")
}
