//! Tasks that name an executor, and task groups, as they are read from an ACCEPT.

use std::collections::BTreeMap;
use std::time::Duration;

use gleaner_protocol::mesos::convert::{Format, resources_to_wire};
use gleaner_protocol::mesos::v1;
use gleaner_protocol::mesos::v1::executor_info::Type;
use gleaner_protocol::mesos::v1::offer::operation::LaunchGroup;
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::MIB;
use gleaner_protocol::task::Reason;
use gleaner_protocol::text::OsText;
use prost::Message;

use super::{launch, parent_volumes};
use crate::auth::Caller;
use crate::scheduler::{ExecutorLaunch, Launch, Team};

/// Between SHUTDOWN and SIGKILL, unless the executor has its own.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

type Refusal = (Reason, String);

fn invalid<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err((Reason::TaskInvalid, message.into()))
}

pub fn lone_task(
    task: &v1::TaskInfo,
    info: &v1::ExecutorInfo,
    caller: &Caller,
    framework_user: &str,
) -> Result<Team, Refusal> {
    if task.command.is_some() {
        return invalid("the task has both command and executor; give one of them");
    }
    if info.r#type() == Type::Default {
        return invalid("executor.type is DEFAULT, which only LAUNCH_GROUP takes");
    }
    if info.resources.iter().any(|it| it.shared.is_some()) {
        return invalid("executor.resources has a shared volume, which only LAUNCH_GROUP allows");
    }
    let executor = executor(info, &task.agent_id, caller, framework_user)?;
    Ok(Team {
        tasks: vec![handed_over(task, &executor.launch, caller)?],
        executor,
        is_group: false,
        mounts: BTreeMap::new(),
    })
}

/// A refusal is for every task of the group.
pub fn group(group: &LaunchGroup, caller: &Caller, framework_user: &str) -> Result<Team, Refusal> {
    read_group(group, caller, framework_user).map_err(|(reason, message)| match reason {
        Reason::TaskUnauthorized => (Reason::GroupUnauthorized, message),
        _ => (Reason::GroupInvalid, message),
    })
}

fn read_group(group: &LaunchGroup, caller: &Caller, framework_user: &str) -> Result<Team, Refusal> {
    let (info, tasks) = (&group.executor, &group.task_group.tasks);
    let Some(first) = tasks.first() else {
        return invalid("task_group has no tasks");
    };
    if info.r#type() == Type::Unknown {
        return invalid("executor.type is missing; a group needs DEFAULT or CUSTOM");
    }
    let executor = executor(info, &first.agent_id, caller, framework_user)?;
    check_group_minimum(&executor.launch.resources)?;
    let mut mounts = BTreeMap::new();
    let mut read = |task: &v1::TaskInfo| {
        if task.executor.as_deref().is_some_and(|own| own != info) {
            return invalid("executor differs from the group's; leave it out");
        }
        let mut bare = without_cgroup_choice(task, executor.built_in)?;
        if !executor.built_in {
            let (launch, _) = handed_over(&bare, &executor.launch, caller)?;
            return Ok((launch, task.encode_to_vec().into()));
        }
        if task.command.is_none() {
            return invalid("command is missing; a task of the default executor needs one");
        }
        let volumes = bare.container.as_mut();
        let volumes = volumes.map(|it| std::mem::take(&mut it.volumes));
        let launch = launch::launch(&bare, caller, framework_user)?;
        let mounted = parent_volumes::resolve(
            &volumes.unwrap_or_default(),
            &launch.resources,
            &executor.launch.resources,
        )
        .or_else(invalid)?;
        mounts.insert(launch.task_id.clone(), mounted);
        Ok((launch, OsText::default()))
    };
    let named = |task: &v1::TaskInfo| {
        read(task)
            .map_err(|(reason, why)| (reason, format!("task {:?}: {why}", task.task_id.value)))
    };
    let tasks = tasks.iter().map(named).collect::<Result<_, _>>()?;
    Ok(Team {
        executor,
        tasks,
        is_group: true,
        mounts,
    })
}

fn check_group_minimum(resources: &Resources) -> Result<(), Refusal> {
    let size = resources.size();
    let has_disk = resources.iter().any(|it| &*it.name == "disk");
    if size.millicpus < 10 || size.mem_bytes < 32 * MIB || !has_disk {
        return invalid(
            "executor.resources must have at least 0.01 cpus, 32 MiB of mem and some disk",
        );
    }
    Ok(())
}

/// Checks `share_cgroups`, and takes it out so that the rest can be read like any task.
fn without_cgroup_choice(task: &v1::TaskInfo, built_in: bool) -> Result<v1::TaskInfo, Refusal> {
    let mut bare = task.clone();
    let mut shares = None;
    if let Some(container) = &mut bare.container {
        shares = container
            .linux_info
            .as_mut()
            .and_then(|it| it.share_cgroups.take());
        container
            .linux_info
            .take_if(|it| *it == v1::LinuxInfo::default());
    }
    match shares {
        Some(false) if !built_in => invalid(
            "gleaner does not support share_cgroups: false: a custom executor's tasks run in its cgroups; remove it",
        ),
        None | Some(true) if !task.limits.is_empty() => {
            invalid("limits in a group need container.linux_info.share_cgroups to be false")
        }
        _ => Ok(bare),
    }
}

/// An executor is read as the command task that it resembles, so it gets all that one does.
fn executor(
    info: &v1::ExecutorInfo,
    agent: &v1::AgentId,
    caller: &Caller,
    framework_user: &str,
) -> Result<ExecutorLaunch, Refusal> {
    let built_in = info.r#type() == Type::Default;
    match (built_in, &info.command) {
        (true, Some(_)) => return invalid("executor.command is set; a DEFAULT executor has none"),
        (false, None) => {
            return invalid("executor.command is missing; a custom executor needs one");
        }
        _ => {}
    }
    let grace = launch::duration("executor.shutdown_grace_period", info.shutdown_grace_period)
        .or_else(invalid)?;
    let id = &info.executor_id.value;
    let likeness = v1::TaskInfo {
        name: info.name.clone().unwrap_or_else(|| id.clone()),
        task_id: v1::TaskId { value: id.clone() },
        agent_id: agent.clone(),
        resources: info.resources.clone(),
        command: info.command.clone(),
        container: info.container.clone(),
        labels: info.labels.clone(),
        ..v1::TaskInfo::default()
    };
    let launch = launch::launch(&likeness, caller, framework_user).map_err(|(reason, why)| {
        (
            reason,
            format!(
                "executor: {}",
                why.replacen("task_id: ", "executor_id: ", 1)
            ),
        )
    })?;
    // Neither the form of the resources nor a framework id that was left out makes it another.
    let bare = v1::ExecutorInfo {
        framework_id: None,
        resources: Vec::new(),
        ..info.clone()
    };
    let mut resources = resources_to_wire(&launch.resources, Format::Refinement, None);
    resources.sort_by_cached_key(Message::encode_to_vec);
    Ok(ExecutorLaunch {
        built_in,
        framework: info.framework_id.clone().map(|id| id.value),
        info: bare.encode_to_vec().into(),
        launch: Launch {
            grace: grace.unwrap_or(SHUTDOWN_GRACE),
            as_sent: v1::ExecutorInfo { resources, ..bare }
                .encode_to_vec()
                .into(),
            ..launch
        },
    })
}

/// A custom executor gets the task as it was sent. Its command and checks are that executor's.
fn handed_over(
    task: &v1::TaskInfo,
    executor: &Launch,
    caller: &Caller,
) -> Result<(Launch, OsText), Refusal> {
    let ours = v1::TaskInfo {
        command: None,
        health_check: None,
        check: None,
        ..task.clone()
    };
    let launch = launch::launch(&ours, caller, &executor.user.name)?;
    let user = executor.user.clone();
    Ok((Launch { user, ..launch }, task.encode_to_vec().into()))
}
