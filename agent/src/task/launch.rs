//! From a record to a supervisor. All of it blocks.

use std::ffi::OsString;
use std::path::PathBuf;

use gleaner_isolator::{self as isolator, Account, Launch, Tier};
use gleaner_protocol::ids::AgentId;
use gleaner_protocol::task::Container;
use gleaner_protocol::text::OsText;

use super::admission::Room;
use super::outcome::{Refusal, memory_limit};
use super::record::Record;
use super::user::UserRules;
use crate::disk::Sandbox;
use crate::node::Node;
use crate::qos;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_UMASK: u32 = 0o022;

pub(super) fn launch(node: &Node, record: &Record) -> Result<isolator::Container, Refusal> {
    let (container, holding) = (&record.desired, record.holding());
    let rules = UserRules {
        agent_uid: isolator::effective_uid(),
        allow_root: node.config.allow_root,
        local_master_uid: record.origin.local_master_uid,
    };
    let account = rules.resolve(&container.task.user)?;

    node.registry.admit(&container.id, holding, room(node))?;
    if holding.regular.mem_bytes > 0 || holding.regular.millicpus > 0 {
        node.bells.sampler.ring();
    }
    if holding.tier == Tier::Revocable {
        node.tiers.make_room(node).map_err(Refusal::launch_failed)?;
        node.bells.watchdog.ring();
    }

    let sandbox = node
        .sandboxes
        .make(&container.id, &account.credentials)
        .map_err(|error| {
            if error.is_disk_full() {
                Refusal::no_room(error.to_string())
            } else {
                Refusal::launch_failed(error)
            }
        })?;
    let launch = Launch {
        name: container.id.to_string(),
        tier: holding.tier,
        dir: node
            .state
            .run_dir(&container.id, container.task.keep_output),
        limits: isolator::Limits {
            weight_millicpus: holding.size.millicpus,
            quota_millicpus: container.limits.millicpus,
            mem_bytes: memory_limit(container),
            pids: Some(node.config.max_pids),
        },
        command: command(container, &node.state.identity.agent_id, account, &sandbox),
        output_limit_bytes: node.config.output_limit_bytes,
        follower_expected: container.task.follower_expected,
    };
    node.isolator
        .launch(&launch)
        .map_err(Refusal::launch_failed)
}

fn room(node: &Node) -> Room {
    let measurement = node.recent_measurement();
    Room {
        capacity: node.capacity.mem_bytes,
        regular_total: node.regular.mem_bytes,
        regular_held: 0,
        host_load: measurement.loads.map(|loads| loads.host.mem_bytes),
        headroom: node
            .isolator
            .memory_headroom()
            .filter(|_| !measurement.absurd),
        margin: qos::margin_for(node.capacity.mem_bytes),
    }
}

fn command(
    container: &Container,
    agent_id: &AgentId,
    account: Account,
    sandbox: &Sandbox,
) -> isolator::Command {
    let command = &container.task.command;
    let os = |text: &OsText| text.as_os_str().to_owned();
    let variable = |(name, value): (&str, OsString)| (OsString::from(name), value);
    let defaults = [
        ("PATH", DEFAULT_PATH.into()),
        ("HOME", account.home.into()),
        ("USER", account.name.clone().into()),
        ("LOGNAME", account.name.into()),
    ];
    let asked = command
        .environment
        .iter()
        .map(|(name, value)| (os(name), os(value)));
    let imposed = [
        ("TMPDIR", sandbox.tmp.clone().into()),
        ("MESOS_SANDBOX", sandbox.dir.clone().into()),
        ("MESOS_DIRECTORY", sandbox.dir.clone().into()),
        (
            "MESOS_FRAMEWORK_ID",
            container.task.framework_id.as_str().into(),
        ),
        ("MESOS_TASK_ID", container.task.task_id.as_str().into()),
        ("MESOS_SLAVE_ID", agent_id.as_str().into()),
    ];
    isolator::Command {
        program: os(&command.program),
        argv: command.argv.iter().map(os).collect(),
        // The last of a repeated name wins.
        environment: defaults
            .map(variable)
            .into_iter()
            .chain(asked)
            .chain(imposed.map(variable))
            .collect(),
        workdir: command
            .workdir
            .as_ref()
            .map_or_else(|| sandbox.dir.clone(), |dir| PathBuf::from(os(dir))),
        umask: command.umask.unwrap_or(DEFAULT_UMASK),
        user: account.credentials,
    }
}
