//! How the cost of a call grows with its size, for each kind of text.

use tempfile::TempDir;

use super::{BUSY, Bench, Target};
use crate::{
    Result,
    load::{Subject, Workload},
    report::{self, megabytes, micros, ratio},
    text::Text,
};

/// A debug build would take minutes over the largest.
const SIZES: [usize; 4] = if cfg!(debug_assertions) {
    [16 << 10, 32 << 10, 64 << 10, 1 << 17]
} else {
    [16 << 10, 1 << 17, 1 << 20, 8 << 20]
};
const CONNECTIONS: usize = 4;

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        &format!("Sizes and kinds of text, on {CONNECTIONS} connections"),
        &[
            "Each way",
            "Through",
            "CPU for a call",
            "Against nginx",
            "For each KB",
            "Against the least so far",
            "Peak memory",
        ],
    );
    let names =
        [Target::Nginx.name().into()].into_iter().chain(Text::ALL.map(|text| format!("Warden, {}", text.name())));
    let mut lines: Vec<(String, Vec<(f64, f64)>)> = names.map(|name| (name, Vec::new())).collect();
    let (mut smallest, mut growths) = (Vec::new(), Vec::new());
    for size in SIZES {
        let mut subjects = vec![bench.start(Target::Nginx, scratch).await?];
        for text in Text::ALL {
            subjects.push(Subject { text, ..bench.start(Target::Warden, scratch).await? });
        }
        let figures = bench.compare(&subjects, Workload { size, connections: CONNECTIONS, ..BUSY }).await?;
        for (index, (name, points)) in lines.iter_mut().enumerate() {
            let (cpu, nginx) = (figures[index].cpu.ok_or("no CPU time was counted")?, figures[0].cpu);
            points.push((size as f64, cpu));
            let for_a_kilobyte = |(size, cpu): (f64, f64)| cpu * 1024.0 / size;
            let each = for_a_kilobyte((size as f64, cpu));
            let least = points.iter().copied().map(for_a_kilobyte).fold(each, f64::min);
            report::row(&[
                &report::size(size),
                name,
                &micros(cpu),
                &ratio(Some(cpu), nginx),
                &micros(each),
                &ratio(Some(each), Some(least)),
                &megabytes(subjects[index].peak_megabytes()?),
            ]);
            match (index, points.len()) {
                (0, _) => {}
                (_, 1) => smallest.extend(nginx.filter(|nginx| *nginx > 0.0).map(|nginx| cpu / nginx)),
                _ => growths.push(each / least),
            }
        }
    }
    report::at_most("Warden's CPU against nginx's at 16 KB", 2.5, "", smallest);
    report::at_most("Linear growth, taken as a KB's cost against the least at any smaller size", 1.25, "", growths);
    // A short round can count no time at all, which a log scale cannot show.
    lines.iter_mut().for_each(|(_, points)| points.retain(|(_, cpu)| *cpu > 0.0));
    bench.plot.borrow_mut().sizes = lines;
    Ok(())
}
