//! The operations of an ACCEPT. A task that asks for what gleaner lacks is never run without it.

use std::time::Duration;

use gleaner_protocol::ids::TaskId;
use gleaner_protocol::mesos::convert::resources_from_wire;
use gleaner_protocol::mesos::v1::offer::operation::Type;
use gleaner_protocol::mesos::v1::{self, container_info, environment};
use gleaner_protocol::resources::Scalar;
use gleaner_protocol::size::Size;
use gleaner_protocol::task::{Command, Limits, MemoryLimit, Reason};
use gleaner_protocol::text::OsText;
use prost::Message;

use super::downloads::downloads;
use super::executors;
use super::health::with_health_check;
use crate::auth::Caller;
use crate::clock::LONGEST_WAIT;
use crate::scheduler::{Launch, Operation, TaskRef};

/// What Mesos's command executor allows.
const DEFAULT_GRACE: Duration = Duration::from_secs(3);

pub fn operations(
    operation: v1::offer::Operation,
    caller: &Caller,
    framework_user: &str,
) -> Vec<Operation> {
    if operation.r#type() == Type::Resize {
        return Vec::from_iter(super::resize::operation(operation, caller));
    }
    if let Some(change) = super::changes::operations(&operation, caller) {
        return change;
    }
    let bad = |task: &v1::TaskInfo, reason, message: String| Operation::BadTask {
        task: TaskRef {
            task: task.task_id.value.clone(),
            agent: Some(task.agent_id.value.clone()),
        },
        reason,
        message,
    };
    let refuse_all = |tasks: &[v1::TaskInfo], reason, message: &str| {
        tasks
            .iter()
            .map(|task| bad(task, reason, message.to_owned()))
            .collect()
    };
    match (operation.r#type(), operation.id) {
        (Type::Launch, Some(_)) => refuse_all(
            &operation.launch.unwrap_or_default().task_infos,
            Reason::TaskInvalid,
            "a LAUNCH may not have an id; remove it",
        ),
        (Type::Launch, None) => {
            let tasks = operation.launch.unwrap_or_default().task_infos;
            let read = |task: &v1::TaskInfo| match (&task.executor, &task.command) {
                (Some(info), _) => executors::lone_task(task, info, caller, framework_user)
                    .map(|team| Operation::LaunchTeam(Box::new(team))),
                (None, Some(_)) => launch(task, caller, framework_user)
                    .map(|launch| Operation::Launch(Box::new(launch))),
                (None, None) => Err((
                    Reason::TaskInvalid,
                    "command is missing; a task needs one, or an executor".into(),
                )),
            };
            tasks
                .iter()
                .map(|task| {
                    read(task).unwrap_or_else(|(reason, message)| bad(task, reason, message))
                })
                .collect()
        }
        (Type::LaunchGroup, Some(_)) => refuse_all(
            &operation.launch_group.unwrap_or_default().task_group.tasks,
            Reason::GroupInvalid,
            "a LAUNCH_GROUP may not have an id; remove it",
        ),
        (Type::LaunchGroup, None) => {
            let group = operation.launch_group.unwrap_or_default();
            match executors::group(&group, caller, framework_user) {
                Ok(team) => vec![Operation::LaunchTeam(Box::new(team))],
                Err((reason, why)) => refuse_all(&group.task_group.tasks, reason, &why),
            }
        }
        (other, Some(id)) => vec![Operation::Unsupported {
            id: id.value,
            message: format!("gleaner does not support {}", other.as_str_name()),
        }],
        (other, None) => {
            tracing::warn!(
                "skipped a {} operation, which gleaner does not support",
                other.as_str_name()
            );
            Vec::new()
        }
    }
}

/// With no command, it is one that starts no process.
pub(super) fn launch(
    task: &v1::TaskInfo,
    caller: &Caller,
    framework_user: &str,
) -> Result<Launch, (Reason, String)> {
    let invalid = |message| (Reason::TaskInvalid, message);
    let task_id =
        TaskId::new(&task.task_id.value).map_err(|error| invalid(format!("task_id: {error}")))?;
    if let Some(field) = unsupported(task) {
        return Err(invalid(format!(
            "gleaner does not support {field}, and will not run the task without it; remove it"
        )));
    }
    let info = task.command.as_ref();
    let resources =
        resources_from_wire(&task.resources).map_err(|error| invalid(error.to_string()))?;
    let user = info
        .and_then(|info| info.user.as_deref())
        .filter(|user| !user.is_empty())
        .unwrap_or(framework_user);
    let repeated = v1::Task {
        labels: task.labels.clone(),
        discovery: task.discovery.clone(),
        kill_policy: task.kill_policy,
        health_check: task.health_check.as_deref().cloned(),
        limits: task.limits.clone(),
        ..v1::Task::default()
    };
    Ok(Launch {
        task_id,
        agent: task.agent_id.value.clone(),
        name: task.name.clone(),
        limits: limits(task, resources.size()).map_err(invalid)?,
        resources,
        command: info
            .map(|info| with_health_check(command(info)?, task))
            .transpose()
            .map_err(invalid)?
            .unwrap_or_default(),
        user: caller
            .run_as(user)
            .map_err(|message| (Reason::TaskUnauthorized, message))?,
        owner: caller.principal.clone(),
        timeout: duration("max_completion_time", task.max_completion_time).map_err(invalid)?,
        grace: grace_of(task.kill_policy)
            .map_err(invalid)?
            .unwrap_or(DEFAULT_GRACE),
        priority: super::priority::of(task.labels.as_ref()).map_err(invalid)?,
        keep_output: false,
        follower_expected: false,
        as_sent: repeated.encode_to_vec().into(),
    })
}

fn unsupported(task: &v1::TaskInfo) -> Option<&'static str> {
    let asks_for_nothing = |container: &v1::ContainerInfo| {
        let plain = v1::ContainerInfo {
            r#type: container_info::Type::Mesos.into(),
            ..v1::ContainerInfo::default()
        };
        *container == plain
            || *container
                == v1::ContainerInfo {
                    mesos: Some(container_info::MesosInfo::default()),
                    ..plain
                }
    };
    let command = task.command.as_ref();
    let mut variables = command
        .and_then(|command| command.environment.as_ref())
        .into_iter()
        .flat_map(|environment| &environment.variables);
    [
        (
            task.container
                .as_deref()
                .is_some_and(|container| !asks_for_nothing(container)),
            "container (images, volumes or networks)",
        ),
        (task.check.is_some(), "check"),
        (
            variables.any(|variable| variable.r#type() == environment::variable::Type::Secret),
            "a SECRET in command.environment",
        ),
    ]
    .into_iter()
    .find_map(|(asked, field)| asked.then_some(field))
}

pub(super) fn command(info: &v1::CommandInfo) -> Result<Command, String> {
    let value = info
        .value
        .as_deref()
        .filter(|value| !value.is_empty())
        .ok_or("command.value is missing; give the command or the program")?;
    let (program, argv): (&str, Vec<&str>) = if info.shell() {
        ("/bin/sh", vec!["sh", "-c", value])
    } else if info.arguments.is_empty() {
        (value, vec![value])
    } else {
        (value, info.arguments.iter().map(String::as_str).collect())
    };
    let variables = info
        .environment
        .iter()
        .flat_map(|environment| &environment.variables);
    let command = Command {
        program: program.into(),
        argv: argv.into_iter().map(OsText::from).collect(),
        environment: variables
            .map(|variable| (variable.name.as_str().into(), variable.value().into()))
            .collect(),
        downloads: downloads(&info.uris)?,
        ..Command::default()
    };
    crate::scheduler::check_command(&command).map_err(|problem| format!("command: {problem}"))?;
    Ok(command)
}

fn limits(task: &v1::TaskInfo, size: Size) -> Result<Limits, String> {
    let mut limits = Limits::default();
    for (name, v1::value::Scalar { value }) in &task.limits {
        let scalar = Scalar::from_f64(*value);
        match (name.as_str(), scalar) {
            ("cpus", _) if *value == f64::INFINITY => {}
            ("mem", _) if *value == f64::INFINITY => limits.memory = MemoryLimit::Unlimited,
            ("cpus", Some(limit)) if limit.thousandths() >= size.millicpus.max(1) => {
                limits.millicpus = Some(limit.thousandths())
            }
            ("mem", Some(limit)) if limit.to_bytes() >= size.mem_bytes.max(1) => {
                limits.memory = MemoryLimit::Bytes(limit.to_bytes())
            }
            ("cpus" | "mem", _) => {
                return Err(format!(
                    "limits.{name} is {value}; it must be at least what the task's resources hold"
                ));
            }
            _ => {
                return Err(format!(
                    "limits has {name:?}; only cpus and mem can be limited"
                ));
            }
        }
    }
    Ok(limits)
}

pub fn grace_of(policy: Option<v1::KillPolicy>) -> Result<Option<Duration>, String> {
    duration(
        "kill_policy.grace_period",
        policy.and_then(|policy| policy.grace_period),
    )
}

pub(super) fn duration(
    field: &str,
    info: Option<v1::DurationInfo>,
) -> Result<Option<Duration>, String> {
    let nanos = info
        .map(|info| u64::try_from(info.nanoseconds))
        .transpose()
        .map_err(|_| format!("{field} must not be negative"))?;
    Ok(nanos.map(|nanos| Duration::from_nanos(nanos).min(LONGEST_WAIT)))
}
