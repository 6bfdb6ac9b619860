//! Reads a trace in order of time, and writes what came of it.

mod run;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use self::run::Run;
use super::error::Flaw;
use super::input::{Row, Rows, Shared, Source};
use super::output::Output;
use super::{Horizon, Score, TraceError};
use crate::EstimatorConfig;

const ROWS_BETWEEN_REPORTS: u64 = 1 << 15;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// Standard input, if unset.
    pub trace: Option<PathBuf>,
    /// For the default estimator's one-hour peaks.
    pub predictions: Option<PathBuf>,
    pub plot: Option<PathBuf>,
    /// Every kind runs, whatever `kind` says. Without a pool, `fixed` lends a tenth of the first
    /// sample's allocation.
    pub estimators: EstimatorConfig,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    pub rows: u64,
    /// From 0 to 1, if the size is known.
    pub share: Option<f64>,
    /// The rows were out of order, and are being read again to be sorted.
    pub sorting: bool,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    pub rows: u64,
    pub samples: u64,
    pub span: Duration,
    /// Whether the trace gives the host's capacity, which then stands for the allocation.
    pub has_capacity: bool,
    pub cpu: Option<ResourceReport>,
    pub memory: Option<ResourceReport>,
    pub warnings: Vec<String>,
}

/// Amounts are thousandths of a CPU, or bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResourceReport {
    pub mean_allocated: u64,
    pub mean_used: u64,
    pub peak_used: u64,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome {
    pub estimator: &'static str,
    pub horizon: Horizon,
    pub score: Score,
}

impl Replay {
    /// Blocks. The outputs appear only once the whole trace has been replayed.
    pub fn run(&self, mut progress: impl FnMut(Progress)) -> Result<Report, TraceError> {
        let name = (self.trace.as_ref())
            .map_or("standard input".into(), |path| path.display().to_string());
        let unreadable = |error| Flaw::Unreadable(error).in_file(&name);
        let source = Source::open(self.trace.as_deref()).map_err(unreadable)?;
        let prepare = |path: &Option<PathBuf>| {
            let output = path
                .as_ref()
                .map(|it| Output::prepare(it, &source.metadata));
            output.transpose()
        };
        let (mut predictions, mut plot) = (prepare(&self.predictions)?, prepare(&self.plot)?);
        if let (Some(one), Some(other)) = (&predictions, &plot)
            && one.replaces.is_some()
            && one.replaces == other.replaces
        {
            return Err(TraceError::Refused(
                "--predictions and --plot name the same file; give each its own".into(),
            ));
        }

        let mut reading = Reading {
            name: &name,
            source: RefCell::new(source),
            progress: &mut progress,
        };
        let mut run = Run::start(&name, &self.estimators, predictions.as_mut())?;
        if !reading.each_row(false, |row| run.take(row))? {
            reading.source.get_mut().rewind().map_err(unreadable)?;
            run = Run::start(&name, &self.estimators, predictions.as_mut())?;
            reading.sorted(&mut run)?;
        }
        let (report, chart) = run.finish()?;
        if let Some(plot) = &mut plot {
            plot.write(&chart.svg(&name, &report))?;
        }
        (predictions.into_iter().chain(plot)).try_for_each(Output::publish)?;
        Ok(report)
    }
}

struct Reading<'a> {
    name: &'a str,
    source: RefCell<Source>,
    progress: &'a mut dyn FnMut(Progress),
}

impl Reading<'_> {
    /// Stops, and gives false, as soon as `take` does.
    fn each_row(
        &mut self,
        sorting: bool,
        mut take: impl FnMut(Row) -> Result<bool, TraceError>,
    ) -> Result<bool, TraceError> {
        let named = |flaw: Flaw| flaw.in_file(self.name);
        let mut reader = Rows::open(Shared(&self.source)).map_err(named)?;
        let mut rows = 0;
        while let Some(row) = reader.next().map_err(named)? {
            if !take(row)? {
                return Ok(false);
            }
            rows += 1;
            if rows % ROWS_BETWEEN_REPORTS == 0 {
                let share = self.source.borrow().share_read();
                (self.progress)(Progress {
                    rows,
                    share,
                    sorting,
                });
            }
        }
        Ok(true)
    }

    fn sorted(&mut self, run: &mut Run<'_>) -> Result<(), TraceError> {
        let (mut all, name) = (Vec::new(), self.name);
        self.each_row(true, |row| {
            all.try_reserve(1).map_err(|_| {
                let message = "its rows are out of order, and too many to sort in memory; sort it \
                               by time_s first";
                Flaw::Malformed(message.into()).in_file(name)
            })?;
            all.push(row);
            Ok(true)
        })?;
        all.sort_unstable_by_key(|row| row.time);
        for (rows, row) in (1..).zip(&all) {
            run.take(*row)?;
            if rows % ROWS_BETWEEN_REPORTS == 0 {
                (self.progress)(Progress {
                    rows,
                    share: Some(rows as f64 / all.len() as f64),
                    sorting: false,
                });
            }
        }
        Ok(())
    }
}
