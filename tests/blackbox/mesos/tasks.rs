//! Launching and killing tasks, and hearing of them.

use gleaner_protocol::mesos::Encoding;

use super::client::Kind::Regular;
use super::client::*;
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            tasks_run_and_end_in_json,
            tasks_run_and_end_in_protobuf,
            updates_come_in_order_and_again_until_acknowledged,
            an_unacknowledged_update_survives_a_crash_of_the_master,
            a_bad_task_is_refused_and_its_neighbours_run,
            reconciliation_answers_for_known_and_unknown_tasks,
            teardown_ends_the_tasks_and_retires_the_id,
            a_closed_stream_ends_the_tasks_unless_there_is_a_failover_timeout;
    }
}

fn tasks_run_and_end_in_json(world: &World) {
    tasks_run_and_end(world, Encoding::Json);
}

fn tasks_run_and_end_in_protobuf(world: &World) {
    tasks_run_and_end(world, Encoding::Protobuf);
}

fn tasks_run_and_end(world: &World, encoding: Encoding) {
    let up = cluster(world).start();
    let mut scheduler =
        Scheduler::speaking(encoding, &up, &framework("f", &["TASK_KILLING_STATE"]));
    let offer = scheduler.offer(Regular);
    let mut direct = task("direct é", &offer, "");
    direct["command"] = json!({
        "shell": false,
        "value": "/bin/sh",
        "arguments": ["sh", "-c", r#"echo "$1 $WORD $(id -un)" > "$0""#, world.path("said"), "$a b"],
        "environment": {"variables": [{"name": "WORD", "value": "é"}]},
    });
    let failing = task("failing", &offer, "exit 3");
    let lasting = task(
        "lasting",
        &offer,
        &workload(world, "exit-on-term 0 pid lasting stay"),
    );
    scheduler.launch(&[&offer], &[direct, failing, lasting]);
    for id in ["direct é", "failing", "lasting"] {
        assert_eq!(
            scheduler.expect(id, "TASK_RUNNING")["agent_id"],
            offer["agent_id"]
        );
    }
    scheduler.expect("direct é", "TASK_FINISHED");
    assert_eq!(world.read("said"), "$a b é nobody\n");
    assert_contains(
        scheduler.expect("failing", "TASK_FAILED")["message"]
            .as_str()
            .unwrap(),
        "3",
    );

    let pid = world.wait_for_pid("lasting");
    scheduler.call("KILL", json!({"task_id": {"value": "lasting"}}));
    scheduler.expect("lasting", "TASK_KILLING");
    scheduler.expect("lasting", "TASK_KILLED");
    assert!(!is_alive(pid));

    for offer in std::mem::take(&mut scheduler.offers) {
        scheduler.decline(&offer, 0.0);
    }
    let offered = scheduler
        .settle()
        .offers
        .iter()
        .map(|it| amount(&it["resources"], "mem"));
    assert_eq!(
        offered.sum::<f64>(),
        256.0,
        "all that the tasks held is offered again"
    );
}

fn patient_framework() -> Value {
    let mut info = framework("patient", &[]);
    info["failover_timeout"] = json!(FOREVER);
    info
}

/// Gives the task's pid once it runs.
fn start_lasting_task(world: &World, scheduler: &mut Scheduler, id: &str) -> u32 {
    let offer = scheduler.offer(Regular);
    let script = workload(world, &format!("pid {id} stay"));
    scheduler.launch(&[&offer], &[task(id, &offer, &script)]);
    scheduler.expect(id, "TASK_RUNNING");
    world.wait_for_pid(id)
}

fn updates_come_in_order_and_again_until_acknowledged(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[]));
    let offer = scheduler.offer(Regular);
    scheduler.launch(&[&offer], &[task("t", &offer, "true")]);
    let running = scheduler.update("t");
    assert_eq!(running["state"], "TASK_RUNNING");

    // Its resources are free at once, but its id is not, and the news of its end waits its turn.
    let freed = scheduler.offer_where("the task's resources", |it| {
        amount(&it["resources"], "mem") == 32.0
    });
    let mut wrong = running.clone();
    wrong["uuid"] = json!("AAAAAAAAQACAAAAAAAAAAA==");
    scheduler.acknowledge(&wrong);
    assert_eq!(scheduler.update("t"), running);
    scheduler.launch(&[&freed], &[task("t", &freed, "true")]);
    scheduler
        .settle()
        .updates
        .retain(|repeat| *repeat != running);
    scheduler.expect("t", "TASK_ERROR");

    scheduler.acknowledge(&running);
    scheduler
        .settle()
        .updates
        .retain(|repeat| *repeat != running);
    assert_ne!(
        scheduler.expect("t", "TASK_FINISHED")["uuid"],
        running["uuid"]
    );
    let offer = scheduler.offer(Regular);
    scheduler.launch(&[&offer], &[task("t", &offer, "true")]);
    scheduler.expect("t", "TASK_RUNNING");
}

fn an_unacknowledged_update_survives_a_crash_of_the_master(world: &World) {
    let mut master = master(world);
    let _agent = master.agent().flag("--resources", "cpus:1;mem:256").start();
    let mut info = patient_framework();
    let mut before = Scheduler::subscribe(&master, &info);
    let offer = before.offer(Regular);
    before.launch(
        &[&offer],
        &[task(
            "t",
            &offer,
            &workload(world, "append runs once await go"),
        )],
    );
    let running = before.update("t");
    master.crash();
    world.touch("go");
    master.start_again();

    info["id"] = before.id.clone();
    let mut after = Scheduler::subscribe(&master, &info);
    assert_eq!(after.expect("t", "TASK_RUNNING"), running);
    after.expect("t", "TASK_FINISHED");
    assert_eq!(world.read("runs"), "once\n");
}

fn a_bad_task_is_refused_and_its_neighbours_run(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[]));
    let offer = scheduler.offer(Regular);
    let script = workload(world, "touch ran");
    let named = |id: &str| task(id, &offer, &script);
    let with = |id, field: &str, value| {
        let mut task = named(id);
        task[field] = value;
        task
    };
    let absolute = world.path("escape");
    let bad = [
        (named(".."), "task_id"),
        (named("../../escape"), "task_id"),
        (named(absolute.to_str().unwrap()), "task_id"),
        (named(&"x".repeat(256)), "255"),
        (
            with("greedy", "resources", json!([Regular.scalar("mem", 257.0)])),
            "mem:257",
        ),
        (
            with(
                "negative",
                "resources",
                json!([Regular.scalar("mem", -1.0)]),
            ),
            "resources[0].scalar",
        ),
        (with("empty", "resources", json!([])), "resources"),
        (with("idle", "command", Value::Null), "command"),
        (
            with("astray", "agent_id", json!({"value": "other"})),
            "agent_id",
        ),
        (
            with(
                "image",
                "container",
                json!({"type": "DOCKER", "docker": {"image": "x"}}),
            ),
            "container",
        ),
    ];
    let tasks = bad
        .iter()
        .map(|(task, _)| task.clone())
        .chain([task("good", &offer, "true")]);
    scheduler.launch(&[&offer], &Vec::from_iter(tasks));
    for (task, part) in &bad {
        let status = scheduler.expect(task["name"].as_str().unwrap(), "TASK_ERROR");
        assert_eq!(
            (&status["reason"], &status["uuid"]),
            (&json!("REASON_TASK_INVALID"), &Value::Null)
        );
        assert_contains(status["message"].as_str().unwrap(), part);
    }
    scheduler.expect("good", "TASK_RUNNING");
    scheduler.expect("good", "TASK_FINISHED");
    assert!(!world.path("ran").exists() && !absolute.exists());
}

fn reconciliation_answers_for_known_and_unknown_tasks(world: &World) {
    let up = cluster(world).start();
    let mut aware = Scheduler::subscribe(&up, &framework("aware", &["PARTITION_AWARE"]));
    let pid = start_lasting_task(world, &mut aware, "t");
    aware.call("RECONCILE", json!({}));
    let known = aware.expect("t", "TASK_RUNNING");
    assert_eq!(known["source"], "SOURCE_MASTER");
    assert_eq!(
        (&known["reason"], &known["uuid"]),
        (&json!("REASON_RECONCILIATION"), &Value::Null)
    );

    let tasks = json!({"tasks": [
        {"task_id": {"value": "somewhere"}, "agent_id": known["agent_id"]},
        {"task_id": {"value": "nowhere"}},
    ]});
    aware.call("RECONCILE", tasks.clone());
    aware.expect("somewhere", "TASK_GONE");
    aware.expect("nowhere", "TASK_UNKNOWN");

    let mut unaware = Scheduler::subscribe(&up, &framework("unaware", &[]));
    unaware.call("RECONCILE", tasks);
    unaware.call("KILL", json!({"task_id": {"value": "t"}}));
    for id in ["somewhere", "nowhere", "t"] {
        unaware.expect(id, "TASK_LOST");
    }
    assert!(
        is_alive(pid),
        "another framework's task of that name is not touched"
    );
}

fn teardown_ends_the_tasks_and_retires_the_id(world: &World) {
    let up = cluster(world).start();
    let mut info = patient_framework();
    let mut scheduler = Scheduler::subscribe(&up, &info);
    let pid = start_lasting_task(world, &mut scheduler, "t");
    scheduler.call("TEARDOWN", Value::Null);
    assert_eq!(scheduler.events.last_error(), None);
    wait_until("the task has ended", || !is_alive(pid));

    assert_eq!(scheduler.try_call("REVIVE", Value::Null).status, 400);
    info["id"] = scheduler.id.clone();
    assert_contains(
        &Events::open(&up, Encoding::Json, &info)
            .last_error()
            .unwrap(),
        "removed",
    );
}

fn a_closed_stream_ends_the_tasks_unless_there_is_a_failover_timeout(world: &World) {
    let up = cluster(world).start();
    let mut info = patient_framework();
    let mut patient = Scheduler::subscribe(&up, &info);
    let kept = start_lasting_task(world, &mut patient, "kept");
    info["id"] = patient.id.clone();
    drop(patient);

    let mut hasty = Scheduler::subscribe(&up, &framework("hasty", &[]));
    let ended = start_lasting_task(world, &mut hasty, "ended");
    drop(hasty);
    wait_until("the hasty framework's task has ended", || !is_alive(ended));

    let mut patient = Scheduler::subscribe(&up, &info);
    patient.call("RECONCILE", json!({}));
    patient.expect("kept", "TASK_RUNNING");
    assert!(is_alive(kept));
}
