//! From a record to a supervisor. All of it blocks.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gleaner_isolator::{self as isolator, Account, Launch, Tier};
use gleaner_protocol::task::{Command, Container, Download};
use gleaner_protocol::text::OsText;

use super::admission::Room;
use super::outcome::{Refusal, memory_limit};
use super::record::Record;
use super::user::UserRules;
use crate::disk::{Sandbox, resources_file, shortage};
use crate::lending::gate;
use crate::node::Node;
use crate::{Config, qos};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_UMASK: u32 = 0o022;

pub(super) fn launch(node: &Node, record: &Record) -> Result<isolator::Container, Refusal> {
    let (container, holding) = (&record.desired, record.holding());
    let account = account(node, record)?;

    if let Some(why) = shortage(&node.sandboxes.roots()) {
        node.bells.collector.ring();
        return Err(Refusal::no_room(why));
    }
    if let Some(why) = gate::refusal(node).filter(|_| holding.tier == Tier::Revocable) {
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
    resources_file::write(&sandbox.resources, record)
        .map_err(|error| refusal(error.is_disk_full(), error))?;
    let launch = describe(node, record, account, &sandbox).map_err(Refusal::launch_failed)?;
    node.isolator
        .launch(&launch)
        .map_err(|error| refusal(error.is_disk_full(), error))
}

pub(super) fn account(node: &Node, record: &Record) -> Result<Account, Refusal> {
    let rules = UserRules {
        agent_uid: isolator::effective_uid(),
        allow_root: node.config.allow_root,
        local_master_uid: record.origin.local_master_uid,
    };
    rules.resolve(&record.desired.task.user)
}

pub(super) fn describe(
    node: &Node,
    record: &Record,
    account: Account,
    sandbox: &Sandbox,
) -> Result<Launch, String> {
    let container = &record.desired;
    let mut mounted = container.resources.clone();
    if let Some(member) = container.as_member() {
        mounted += &member.executor_volumes;
    }
    let volumes = node.volumes.mounts(&mounted, &account.credentials)?;
    Ok(Launch {
        name: container.id.to_string(),
        tier: record.tier,
        dir: node
            .state
            .run_dir(&container.id, container.task.keep_output),
        limits: limits(record, &node.config),
        command: isolator::Command {
            volumes,
            ..command(node, container, account, sandbox)
        },
        output_limit_bytes: node.config.output_limit_bytes,
        follower_expected: container.task.follower_expected,
    })
}

pub(crate) fn limits(record: &Record, config: &Config) -> isolator::Limits {
    let applied = record.as_applied();
    isolator::Limits {
        weight_millicpus: applied.resources.size().millicpus,
        quota_millicpus: config.protection.quota_for(record.tier, &applied),
        mem_bytes: memory_limit(&applied),
        pids: Some(config.max_pids),
    }
}

fn download(download: &Download) -> isolator::Download {
    isolator::Download {
        source: download.source.clone(),
        destination: download.destination.clone(),
        executable: download.executable,
        extract: download.extract,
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

pub(super) fn room(node: &Node) -> Room {
    let measurement = node.recent_measurement();
    Room {
        capacity: node.capacity.mem_bytes,
        regular_total: node.regular.mem_bytes,
        regular_held: 0,
        host_load: measurement.loads.map(|loads| loads.host.mem_bytes),
        headroom: node
            .isolator
            .memory_headroom()
            .map(|bytes| bytes.saturating_sub(node.config.protection.keep_free.mem_bytes))
            .filter(|_| !measurement.absurd),
        margin: qos::margin_for(node.capacity.mem_bytes),
    }
}

fn default_path(container: &Container) -> OsString {
    let executors = container
        .as_executor()
        .and_then(|_| unusual_home(&container.task.command));
    std::env::join_paths(std::env::split_paths(DEFAULT_PATH).chain(executors))
        .unwrap_or_else(|_| DEFAULT_PATH.into())
}

/// Frameworks such as Toil name their executor bare, and count on the agent's `PATH` to find it.
/// This is the directory there that has the program, if no usual one does.
fn unusual_home(command: &Command) -> Option<PathBuf> {
    let program = command.program.as_bytes();
    let name = match &command.argv[..] {
        [_, flag, script] if program == b"/bin/sh" && flag.as_bytes() == b"-c" => {
            let mut words = script.as_bytes().split(u8::is_ascii_whitespace);
            words.find(|word| !word.is_empty() && *word != b"exec")?
        }
        _ => program,
    };
    let has_it = |dir: &PathBuf| dir.is_absolute() && dir.join(OsStr::from_bytes(name)).is_file();
    if name.contains(&b'/') || std::env::split_paths(DEFAULT_PATH).any(|dir| has_it(&dir)) {
        return None;
    }
    let agents = std::env::var_os("PATH")?;
    std::env::split_paths(&agents).find(has_it)
}

fn command(
    node: &Node,
    container: &Container,
    account: Account,
    sandbox: &Sandbox,
) -> isolator::Command {
    let (command, agent_id) = (&container.task.command, &node.state.identity.agent_id);
    let os = |text: &OsText| text.as_os_str().to_owned();
    let variable = |(name, value): (&str, OsString)| (OsString::from(name), value);
    let defaults = [
        ("PATH", default_path(container)),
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
        ("GLEANER_RESOURCES_FILE", sandbox.resources.clone().into()),
        ("MESOS_SANDBOX", sandbox.dir.clone().into()),
        ("MESOS_DIRECTORY", sandbox.dir.clone().into()),
        (
            "MESOS_FRAMEWORK_ID",
            container.task.framework_id.as_str().into(),
        ),
        ("MESOS_TASK_ID", container.task.task_id.as_str().into()),
        ("MESOS_SLAVE_ID", agent_id.as_str().into()),
    ];
    let disks = node.config.resources.as_deref().unwrap_or_default();
    let shelves = (account.credentials.uid == 0).then(|| node.volumes.shelves(disks));
    isolator::Command {
        program: os(&command.program),
        argv: command.argv.iter().map(os).collect(),
        // The last of a repeated name wins.
        environment: defaults
            .map(variable)
            .into_iter()
            .chain(asked)
            .chain(imposed.map(variable))
            .chain(node.executors.environment(container))
            .collect(),
        workdir: command
            .workdir
            .as_ref()
            .map_or_else(|| sandbox.dir.clone(), |dir| PathBuf::from(os(dir))),
        umask: command.umask.unwrap_or(DEFAULT_UMASK),
        user: account.credentials,
        privileged: node.config.privileged_root,
        hidden: [&node.config.state_dir]
            .into_iter()
            .chain(&node.config.secrets)
            .filter_map(|path| std::path::absolute(path).ok())
            .chain(shelves.into_iter().flatten())
            .collect(),
        downloads: command.downloads.iter().map(download).collect(),
        volumes: Vec::new(),
    }
}
