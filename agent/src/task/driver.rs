//! The async task that feeds one container's lifecycle and carries out its effects. Each
//! container has its own, so one slow disk write or kill holds up no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_isolator::{self as isolator, State};
use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::task::Reason;
use gleaner_protocol::text::printable;
use gleaner_protocol::time::Timestamp;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::launch::launch;
use super::lifecycle::{Effect, Event, Lifecycle};
use super::outcome::Refusal;
use super::registry::Enrolled;
use crate::changes::Changes;
use crate::disk::{DiskError, collector};
use crate::node::{Node, blocking};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A state that cannot be read this many times in a row is given up as lost.
const READ_ATTEMPTS: u32 = 20;

pub(crate) async fn drive(node: Arc<Node>, enrolled: Enrolled) {
    let Enrolled {
        record,
        inbox,
        recovered,
        handle,
    } = enrolled;
    let clock = Clock {
        wall: Timestamp::now(),
        since: Instant::now(),
    };
    let driver = Driver {
        id: record.desired.id.clone(),
        sent_up_to: record.last_sequence,
        lifecycle: Lifecycle::new(clock.now(), record, &node.host_key),
        node,
        inbox,
        clock,
        handle,
        changes: Changes::default(),
        on_disk: recovered,
        store_failed: false,
        failed_reads: 0,
    };
    driver.run().await;
}

/// Wall time that does not step, so that setting the clock fires no deadline.
struct Clock {
    wall: Timestamp,
    since: Instant,
}

impl Clock {
    fn now(&self) -> Timestamp {
        self.wall + self.since.elapsed()
    }
}

struct Driver {
    node: Arc<Node>,
    id: ContainerId,
    lifecycle: Lifecycle,
    inbox: mpsc::UnboundedReceiver<Event>,
    clock: Clock,
    handle: Option<Arc<isolator::Container>>,
    changes: Changes,
    sent_up_to: u64,
    on_disk: bool,
    store_failed: bool,
    failed_reads: u32,
}

impl Driver {
    async fn run(mut self) {
        let mut event = self.first_observation().await;
        loop {
            // The inbox comes first: it holds the cause of a death that has just been observed.
            let mut effects = Vec::new();
            while let Ok(earlier) = self.inbox.try_recv() {
                effects.extend(self.lifecycle.handle(self.clock.now(), earlier));
            }
            effects.extend(self.lifecycle.handle(self.clock.now(), event));
            if effects.contains(&Effect::Forget) {
                return self.forget().await;
            }
            event = match self.carry_out(&effects).await {
                Some(answer) => answer,
                None => self.next_event().await,
            };
        }
    }

    async fn first_observation(&mut self) -> Event {
        let Some(handle) = self.handle.clone() else {
            return Event::Observed(State::NeverStarted);
        };
        self.changes = Changes::on(handle.events().ok());
        let event = self.observe().await;
        if !matches!(event, Event::Observed(State::NeverStarted)) {
            self.node.registry.launched(&self.id, &handle);
        }
        event
    }

    async fn carry_out(&mut self, effects: &[Effect]) -> Option<Event> {
        let wanted = |effect| effects.contains(&effect);
        if wanted(Effect::Destroy) {
            // The end is on disk already, as the supervisor's record. So one store, after the
            // destruction, serves a short task's start and its end.
            return Some(self.destroy().await);
        }
        if wanted(Effect::Kill) {
            self.kill().await;
        }
        let stored = if wanted(Effect::Store) || self.store_failed {
            self.store().await
        } else {
            Ok(())
        };
        if wanted(Effect::Launch) {
            return Some(match stored {
                Ok(()) => self.launch().await,
                Err(error) => Event::Refused(Refusal::no_room(error.to_string())),
            });
        }
        if let (true, Some(handle)) = (wanted(Effect::Terminate), self.handle.clone())
            && let Err(error) = blocking(move || handle.terminate()).await
        {
            tracing::warn!("{error}");
        }
        None
    }

    async fn next_event(&mut self) -> Event {
        let deadline = self
            .lifecycle
            .next_deadline()
            .map(|time| time.since(self.clock.now()));
        let must_retry = self.store_failed || self.failed_reads > 0;
        let is_watched = self.lifecycle.is_live() && self.failed_reads == 0;
        tokio::select! {
            biased;
            Some(event) = self.inbox.recv() => return event,
            () = self.changes.next(), if is_watched => {}
            () = sleep(RETRY_PAUSE), if must_retry => {}
            () = sleep(deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
        self.observe().await
    }

    async fn observe(&mut self) -> Event {
        let Some(handle) = self.handle.clone() else {
            return Event::TimePassed;
        };
        match blocking(move || handle.state()).await {
            Ok(state) => {
                self.failed_reads = 0;
                Event::Observed(state)
            }
            Err(error) if self.failed_reads >= READ_ATTEMPTS => {
                tracing::error!("giving up container {}: {error}", self.id);
                Event::Observed(State::Lost)
            }
            Err(_) => {
                self.failed_reads += 1;
                Event::TimePassed
            }
        }
    }

    async fn launch(&mut self) -> Event {
        let record = self.lifecycle.record().clone();
        match self.node.blocking(move |node| launch(node, &record)).await {
            Ok(handle) => {
                let handle = Arc::new(handle);
                self.node.registry.launched(&self.id, &handle);
                self.changes = Changes::on(handle.events().ok());
                self.handle = Some(handle);
                self.observe().await
            }
            Err(refusal) => Event::Refused(refusal),
        }
    }

    async fn store(&mut self) -> Result<(), DiskError> {
        let record = self.lifecycle.record().clone();
        let result = self
            .node
            .blocking(move |node| node.state.store(&record))
            .await;
        if let (Err(error), false) = (&result, self.store_failed) {
            tracing::error!("{error}");
            self.node.bells.collector.ring();
        }
        self.on_disk |= result.is_ok();
        // What was never stored was never launched, and the master may be told so regardless.
        self.store_failed = result.is_err() && self.on_disk;
        if !self.store_failed {
            self.send_new_updates();
        }
        result
    }

    fn send_new_updates(&mut self) {
        let record = self.lifecycle.record();
        for update in record
            .unacknowledged
            .iter()
            .filter(|it| it.sequence > self.sent_up_to)
        {
            let (name, status) = (printable(&record.desired.task.name), &update.status);
            let message = printable(&status.message);
            match status.reason {
                Some(Reason::Preempted) => {
                    tracing::info!("revoked {name} ({}): {message}", self.id)
                }
                _ => tracing::debug!("{name} ({}) is {:?} {message}", self.id, status.state),
            }
            self.node.registry.send(update.clone());
        }
        self.sent_up_to = record.last_sequence;
    }

    /// Returns only when no process is left.
    async fn kill(&self) {
        let mut pause = RETRY_PAUSE;
        while let Some(handle) = self.handle.clone() {
            let Err(error) = blocking(move || handle.kill()).await else {
                return;
            };
            tracing::warn!("{error}; trying again");
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(30));
        }
    }

    async fn destroy(&mut self) -> Event {
        (self.changes, self.failed_reads) = (Changes::default(), 0);
        if let Some(handle) = self.handle.clone()
            && let Err(error) = blocking(move || handle.destroy()).await
        {
            // A cgroup that stays is removed at the next start, but a process must not stay.
            tracing::warn!("{error}");
            self.kill().await;
        }
        self.handle = None;
        let peak_mem_bytes = self.node.registry.release(&self.id);
        let id = self.id.clone();
        if let Err(error) = self
            .node
            .blocking(move |node| node.sandboxes.close(&id))
            .await
        {
            tracing::warn!("{error}");
        }
        Event::Destroyed { peak_mem_bytes }
    }

    async fn forget(self) {
        let id = self.id;
        let forget = move |node: &Node| {
            if let Err(error) = node.state.forget(&id) {
                tracing::warn!("{error}");
            }
            if node.registry.forget(&id) {
                collector::discard(node, &id);
            }
        };
        self.node.blocking(forget).await;
    }
}
