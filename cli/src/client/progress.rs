//! A batch's progress bar.

use std::time::{Duration, Instant};

use gleaner_protocol::client::{Counts, Job};

use super::words::{brief, ended_count, plural, total_count};
use crate::terminal;

const CELLS: u64 = 24;

#[derive(Default)]
pub struct Progress {
    /// When this follower first looked, and how many items had ended by then.
    first_seen: Option<(Instant, u64)>,
}

impl Progress {
    pub fn show(&mut self, job: &Job) {
        let ended = ended_count(job.counts.unwrap_or_default());
        let (since, ended_before) = *self.first_seen.get_or_insert((Instant::now(), ended));
        terminal::set_live_line(line(
            job,
            ended.saturating_sub(ended_before),
            since.elapsed(),
        ));
    }
}

/// `recently` items have ended within `elapsed`.
fn line(job: &Job, recently: u64, elapsed: Duration) -> String {
    let counts @ Counts {
        running, failed, ..
    } = job.counts.unwrap_or_default();
    let (ended, total) = (ended_count(counts), total_count(counts));
    let filled = (ended * CELLS).checked_div(total).unwrap_or(0);
    let bar: String = (0..CELLS)
        .map(|cell| if cell < filled { '#' } else { '-' })
        .collect();
    let mut line = format!("{} [{bar}] {ended}/{total}, {running} running", job.id);
    if failed > 0 {
        line += &format!(", {failed} failed");
    }
    // An earlier guess would mostly measure the start.
    if recently >= 3 && elapsed >= Duration::from_secs(2) && ended < total {
        let left = elapsed.as_secs_f64() / recently as f64 * (total - ended) as f64;
        let left = Duration::try_from_secs_f64(left).unwrap_or(Duration::MAX);
        line += &format!(", {} left", brief(left));
    }
    if job.revocations > 0 {
        line += &format!(", {}", plural(job.revocations, "revocation"));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_counts_failures_as_ended_and_extrapolates() {
        let counts = Counts {
            waiting: 28,
            running: 2,
            succeeded: 9,
            failed: 1,
            killed: 0,
        };
        let job = Job {
            id: "b".into(),
            counts: Some(counts),
            ..Job::default()
        };
        assert_eq!(
            line(&job, 10, Duration::from_secs(10)),
            "b [######------------------] 10/40, 2 running, 1 failed, 30s left"
        );
    }
}
