//! Feedback on the operations that a framework gave an id.
//!
//! An operation is pending until its outcome is reported. That is stored, and sent until the
//! framework acknowledges it. Only then may the id be used again.

use std::time::Duration;

use gleaner_protocol::ids::{AgentId, FrameworkId};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::text::OsText;
use serde::{Deserialize, Serialize};

use super::{Cluster, Presence, Timer};
use crate::allocator::Holder;
use crate::clock::Now;
use crate::scheduler::{Event, Feedback, OperationRef, OperationState, OperationUpdate};

const FIRST_RESEND: Duration = Duration::from_secs(10);
const LAST_RESEND: Duration = Duration::from_secs(600);

/// For each framework, so that one which never acknowledges cannot fill the master.
const MOST_OPEN: usize = 10_000;
const LONGEST_ID: usize = 255;

/// How an operation ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Holds the resources as they are now.
    Finished(Resources),
    /// It was accepted, and could not be carried out.
    Failed(String),
    /// It was invalid or not allowed, and changed nothing. This is sent once, and not stored.
    Error(String),
    /// Its agent was marked as gone first.
    Gone,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenOperation {
    pub framework: FrameworkId,
    pub agent: AgentId,
    pub as_sent: OsText,
    pub uuid: uuid::Uuid,
    id: String,
    role: String,
    outcome: Option<Outcome>,
    #[serde(skip)]
    sends: u32,
}

impl OpenOperation {
    /// Its latest state, with nothing to acknowledge.
    pub fn update(&self) -> OperationUpdate {
        let (state, message) = match &self.outcome {
            None => (OperationState::Pending, ""),
            Some(Outcome::Finished(_)) => (OperationState::Finished, ""),
            Some(Outcome::Failed(why)) => (OperationState::Failed, why.as_str()),
            Some(Outcome::Error(why)) => (OperationState::Error, why.as_str()),
            Some(Outcome::Gone) => (OperationState::Gone, "its agent was marked as gone"),
        };
        OperationUpdate {
            agent: Some(self.agent.to_string()),
            converted: match &self.outcome {
                Some(Outcome::Finished(resources)) => Some((self.role.clone(), resources.clone())),
                _ => None,
            },
            ..OperationUpdate::new(self.id.clone(), state, message)
        }
    }
}

/// A framework's id holds no slash, so its operations sort together.
fn key(framework: &FrameworkId, id: &str) -> String {
    format!("{framework}/{id}")
}

impl Cluster {
    /// Those that are pending, or whose outcome has not been acknowledged.
    pub fn operations(&self) -> impl Iterator<Item = &OpenOperation> {
        self.operations.iter().map(|(_, operation)| operation)
    }

    fn operations_of(&self, framework: &FrameworkId) -> Vec<String> {
        let prefix = key(framework, "");
        self.operations.keys_under(&prefix).cloned().collect()
    }

    /// Makes an operation pending. If its id cannot be used, the framework is told so, and the
    /// operation must be skipped.
    #[must_use]
    pub(super) fn open_operation(
        &mut self,
        holder: &Holder,
        agent: &AgentId,
        feedback: Feedback,
    ) -> bool {
        let (framework, Feedback { id, as_sent }) = (&holder.framework, feedback);
        let (key, prefix) = (key(framework, &id), key(framework, ""));
        let refusal = if id.is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control) {
            format!("id must have 1 to {LONGEST_ID} bytes, and no control character")
        } else if self.operations.get(&key).is_some() {
            "id is in use until that operation's outcome is acknowledged; choose another".into()
        } else if self.operations.keys_under(&prefix).count() >= MOST_OPEN {
            format!(
                "the framework has {MOST_OPEN} open operations, which is the limit; acknowledge their outcomes"
            )
        } else {
            let operation = OpenOperation {
                framework: framework.clone(),
                agent: agent.clone(),
                as_sent,
                uuid: uuid::Builder::from_random_bytes(self.ids.draw().to_be_bytes()).into_uuid(),
                id,
                role: holder.role.clone(),
                outcome: None,
                sends: 0,
            };
            self.operations.insert(key, operation);
            return true;
        };
        self.refuse_operation(framework, id, refusal);
        false
    }

    /// For an operation that was never opened.
    pub(super) fn refuse_operation(&mut self, framework: &FrameworkId, id: String, why: String) {
        let update = OperationUpdate::new(id, OperationState::Error, why);
        self.tell_framework(framework, Event::Operation(update));
    }

    /// Ends a pending operation. For any other, this does nothing.
    pub(super) fn report_operation(
        &mut self,
        now: Now,
        framework: &FrameworkId,
        id: &str,
        outcome: Outcome,
    ) {
        let key = key(framework, id);
        let open = self.operations.get(&key);
        if open.is_none_or(|operation| operation.outcome.is_some()) {
            return;
        }
        if let Outcome::Error(why) = outcome {
            self.operations.remove(&key);
            self.refuse_operation(framework, id.to_owned(), why);
        } else if let Some(operation) = self.operations.edit(&key) {
            operation.outcome = Some(outcome);
            self.send_outcome(now, key);
        }
    }

    pub(super) fn send_outcome(&mut self, now: Now, key: String) {
        let Some(operation) = self.operations.edit_unstored(&key) else {
            return;
        };
        let framework = operation.framework.clone();
        let listening = self.frameworks.get(&framework).and_then(|it| it.stream());
        if operation.outcome.is_none() || listening.is_none() {
            return;
        }
        let update = OperationUpdate {
            uuid: Some(operation.uuid.as_u128()),
            ..operation.update()
        };
        let wait = FIRST_RESEND
            .saturating_mul(2u32.saturating_pow(operation.sends))
            .min(LAST_RESEND);
        operation.sends = operation.sends.saturating_add(1);
        self.timers
            .set(Timer::ResendOutcome(key), (now + wait).instant);
        self.tell_framework(&framework, Event::Operation(update));
    }

    /// For a framework that has subscribed again.
    pub(super) fn resend_outcomes(&mut self, now: Now, framework: &FrameworkId) {
        for key in self.operations_of(framework) {
            self.send_outcome(now, key);
        }
    }

    pub(super) fn acknowledge_operation(&mut self, framework: &FrameworkId, id: &str, uuid: u128) {
        let key = key(framework, id);
        let open = self.operations.get(&key);
        if open.is_some_and(|it| it.outcome.is_some() && it.uuid.as_u128() == uuid) {
            self.close_operation(key);
        }
    }

    /// For a framework that was removed.
    pub(super) fn close_operations(&mut self, framework: &FrameworkId) {
        for key in self.operations_of(framework) {
            self.close_operation(key);
        }
    }

    fn close_operation(&mut self, key: String) {
        self.operations.remove(&key);
        self.timers.cancel(&Timer::ResendOutcome(key));
    }

    /// Tells of what is pending on an agent that is now unreachable or gone.
    pub(super) fn strand_operations(&mut self, now: Now, agent: &AgentId) {
        let gone = self.agents.get(agent).is_some_and(|agent| agent.gone);
        let stranded: Vec<_> = self
            .operations()
            .filter(|operation| operation.agent == *agent && operation.outcome.is_none())
            .map(|operation| (operation.framework.clone(), self.latest(operation)))
            .collect();
        for (framework, update) in stranded {
            if gone {
                self.report_operation(now, &framework, &update.id, Outcome::Gone);
            } else {
                self.tell_framework(&framework, Event::Operation(update));
            }
        }
    }

    fn latest(&self, operation: &OpenOperation) -> OperationUpdate {
        let mut update = operation.update();
        let agent = self.agents.get(&operation.agent);
        if operation.outcome.is_none()
            && agent.is_some_and(|agent| agent.presence == Presence::Unreachable)
        {
            update.state = OperationState::Unreachable;
        }
        update
    }

    pub(super) fn reconcile_operations(
        &mut self,
        framework: &FrameworkId,
        asked: Vec<OperationRef>,
    ) {
        let latest = |key: String| Some(self.latest(self.operations.get(&key)?));
        let updates: Vec<_> = if asked.is_empty() {
            let all = self.operations_of(framework);
            all.into_iter().filter_map(latest).collect()
        } else {
            let answer = |asked: OperationRef| {
                latest(key(framework, &asked.id)).unwrap_or_else(|| self.unknown_operation(asked))
            };
            asked.into_iter().map(answer).collect()
        };
        for update in updates {
            self.tell_framework(framework, Event::Operation(update));
        }
    }

    fn unknown_operation(&self, asked: OperationRef) -> OperationUpdate {
        let agent = asked.agent.as_deref().and_then(|id| self.agents.find(id));
        let (state, message) = match agent.map(|(_, agent)| (agent.gone, agent.presence)) {
            Some((true, _)) => (OperationState::Gone, "that agent was marked as gone"),
            Some((_, Presence::Unreachable)) => {
                (OperationState::Unreachable, "that agent is unreachable")
            }
            _ => (
                OperationState::Unknown,
                "the master does not know the operation",
            ),
        };
        OperationUpdate {
            agent: asked.agent,
            ..OperationUpdate::new(asked.id, state, message)
        }
    }
}
