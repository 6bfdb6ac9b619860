//! Agents that fall silent while their tasks go on.

use super::fleet::{self, Store, client};
use crate::harness::prelude::*;
use crate::mesos::client::{Kind, Scheduler, framework, task};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Host] =>
            a_lost_hosts_job_moves_only_if_it_asked_or_the_host_is_marked_gone,
            frameworks_hear_of_an_unreachable_agent_its_return_and_its_end;
    }
}

fn impatient_master(world: &World) -> [Daemon; 1] {
    let plan = Store::sqlite(world)
        .plan(0)
        .flag("--agent-timeout", "1s")
        .flag("--agent-removal-interval", "0");
    [plan.start()]
}

fn a_lost_hosts_job_moves_only_if_it_asked_or_the_host_is_marked_gone(world: &World) {
    let masters = impatient_master(world);
    let mut lost = fleet::agent(&masters).flag("--hostname", "lost").start();
    client(&masters, "run -d -r --name careful")
        .workload("pid careful%a stay")
        .ok();
    client(&masters, "run -d -r --name eager --requeue-unreachable")
        .workload("pid eager%a stay")
        .ok();
    let first = ["careful1", "eager1"].map(|file| world.wait_for_pid(file));
    assert_contains(&client(&masters, "mark-gone lost").fails(1), "is connected");

    lost.crash();
    fleet::agent(&masters).flag("--hostname", "spare").start();
    world.wait_for_pid("eager2");
    assert_eq!(
        masters[0].job("careful")["attempts"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    client(&masters, "mark-gone lost").ok();
    world.wait_for_pid("careful2");

    lost.start_again();
    wait_until("the returned agent has ended what was given up", || {
        !first.into_iter().any(is_alive)
    });
    assert_eq!(masters[0].job("careful")["state"], "running");
}

fn frameworks_hear_of_an_unreachable_agent_its_return_and_its_end(world: &World) {
    let masters = impatient_master(world);
    let mut agent = fleet::agent(&masters).start();
    let mut scheduler =
        Scheduler::subscribe(&masters[0], &framework("aware", &["PARTITION_AWARE"]));
    let offer = scheduler.offer(Kind::Regular);
    scheduler.launch(&[&offer], &[task("t", &offer, "sleep 600")]);
    scheduler.expect("t", "TASK_RUNNING");

    agent.crash();
    assert_eq!(
        scheduler.expect("t", "TASK_UNREACHABLE")["reason"],
        "REASON_AGENT_REMOVED"
    );
    agent.start_again();
    assert_eq!(
        scheduler.expect("t", "TASK_RUNNING")["reason"],
        "REASON_AGENT_REREGISTERED"
    );
    assert_eq!(scheduler.lost_agents, [offer["agent_id"].clone()]);

    agent.crash();
    scheduler.expect("t", "TASK_UNREACHABLE");

    let mark = |id: &Value| {
        let call = json!({"type": "MARK_AGENT_GONE", "mark_agent_gone": {"agent_id": id}});
        Request::post(masters[0].address(), "/api/v1")
            .json(&call)
            .send()
            .status
    };
    assert_eq!(
        [
            mark(&json!({"value": "nobody's"})),
            mark(&offer["agent_id"])
        ],
        [404, 200]
    );
    assert_eq!(
        scheduler.expect("t", "TASK_GONE_BY_OPERATOR")["reason"],
        "REASON_AGENT_REMOVED_BY_OPERATOR"
    );
}
