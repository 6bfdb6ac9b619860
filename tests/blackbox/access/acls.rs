//! The ACL file, reloading it, and the audit log.

use gleaner_protocol::mesos::Encoding;

use super::{as_principal, entries, reload, secret_of, wait_for_audit, write_principals};
use crate::harness::prelude::*;
use crate::jobs::{list, steady};
use crate::mesos::client::{Events, SCHEDULER_API, subscribe_call};

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] =>
            the_first_matching_rule_decides_who_runs_as_whom,
            a_framework_subscribes_only_in_the_roles_that_it_is_given,
            a_hidden_quota_is_not_said_to_be_none,
            a_bad_file_stops_a_start_and_names_its_line,
            a_reload_takes_both_files_or_neither,
            a_removed_principal_loses_its_stream_and_a_new_secret_does_not;
        [Host, Cgroups] =>
            seeing_reading_and_killing_are_granted_apart,
            a_refusal_names_only_tasks_that_the_caller_may_see;
    }
}

fn rule(principals: &str, key: &str, objects: &str) -> Value {
    let entity = |text: &str| match text {
        "ANY" | "NONE" => json!({"type": text}),
        names => json!({"values": Vec::from_iter(names.split(' '))}),
    };
    json!({"principals": entity(principals), key: entity(objects)})
}

fn governed(world: &World, plan: DaemonPlan, acls: &Value) -> Daemon {
    plan.flag(
        "--credentials",
        write_principals(world, &["ann", "bob", "cy"]),
    )
    .flag("--acls", world.write("acls.json", acls.to_string()))
    .start()
}

fn subscribe(master: &Daemon, name: &str, role: &str) -> Events {
    let call = subscribe_call(&json!({"name": name, "user": "nobody", "role": role}));
    let request = Request::post(master.address(), SCHEDULER_API).basic(name, &secret_of(name));
    Events::new(request.json(&call).send(), Encoding::Json)
}

fn the_first_matching_rule_decides_who_runs_as_whom(world: &World) {
    let rules = [
        rule("ann", "users", "daemon root"),
        rule("NONE", "users", "root"),
        rule("bob", "users", "ANY"),
    ];
    let master = governed(
        world,
        world.master(),
        &json!({"permissive": false, "run_tasks": rules, "register_frameworks": rule("ANY", "roles", "*")}),
    );
    let run = |name, user| as_principal(&master, name, &format!("run -d --user {user} -- true"));
    run("ann", "root").ok();
    run("bob", "daemon").ok();
    assert_contains(&run("bob", "root").fails(125), "rule 2 of run_tasks");
    assert_contains(&run("ann", "nobody").fails(125), "permissive is false");
    let operator = master.client("run -d --user root -- true");
    assert_contains(&operator.fails(125), "rule 2 of run_tasks");
    assert_eq!(list(&master.client("ps --json").json()).len(), 2);
    assert_eq!(wait_for_audit(&master, "as root")["principal"], "ann");
}

fn a_framework_subscribes_only_in_the_roles_that_it_is_given(world: &World) {
    let rules = [rule("ann", "roles", "eng/%"), rule("ANY", "roles", "NONE")];
    let master = governed(
        world,
        world.master(),
        &json!({"register_frameworks": rules}),
    );
    assert_eq!(
        subscribe(&master, "ann", "eng/web").read().unwrap()["type"],
        "SUBSCRIBED"
    );
    for (name, role) in [("ann", "eng"), ("bob", "eng/web"), ("bob", "*")] {
        let error = subscribe(&master, name, role).last_error().unwrap();
        assert_contains(&error, "rule 2 of register_frameworks");
    }
}

fn seeing_reading_and_killing_are_granted_apart(world: &World) {
    let grant = |name| [rule(name, "users", "nobody")];
    let up = governed(
        world,
        steady(world.up()),
        &json!({"view_tasks": grant("bob")}),
    );
    let job = as_principal(&up, "ann", "run -d")
        .sh("echo private; exec sleep 600")
        .ok();
    let try_to = |name, verb| as_principal(&up, name, verb).arg(&job);
    wait_until("the job has spoken", || {
        try_to("ann", "logs").output().stdout == "private\n"
    });

    assert_eq!(as_principal(&up, "bob", "ps --json").json()[0]["id"], job);
    assert_contains(&try_to("bob", "logs").fails(1), "access_sandboxes");
    assert_contains(&try_to("bob", "kill").fails(1), "kill_tasks");
    assert_contains(&try_to("cy", "kill").fails(1), "no job or task of yours");

    let acls = json!({"access_sandboxes": grant("bob"), "kill_tasks": grant("cy")});
    world.write("acls.json", acls.to_string());
    reload(&up);
    assert_eq!(as_principal(&up, "bob", "ps --json").json(), json!([]));
    assert_eq!(try_to("bob", "logs").ok(), "private");
    try_to("cy", "kill").ok();
    up.wait_for_state(&job, "killed");
    try_to("ann", "rm").ok();

    let entry = wait_for_audit(&up, &format!("killed {job}"));
    assert_eq!(
        [&entry["principal"], &entry["action"], &entry["via"]],
        ["cy", "kill_tasks", "tcp"]
    );
    up.stop();
    let who = |log| {
        Vec::from_iter(
            entries(&up, log)
                .iter()
                .filter_map(|entry| entry["principal"].as_str().map(str::to_owned)),
        )
    };
    assert_eq!(
        who("audit.log"),
        ["cy"],
        "what ann does to her own job is no operator's action"
    );
    assert!(who("audit-refused.log").contains(&"bob".into()));
}

fn a_refusal_names_only_tasks_that_the_caller_may_see(world: &World) {
    let acls = json!({
        "reserve_resources": [rule("bob cy", "roles", "ANY")],
        "view_tasks": [rule("cy", "users", "ANY")],
    });
    let plan = steady(world.up()).flag("--resources", "cpus:2;mem:256");
    let up = governed(world, plan, &acls);
    let job = as_principal(&up, "ann", "run -d --cpus 1 --mem 32M")
        .sh("exec sleep 600")
        .ok();
    up.wait_for_state(&job, "running");
    let refusal = |name| as_principal(&up, name, "reserve --role web --cpus 2").fails(1);
    assert_contains(&refusal("bob"), "a task that you may not see holds cpus:1");
    assert_contains(&refusal("cy"), &job);
}

fn a_hidden_quota_is_not_said_to_be_none(world: &World) {
    let acls = json!({"get_quotas": [rule("bob", "roles", "NONE")]});
    let master = governed(world, world.master(), &acls);
    master.client("quota web --limit cpus:1").ok();
    assert_contains(&as_principal(&master, "ann", "quota web").ok(), "cpus 1");
    let hidden = as_principal(&master, "bob", "quota web").output();
    assert_eq!(hidden.stdout, "");
    assert_contains(&hidden.stderr, "get_quotas");
}

fn a_bad_file_stops_a_start_and_names_its_line(world: &World) {
    let plan = world
        .master()
        .flag("--acls", world.write("acls.json", "{\n\n\"run_task\": []}"));
    let error = plan.command().fails(1);
    for part in ["acls.json", "line 3", "\"run_tasks\""] {
        assert_contains(&error, part);
    }
    assert!(!plan.state_dir().exists());
}

fn a_reload_takes_both_files_or_neither(world: &World) {
    let forbid = |name| json!({"run_tasks": [rule(name, "users", "NONE")]});
    let master = governed(world, world.master(), &forbid("ann"));
    let who_may_run = || {
        let may = |name: &&str| {
            as_principal(&master, name, "run -d -- true")
                .output()
                .stderr
                .is_empty()
        };
        Vec::from_iter(["ann", "bob", "cy"].into_iter().filter(may))
    };
    assert_eq!(who_may_run(), ["bob", "cy"]);

    write_principals(world, &["ann", "bob"]);
    for bad in ["", "{\"run_tasks\": ["] {
        world.write("acls.json", bad);
        reload(&master);
        assert_eq!(who_may_run(), ["bob", "cy"]);
    }
    master.wait_for_log("acls.json: it is empty");

    world.write("acls.json", forbid("bob").to_string());
    world.write("credentials", "ann hidden words");
    reload(&master);
    assert_eq!(who_may_run(), ["bob", "cy"]);
    assert!(!master.log().contains("hidden"));

    write_principals(world, &["ann", "bob"]);
    reload(&master);
    assert_eq!(who_may_run(), ["ann"]);
}

fn a_removed_principal_loses_its_stream_and_a_new_secret_does_not(world: &World) {
    let master = governed(world, world.master(), &json!({}));
    let _streams = ["ann", "bob"].map(|name| {
        let mut events = subscribe(&master, name, "*");
        assert_eq!(events.read().unwrap()["type"], "SUBSCRIBED");
        events
    });
    world.write("credentials", "ann another-secret");
    reload(&master);
    let frameworks = wait_for("one framework is left", || {
        Some(master.client("status --json").json()["frameworks"].take())
            .filter(|all| list(all).len() == 1)
    });
    assert_eq!(
        (&frameworks[0]["name"], &frameworks[0]["connected"]),
        (&json!("ann"), &json!(true))
    );
}
