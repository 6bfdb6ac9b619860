//! Executors and their tasks. Each is a [`Container`] of its own, with its own resources,
//! generation and updates, and its [`Part`] ties it to the others.
//!
//! Both sides store these types as JSON, so a renamed field or variant is a change of format.

use serde::{Deserialize, Serialize};

use crate::ids::{ContainerId, TaskId};
use crate::resources::Resources;
use crate::task::{Container, Status};
use crate::text::OsText;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A command task with no executor.
    #[default]
    Alone,
    /// Its `task_id` is the executor's id, and its resources leave out its tasks'.
    Executor(Box<Executor>),
    Member(Box<Member>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executor {
    /// The default executor. It has no process, and only the master knows of it.
    pub built_in: bool,
    /// Settled by its first tasks, since it may hold nothing itself.
    pub revocable: bool,
    /// An encoded `ExecutorInfo`.
    pub info: OsText,
    /// An encoded `FrameworkInfo`, as it was at the launch.
    pub framework: OsText,
}

/// A task of an executor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The executor's container.
    pub parent: ContainerId,
    pub executor_id: TaskId,
    /// The executor is the default one, so the agent runs the task's command itself.
    pub built_in: bool,
    /// As its executor's.
    pub revocable: bool,
    /// An encoded `TaskInfo`, for a custom executor.
    pub info: OsText,
    pub group: Option<Group>,
    /// Those of the default executor's volumes that it mounts, each at its own path.
    #[serde(default)]
    pub executor_volumes: Resources,
    /// The default executor's disk outside volumes, which its tasks' sandboxes share.
    #[serde(default)]
    pub executor_disk_bytes: u64,
}

/// A task's place among those of one LAUNCH_GROUP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The container of its first task, which names it.
    pub first: ContainerId,
    pub index: u32,
    pub size: u32,
}

impl Container {
    pub fn as_executor(&self) -> Option<&Executor> {
        match &self.task.part {
            Part::Executor(executor) => Some(executor),
            _ => None,
        }
    }

    pub fn as_member(&self) -> Option<&Member> {
        match &self.task.part {
            Part::Member(member) => Some(member),
            _ => None,
        }
    }

    /// The custom executor that runs this task. It then has no process or cgroup of its own.
    pub fn runner(&self) -> Option<&ContainerId> {
        let member = self.as_member().filter(|member| !member.built_in)?;
        Some(&member.parent)
    }

    pub fn group(&self) -> Option<&Group> {
        self.as_member()?.group.as_ref()
    }

    /// Drops what only a custom executor reads, which can be large.
    pub fn drop_task_info(&mut self) -> OsText {
        match &mut self.task.part {
            Part::Member(member) => std::mem::take(&mut member.info),
            _ => OsText::default(),
        }
    }

    pub fn is_revocable(&self) -> bool {
        match &self.task.part {
            Part::Alone => self.resources.has_revocable(),
            Part::Executor(executor) => executor.revocable,
            Part::Member(member) => member.revocable,
        }
    }
}

impl Status {
    /// The parts whose size is an executor's to choose.
    pub fn payload_bytes(&self) -> usize {
        let sent = self.from_executor.as_ref();
        self.message.len() + sent.map_or(0, |it| it.as_bytes().len())
    }
}
