//! Traces of a host's use: recording one, and replaying one through the agent's estimators.

mod error;
mod input;
mod output;
mod plot;
mod record;
mod replay;
mod samples;
mod score;

use std::time::Duration;

use gleaner_protocol::size::MIB;

pub use error::TraceError;
pub use record::Recorder;
pub use replay::{Outcome, Progress, Replay, Report, ResourceReport};
pub use score::{Horizon, Score};

/// The task whose allocation is the capacity, and whose use is host load.
const HOST: &str = "(host)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resource {
    Cpu,
    Memory,
}

/// Indexed by `Resource as usize`. Amounts are thousandths of a CPU, and bytes.
type Both<T> = [T; 2];

impl Resource {
    const BOTH: Both<Self> = [Self::Cpu, Self::Memory];

    /// How many of the amounts inside make 1 in a file.
    fn unit(self) -> u64 {
        match self {
            Self::Cpu => 1000,
            Self::Memory => MIB,
        }
    }

    /// Appends a cell in the file's unit, rounded up to a thousandth.
    fn write(self, amount: u64, line: &mut String) {
        let thousandths = amount.saturating_mul(1000).div_ceil(self.unit());
        write_decimal(thousandths / 1000, thousandths % 1000, 3, line);
    }
}

fn write_time(time: Duration, line: &mut String) {
    write_decimal(time.as_secs(), time.subsec_micros().into(), 6, line);
}

fn write_decimal(whole: u64, fraction: u64, places: usize, line: &mut String) {
    use std::fmt::Write;
    if fraction == 0 {
        let _ = write!(line, "{whole}");
    } else {
        let _ = write!(line, "{whole}.{fraction:0places$}");
        line.truncate(line.trim_end_matches('0').len());
    }
}
