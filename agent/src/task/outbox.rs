//! Stored updates that the master has not acknowledged. Pure.

use std::collections::{BTreeMap, VecDeque};

use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::link::Update;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    waiting: BTreeMap<ContainerId, Waiting>,
    /// Containers that may have something unsent.
    queue: VecDeque<ContainerId>,
}

#[derive(Debug, Default)]
struct Waiting {
    updates: Vec<Update>,
    sent_up_to: u64,
    /// It was already sent and waiting at the last round.
    overdue: bool,
}

impl Outbox {
    pub fn push(&mut self, update: Update) {
        self.queue.push_back(update.container_id.clone());
        self.waiting
            .entry(update.container_id.clone())
            .or_default()
            .updates
            .push(update);
    }

    pub fn holds(&self, id: &ContainerId) -> bool {
        self.waiting.contains_key(id)
    }

    /// Each container's updates come in order.
    pub fn next_unsent(&mut self) -> Option<Update> {
        loop {
            if let Some(waiting) = self.waiting.get_mut(self.queue.front()?)
                && let Some(update) = waiting
                    .updates
                    .iter()
                    .find(|it| it.sequence > waiting.sent_up_to)
            {
                (waiting.sent_up_to, waiting.overdue) = (update.sequence, false);
                return Some(update.clone());
            }
            self.queue.pop_front();
        }
    }

    pub fn acknowledge(&mut self, id: &ContainerId, sequence: u64) {
        let Some(waiting) = self.waiting.get_mut(id) else {
            return;
        };
        waiting.updates.retain(|update| update.sequence > sequence);
        if waiting.updates.is_empty() {
            self.waiting.remove(id);
        }
    }

    pub fn resend_all(&mut self) {
        self.queue = self.waiting.keys().cloned().collect();
        self.waiting
            .values_mut()
            .for_each(|waiting| waiting.sent_up_to = 0);
    }

    /// Sends again what has waited since before the previous call.
    pub fn resend_overdue(&mut self) {
        for (id, waiting) in &mut self.waiting {
            if std::mem::replace(&mut waiting.overdue, true) && waiting.sent_up_to > 0 {
                waiting.sent_up_to = 0;
                self.queue.push_back(id.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::task::{Status, TaskState};
    use gleaner_protocol::time::Timestamp;

    use super::*;

    fn drain(outbox: &mut Outbox) -> Vec<u64> {
        std::iter::from_fn(|| outbox.next_unsent())
            .map(|update| update.sequence)
            .collect()
    }

    #[test]
    fn updates_are_resent_in_order_until_acknowledged() {
        let (outbox, id) = (&mut Outbox::default(), ContainerId::from_number(1));
        for sequence in 1..=3 {
            let status = Status::new(TaskState::Running, Timestamp::from_nanos(0));
            outbox.push(Update {
                container_id: id.clone(),
                sequence,
                status,
                applied: None,
            });
        }
        assert_eq!(drain(outbox), [1, 2, 3]);
        outbox.resend_all();
        assert_eq!(drain(outbox), [1, 2, 3]);

        outbox.acknowledge(&id, 1);
        outbox.resend_overdue();
        assert!(drain(outbox).is_empty(), "they were sent only just now");
        outbox.resend_overdue();
        assert_eq!(drain(outbox), [2, 3]);

        outbox.acknowledge(&id, 3);
        outbox.resend_all();
        assert!(drain(outbox).is_empty() && !outbox.holds(&id));
    }
}
