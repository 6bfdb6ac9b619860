//! Ties a job's life to this process: what Ctrl-C, a lost terminal and a closed pipe do to it.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use gleaner_protocol::client::{Job, Kind};
use tokio::time::{sleep, timeout};

use super::batch::{self, Show};
use super::job;
use super::session::Session;
use super::words::has_ended;
use crate::signals::{Interruption, Signals};
use crate::terminal::{WriteError, say};

/// How long an interrupted command waits for a master that does not answer.
const LAST_WORD: Duration = Duration::from_secs(3);
/// A job that ends sooner after Ctrl-C does so without comment.
const QUIET_STOP: Duration = Duration::from_secs(1);

/// `start` yields the job and, if it has run before, the cursor from which its results are new.
pub async fn start_and_follow(
    session: &Session,
    mut signals: Signals,
    start: impl Future<Output = Result<(Job, Option<u64>)>>,
) -> Result<u8> {
    let mut start = pin!(start);
    let (early, (job, cursor)) = tokio::select! {
        started = &mut start => (None, started?),
        // The master may have the job by now, and only its reply says what to kill.
        signal = signals.next() => match timeout(LAST_WORD, start).await {
            Ok(started) => (Some(signal), started?),
            Err(_) => {
                say("the master did not answer; `gleaner ps` shows whether it has the job");
                return Ok(signal.exit_code());
            }
        },
    };

    let is_batch = job.kind() == Kind::Batch;
    let mut follow = pin!(async {
        if is_batch {
            batch::follow(session, &job, cursor.unwrap_or(0), Show::OutputAndOutcome).await
        } else {
            job::run_to_end(session, &job, cursor.is_some()).await
        }
    });
    let signal = match early {
        Some(signal) => signal,
        None => tokio::select! {
            biased;
            signal = signals.next() => signal,
            outcome = &mut follow => {
                let error = match outcome {
                    Ok(code) => return Ok(code),
                    Err(error) => error,
                };
                return abandon(session, &job, &mut signals, error).await;
            }
        },
    };
    if is_batch && signal == Interruption::Hangup {
        say(how_to_resume(&job));
    } else {
        let last_output = async {
            let _ = follow.await;
        };
        stop(session, &job.id, &mut signals, last_output).await;
    }
    Ok(signal.exit_code())
}

/// Following the job has failed. It is ended only if its output has nowhere to go.
async fn abandon(
    session: &Session,
    job: &Job,
    signals: &mut Signals,
    error: anyhow::Error,
) -> Result<u8> {
    let Some(failed_write) = error.downcast_ref::<WriteError>() else {
        return Err(anyhow::anyhow!(
            "{}\n{}",
            crate::describe(&error),
            how_to_resume(job)
        ));
    };
    if job.kind() == Kind::Batch {
        // In `gleaner run ... | tee`, a hangup can close the pipe just before it arrives here.
        let signal = timeout(Duration::from_millis(100), signals.next()).await;
        if matches!(failed_write, WriteError::TerminalLost) || signal == Ok(Interruption::Hangup) {
            say(how_to_resume(job));
            return Ok(Interruption::Hangup.exit_code());
        }
    }
    stop(session, &job.id, signals, async {}).await;
    Err(error)
}

fn how_to_resume(job: &Job) -> String {
    format!(
        "{0} was not stopped; follow it with `gleaner logs -f {0}`",
        job.id
    )
}

/// Kills the job and waits for its end, so that it is gone when the caller's shell goes on.
async fn stop(
    session: &Session,
    id: &str,
    signals: &mut Signals,
    last_output: impl Future<Output = ()>,
) {
    let politely = async {
        let mut ended = pin!(kill_and_wait(session, id, None));
        if let Ok(ended) = timeout(QUIET_STOP, &mut ended).await {
            return ended;
        }
        say(format_args!(
            "waiting for {id} to stop; Ctrl-C kills it at once"
        ));
        ended.await
    };
    let began = Instant::now();
    let impatience = async {
        loop {
            match signals.next().await {
                Interruption::CtrlC => break,
                // `timeout` sends one to its child, and at once another to the whole group.
                Interruption::Terminate if began.elapsed() > QUIET_STOP => break,
                _ => {}
            }
        }
    };
    let ended = tokio::select! {
        ended = alongside(politely, last_output) => ended.is_ok(),
        () = impatience => {
            let at_once = kill_and_wait(session, id, Some(Duration::ZERO));
            matches!(timeout(LAST_WORD, at_once).await, Ok(Ok(())))
        }
    };
    if !ended {
        say(format_args!(
            "{id} may still be running; see `gleaner ps {id}`"
        ));
    }
}

/// Runs both. `extra` gets a short while more, since its reader may have stalled for good.
async fn alongside<T>(main: impl Future<Output = T>, extra: impl Future<Output = ()>) -> T {
    let (mut main, mut extra) = (pin!(main), pin!(extra));
    tokio::select! {
        () = &mut extra => main.await,
        result = &mut main => {
            tokio::select! {
                () = extra => {}
                () = sleep(LAST_WORD) => {}
            }
            result
        }
    }
}

async fn kill_and_wait(session: &Session, id: &str, grace: Option<Duration>) -> Result<()> {
    let mut job = session.kill(id, grace).await?;
    let (mut revision, mut cursor) = (0, 0);
    while !has_ended(job.state()) {
        let watched = session.watch(id, revision, cursor).await?;
        (job, revision, cursor) = (watched.job, watched.reply.revision, watched.reply.cursor);
    }
    Ok(())
}
