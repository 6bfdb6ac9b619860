//! Draws a chart: a panel for each resource, with a strip of misses beneath it.

use gleaner_protocol::text::printable;

use super::{Chart, Slice, axes};
use crate::trace::{Horizon, Report, Resource, ResourceReport};

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 90.0;
const RIGHT: f64 = WIDTH - 40.0;
const HEADING: f64 = 76.0;
const PANEL: f64 = 340.0;
const CURVES: f64 = 240.0;

const INK: &str = "#222222";
const GRID: &str = "#dddddd";
const ALLOCATED: &str = "#555555";
const USED: &str = "#2a6fb0";
const PREDICTED: &str = "#e08a00";
const LENT: &str = "#e2f2e0";
const MISSED: &str = "#d01c1c";

/// A gap this many times the usual one between slices is left blank.
const GAP: f64 = 8.0;

type Point = (f64, f64);

#[derive(Default)]
struct Canvas(String);

impl Chart {
    pub fn svg(&self, name: &str, report: &Report) -> String {
        let reports = Resource::BOTH
            .into_iter()
            .zip([&report.cpu, &report.memory]);
        let panels: Vec<_> =
            (reports.filter_map(|(it, found)| Some((it, found.as_ref()?)))).collect();
        let scored = |horizon| {
            let mut outcomes = panels.iter().flat_map(|(_, found)| &found.outcomes);
            outcomes.any(|it| it.horizon == horizon && it.score.scored() > 0)
        };
        let horizon = if scored(Horizon::Hour) {
            Horizon::Hour
        } else {
            Horizon::Minute
        };

        let height = HEADING + PANEL * panels.len() as f64 + 16.0;
        let mut canvas = Canvas::default();
        canvas.rectangle((0.0, 0.0), (WIDTH, height), "white");
        canvas.heading(
            (LEFT, 28.0),
            &format!("What gleaner would have lent: {}", tail(name)),
        );
        canvas.legend(horizon, report.has_capacity);
        let (marks, axis) = axes::times(self.origin, report.span);
        for (index, (resource, found)) in panels.into_iter().enumerate() {
            let slices = self.slices[resource as usize].iter();
            let panel = Panel {
                resource,
                horizon,
                slices: slices.filter(|it| it.count > 0.0).copied().collect(),
                top: HEADING + PANEL * index as f64 + 36.0,
                seconds: report.span.as_secs_f64().max(0.001),
            };
            panel.draw(&mut canvas, found, &marks);
        }
        canvas.text(((LEFT + RIGHT) / 2.0, height - 12.0), "middle", &axis);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"13\">\n{}</svg>\n",
            canvas.0
        )
    }
}

/// The end of a path says more than its start.
fn tail(name: &str) -> String {
    match name.char_indices().nth_back(70) {
        Some((start, _)) => format!("...{}", &name[start..]),
        None => name.to_owned(),
    }
}

struct Panel {
    resource: Resource,
    horizon: Horizon,
    slices: Vec<Slice>,
    top: f64,
    seconds: f64,
}

impl Panel {
    fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * seconds / self.seconds
    }

    fn draw(&self, canvas: &mut Canvas, report: &ResourceReport, times: &[axes::Mark]) {
        let bottom = self.top + CURVES;
        let allocations = self.slices.iter().map(Slice::allocated);
        let marks = axes::amounts(
            self.resource,
            allocations.fold(report.peak_used as f64, f64::max),
        );
        let highest = marks.last().map_or(1.0, |mark| mark.at);
        let y = |amount: f64| bottom - CURVES * amount / highest;
        let curve = |run: &[Slice], amount: &dyn Fn(&Slice) -> Option<f64>| -> Vec<Point> {
            let point = |slice| Some((self.x(Slice::seconds(slice)), y(amount(slice)?)));
            run.iter().filter_map(point).collect()
        };
        let allocated = |run| curve(run, &|slice| Some(slice.allocated()));
        let predicted = |run| curve(run, &|slice| Some(slice.predicted(self.horizon)));

        canvas.heading((LEFT, self.top - 12.0), &self.title(report));
        let runs = self.runs();
        for run in &runs {
            canvas.band(&allocated(run), &predicted(run), LENT);
        }
        for mark in &marks {
            canvas.line(&[(LEFT, y(mark.at)), (RIGHT, y(mark.at))], GRID, 1.0);
            canvas.text((LEFT - 8.0, y(mark.at) + 4.0), "end", &mark.label);
        }
        for mark in times {
            let x = self.x(mark.at);
            canvas.line(&[(x, self.top), (x, bottom + 24.0)], GRID, 1.0);
            canvas.text((x, bottom + 40.0), "middle", &mark.label);
        }
        for run in &runs {
            for known in run.split(|slice| slice.used.is_none()) {
                let most = curve(known, &|slice| Some(slice.used?.1 as f64));
                canvas.band(
                    &most,
                    &curve(known, &|slice| Some(slice.used?.0 as f64)),
                    USED,
                );
                canvas.line(&most, USED, 1.0);
            }
            canvas.line(&allocated(run), ALLOCATED, 1.5);
            canvas.line(&predicted(run), PREDICTED, 1.5);
        }
        canvas.text((LEFT - 8.0, bottom + 20.0), "end", "misses");
        for slice in (self.slices.iter()).filter(|slice| slice.missed[self.horizon as usize]) {
            canvas.rectangle(
                (self.x(slice.seconds()) - 1.0, bottom + 9.0),
                (2.0, 13.0),
                MISSED,
            );
        }
    }

    fn title(&self, report: &ResourceReport) -> String {
        let name = match self.resource {
            Resource::Cpu => "CPUs",
            Resource::Memory => "Memory",
        };
        let outcome = report.outcomes.iter().find(|it| it.horizon == self.horizon);
        match outcome.and_then(|it| it.score.violation_rate().zip(it.score.harvest())) {
            Some((violations, harvest)) => format!(
                "{name}: {:.1}% harvest, {:.2}% violations",
                100.0 * harvest,
                100.0 * violations
            ),
            None => name.to_owned(),
        }
    }

    /// The stretches between gaps in the trace.
    fn runs(&self) -> Vec<&[Slice]> {
        let gap = |earlier: &Slice, later: &Slice| later.seconds() - earlier.seconds();
        let mut gaps: Vec<f64> = (self.slices.array_windows().map(|[a, b]| gap(a, b))).collect();
        gaps.sort_by(f64::total_cmp);
        let usual = gaps.get(gaps.len() / 2).copied().unwrap_or_default();
        (self.slices.chunk_by(|a, b| gap(a, b) <= GAP * usual)).collect()
    }
}

impl Canvas {
    fn legend(&mut self, horizon: Horizon, has_capacity: bool) {
        let predicted = format!("predicted peak, next {}", horizon.name());
        let mut x = LEFT;
        for (colour, height, label) in [
            (
                ALLOCATED,
                3.0,
                if has_capacity {
                    "capacity"
                } else {
                    "allocation"
                },
            ),
            (LENT, 13.0, "lent"),
            (PREDICTED, 3.0, &predicted),
            (USED, 3.0, "use"),
            (MISSED, 13.0, "miss: use then passed the prediction"),
        ] {
            self.rectangle((x, 52.0 - height / 2.0), (20.0, height), colour);
            self.text((x + 26.0, 56.0), "start", label);
            x += 60.0 + 7.0 * label.len() as f64;
        }
    }

    fn rectangle(&mut self, (x, y): Point, (width, height): Point, colour: &str) {
        self.0 += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width}\" height=\"{height}\" fill=\"{colour}\"/>\n"
        );
    }

    fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        match *points {
            [] => {}
            [(x, y)] => self.rectangle((x - 1.5, y - 1.5), (3.0, 3.0), colour),
            _ => {
                self.0 += &format!(
                    "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" \
                     stroke-width=\"{width}\" stroke-linejoin=\"round\"/>\n",
                    listed(points.iter())
                );
            }
        }
    }

    fn band(&mut self, upper: &[Point], lower: &[Point], colour: &str) {
        if upper.len() > 1 {
            let points = listed(upper.iter().chain(lower.iter().rev()));
            self.0 += &format!("<polygon points=\"{points}\" fill=\"{colour}\"/>\n");
        }
    }

    fn heading(&mut self, at: Point, text: &str) {
        self.0 += "<g font-size=\"16\" font-weight=\"bold\">";
        self.text(at, "start", text);
        self.0 += "</g>\n";
    }

    fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        // XML has no way to write the last two.
        let text = (printable(text).replace('&', "&amp;"))
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        self.0 += &format!(
            "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{INK}\">{text}</text>\n"
        );
    }
}

fn listed<'a>(points: impl Iterator<Item = &'a Point>) -> String {
    let points: Vec<_> = points.map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    points.join(" ")
}
