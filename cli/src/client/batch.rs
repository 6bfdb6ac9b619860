//! Follows a batch: each ended item's output, once and whole, then what failed.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::Result;
use gleaner_protocol::client::{Item, Job, OutputChunk, State};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::notices::Notices;
use super::output::{self, Delivery, ReadError, Reader};
use super::progress::Progress;
use super::session::{PATIENCE, RETRY_INTERVAL, Session};
use super::words::{ending, has_ended, plural, span, tally, total_count};
use crate::exit;
use crate::terminal::{self, say};

/// Items whose output is fetched while an earlier one's is printed.
const ITEMS_AHEAD: usize = 16;
/// How much of each is held meanwhile. The rest is fetched when its turn comes.
const BYTES_AHEAD: usize = 256 * 1024;
const FAILURES_LISTED: usize = 50;
/// A lost host takes the output of all its items with it.
const LOSSES_LISTED: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Show {
    OutputAndOutcome,
    Outcome,
    Output,
    /// Only of the items that have ended by now.
    OutputSoFar,
}

/// Returns the exit code.
pub async fn follow(session: &Session, job: &Job, cursor: u64, show: Show) -> Result<u8> {
    let (queue, queued) = mpsc::channel(ITEMS_AHEAD);
    let mut failures = BTreeMap::new();
    let watch = watch(session, &job.id, cursor, show, queue, &mut failures);
    let (job, delivery) = tokio::try_join!(watch, print_in_turn(queued, show))?;
    terminal::end_live_line();

    let shows_outcome = matches!(show, Show::OutputAndOutcome | Show::Outcome);
    if shows_outcome {
        summarize(&job, &failures);
    }
    Ok(match delivery {
        _ if shows_outcome && job.state() != State::Succeeded => exit::FAILURE,
        Delivery::Whole => exit::SUCCESS,
        _ if shows_outcome => exit::OWN_FAILURE,
        _ => exit::FAILURE,
    })
}

/// Queues the output of each item that ends, and keeps the first few failures by item number.
async fn watch(
    session: &Session,
    id: &str,
    mut cursor: u64,
    show: Show,
    queue: mpsc::Sender<JoinHandle<Fetched>>,
    failures: &mut BTreeMap<u32, Item>,
) -> Result<Job> {
    let (mut notices, mut progress) = (Notices::default(), Progress::default());
    let mut revision = 0;
    loop {
        let watched = session.watch(id, revision, cursor).await?;
        let (job, reply) = (watched.job, watched.reply);
        if show != Show::OutputSoFar {
            notices.tell(&job, |_| true);
            progress.show(&job);
        }
        for item in reply.ended {
            let last = item
                .attempts
                .last()
                .filter(|attempt| attempt.started_ms.is_some());
            if let Some(attempt) = last.filter(|_| show != Show::Outcome) {
                let target = format!("{id}.{}", item.number);
                let reader = Reader::new(session, target.clone(), attempt, output::Pace::SoFar);
                let fetch = Fetched::ahead(target, attempt.host.clone(), reader);
                // The printer hangs up only with an error of its own, which ends this too.
                let _ = queue.send(tokio::spawn(fetch)).await;
            }
            failures.remove(&item.number);
            if item.state() == State::Failed {
                failures.insert(item.number, item);
                if failures.len() > FAILURES_LISTED {
                    failures.pop_last();
                }
            }
        }
        if !reply.more && (has_ended(job.state()) || show == Show::OutputSoFar) {
            return Ok(job);
        }
        cursor = reply.cursor;
        revision = if reply.more { 0 } else { reply.revision };
    }
}

struct Fetched {
    target: String,
    host: String,
    chunks: Vec<OutputChunk>,
    /// Unset if `chunks` is all there is.
    rest: Option<Reader>,
}

impl Fetched {
    async fn ahead(target: String, host: String, mut reader: Reader) -> Self {
        let (mut chunks, mut held) = (Vec::new(), 0);
        while held < BYTES_AHEAD {
            match reader.next().await {
                Ok(Some(chunk)) => {
                    held += size_of::<OutputChunk>() + chunk.stdout.len() + chunk.stderr.len();
                    chunks.push(chunk);
                }
                Ok(None) => {
                    return Self {
                        target,
                        host,
                        chunks,
                        rest: None,
                    };
                }
                // The printer tries again, and deals with it.
                Err(_) => break,
            }
        }
        reader.pause();
        Self {
            target,
            host,
            chunks,
            rest: Some(reader),
        }
    }
}

async fn print_in_turn(
    mut queued: mpsc::Receiver<JoinHandle<Fetched>>,
    show: Show,
) -> Result<Delivery> {
    let mut delivery = Delivery::Whole;
    // By host, so that a lost one is waited for once and not for each of its items.
    let mut away_since = HashMap::new();
    let mut lost = 0;
    while let Some(fetch) = queued.recv().await {
        let Fetched {
            target,
            host,
            chunks,
            rest,
        } = fetch.await?;
        delivery = delivery.max(output::print(&target, chunks).await?);
        let Some(mut reader) = rest else {
            away_since.remove(&host);
            continue;
        };
        loop {
            match reader.next().await {
                Ok(Some(chunk)) => {
                    away_since.remove(&host);
                    delivery = delivery.max(output::print(&target, vec![chunk]).await?);
                }
                Ok(None) => break,
                Err(ReadError::MasterLost(error)) => return Err(error),
                Err(error) => {
                    let since = away_since.entry(host.clone()).or_insert_with(Instant::now);
                    let may_return = matches!(error, ReadError::HostAway(_));
                    if !may_return || show == Show::OutputSoFar || since.elapsed() > PATIENCE {
                        lost += 1;
                        if lost <= LOSSES_LISTED {
                            say(format_args!("cannot get the output of {target}: {error}"));
                        }
                        delivery = Delivery::Unavailable;
                        break;
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }
    if lost > LOSSES_LISTED {
        say(format_args!(
            "in all, the output of {lost} items is missing"
        ));
    }
    Ok(delivery)
}

fn summarize(job: &Job, failures: &BTreeMap<u32, Item>) {
    let (id, counts) = (&job.id, job.counts.unwrap_or_default());
    let items = plural(total_count(counts), "item");
    if job.state() == State::Succeeded {
        if terminal::is_interactive() {
            say(format_args!(
                "{id}: {items} done in {}",
                span(job.submitted_ms, job.ended_ms)
            ));
        }
        return;
    }
    let mut lines = vec![format!("batch {id} of {items}: {}", tally(counts))];
    lines.extend(failures.values().map(|item| {
        // A newline in an item must not look like a second failure.
        let input = String::from_utf8_lossy(&item.input);
        let input = gleaner_protocol::text::printable(&input);
        format!("  {id}.{}  {input}: {}", item.number, ending(item))
    }));
    let unlisted = u64::from(counts.failed).saturating_sub(failures.len() as u64);
    if unlisted > 0 {
        lines.push(format!(
            "  and {unlisted} more; `gleaner ps {id}` lists them"
        ));
    }
    lines.push(format!("To run those again: gleaner retry --failed {id}"));
    say(lines.join("\n"));
}
