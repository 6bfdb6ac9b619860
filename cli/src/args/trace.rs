//! The arguments of `replay` and `record`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gleaner_protocol::size::{PartialSize, parse_partial};

use super::values;

#[derive(Debug, Args)]
pub struct ReplayArgs {
    /// A CSV file, plain or gzipped, or - for standard input
    pub trace: PathBuf,

    /// Write the adaptive estimator's one-hour peaks, a row for each sample
    #[arg(long, value_name = "OUT.csv")]
    pub predictions: Option<PathBuf>,

    /// Draw allocation, use, prediction and misses
    #[arg(long, value_name = "OUT.svg")]
    pub plot: Option<PathBuf>,

    /// How often use may exceed the adaptive estimator's prediction [default: 1%]
    #[arg(long, value_parser = values::risk, allow_negative_numbers = true)]
    pub risk: Option<f64>,

    /// What the fixed estimator lends [default: a tenth of the first sample's allocation]
    #[arg(long, value_name = "cpus:N;mem:SIZE", value_parser = parse_partial)]
    pub fixed_pool: Option<PartialSize>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct RecordArgs {
    /// A new file, gzipped if its name ends in .gz [default: standard output]
    pub out: Option<PathBuf>,

    /// The time between samples
    #[arg(long, default_value = "1s", value_parser = interval, allow_negative_numbers = true)]
    pub interval: Duration,

    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_parser = values::positive_duration, allow_negative_numbers = true)]
    pub duration: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    let interval = Some(values::duration(text)?).filter(|it| allowed.contains(it));
    interval.ok_or("write a duration from 50ms to 1h")
}
