//! The operator API's answers. Only an operator sees others' frameworks and tasks.

use gleaner_protocol::ids::FrameworkId;
use gleaner_protocol::mesos::convert::{Format, attributes_to_wire, resources_to_wire};
use gleaner_protocol::mesos::v1::master::response::{
    self, get_agents, get_executors, get_frameworks,
};
use gleaner_protocol::mesos::v1::master::{self, call};
use gleaner_protocol::mesos::v1::{self};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::task::TaskState;
use prost::Message;

use super::{API_VERSION, Rejection, events};
use crate::auth::{Action, Caller};
use crate::clock::Now;
use crate::cluster::{Cluster, Framework, Host, Presence, Standing, Task};
use crate::scheduler::Capabilities;

pub fn answer(
    request: &master::Call,
    cluster: &Cluster,
    caller: &Caller,
) -> Result<master::Response, Rejection> {
    if request.r#type.is_none() {
        return Err("type is missing or unknown; give one such as GET_STATE"
            .to_owned()
            .into());
    }
    let mut reply = master::Response::default();
    match request.r#type() {
        call::Type::GetHealth => reply.get_health = Some(response::GetHealth { healthy: true }),
        call::Type::GetVersion => {
            let version_info = v1::VersionInfo {
                version: API_VERSION.to_owned(),
                ..v1::VersionInfo::default()
            };
            reply.get_version = Some(response::GetVersion { version_info });
        }
        call::Type::GetState => {
            reply.get_state = Some(response::GetState {
                get_tasks: Some(tasks(cluster, caller)),
                get_executors: Some(executors(cluster, caller)),
                get_frameworks: Some(frameworks(cluster, caller)),
                get_agents: Some(agents(cluster, caller)),
            });
        }
        call::Type::GetAgents => reply.get_agents = Some(agents(cluster, caller)),
        call::Type::GetExecutors => reply.get_executors = Some(executors(cluster, caller)),
        call::Type::GetFrameworks => reply.get_frameworks = Some(frameworks(cluster, caller)),
        call::Type::GetOperations => {
            reply.get_operations = Some(super::feedback::operations(cluster, caller))
        }
        call::Type::GetQuota => reply.get_quota = Some(super::roles::quota(cluster, caller)),
        call::Type::GetRoles => reply.get_roles = Some(super::roles::roles(cluster, caller)),
        call::Type::GetWeights => reply.get_weights = Some(super::roles::weights(cluster, caller)),
        call::Type::GetTasks => reply.get_tasks = Some(tasks(cluster, caller)),
        other => return Err(Rejection::NotImplemented(other.as_str_name())),
    }
    // The two enums share their names, but not their numbers.
    reply.r#type = response::Type::from_str_name(request.r#type().as_str_name()).map(Into::into);
    Ok(reply)
}

pub fn mark_agent_gone(
    request: master::Call,
    cluster: &mut Cluster,
    now: Now,
    caller: &Caller,
) -> Result<(), Rejection> {
    let id = request
        .mark_agent_gone
        .ok_or_else(|| "mark_agent_gone is missing; a MARK_AGENT_GONE call needs it".to_owned())?
        .agent_id
        .value;
    caller.authorize(Action::MarkGone)?;
    let id = cluster
        .host(&id)
        .ok_or_else(|| {
            Rejection::NotFound(format!(
                "mark_agent_gone.agent_id: no agent has the id {id:?}"
            ))
        })?
        .id
        .clone();
    cluster.mark_gone(now, &id);
    caller.audit(Action::MarkGone, format_args!("marked agent {id} as gone"));
    Ok(())
}

fn listed(resources: &Resources, role: Option<&str>) -> Vec<v1::Resource> {
    resources_to_wire(resources, Format::Both, role)
}

/// Less the reservations of roles that the caller may not see.
fn visible(resources: &Resources, caller: &Caller) -> Vec<v1::Resource> {
    let shown = resources.filter(|it| {
        it.reserved_for()
            .is_none_or(|role| caller.may(Action::ViewRole(role)))
    });
    listed(&shown, None)
}

fn agent_info(host: Host, caller: &Caller) -> v1::AgentInfo {
    let info = &host.agent.info;
    v1::AgentInfo {
        hostname: info.hostname.clone(),
        port: Some(info.port.into()),
        resources: visible(&info.resources, caller),
        attributes: attributes_to_wire(&info.attributes),
        id: Some(v1::AgentId {
            value: host.id.to_string(),
        }),
        domain: None,
    }
}

fn agents(cluster: &Cluster, caller: &Caller) -> response::GetAgents {
    let mut reply = response::GetAgents::default();
    for host in cluster.hosts() {
        match host.agent.presence {
            Presence::Unreachable => {}
            Presence::Recovered => reply.recovered_agents.push(agent_info(host, caller)),
            Presence::Connected(_) | Presence::Away => reply.agents.push(get_agents::Agent {
                agent_info: agent_info(host, caller),
                active: host.agent.link().is_some(),
                deactivated: Some(false),
                version: API_VERSION.to_owned(),
                pid: Some(format!(
                    "slave(1)@{}:{}",
                    host.agent.info.hostname, host.agent.info.port
                )),
                registered_time: Some(events::time(host.agent.registered)),
                reregistered_time: host.agent.reregistered.map(events::time),
                total_resources: visible(&host.ledger.total, caller),
                allocated_resources: visible(&host.ledger.allocated, caller),
                offered_resources: visible(&host.ledger.offered, caller),
                ..get_agents::Agent::default()
            }),
        }
    }
    reply
}

fn framework_info(id: &FrameworkId, framework: &Framework) -> v1::FrameworkInfo {
    let ours = &framework.info;
    let mut info = v1::FrameworkInfo::decode(ours.as_sent.as_bytes()).unwrap_or_default();
    if ours.as_sent.as_bytes().is_empty() {
        use v1::framework_info::capability::Type;
        let capabilities = [
            (ours.capabilities.revocable, Type::RevocableResources),
            (ours.capabilities.partition_aware, Type::PartitionAware),
        ];
        let held = capabilities.into_iter().filter(|(held, _)| *held);
        info.capabilities = held
            .map(|(_, kind)| v1::framework_info::Capability {
                r#type: Some(kind.into()),
            })
            .collect();
    }
    v1::FrameworkInfo {
        id: Some(v1::FrameworkId {
            value: id.to_string(),
        }),
        name: ours.name.clone(),
        user: ours.user.clone(),
        ..info
    }
}

fn frameworks(cluster: &Cluster, caller: &Caller) -> response::GetFrameworks {
    let mut reply = response::GetFrameworks::default();
    for (id, framework) in cluster
        .frameworks()
        .filter(|(_, framework)| caller.may(Action::ViewFramework((*framework).into())))
    {
        let offers = cluster.allocator().offers_to(id);
        let live = || {
            cluster
                .tasks_of(framework)
                .chain(cluster.executors_of(framework))
                .filter(|task| !task.state().is_terminal())
        };
        let mut entry = get_frameworks::Framework {
            framework_info: framework_info(id, framework),
            active: framework.stream().is_some(),
            connected: framework.stream().is_some(),
            recovered: framework.standing == Standing::Unseen,
            registered_time: Some(events::time(framework.registered)),
            reregistered_time: framework.reregistered.map(events::time),
            offers: offers
                .iter()
                .filter_map(|offer| {
                    let host = cluster.host(offer.agent.as_str())?;
                    Some(events::offer(
                        offer,
                        &host.agent.info,
                        host.pools(),
                        framework.info.capabilities,
                    ))
                })
                .collect(),
            allocated_resources: by_role(
                live().map(|task| (task.desired.task.role.as_str(), &task.allocated)),
            ),
            offered_resources: by_role(
                offers
                    .iter()
                    .map(|offer| (offer.holder.role.as_str(), &offer.resources)),
            ),
            ..get_frameworks::Framework::default()
        };
        if let Standing::Removed(at) = framework.standing {
            entry.unregistered_time = Some(events::time(at));
            reply.completed_frameworks.push(entry);
        } else {
            reply.frameworks.push(entry);
        }
    }
    reply
}

fn by_role<'a>(parts: impl Iterator<Item = (&'a str, &'a Resources)>) -> Vec<v1::Resource> {
    let mut sums = std::collections::BTreeMap::<&str, Resources>::new();
    for (role, resources) in parts {
        *sums.entry(role).or_default() += resources;
    }
    sums.iter()
        .flat_map(|(role, sum)| listed(sum, Some(role)))
        .collect()
}

fn executors(cluster: &Cluster, caller: &Caller) -> response::GetExecutors {
    let entry = |executor: &Task| {
        let (spec, info) = (
            &executor.desired.task,
            &executor.desired.as_executor()?.info,
        );
        let mut info = v1::ExecutorInfo::decode(info.as_bytes()).ok()?;
        if let Some(command) = &mut info.command
            && !caller.may(Action::ViewEnvironment(executor.into()))
        {
            command.environment = None;
        }
        Some(get_executors::Executor {
            executor_info: v1::ExecutorInfo {
                framework_id: Some(v1::FrameworkId {
                    value: spec.framework_id.to_string(),
                }),
                resources: listed(&executor.allocated, Some(&spec.role)),
                ..info
            },
            agent_id: v1::AgentId {
                value: executor.agent.to_string(),
            },
        })
    };
    let all = cluster
        .frameworks()
        .flat_map(|(_, it)| cluster.executors_of(it));
    let visible = all.filter(|executor| caller.may(Action::ViewExecutor((*executor).into())));
    response::GetExecutors {
        executors: visible.filter_map(entry).collect(),
        orphan_executors: Vec::new(),
    }
}

fn tasks(cluster: &Cluster, caller: &Caller) -> response::GetTasks {
    let mut reply = response::GetTasks::default();
    for (_, framework) in cluster.frameworks() {
        let capabilities = Capabilities {
            killing_state: true,
            ..framework.info.capabilities
        };
        let visible = |task: &&Task| caller.may(Action::ViewTask((*task).into()));
        let shown = |it: &Task, state| {
            let mut shown = task(it, state, capabilities);
            if let Some(command) = shown
                .health_check
                .as_mut()
                .and_then(|check| check.command.as_mut())
                && !caller.may(Action::ViewEnvironment(it.into()))
            {
                command.environment = None;
            }
            shown
        };
        for live in cluster.tasks_of(framework).filter(visible) {
            if cluster.is_unreachable(live) {
                reply
                    .unreachable_tasks
                    .push(shown(live, TaskState::Unreachable));
            } else {
                reply.tasks.push(shown(live, live.state()));
            }
        }
        reply.completed_tasks.extend(
            framework
                .completed
                .iter()
                .filter(visible)
                .filter(|done| !done.is_executor())
                .map(|done| shown(done, done.state())),
        );
    }
    reply
}

fn task(task: &Task, state: TaskState, capabilities: Capabilities) -> v1::Task {
    let spec = &task.desired.task;
    let shown = v1::Task {
        name: spec.name.clone(),
        task_id: v1::TaskId {
            value: spec.task_id.to_string(),
        },
        framework_id: v1::FrameworkId {
            value: spec.framework_id.to_string(),
        },
        agent_id: v1::AgentId {
            value: task.agent.to_string(),
        },
        state: events::state(
            state,
            task.statuses.last().and_then(|status| status.reason),
            capabilities,
        )
        .into(),
        resources: listed(&task.allocated, Some(&spec.role)),
        statuses: task
            .statuses
            .iter()
            .map(|status| events::status(task.update(status.clone(), None), capabilities))
            .collect(),
        executor_id: task.desired.as_member().map(|it| v1::ExecutorId {
            value: it.executor_id.to_string(),
        }),
        user: Some(spec.user.name.clone()),
        ..v1::Task::decode(task.as_sent.as_bytes()).unwrap_or_default()
    };
    super::resize::with_sizes(shown, task)
}
