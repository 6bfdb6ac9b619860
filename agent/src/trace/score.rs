//! Holds each prediction until its horizon has passed, and then judges it. Pure.

use std::collections::VecDeque;
use std::time::Duration;

/// How far a prediction looks ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    Minute,
    Hour,
    Day,
}

impl Horizon {
    pub const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    pub fn name(self) -> &'static str {
        match self {
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
        }
    }

    fn length(self) -> Duration {
        Duration::from_secs(match self {
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Day => 86400,
        })
    }
}

/// The default comes first.
pub(super) const ESTIMATORS: [&str; 3] = ["adaptive", "fraction", "fixed"];

/// In the order of [`ESTIMATORS`].
pub(super) type Each<T> = [T; ESTIMATORS.len()];

/// How one estimator did with one resource over one horizon.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    samples: u64,
    lent: f64,
    scored: u64,
    violations: u64,
    safely_lent: f64,
    slack: f64,
}

impl Score {
    /// The pool over all samples, in thousandths of a CPU or in bytes.
    #[expect(clippy::cast_possible_truncation, reason = "it is a mean of u64s")]
    pub fn mean_lent(&self) -> u64 {
        (self.lent / self.samples.max(1) as f64).round() as u64
    }

    /// The samples that came after the warm-up, and had a whole horizon after them.
    pub fn scored(&self) -> u64 {
        self.scored
    }

    /// The scored samples at which something was lent, and use then passed the prediction.
    pub fn violations(&self) -> u64 {
        self.violations
    }

    pub fn violation_rate(&self) -> Option<f64> {
        (self.scored > 0).then(|| self.violations as f64 / self.scored as f64)
    }

    /// What was lent without a violation, as a share of what foresight could have lent.
    pub fn harvest(&self) -> Option<f64> {
        (self.slack > 0.0).then(|| self.safely_lent / self.slack)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    /// Since the first sample.
    pub time: Duration,
    pub allocated: u64,
    /// The allocation less the predicted peak.
    pub offered: Each<u64>,
}

/// For one resource and one horizon. It keeps one horizon's samples.
#[derive(Debug)]
pub(super) struct Judge {
    length: Duration,
    waiting: VecDeque<Step>,
    /// Times rise and uses fall: a use below a later one is no waiting step's peak.
    peaks: VecDeque<(Duration, u64)>,
    pub scores: Each<Score>,
}

impl Judge {
    pub fn new(horizon: Horizon) -> Self {
        Self {
            length: horizon.length(),
            waiting: VecDeque::new(),
            peaks: VecDeque::new(),
            scores: Each::default(),
        }
    }

    /// A pool is less than what a step offers by any margin that the estimator keeps.
    pub fn count(&mut self, pools: Each<u64>) {
        for (score, pool) in self.scores.iter_mut().zip(pools) {
            score.samples += 1;
            score.lent += pool as f64;
        }
    }

    /// `missed` is told the time of each violation by the default estimator.
    pub fn take(&mut self, step: Step, used: Option<u64>, mut missed: impl FnMut(Duration)) {
        self.judge_while(|end| end < step.time, &mut missed);
        if let Some(used) = used.filter(|_| !self.waiting.is_empty()) {
            while self.peaks.pop_back_if(|(_, peak)| *peak <= used).is_some() {}
            self.peaks.push_back((step.time, used));
        }
        self.judge_while(|end| end == step.time, &mut missed);

        let warm_up = 2 * self.length;
        if step.time >= warm_up {
            self.waiting.push_back(step);
        }
    }

    fn judge_while(
        &mut self,
        is_due: impl Fn(Duration) -> bool,
        missed: &mut impl FnMut(Duration),
    ) {
        while let Some(step) = (self.waiting).pop_front_if(|step| is_due(step.time + self.length)) {
            while (self.peaks.pop_front_if(|(time, _)| *time <= step.time)).is_some() {}
            let Some(&(_, peak)) = self.peaks.front() else {
                continue;
            };
            let slack = step.allocated.saturating_sub(peak);
            for (score, offered) in self.scores.iter_mut().zip(step.offered) {
                score.scored += 1;
                score.slack += slack as f64;
                if offered > slack {
                    score.violations += 1;
                } else {
                    score.safely_lent += offered as f64;
                }
            }
            if step.offered[0] > slack {
                missed(step.time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 10, the estimators lend 6, 2 and nothing. Gives the first one's misses too.
    fn judged(uses: &[(u64, Option<u64>)]) -> (Each<Score>, Vec<u64>) {
        let (mut judge, mut misses) = (Judge::new(Horizon::Minute), Vec::new());
        for &(seconds, used) in uses {
            let step = Step {
                time: Duration::from_secs(seconds),
                allocated: 10,
                offered: [6, 2, 0],
            };
            judge.take(step, used, |time| misses.push(time.as_secs()));
        }
        (judge.scores, misses)
    }

    #[test]
    fn a_spike_counts_against_the_horizon_before_it_but_not_its_own_sample() {
        let used = |time| Some(if time == 240 || time == 60 { 7 } else { 4 });
        let uses: Vec<_> = (0..=330).step_by(30).map(|it| (it, used(it))).collect();
        let ([bold, careful, _], misses) = judged(&uses);
        assert_eq!(misses, [180, 210]);
        assert_eq!((bold.scored(), bold.violations()), (6, 2));
        assert_eq!(bold.harvest(), Some(24.0 / 30.0));
        assert_eq!(careful.violations(), 0);
        assert_eq!(careful.harvest(), Some(12.0 / 30.0));
    }

    #[test]
    fn lending_nothing_is_never_a_violation() {
        let ([_, careful, idle], _) = judged(&[(120, Some(1)), (180, Some(12))]);
        assert_eq!((careful.violations(), idle.violations()), (1, 0));
    }

    #[test]
    fn a_horizon_with_no_known_use_is_not_scored() {
        let ([score, ..], _) = judged(&[(120, Some(1)), (150, None), (500, Some(9))]);
        assert_eq!((score.scored(), score.violation_rate()), (0, None));
    }
}
