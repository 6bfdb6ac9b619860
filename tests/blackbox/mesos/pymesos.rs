//! A client that was written for Mesos itself.

use super::client::*;
use super::executor_client::{base64, task_of};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Pymesos] =>
            a_scheduler_runs_both_kinds_of_task_and_sees_one_preempted,
            an_executor_runs_several_tasks_and_survives_an_agent_restart;
    }
}

fn a_scheduler_runs_both_kinds_of_task_and_sees_one_preempted(world: &World) {
    world.isolate_network();
    let up = world
        .up()
        .flag("--capacity", "cpus:2;mem:512")
        .flag("--resources", "cpus:2;mem:448")
        .fixed_pool("cpus:1;mem:256")
        .start();
    let report = world
        .command(pymesos_python().unwrap())
        .arg(world.write("preemption.py", include_str!("../../pymesos/preemption.py")))
        .arg(up.address().to_string())
        .arg(up.operator_credential())
        .arg(workload(world, "await borrowed grow 340 5"))
        .arg(workload(world, "hold 200 touch borrowed stay"))
        .json();

    let offers = items(&report["offers"]);
    assert!(
        offers.iter().all(|kinds| items(kinds).len() == 1),
        "{report}"
    );
    let states = |task: &str| {
        Vec::from_iter(
            items(&report["updates"][task])
                .iter()
                .map(|it| &it["state"]),
        )
    };
    assert_eq!(
        states("regular"),
        ["TASK_RUNNING", "TASK_FINISHED"],
        "{report}"
    );
    assert_eq!(
        states("revocable"),
        ["TASK_RUNNING", "TASK_GONE"],
        "{report}"
    );
    let preempted = &report["updates"]["revocable"][1];
    assert_eq!(preempted["reason"], "REASON_CONTAINER_PREEMPTED");
    assert_eq!(preempted["source"], "SOURCE_AGENT");
}

fn an_executor_runs_several_tasks_and_survives_an_agent_restart(world: &World) {
    world.isolate_network();
    let master = master(world);
    // Only root may be able to reach the interpreter.
    let plan = master.agent().switch("--allow-root");
    let mut agent = plan.flag("--resources", "cpus:4;mem:512").start();
    let mut scheduler = Scheduler::subscribe(&master, &framework("f", &[]));
    let program = world.write("executor.py", include_str!("../../pymesos/executor.py"));
    let python = pymesos_python().unwrap();
    // As Toil's, it has no resources, type or framework id.
    let info = json!({
        "executor_id": {"value": "pymesos"},
        "command": {"shell": false, "value": python, "arguments": [python, program], "user": "root"},
    });
    let scripted = |offer: &Value, id: &str, steps: &str| {
        let mut task = task_of(&info, id, offer);
        task["resources"][1] = Kind::Regular.scalar("mem", 64.0);
        task["data"] = json!(base64(workload(world, steps)));
        task
    };
    let offer = scheduler.offer(Kind::Regular);
    let tasks = [
        ("before", "say one"),
        ("during", "pid during await go say two"),
        ("killed", "stay"),
    ];
    scheduler.launch(
        &[&offer],
        &tasks.map(|(id, steps)| scripted(&offer, id, steps)),
    );
    for (id, _) in tasks {
        scheduler.expect(id, "TASK_RUNNING");
    }
    let first = scheduler.expect("before", "TASK_FINISHED");
    assert_eq!(first["data"], base64("one\n"));

    let pid = world.wait_for_pid("during");
    agent.crash();
    world.touch("go");
    wait_until("an end with the agent away", || !is_alive(pid));
    scheduler.call("KILL", json!({"task_id": {"value": "killed"}}));
    scheduler.settle().offers.clear();
    agent.start_again();
    assert_eq!(
        scheduler.expect("during", "TASK_FINISHED")["data"],
        base64("two\n")
    );
    scheduler.expect("killed", "TASK_KILLED");

    let rescinded = scheduler.rescinded.clone();
    let offer = scheduler.offer_where("a live offer", |it| !rescinded.contains(&it["id"]));
    scheduler.launch(&[&offer], &[scripted(&offer, "after", "exit 1")]);
    scheduler.expect("after", "TASK_RUNNING");
    let last = scheduler.expect("after", "TASK_FAILED");
    assert_eq!(last["labels"], first["labels"], "the executor's pid");

    let mut message = json!({"agent_id": offer["agent_id"], "executor_id": info["executor_id"]});
    message["data"] = json!(base64("echo"));
    scheduler.call("MESSAGE", message.clone());
    assert_eq!(scheduler.message(), message);
    scheduler.call("SHUTDOWN", message);
    assert_eq!(scheduler.failure()["status"], 0);
}
