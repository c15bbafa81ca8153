//! The main figures as an SVG. It has no background, and its colours show on light and dark pages.

use std::{ops::Range, path::Path};

use plotters::{coord::Shift, prelude::*};

use crate::{Result, report};

const INK: RGBColor = RGBColor(122, 130, 140);
const PALETTE: [RGBColor; 4] = [INK, RGBColor(47, 129, 247), RGBColor(212, 118, 18), RGBColor(38, 160, 104)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// What the tables of this run found. Times are in microseconds.
#[derive(Default)]
pub struct Plot {
    pub cpu: Vec<Bar>,
    pub latency: Vec<Bar>,
    /// The CPU for a call at each size in bytes.
    pub sizes: Vec<(String, Vec<(f64, f64)>)>,
}

pub struct Bar {
    pub name: String,
    /// Its place in the palette.
    pub colour: usize,
    pub time: f64,
    pub against_nginx: f64,
}

impl Plot {
    pub fn is_complete(&self) -> bool {
        !(self.cpu.is_empty() || self.latency.is_empty() || self.sizes.is_empty())
    }

    pub fn draw(&self, file: &Path) -> Result {
        let page = SVGBackend::new(file, (960, 440)).into_drawing_area();
        let (left, right) = page.split_horizontally(500);
        let (top, bottom) = left.split_vertically(220);
        draw_bars(&top, "CPU for a 200-byte call (log scale)", &self.cpu)?;
        draw_bars(&bottom, "Latency added on one connection (log scale)", &self.latency)?;
        self.draw_sizes(&right)?;
        Ok(page.present()?)
    }

    fn draw_sizes(&self, area: &Area) -> Result {
        let points = || self.sizes.iter().flat_map(|(_, points)| points);
        let sizes = span(points().map(|point| point.0), 1.4, 1.4).log_scale();
        let sizes = sizes.with_key_points(
            self.sizes.iter().rev().take(1).flat_map(|(_, points)| points).map(|point| point.0).collect(),
        );
        let mut chart = ChartBuilder::on(area)
            .caption("CPU for a call, by size each way", font(16))
            .margin(8)
            .x_label_area_size(26)
            .y_label_area_size(60)
            .build_cartesian_2d(sizes, span(points().map(|point| point.1), 2.0, 2.0).log_scale())?;
        let mut mesh = chart.configure_mesh();
        mesh.label_style(font(14)).axis_style(INK).bold_line_style(INK.mix(0.25)).max_light_lines(0).y_labels(6);
        mesh.x_label_formatter(&|&size| report::size(size as usize)).y_label_formatter(&|&time| brief(time)).draw()?;
        for ((name, points), colour) in self.sizes.iter().zip(PALETTE) {
            let line = colour.stroke_width(2);
            chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled())))?;
            let series = chart.draw_series([PathElement::new(points.clone(), line)])?;
            series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
        }
        Ok(chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(font(14)).draw()?)
    }
}

fn draw_bars(area: &Area, title: &str, bars: &[Bar]) -> Result {
    const NAMES: i32 = 165;
    let times = span(bars.iter().map(|bar| bar.time), 3.0, 1.0);
    let mut chart = ChartBuilder::on(area)
        .caption(title, font(16))
        .margin(8)
        .margin_left(NAMES)
        .margin_right(125)
        .build_cartesian_2d(times.clone().log_scale(), 0.0..bars.len() as f64)?;
    for (place, bar) in bars.iter().rev().enumerate() {
        let middle = place as f64 + 0.5;
        let corners = [(times.start, middle - 0.35), (bar.time, middle + 0.35)];
        chart.draw_series([Rectangle::new(corners, PALETTE[bar.colour].filled())])?;
        let decimals = usize::from(bar.against_nginx < 100.0);
        let figures = format!("{}, {:.decimals$}×", brief(bar.time), bar.against_nginx);
        for (text, time, shift) in [(bar.name.clone(), times.start, 8 - NAMES), (figures, bar.time, 6)] {
            chart.draw_series([EmptyElement::at((time, middle)) + Text::new(text, (shift, -5), font(14))])?;
        }
    }
    Ok(())
}

/// From the least of `values` divided by `below`, to the greatest times `above`.
fn span(values: impl Iterator<Item = f64> + Clone, below: f64, above: f64) -> Range<f64> {
    values.clone().fold(f64::INFINITY, f64::min) / below..values.fold(0.0, f64::max) * above
}

fn font(size: u32) -> TextStyle<'static> {
    // Plotters divides a font's size by 1.24.
    ("sans-serif", size + 2).into_font().color(&INK)
}

fn brief(micros: f64) -> String {
    if micros < 999.5 { format!("{micros:.0} µs") } else { format!("{} ms", (micros / 100.0).round() / 10.0) }
}
