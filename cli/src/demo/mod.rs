//! `gleaner demo`: a real master, agent and tasks, narrated from the agent's readings.

mod picture;
mod stage;
mod story;
mod workloads;

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gleaner_protocol::size::{MIB, PartialSize};
use tracing::level_filters::LevelFilter;

pub use workloads::Workload;

use crate::client::Session;
use crate::daemon::{Both, log_to};
use crate::signals::{Interruption, Signals};
use crate::terminal::{self, WriteError, say};
use crate::{describe, exit};

const CAPACITY: PartialSize = PartialSize {
    millicpus: Some(1000),
    mem_bytes: Some(512 * MIB),
};
/// Shorter than the defaults, to fit the story into a minute.
const WINDOW: Duration = Duration::from_secs(5);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
const LOG_LINES_SHOWN: usize = 15;

pub async fn run() -> Result<u8> {
    let mut signals = Signals::catch()?;
    let dir = tempfile::Builder::new().prefix("gleaner-demo-").tempdir();
    let dir =
        dir.context("cannot make a temporary directory; set TMPDIR to one that you can write")?;
    let log = dir.path().join("log");
    log_to(Mutex::new(File::create(&log)?), LevelFilter::INFO, false);

    let mut both = start(dir.path()).await?;
    let perform = async {
        both.registered().await?;
        let session = Session::connect(vec![both.address()], None).await?;
        tokio::select! {
            told = story::tell(&session, dir.path()) => told,
            failure = both.failed() => Err(failure),
        }
    };
    let outcome = tokio::select! {
        signal = signals.next() => Ok(Some(signal)),
        outcome = perform => outcome.map(|()| None).map_err(|error| with_log(error, &log)),
    };
    terminal::end_live_line();
    both.stop().await;
    let path = dir.path().to_owned();
    dir.close()
        .with_context(|| format!("cannot remove {}", path.display()))?;

    let interruption: Option<Interruption> = outcome?;
    match interruption {
        Some(_) => say("the demo was interrupted; its tasks, cgroups and files are gone"),
        None => story::take_leave()?,
    }
    Ok(interruption.map_or(exit::SUCCESS, Interruption::exit_code))
}

async fn start(dir: &Path) -> Result<Both> {
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut master = gleaner_master::Config::new(dir.join("master"));
    master.listen = any_port;
    master.socket = Some(dir.join("socket"));
    let mut agent = gleaner_agent::Config::new(dir.join("agent"), Vec::new());
    agent.listen = any_port;
    agent.capacity = Some(CAPACITY);
    agent.sample_interval = SAMPLE_INTERVAL;
    // The story is shorter than the adaptive estimator's shortest horizon.
    agent.estimator.kind = gleaner_agent::EstimatorKind::Fraction;
    agent.estimator.window = WINDOW;
    // The story has a revocation, which a wait in swap would prevent.
    agent.protection.max_swap_bytes = Some(0);
    Both::start(master, agent)
        .await
        .context("the demo cannot start")
}

/// The log is about to be removed, and may hold the cause.
fn with_log(error: anyhow::Error, log: &Path) -> anyhow::Error {
    if error.is::<WriteError>() {
        return error;
    }
    let log = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
    anyhow!(
        "THE DEMO FAILED: {}\nThe end of its log:\n{tail}",
        describe(&error)
    )
}
