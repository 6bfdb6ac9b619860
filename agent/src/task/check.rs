//! One health check of a running container. It blocks.

use gleaner_isolator::{self as isolator, Tier};
use gleaner_protocol::health::Probe;
use gleaner_protocol::task::Command;
use gleaner_protocol::time::Timestamp;

use super::health::Checked;
use super::launch::{account, describe};
use super::record::Record;
use crate::journal::{Entry, Step, Subject};
use crate::node::Node;

const FREEZING: [Step; 2] = [Step::Freeze, Step::PageOut];

pub(super) fn check(node: &Node, handle: &isolator::Container, record: &Record) -> Checked {
    let began = Timestamp::now();
    // A task of an executor is frozen with the executor's container.
    let was_under = |steps: &[Step]| {
        let counts = |entry: &Entry| held_back(entry, steps, handle.name(), handle.tier(), began);
        !node.journal.entries(counts).is_empty()
    };
    if was_under(&FREEZING) {
        return Checked::Void;
    }
    match run(node, handle, record) {
        Ok(Ok(())) => Checked::Passed,
        Ok(Err(_)) if was_under(&FREEZING) || was_under(&[Step::Throttle]) => Checked::Void,
        Ok(Err(why)) => Checked::Failed(why),
        Err(error) => {
            tracing::debug!("no health check of {}: {error}", record.desired.id);
            Checked::Void
        }
    }
}

fn run(
    node: &Node,
    handle: &isolator::Container,
    record: &Record,
) -> Result<isolator::Verdict, String> {
    let own = &record.desired.task.command;
    let check = own.health_check.as_deref().ok_or("it has none")?;
    let (probe, command) = match &check.probe {
        Probe::Command(command) => (isolator::Probe::Command, command.clone()),
        Probe::Http { url } => (
            isolator::Probe::Http { url: url.clone() },
            Command::default(),
        ),
        &Probe::Tcp { port, ipv6 } => (isolator::Probe::Tcp { port, ipv6 }, Command::default()),
    };
    let mut visitor = record.clone();
    visitor.desired.task.command = Command {
        environment: [own.environment.clone(), command.environment].concat(),
        ..command
    };
    let account = account(node, record).map_err(|refusal| refusal.message)?;
    let sandbox = node
        .sandboxes
        .find(&record.desired.id)
        .ok_or("its sandbox is gone")?;
    let like = describe(node, &visitor, account, &sandbox)?;
    let verdict = node.isolator.check(handle, &like, probe, check.timeout);
    verdict.map_err(|error| error.to_string())
}

fn held_back(entry: &Entry, steps: &[Step], name: &str, tier: Tier, since: Timestamp) -> bool {
    steps.contains(&entry.step)
        && entry.until.is_none_or(|until| until >= since)
        && match &entry.subject {
            Subject::Tier => tier == Tier::Revocable,
            Subject::Container(id) => id.as_str() == name,
        }
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::ids::ContainerId;

    use super::*;
    use crate::journal::Shortage;

    #[test]
    fn a_task_in_swap_is_frozen_and_its_neighbour_is_not() {
        let (id, since) = (ContainerId::from_number(1), Timestamp::from_millis(5));
        let entry = Entry {
            subject: Subject::Container(id.clone()),
            step: Step::PageOut,
            shortage: Shortage::Memory,
            since,
            until: None,
            cause: String::new(),
        };
        let is_frozen = |name: &str| held_back(&entry, &FREEZING, name, Tier::Revocable, since);
        assert!(is_frozen(id.as_str()) && !is_frozen("another"));
    }
}
