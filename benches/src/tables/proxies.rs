//! Warden, its peers and a direct connection, in both eras.

use tempfile::TempDir;

use super::{ALONE, BUSY, Bench, Target};
use crate::{
    Result,
    client::Era,
    load::{Figures, Workload},
    plot::Bar,
    report::{self, figure, megabytes, micros, ratio},
};

struct Measured {
    target: Target,
    figures: Figures,
    memory: Option<f64>,
}

/// The rows of a table that have a ratio to nginx.
#[derive(Default)]
struct Comparison(Vec<(Target, Bar)>);

pub async fn calls(bench: &Bench, scratch: &TempDir) -> Result {
    let bars = cost(bench, scratch, &bench.targets, BUSY).await?;
    bench.plot.borrow_mut().cpu = bars;
    Ok(())
}

pub async fn large(bench: &Bench, scratch: &TempDir) -> Result {
    let targets: Vec<_> = bench.targets.iter().copied().filter(|&target| target != Target::Fastmcp).collect();
    cost(bench, scratch, &targets, Workload { size: 16 << 10, ..BUSY }).await.map(drop)
}

pub async fn latency(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Latency on one connection", &["Protocol", "Through", "Median", "Added", "Against nginx"]);
    let mut comparison = Comparison::default();
    for era in Era::BOTH {
        let all = measure(bench, scratch, &bench.targets, Workload { era, ..ALONE }).await?;
        let latency = |target| figures_of(&all, target).map(|figures| figures.latency);
        let added = |target| Some(latency(target).filter(|_| target != Target::Direct)? - latency(Target::Direct)?);
        for &target in &bench.targets {
            let against = comparison.add(era, target, added(target), added(Target::Nginx));
            report::row(&[era.version(), target.name(), &micros(latency(target)), &micros(added(target)), &against]);
        }
    }
    bench.plot.borrow_mut().latency = comparison.conclude("What Warden adds against what nginx adds", 2.0);
    Ok(())
}

async fn cost(bench: &Bench, scratch: &TempDir, targets: &[Target], workload: Workload) -> Result<Vec<Bar>> {
    report::heading(
        &format!("{} each way, on {} connections", report::size(workload.size), workload.connections),
        &["Protocol", "Through", "CPU for a call", "Against nginx", "Calls a second", "Memory"],
    );
    let mut comparison = Comparison::default();
    for era in Era::BOTH {
        let all = measure(bench, scratch, targets, Workload { era, ..workload }).await?;
        let nginx = figures_of(&all, Target::Nginx).and_then(|figures| figures.cpu);
        for Measured { target, figures, memory } in all {
            let (against, rate) =
                (comparison.add(era, target, figures.cpu, nginx), figure(figures.calls_a_second, 0, ""));
            report::row(&[era.version(), target.name(), &micros(figures.cpu), &against, &rate, &megabytes(memory)]);
        }
    }
    Ok(comparison.conclude("Warden's CPU against nginx's", 2.5))
}

impl Comparison {
    /// Gives the ratio's cell.
    fn add(&mut self, era: Era, target: Target, time: Option<f64>, nginx: Option<f64>) -> String {
        if let Some((time, nginx)) = time.zip(nginx).filter(|&(time, nginx)| time > 0.0 && nginx > 0.0) {
            let (name, colour) =
                (format!("{}, {}", target.name(), era.version()), target as usize - Target::Nginx as usize);
            self.0.push((target, Bar { name, colour, time, against_nginx: time / nginx }));
        }
        ratio(time, nginx)
    }

    fn conclude(mut self, measure: &str, most: f64) -> Vec<Bar> {
        let wardens = self.0.iter().filter(|(target, _)| *target == Target::Warden);
        report::at_most(measure, most, "", wardens.map(|(_, bar)| bar.against_nginx));
        self.0.sort_by_key(|(_, bar)| bar.colour);
        self.0.into_iter().map(|(_, bar)| bar).collect()
    }
}

async fn measure(bench: &Bench, scratch: &TempDir, targets: &[Target], workload: Workload) -> Result<Vec<Measured>> {
    let mut subjects = Vec::new();
    for &target in targets {
        subjects.push(bench.start(target, scratch).await?);
    }
    let mut all = Vec::new();
    for ((&target, figures), subject) in targets.iter().zip(bench.compare(&subjects, workload).await?).zip(&subjects) {
        let memory = subject.gateway.as_ref().map(|gateway| gateway.memory()).transpose()?;
        all.push(Measured { target, figures, memory: memory.map(|memory| memory.proportional) });
    }
    Ok(all)
}

fn figures_of(all: &[Measured], target: Target) -> Option<Figures> {
    all.iter().find(|measured| measured.target == target).map(|measured| measured.figures)
}
