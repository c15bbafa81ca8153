//! Warden, nginx and a direct connection, in both eras.

use tempfile::TempDir;

use super::{ALONE, Bench, Target};
use crate::{
    Result,
    client::Era,
    load::{Figures, Workload},
    report::{self, figure, megabytes, micros, ratio},
};

struct Measured {
    target: Target,
    figures: Figures,
    peak: Option<f64>,
}

pub async fn cost(bench: &Bench, scratch: &TempDir, workload: Workload) -> Result {
    report::heading(
        &format!("{} bytes each way, on {} connections", workload.size, workload.connections),
        &["Protocol", "Through", "CPU for a call", "Against nginx", "Calls a second", "Peak memory"],
    );
    for era in Era::BOTH {
        let all = measure(bench, scratch, Workload { era, ..workload }).await?;
        let nginx = figures_of(&all, Target::Nginx).and_then(|figures| figures.cpu);
        for Measured { target, figures, peak } in all {
            let (cpu, rate) = (figures.cpu, figure(figures.calls_a_second, 0, ""));
            report::row(&[era.version(), target.name(), &micros(cpu), &ratio(cpu, nginx), &rate, &megabytes(peak)]);
        }
    }
    Ok(())
}

pub async fn latency(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Latency on one connection", &["Protocol", "Through", "Median", "Added", "Against nginx"]);
    for era in Era::BOTH {
        let all = measure(bench, scratch, Workload { era, ..ALONE }).await?;
        let latency = |target| figures_of(&all, target).map(|figures| figures.latency);
        let added = |target| Some(latency(target).filter(|_| target != Target::Direct)? - latency(Target::Direct)?);
        for &target in &bench.targets {
            let (median, against) = (micros(latency(target)), ratio(added(target), added(Target::Nginx)));
            report::row(&[era.version(), target.name(), &median, &micros(added(target)), &against]);
        }
    }
    Ok(())
}

async fn measure(bench: &Bench, scratch: &TempDir, workload: Workload) -> Result<Vec<Measured>> {
    let mut subjects = Vec::new();
    for &target in &bench.targets {
        subjects.push(bench.start(target, scratch).await?);
    }
    let figures = bench.compare(&subjects, workload).await?;
    let all = bench.targets.iter().zip(figures).zip(&subjects);
    all.map(|((&target, figures), subject)| Ok(Measured { target, figures, peak: subject.peak_megabytes()? })).collect()
}

fn figures_of(all: &[Measured], target: Target) -> Option<Figures> {
    all.iter().find(|measured| measured.target == target).map(|measured| measured.figures)
}
