//! Takes over what an earlier run left. All of it blocks. What each container needs next is for
//! its lifecycle to say, as on any other day.

use std::collections::BTreeSet;

use gleaner_isolator::{self as isolator, Isolator, State};
use gleaner_protocol::host;
use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::resources::Resources;

use crate::Config;
use crate::disk::{Sandboxes, StateDir};
use crate::task::executor::wholes;
use crate::task::{Enrolled, Record, Registry, recovered_limits};

#[derive(Default)]
pub(crate) struct Recovered {
    pub containers: Vec<Enrolled>,
    /// The regular resources of those that run, or are about to.
    pub in_use: Resources,
}

pub(crate) fn recover(
    mut records: Vec<Record>,
    config: &Config,
    state: &StateDir,
    isolator: &Isolator,
    registry: &Registry,
) -> isolator::Result<Recovered> {
    if !records.is_empty() {
        tracing::info!("found {} containers of an earlier run", records.len());
    }
    // The registry's keys tell QoS which container is the youngest.
    records.sort_by_key(|record| record.started_at);
    let (mut recovered, host_key) = (Recovered::default(), host::host_key());
    let wholes = wholes(&records);
    // An executor comes before its tasks.
    records.sort_by_key(|record| record.desired.runner().is_some());
    for record in records {
        if record.ended || record.desired.runner().is_some() {
            recovered.containers.push(registry.recover(record, None));
            continue;
        }
        let container = &record.desired;
        let whole = wholes.get(&container.id);
        let sized = whole.unwrap_or(&record);
        let dir = state.run_dir(&container.id, container.task.keep_output);
        let handle = isolator.attach(container.id.as_str(), record.tier, &dir)?;
        let holds_resources = match handle.state() {
            Ok(State::Starting | State::Running { .. }) => {
                isolator.resume(&handle, recovered_limits(sized, config));
                true
            }
            Ok(State::NeverStarted) => record.origin.host_key == host_key,
            Ok(_) => false,
            // A newer release recorded its end, which going on would lose.
            Err(error @ isolator::Error::Unworkable(_)) => return Err(error),
            Err(_) => true,
        };
        if holds_resources {
            recovered.in_use += &sized.resources().regular();
        }
        let enrolled = registry.recover(record, Some(handle));
        if let Some(whole) = whole {
            registry.hold_while_running(&whole.desired.id, whole.holding());
        }
        recovered.containers.push(enrolled);
    }
    Ok(recovered)
}

/// Ends the containers that have a cgroup and no live record.
pub(crate) fn remove_orphans(
    records: &[Record],
    state: &StateDir,
    sandboxes: &Sandboxes,
    isolator: &Isolator,
) -> isolator::Result<()> {
    let live = records.iter().filter(|record| !record.ended);
    let live: BTreeSet<&str> = live.map(|record| record.desired.id.as_str()).collect();
    for (name, tier) in isolator.containers()? {
        if live.contains(name.as_str()) {
            continue;
        }
        tracing::warn!("removing the cgroup of container {name}, which nothing asks for");
        let id = ContainerId::new(&name).ok();
        let dir = id.as_ref().and_then(|id| state.find_run_dir(id));
        let dir = dir.unwrap_or_else(|| state.runs(false).join(&name));
        let orphan = isolator.attach(&name, tier, &dir);
        if let Err(error) = orphan.and_then(|orphan| orphan.destroy()) {
            tracing::warn!("{error}");
        } else if let Some(Err(error)) = id.map(|id| sandboxes.close(&id)) {
            tracing::warn!("{error}");
        }
    }
    Ok(())
}
