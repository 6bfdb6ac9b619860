//! Follows one job through its attempts.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use gleaner_protocol::client::{Attempt, Job, Kind, State};

use super::notices::Notices;
use super::output::{self, Delivery, Pace, ReadError, Reader};
use super::session::{PATIENCE, RETRY_INTERVAL, Session};
use super::words::{attempts, has_ended};
use crate::exit;
use crate::terminal::say;

/// An agent that restarts sooner is not worth a word.
const QUIET_ABSENCE: Duration = Duration::from_secs(3);
const PAUSE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Prints the job's output, and returns its exit code.
pub async fn run_to_end(session: &Session, job: &Job, is_retry: bool) -> Result<u8> {
    // A job that is retried brings the attempts of its last run along.
    let earlier = attempts(job)
        .iter()
        .filter(|attempt| is_retry && attempt.ended_ms.is_some());
    let (job, delivery) = follow(session, job, earlier, Pace::Attached).await?;
    Ok(match conclude(&job) {
        exit::SUCCESS if delivery != Delivery::Whole => exit::OWN_FAILURE,
        code => code,
    })
}

/// Prints each attempt's output as it comes, except for those in `skip`, until the job ends.
pub async fn follow(
    session: &Session,
    job: &Job,
    skip: impl Iterator<Item = &Attempt>,
    pace: Pace,
) -> Result<(Job, Delivery)> {
    let mut printed: Vec<_> = skip.map(|attempt| attempt.container_id.clone()).collect();
    let mut notices = Notices::after(&printed);
    let (mut job, mut revision) = (job.clone(), 0);
    let (mut delivery, mut last_printed) = (Delivery::Whole, None);
    loop {
        printed.retain(|id| {
            attempts(&job)
                .iter()
                .any(|attempt| attempt.container_id == *id)
        });
        let next = attempts(&job)
            .iter()
            .find(|attempt| !printed.contains(&attempt.container_id));
        // What ended an attempt is said after that attempt's output.
        notices.tell(&job, |attempt| printed.contains(&attempt.container_id));
        match next {
            Some(attempt) => {
                if let Some(last) = last_printed
                    .replace(attempt.number)
                    .filter(|last| attempt.number > last + 1)
                {
                    say(format_args!(
                        "the output of attempts {} to {} of {} is no longer kept",
                        last + 1,
                        attempt.number - 1,
                        job.id
                    ));
                    delivery = delivery.max(Delivery::Trimmed);
                }
                delivery = delivery.max(tokio::select! {
                    streamed = stream(session, &job, attempt, pace) => streamed?,
                    never = tell_of_pauses(session, &job) => match never {},
                });
                printed.push(attempt.container_id.clone());
                revision = 0;
            }
            None if has_ended(job.state()) => return Ok((job, delivery)),
            None => {}
        }
        let watched = session.watch(exact_target(&job), revision, 0).await?;
        (job, revision) = (watched.job, watched.reply.revision);
    }
}

/// A job that is paused for memory would otherwise seem to hang.
async fn tell_of_pauses(session: &Session, job: &Job) -> Infallible {
    let mut was_paused = false;
    loop {
        tokio::time::sleep(PAUSE_CHECK_INTERVAL).await;
        // The reader of its output tells of a master that is away.
        let Ok(now) = session.resolve(exact_target(job)).await else {
            continue;
        };
        if !std::mem::replace(&mut was_paused, now.paused) && now.paused {
            say(format_args!(
                "{} is waiting for {}",
                now.id, now.resize_waits_for
            ));
        }
    }
}

/// Prints one attempt's output until it ends.
async fn stream(session: &Session, job: &Job, attempt: &Attempt, pace: Pace) -> Result<Delivery> {
    let id = &job.id;
    let mut reader = Reader::new(session, id.to_owned(), attempt, pace);
    let mut delivery = Delivery::Whole;
    let mut trouble: Option<(Instant, bool)> = None;
    loop {
        let error = match reader.next().await {
            Ok(Some(chunk)) => {
                trouble = None;
                delivery = delivery.max(output::print(id, vec![chunk]).await?);
                continue;
            }
            Ok(None) => return Ok(delivery),
            Err(ReadError::MasterLost(error)) => return Err(error),
            Err(error) => error,
        };
        let job = session.watch(exact_target(job), 0, 0).await?.job;
        let now = attempts(&job)
            .iter()
            .find(|now| now.container_id == attempt.container_id);
        let (since, announced) = trouble.get_or_insert((Instant::now(), false));
        let is_final = matches!(error, ReadError::Refused(_)) || since.elapsed() > PATIENCE;
        match now {
            // It never ran, so there is no output to miss.
            None => return Ok(delivery),
            Some(Attempt {
                started_ms: None,
                ended_ms: Some(_),
                ..
            }) => return Ok(delivery),
            Some(Attempt {
                ended_ms: Some(_), ..
            }) if is_final => {
                say(format_args!("cannot get the output of {id}: {error}"));
                return Ok(Delivery::Unavailable);
            }
            Some(_) => {}
        }
        if since.elapsed() > QUIET_ABSENCE && !std::mem::replace(announced, true) {
            say(format_args!("waiting for the output of {id}: {error}"));
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// Prints what the latest attempt has written so far.
pub async fn print_so_far(session: &Session, job: &Job) -> Result<()> {
    let Some(attempt) = attempts(job).last() else {
        match job.waiting_for.as_str() {
            "" => say(format_args!("{} has not run", job.id)),
            reason => say(format_args!(
                "{} has not run yet; it waits for {reason}",
                job.id
            )),
        }
        return Ok(());
    };
    let mut reader = Reader::new(session, job.id.clone(), attempt, Pace::SoFar);
    loop {
        match reader.next().await {
            Ok(Some(chunk)) => drop(output::print(&job.id, vec![chunk]).await?),
            Ok(None) => return Ok(()),
            Err(ReadError::Refused(_)) if attempt.started_ms.is_none() => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

pub async fn wait(session: &Session, job: &Job) -> Result<u8> {
    let ended = attempts(job)
        .iter()
        .filter(|attempt| attempt.ended_ms.is_some());
    let ended: Vec<_> = ended.map(|attempt| attempt.container_id.clone()).collect();
    let mut notices = Notices::after(&ended);
    let (mut job, mut revision) = (job.clone(), 0);
    while !has_ended(job.state()) {
        let watched = session.watch(exact_target(&job), revision, 0).await?;
        (job, revision) = (watched.job, watched.reply.revision);
        notices.tell(&job, |_| true);
    }
    Ok(conclude(&job))
}

/// Two frameworks may give their tasks the same id, but never the same container.
fn exact_target(job: &Job) -> &str {
    match (job.kind(), attempts(job).last()) {
        (Kind::Task, Some(attempt)) => &attempt.container_id,
        _ => &job.id,
    }
}

/// Says why the job ended, unless it simply exited, and returns its exit code.
fn conclude(job: &Job) -> u8 {
    if job.state() == State::Succeeded {
        return exit::SUCCESS;
    }
    let item = job.item.clone().unwrap_or_default();
    if !item.message.is_empty() {
        say(format_args!("{}: {}", job.id, item.message));
    }
    let code = item.exit_code.and_then(|code| u8::try_from(code).ok());
    code.filter(|code| *code != 0).unwrap_or(exit::OWN_FAILURE)
}
