//! Containers for tests.

use std::time::Duration;

use gleaner_protocol::ids::{ContainerId, FrameworkId, TaskId};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::{MIB, Size};
use gleaner_protocol::task::{Command, Container, Goal, Limits, TaskSpec, User};

use super::{Origin, Record};

pub const HOST_KEY: &str = "this boot";
pub const SIZE: Size = Size {
    millicpus: 500,
    mem_bytes: 64 * MIB,
};

pub fn container() -> Container {
    Container {
        id: ContainerId::from_number(1),
        generation: 1,
        goal: Goal::Run,
        resources: Resources::regular_of(SIZE),
        limits: Limits::default(),
        task: TaskSpec {
            framework_id: FrameworkId::from_number(2),
            task_id: TaskId::from_number(3),
            name: "example".to_owned(),
            role: "*".to_owned(),
            part: Default::default(),
            command: Command::default(),
            user: User {
                name: "nobody".to_owned(),
                local: None,
            },
            timeout: None,
            grace: Duration::from_secs(5),
            priority: 0,
            keep_output: false,
            follower_expected: false,
        },
    }
}

pub fn record(container: Container) -> Record {
    Record::new(
        container,
        Origin {
            host_key: HOST_KEY.to_owned(),
            local_master_uid: None,
        },
    )
}
