//! The async task that feeds one family and carries out its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::time::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{StreamExt, StreamMap};

use super::backlog;
use super::family::{Family, Fit, Notice};
use super::member::{Backlogged, Report};
use super::{Desk, port, wire};
use crate::node::Node;
use crate::task::lifecycle::Event;
use crate::task::machine::{Machine, ThisMachine};
use crate::task::record::Record;
use crate::task::registry::Enrolled;
use crate::task::resize::{Setback, resize};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// An executor's first tasks follow it on the link at once, unless the link has just broken.
const FIRST_TASKS_PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Request {
    Join(Box<Enrolled>),
    /// Answered once what follows for its tasks is stored.
    Executor(Box<Record>, oneshot::Sender<()>),
    /// Asks for the executor together with its first tasks.
    Launch(Box<Record>, oneshot::Sender<Record>),
    Resize(Box<Record>, oneshot::Sender<Result<(), Setback>>),
    Subscribe {
        events: backlog::Sender<wire::Event>,
        tasks: BTreeSet<String>,
        reports: Vec<Report>,
        done: oneshot::Sender<()>,
    },
    Update(Box<Report>, oneshot::Sender<Result<(), Backlogged>>),
    Message(Box<wire::Event>, backlog::Share),
}

type Reply = Box<dyn FnOnce() + Send + Sync>;

pub(crate) struct Keeper {
    node: Arc<Node>,
    machine: ThisMachine,
    desk: Arc<Desk>,
    family: Family,
    requests: mpsc::UnboundedReceiver<Request>,
    inboxes: StreamMap<ContainerId, UnboundedReceiverStream<Event>>,
    /// For each task that has a record on disk, the last update that was sent.
    sent_up_to: BTreeMap<ContainerId, u64>,
    events: Option<backlog::Sender<wire::Event>>,
    launch: Option<(Timestamp, Box<Record>, oneshot::Sender<Record>)>,
}

/// The asker may have gone.
fn reply<T: Send + Sync + 'static>(to: oneshot::Sender<T>, answer: T) -> Option<Reply> {
    Some(Box::new(move || drop(to.send(answer))))
}

impl Keeper {
    pub(super) fn new(
        node: Arc<Node>,
        desk: Arc<Desk>,
        executor: Option<Record>,
        requests: mpsc::UnboundedReceiver<Request>,
    ) -> Self {
        let machine = ThisMachine::new(Arc::clone(&node));
        Self {
            family: Family::new(machine.now(), executor),
            node,
            machine,
            desk,
            requests,
            inboxes: StreamMap::new(),
            sent_up_to: BTreeMap::new(),
            events: None,
            launch: None,
        }
    }

    pub async fn run(mut self) {
        // A size that left out some of an earlier run's tasks would be too small.
        let mut first = Vec::new();
        while let Ok(request) = self.requests.try_recv() {
            first.extend(self.handle(request).await);
        }
        first.extend(self.settle().await);
        first.into_iter().for_each(|reply| reply());
        while !(self.family.is_over() && self.node.executors.retire(&self.desk.id, &self.requests))
        {
            let reply = self.next().await;
            let launched = self.settle().await;
            reply.into_iter().chain(launched).for_each(|reply| reply());
        }
    }

    async fn next(&mut self) -> Option<Reply> {
        let launch_by = self.launch.as_ref().map(|(time, ..)| *time);
        let deadline = self
            .family
            .next_deadline()
            .into_iter()
            .chain(launch_by)
            .min();
        let wait = deadline.map(|time| time.since(self.machine.now()));
        let events = self.events.clone();
        let closed = async {
            events.as_ref()?.closed().await;
            Some(())
        };
        tokio::select! {
            biased;
            Some((id, event)) = self.inboxes.next() => match event {
                Event::Desired(container) => self.family.desire(self.machine.now(), *container),
                Event::Acknowledged(sequence) => self.family.acknowledge(&id, sequence),
                // The rest befalls a task only through its executor.
                _ => {}
            },
            Some(request) = self.requests.recv() => return self.handle(request).await,
            Some(()) = closed => self.unsubscribe(),
            () = self.machine.sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
        None
    }

    async fn handle(&mut self, request: Request) -> Option<Reply> {
        let now = self.machine.now();
        match request {
            Request::Join(enrolled) => self.join(*enrolled),
            Request::Executor(record, done) => {
                self.family.note_executor(now, *record);
                return reply(done, ());
            }
            Request::Launch(record, to) => {
                let remember =
                    |node: &Node| port::remember(&node.config, node.executors.endpoint.port());
                self.node.blocking(remember).await;
                self.launch = Some((now + FIRST_TASKS_PATIENCE, record, to));
            }
            Request::Resize(record, to) => {
                let fit = self.family.own_fit(*record);
                return reply(to, self.fit(fit).await);
            }
            Request::Subscribe { .. } if self.family.has_ended() => {}
            Request::Subscribe {
                events,
                tasks,
                reports,
                done,
            } => {
                self.events = Some(events);
                self.family.subscribe(now, &tasks, reports);
                return reply(done, ());
            }
            Request::Update(report, to) => return reply(to, self.family.report(now, *report)),
            Request::Message(event, _share) => self.tell(*event),
        }
        None
    }

    fn join(&mut self, enrolled: Enrolled) {
        let Enrolled {
            record,
            inbox,
            recovered,
            ..
        } = enrolled;
        let id = record.desired.id.clone();
        if recovered {
            self.sent_up_to.insert(id.clone(), record.last_sequence);
        }
        self.inboxes.insert(id, inbox.into());
        self.family.join(self.machine.now(), record, recovered);
    }

    fn unsubscribe(&mut self) {
        self.events = None;
        self.family.unsubscribe(self.machine.now());
        self.desk.note_subscribed(false);
    }

    /// Returns the answer to a launch, if that is due.
    async fn settle(&mut self) -> Option<Reply> {
        let now = self.machine.now();
        self.family.advance(now);
        while let Some(fit) = self.family.next_fit(now) {
            let _ = self.fit(fit).await;
        }
        self.family.advance(now);
        let is_ready = self.family.is_ready_to_launch();
        let launch = self.launch.take_if(|(time, ..)| is_ready || *time <= now);
        let launched = launch.and_then(|(_, record, to)| reply(to, self.family.launch(&record)));

        let effects = self.family.take_effects();
        for record in effects.store {
            self.store(record).await;
        }
        for notice in effects.tell {
            if notice == Notice::Shutdown {
                self.desk.was_sent_shutdown.store(true, Ordering::SeqCst);
            }
            self.tell(wire::event(notice));
        }
        if let Some(cause) = effects.stop_executor {
            self.node.registry.stop(&self.desk.id, cause);
        }
        for id in effects.forget {
            self.inboxes.remove(&id);
            self.sent_up_to.remove(&id);
            self.machine.forget(id).await;
        }
        if self.family.has_ended() {
            self.events = None;
            self.desk.ended.send_replace(true);
        }
        self.desk.note_subscribed(self.family.is_subscribed());
        launched
    }

    async fn fit(&mut self, fit: Fit) -> Result<(), Setback> {
        let whole = fit.whole.clone();
        let apply = move |node: &Node| {
            let id = &whole.desired.id;
            // With no handle it has ended, and its tasks are about to hear so.
            let Some(handle) = node.registry.handle(id) else {
                return Ok(());
            };
            let tried = resize(node, &whole, &handle);
            node.registry
                .hold_while_running(id, whole.after_resize(&tried).holding());
            tried
        };
        let tried = self.node.blocking(apply).await;
        self.family.fitted(self.machine.now(), fit, tried)
    }

    /// Returns once the record is stored and its new updates are on their way.
    async fn store(&mut self, record: Record) {
        let id = &record.desired.id;
        let mut has_complained = false;
        while let Err(error) = self.machine.store(record.clone()).await {
            // What was never stored was never delivered, and the master may be told so regardless.
            if record.ended && !self.sent_up_to.contains_key(id) {
                break;
            }
            if !std::mem::replace(&mut has_complained, true) {
                tracing::error!("{error}");
            }
            self.machine.sleep(RETRY_PAUSE).await;
        }
        let sent = self.sent_up_to.insert(id.clone(), record.last_sequence);
        for update in record.unacknowledged {
            if update.sequence > sent.unwrap_or(0) {
                self.node.registry.send(update);
            }
        }
    }

    /// An executor that has stopped reading loses its subscription.
    fn tell(&mut self, event: wire::Event) {
        let bytes = wire::weight(&event);
        if self
            .events
            .as_ref()
            .is_some_and(|it| !it.send(event, bytes))
        {
            self.unsubscribe();
        }
    }
}
