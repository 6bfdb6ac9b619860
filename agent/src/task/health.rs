//! When a task's health is checked, and what the results add up to. Pure.

use gleaner_protocol::health::HealthCheck;
use gleaner_protocol::time::Timestamp;

use super::record::Record;

/// Not stored: after a restart the next check is due at once, and failures count from none.
#[derive(Debug, Default)]
pub(super) struct Health {
    checking: bool,
    last_ended: Option<Timestamp>,
    failures: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Checked {
    Passed,
    Failed(String),
    /// The check could not be made, or gleaner itself was holding the task back.
    Void,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Healthy,
    Unhealthy(String),
    Hopeless(String),
}

fn check_of(record: &Record) -> Option<(&HealthCheck, Timestamp)> {
    let check = record.desired.task.command.health_check.as_deref()?;
    let started_at = record.started_at.filter(|_| record.stopping.is_none())?;
    Some((check, started_at))
}

impl Health {
    pub fn next_check(&self, record: &Record) -> Option<Timestamp> {
        let (check, started_at) = check_of(record).filter(|_| !self.checking)?;
        let after = |ended| ended + check.interval;
        Some(self.last_ended.map_or(started_at + check.delay, after))
    }

    /// If so, a result is owed.
    pub fn is_due(&mut self, now: Timestamp, record: &Record) -> bool {
        let due = self.next_check(record).is_some_and(|time| time <= now);
        self.checking |= due;
        due
    }

    pub fn judge(&mut self, now: Timestamp, record: &Record, result: Checked) -> Option<Finding> {
        (self.checking, self.last_ended) = (false, Some(now));
        let (check, started_at) = check_of(record)?;
        match result {
            Checked::Void => None,
            Checked::Passed => {
                self.failures = 0;
                Some(Finding::Healthy)
            }
            Checked::Failed(_) if record.healthy.is_none() && now < started_at + check.grace => {
                None
            }
            Checked::Failed(why) => {
                self.failures = self.failures.saturating_add(1);
                Some(match self.failures {
                    count if count < check.most_failures => Finding::Unhealthy(why),
                    1 => Finding::Hopeless(format!("it failed its health check: {why}")),
                    count => Finding::Hopeless(format!(
                        "it failed {count} health checks in a row: {why}"
                    )),
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gleaner_protocol::health::Probe;

    use super::super::examples;
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    fn started_at_100() -> Record {
        let mut record = examples::record(examples::container());
        record.started_at = Some(at(100));
        record.desired.task.command.health_check = Some(Box::new(HealthCheck {
            probe: Probe::Tcp {
                port: 1,
                ipv6: false,
            },
            delay: Duration::from_secs(2),
            interval: Duration::from_secs(5),
            timeout: None,
            grace: Duration::from_secs(30),
            most_failures: 2,
        }));
        record
    }

    fn failed() -> Checked {
        Checked::Failed("no".into())
    }

    #[test]
    fn checks_follow_the_delay_and_then_the_interval_one_at_a_time() {
        let (mut health, record) = (Health::default(), started_at_100());
        assert!(!health.is_due(at(101), &record));
        assert!(health.is_due(at(102), &record));
        assert!(!health.is_due(at(200), &record));
        health.judge(at(200), &record, Checked::Void);
        assert_eq!(health.next_check(&record), Some(at(205)));
    }

    #[test]
    fn the_grace_period_ends_with_time_or_with_the_first_pass() {
        let (mut health, mut record) = (Health::default(), started_at_100());
        let unhealthy = Some(Finding::Unhealthy("no".into()));
        assert_eq!(health.judge(at(129), &record, failed()), None);
        assert_eq!(health.judge(at(130), &record, failed()), unhealthy);
        record.healthy = Some(true);
        assert_eq!(
            Health::default().judge(at(110), &record, failed()),
            unhealthy
        );
    }

    #[test]
    fn only_failures_in_a_row_end_a_task() {
        let (mut health, record) = (Health::default(), started_at_100());
        let results = [failed(), Checked::Passed, failed(), Checked::Void, failed()];
        let hopeless = results.map(|result| {
            matches!(
                health.judge(at(200), &record, result),
                Some(Finding::Hopeless(_))
            )
        });
        assert_eq!(hopeless, [false, false, false, false, true]);
    }
}
