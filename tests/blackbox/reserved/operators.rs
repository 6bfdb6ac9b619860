//! The operator API, and its older forms.

use super::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            an_agent_is_named_by_id_or_hostname_or_both,
            what_does_not_fit_is_refused_and_changes_nothing,
            the_forms_reserve_create_destroy_and_unreserve,
            two_agents_that_reserve_only_ports_leave_nothing_behind;
    }
}

fn agent_ids(master: &Daemon) -> Vec<Value> {
    let agents = ask(master, "GET_AGENTS");
    Vec::from_iter(
        items(&agents["agents"])
            .iter()
            .map(|it| it["agent_info"]["id"].clone()),
    )
}

fn an_agent_is_named_by_id_or_hostname_or_both(world: &World) {
    let master = master(world);
    let start = |name| master.agent().flag("--hostname", name).start();
    start("north");
    let north = agent_ids(&master).remove(0);
    start("twin");
    start("twin");
    let cases = [
        (&north, None, 202, ""),
        (&Value::Null, Some("north"), 202, ""),
        (&north, Some("north"), 202, ""),
        (&north, Some("twin"), 400, "not on \"twin\""),
        (&Value::Null, Some("twin"), 400, "2 agents are called"),
        (&Value::Null, Some("south"), 400, "no agent is called"),
        (
            &json!({"value": "nobody"}),
            None,
            400,
            "no agent has the id",
        ),
        (&Value::Null, None, 400, "no agent is named"),
    ];
    for (id, hostname, status, text) in cases {
        let body =
            json!({"agent_id": id, "hostname": hostname, "resources": [reserved("disk", 1.0)]});
        let answer = operate(&master, "RESERVE_RESOURCES", body);
        assert_eq!(answer.0, status, "{answer:?}");
        assert_contains(&answer.1, text);
    }
    let made = reservations(&master);
    assert_eq!(
        (made.len(), &made[0]["resources"]),
        (1, &json!({"disk_bytes": 3 << 20}))
    );
}

fn what_does_not_fit_is_refused_and_changes_nothing(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("busy", &[]));
    let offer = scheduler.offer(Kind::Regular);
    scheduler.launch(
        &[&offer],
        &[task("holder", &offer, &workload(world, "stay"))],
    );
    let rest = scheduler.offer(Kind::Regular);
    let reserve = |cpus| {
        let resources = [reserved("cpus", cpus), reserved("mem", 1.0)];
        operate(
            &up,
            "RESERVE_RESOURCES",
            json!({"agent_id": offer["agent_id"], "resources": resources}),
        )
    };
    let (status, text) = reserve(2.0);
    assert_eq!(status, 409);
    assert_contains(
        &text,
        "task \"holder\" of framework \"busy\" holds cpus:0.5",
    );
    assert!(reservations(&up).is_empty() && scheduler.settle().rescinded.is_empty());

    assert_eq!(reserve(1.0).0, 202);
    assert_eq!(
        cpus_and_mem(&scheduler.offer(Kind::Regular)["resources"]),
        (0.5, 223.0)
    );
    assert_eq!(scheduler.rescinded, [rest["id"].clone()]);
    let (status, text) = reserve(1.0);
    assert_eq!(status, 409);
    assert_contains(
        &text,
        &format!(
            "reservation {} holds",
            reservations(&up)[0]["id"].as_str().unwrap()
        ),
    );
}

fn the_forms_reserve_create_destroy_and_unreserve(world: &World) {
    let up = cluster(world).start();
    let agent = agent_ids(&up).remove(0);
    let post = |path: &str, field: &str, resource: &Value| {
        let json = json!([resource]).to_string();
        let encoded: String = json.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let form = format!(
            "slaveId={}&{field}={encoded}",
            agent["value"].as_str().unwrap()
        );
        Request::post(up.address(), path).body(form).send().status
    };
    let (disk, data) = (reserved("disk", 20.0), volume("v", false));
    assert_eq!(Request::get(up.address(), "/reserve").send().status, 405);
    assert_eq!(post("/reserve", "volumes", &disk), 400);
    assert_eq!(post("/reserve", "resources", &json!(7)), 400);
    assert_eq!(post("/create-volumes", "volumes", &data), 409);
    assert_eq!(post("/master/reserve", "resources", &disk), 202);
    assert_eq!(post("/create-volumes", "volumes", &data), 202);
    let directory = directory(&up);
    assert_eq!(post("/unreserve", "resources", &disk), 409);

    let grow = json!({"agent_id": agent, "volume": data, "addition": reserved("disk", 5.0)});
    assert_eq!(operate(&up, "GROW_VOLUME", grow).0, 202);
    assert_eq!(post("/destroy-volumes", "volumes", &data), 400);
    let mut grown = data.clone();
    grown["scalar"]["value"] = 15.into();
    let shrink = json!({"agent_id": agent, "volume": grown, "subtract": {"value": 5}});
    assert_eq!(operate(&up, "SHRINK_VOLUME", shrink).0, 202);

    assert_eq!(post("/destroy-volumes", "volumes", &data), 202);
    wait_until("the data is deleted", || !directory.exists());
    assert_eq!(post("/unreserve", "resources", &disk), 202);
    assert!(reservations(&up).is_empty());
}

fn two_agents_that_reserve_only_ports_leave_nothing_behind(world: &World) {
    let master = master(world);
    let agents = [
        master
            .agent()
            .flag("--resources", "ports(web):[80-81]")
            .start(),
        master.agent().flag("--hostname", "dynamic").start(),
    ];
    master
        .client("reserve --on dynamic --role web --resources ports:[31000-31001]")
        .ok();
    assert_eq!(reservations(&master).len(), 2);
    let ids = agent_ids(&master);
    for agent in agents {
        agent.stop();
    }
    for id in ids {
        assert_eq!(
            operate(&master, "MARK_AGENT_GONE", json!({"agent_id": id})).0,
            200
        );
    }
    assert!(reservations(&master).is_empty());
    assert!(!master.client("status --json").ok().contains("\"web\""));
}
