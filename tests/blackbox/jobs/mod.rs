//! `gleaner run` for one command, and the commands that manage such a job.

mod attempts;
mod managing;
mod output;
mod restarts;
mod running;
mod waiting;

use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    let parts = [
        running::tests,
        attempts::tests,
        waiting::tests,
        managing::tests,
        output::tests,
        restarts::tests,
    ];
    parts.iter().flat_map(|tests| tests()).collect()
}

/// With sizes that do not depend on how busy the machine is.
pub fn steady(plan: DaemonPlan) -> DaemonPlan {
    plan.flag("--resources", "cpus:2;mem:512")
        .fixed_pool("cpus:2;mem:256")
}

pub fn up(world: &World) -> Daemon {
    steady(world.up()).start()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("not a JSON string")
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("not a JSON array")
}
