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
use crate::disk::{Sandbox, shortage};
use crate::node::Node;
use crate::{Config, qos};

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

    if let Some(why) = shortage(&node.sandboxes.roots()) {
        node.bells.collector.ring();
        return Err(Refusal::no_room(why));
    }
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
        .map_err(|error| refusal(error.is_disk_full(), error))?;
    let launch = Launch {
        name: container.id.to_string(),
        tier: holding.tier,
        dir: node
            .state
            .run_dir(&container.id, container.task.keep_output),
        limits: limits(record, &node.config),
        command: command(container, &node.state.identity.agent_id, account, &sandbox),
        output_limit_bytes: node.config.output_limit_bytes,
        follower_expected: container.task.follower_expected,
    };
    node.isolator
        .launch(&launch)
        .map_err(|error| refusal(error.is_disk_full(), error))
}

pub(crate) fn limits(record: &Record, config: &Config) -> isolator::Limits {
    let applied = Container {
        resources: record.resources().clone(),
        ..record.desired.clone()
    };
    isolator::Limits {
        weight_millicpus: applied.resources.size().millicpus,
        quota_millicpus: applied.limits.millicpus,
        mem_bytes: memory_limit(&applied),
        pids: Some(config.max_pids),
    }
}

/// A full disk is no fault of the task's, which may run later.
fn refusal(is_disk_full: bool, error: impl ToString) -> Refusal {
    if is_disk_full {
        Refusal::no_room(error.to_string())
    } else {
        Refusal::launch_failed(error)
    }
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
