//! The operator API's view of the cluster.

use std::io::Read;

use flate2::read::GzDecoder;
use gleaner_protocol::mesos::Encoding;
use gleaner_protocol::mesos::v1::master;

use super::client::*;
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] => an_unknown_call_differs_from_an_unimplemented_one;
        [Cgroups, Host] => the_state_shows_agents_frameworks_and_tasks;
    }
}

fn an_unknown_call_differs_from_an_unimplemented_one(world: &World) {
    let master = master(world);
    // pymesos uses this path.
    let status = |kind| {
        let request = Request::post(master.address(), "/api/v1/operator");
        request.json(&json!({"type": kind})).send().status
    };
    assert_eq!(
        ["GET_STATE", "GET_WEATHER", "SET_LOGGING_LEVEL"].map(status),
        [200, 400, 501]
    );
}

fn the_state_shows_agents_frameworks_and_tasks(world: &World) {
    let up = cluster(world).flag("--hostname", "north").start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("watched", &[REVOCABLE]));
    let (regular, revocable) = (
        scheduler.offer(Kind::Regular),
        scheduler.offer(Kind::Revocable),
    );
    let mut lasting = task("lasting", &revocable, &workload(world, "stay"));
    lasting["labels"] = json!({"labels": [{"key": "team", "value": "ads"}]});
    scheduler.launch(
        &[&regular, &revocable],
        &[lasting.clone(), task("brief", &regular, "true")],
    );
    scheduler.expect("lasting", "TASK_RUNNING");
    scheduler.expect("brief", "TASK_RUNNING");
    scheduler.expect("brief", "TASK_FINISHED");

    let agents = ask(&up, "GET_AGENTS");
    let [agent] = items(&agents["agents"]) else {
        panic!("not one agent in {agents}")
    };
    assert_eq!(agent["agent_info"]["id"], regular["agent_id"]);
    assert_eq!(
        (&agent["agent_info"]["hostname"], &agent["active"]),
        (&json!("north"), &json!(true))
    );
    assert_eq!(cpus_and_mem(&agent["total_resources"]), (3.0, 384.0));
    assert_eq!(cpus_and_mem(&agent["allocated_resources"]), (0.5, 32.0));
    assert_eq!(cpus_and_mem(&agent["offered_resources"]), (2.5, 352.0));

    let frameworks = ask(&up, "GET_FRAMEWORKS");
    let is_ours = |framework: &&Value| framework["framework_info"]["id"] == scheduler.id;
    let framework = items(&frameworks["frameworks"])
        .iter()
        .find(is_ours)
        .unwrap();
    assert_eq!(
        (
            &framework["framework_info"]["name"],
            &framework["connected"]
        ),
        (&json!("watched"), &json!(true))
    );
    assert_eq!(cpus_and_mem(&framework["allocated_resources"]), (0.5, 32.0));

    let tasks = ask(&up, "GET_TASKS");
    let [running] = items(&tasks["tasks"]) else {
        panic!("not one task in {tasks}")
    };
    assert_eq!(
        (&running["state"], &running["framework_id"]),
        (&json!("TASK_RUNNING"), &scheduler.id)
    );
    assert_eq!(
        (&running["labels"], Kind::of(running)),
        (&lasting["labels"], Kind::Revocable)
    );
    assert_eq!(tasks["completed_tasks"][0]["state"], "TASK_FINISHED");

    for encoding in [Encoding::Json, Encoding::Protobuf] {
        let response = post(up.address(), "/api/v1", encoding)
            .header("Accept-Encoding", "gzip")
            .body(encode::<master::Call>(
                encoding,
                &json!({"type": "GET_STATE"}),
            ))
            .send();
        assert_eq!(
            response.header("Content-Type"),
            Some(encoding.content_type())
        );
        let mut body = Vec::new();
        GzDecoder::new(response).read_to_end(&mut body).unwrap();
        let state = &decode::<master::Response>(encoding, &body)["get_state"];
        assert_eq!(state["get_agents"], agents);
        assert_eq!(state["get_frameworks"], frameworks);
        assert_eq!(state["get_tasks"], tasks);
    }
}
