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

pub(super) fn check(node: &Node, handle: &isolator::Container, record: &Record) -> Checked {
    let began = Timestamp::now();
    if was_frozen(node, record, began) {
        return Checked::Void;
    }
    match run(node, handle, record) {
        Ok(Ok(())) => Checked::Passed,
        Ok(Err(_)) if was_frozen(node, record, began) => Checked::Void,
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

fn was_frozen(node: &Node, record: &Record, since: Timestamp) -> bool {
    let froze_it = |entry: &Entry| {
        entry.step == Step::Freeze
            && entry.until.is_none_or(|until| until >= since)
            && match &entry.subject {
                Subject::Tier => record.tier == Tier::Revocable,
                Subject::Container(id) => *id == record.desired.id,
            }
    };
    !node.journal.entries(froze_it).is_empty()
}
