//! What the user hears about a job on its way: only what is unusual, and each thing once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gleaner_protocol::client::{Attempt, Job, Kind};

use super::words::{attempts, has_ended, plural};
use crate::terminal::say;

/// A shorter wait is no news.
const QUIET_WAIT: Duration = Duration::from_millis(900);
/// A batch on a busy host may lose items all the time.
const REVOCATION_NOTICE_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Notices {
    stalled_since: Option<Instant>,
    kind_of_wait: String,
    skipped_hosts: BTreeSet<String>,
    /// Container ids of the attempts whose end needs no more words.
    explained: Vec<String>,
    revocations: Option<u32>,
    revocations_told_at: Option<Instant>,
}

impl Notices {
    /// For a follower to whom the given attempts are history.
    pub fn after(container_ids: &[String]) -> Self {
        Self {
            explained: container_ids.to_vec(),
            ..Self::default()
        }
    }

    /// `is_printed` holds back the news of an attempt's end until its output has been shown.
    pub fn tell(&mut self, job: &Job, is_printed: impl Fn(&Attempt) -> bool) {
        self.observe(Instant::now(), job, is_printed)
            .into_iter()
            .for_each(say);
    }

    fn observe(
        &mut self,
        now: Instant,
        job: &Job,
        is_printed: impl Fn(&Attempt) -> bool,
    ) -> Vec<String> {
        let mut news = Vec::new();
        // When a job ends for want of a host, its last message gives the reasons.
        if !has_ended(job.state()) || job.counts.is_some_and(|counts| counts.succeeded > 0) {
            let hosts = job.skipped_hosts.iter();
            let fresh = hosts.filter(|host| self.skipped_hosts.insert((*host).clone()));
            news.extend(fresh.map(|host| format!("skipped {host}")));
        }
        match job.kind() {
            Kind::Batch => news.extend(self.batch_revocations(now, job)),
            _ => news.extend(self.repeated_attempts(job, is_printed)),
        }
        news.extend(self.waiting(now, job));
        news
    }

    fn repeated_attempts(
        &mut self,
        job: &Job,
        is_printed: impl Fn(&Attempt) -> bool,
    ) -> Vec<String> {
        let all = attempts(job);
        self.explained
            .retain(|id| all.iter().any(|attempt| attempt.container_id == *id));
        let superseded = all.len().saturating_sub(has_ended(job.state()).into());
        let mut news = Vec::new();
        for attempt in &all[..superseded] {
            let is_due = attempt.ended_ms.is_some() && is_printed(attempt);
            if is_due && !self.explained.contains(&attempt.container_id) {
                self.explained.push(attempt.container_id.clone());
                let Attempt {
                    number,
                    host,
                    message,
                    ..
                } = attempt;
                news.push(format!(
                    "attempt {number} on {host}: {message}; queued again"
                ));
            }
        }
        news
    }

    fn batch_revocations(&mut self, now: Instant, job: &Job) -> Option<String> {
        let told = self.revocations.get_or_insert(job.revocations);
        let fresh = job.revocations.saturating_sub(*told);
        let too_soon = self
            .revocations_told_at
            .is_some_and(|at| now < at + REVOCATION_NOTICE_GAP);
        if fresh == 0 || too_soon || job.counts.is_some_and(|counts| counts.waiting == 0) {
            return None;
        }
        *told = job.revocations;
        self.revocations_told_at = Some(now);
        Some(format!(
            "{} of {} revoked and queued again",
            plural(fresh, "item"),
            job.id
        ))
    }

    /// A batch's items wait for each other all the time; it is news only when none runs.
    fn waiting(&mut self, now: Instant, job: &Job) -> Option<String> {
        if job.waiting_for.is_empty() || job.counts.is_some_and(|counts| counts.running > 0) {
            self.stalled_since = None;
            self.kind_of_wait.clear();
            return None;
        }
        let kind = kind_of_wait(&job.waiting_for);
        let since = *self.stalled_since.get_or_insert(now);
        if now < since + QUIET_WAIT || kind == self.kind_of_wait {
            return None;
        }
        self.kind_of_wait = kind;
        Some(format!("{} is waiting for {}", job.id, job.waiting_for))
    }
}

/// The reason without its figures, which change with every reading.
fn kind_of_wait(reason: &str) -> String {
    let need = reason.split(';').next().unwrap_or(reason);
    let is_figure =
        |word: &&str| word.contains(|c: char| c.is_ascii_digit()) || word.ends_with("iB");
    need.split(' ').filter(|word| !is_figure(word)).collect()
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::client::{Item, State};

    use super::*;

    fn waiting_for(reason: &str) -> Job {
        Job {
            id: "j".into(),
            waiting_for: reason.into(),
            ..Job::default()
        }
    }

    #[test]
    fn a_wait_is_told_after_a_second_and_again_only_when_its_kind_changes() {
        let (mut notices, start) = (Notices::default(), Instant::now());
        let mut at = |seconds, reason| {
            notices.observe(
                start + Duration::from_secs(seconds),
                &waiting_for(reason),
                |_| true,
            )
        };
        assert!(at(0, "512 MiB of memory; the most free is 1 MiB").is_empty());
        assert_eq!(at(1, "512 MiB of memory; none is free").len(), 1);
        assert!(at(2, "1 GiB of memory; the most free is 2 MiB").is_empty());
        assert_eq!(at(3, "a host"), ["j is waiting for a host"]);
    }

    #[test]
    fn a_revocation_is_told_once_after_the_output_and_not_if_it_ended_the_job() {
        let revoked = Attempt {
            number: 1,
            host: "a".into(),
            ended_ms: Some(1),
            message: "revoked".into(),
            ..Attempt::default()
        };
        let item = Some(Item {
            attempts: vec![revoked],
            ..Item::default()
        });
        let mut job = Job {
            item,
            ..Job::default()
        };
        let (mut notices, now) = (Notices::default(), Instant::now());
        assert!(notices.observe(now, &job, |_| false).is_empty());
        assert_eq!(
            notices.observe(now, &job, |_| true),
            ["attempt 1 on a: revoked; queued again"]
        );
        assert!(notices.observe(now, &job, |_| true).is_empty());

        job.set_state(State::Failed);
        assert!(Notices::default().observe(now, &job, |_| true).is_empty());
    }
}
