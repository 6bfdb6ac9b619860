//! `gleaner doctor` and `gleaner config check`.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::harness::prelude::*;
use crate::jobs::{list, steady, text};

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] => config_check_names_the_line_and_the_key_that_was_meant;
        [Root, Host] => each_problem_comes_with_its_cost_and_a_command;
        [Cgroups, Host] => a_running_gleaner_is_recognised;
        [Cgroups, Host, Namespaces] => a_joined_host_is_examined_by_its_own_credential;
    }
}

fn config_check_names_the_line_and_the_key_that_was_meant(world: &World) {
    let check = |text: &str| {
        world
            .gleaner("config check")
            .arg(world.write("ours.toml", text))
    };
    assert_contains(
        &check("\u{feff}[agent]\r\nlend_only = true\r\n").ok(),
        "is valid",
    );
    for (text, expected) in [
        (
            "[agent]\nlendonly = true",
            "line 2: unknown key `lendonly`; did you mean `lend_only`?",
        ),
        (
            "\n\nsample_interval = '1ms'",
            "ours.toml, line 3: --sample-interval must",
        ),
        ("credentials = 'absent.json'", "absent.json"),
        (
            "\ntls_cert = 'x'\ntls_key = 'y'",
            "line 2: cannot use --tls-cert",
        ),
        ("[network]\nintrface = 'a'", "did you mean `interface`?"),
        ("[network]\nrisk = '5%'", "move it to [agent]"),
        ("[agent]\ninterface = 'a'", "write [network] above it"),
        (
            "[service.db]\nkeepfree = 'mem:1'",
            "did you mean `keep_free`?",
        ),
        (
            "probe = 'http://ann:hunter2@web/'",
            "\"http://web/\" will not do",
        ),
    ] {
        assert_contains(&check(text).fails(2), expected);
    }
    assert_contains(&check("state_dir = 'both'").fails(0), "share `state_dir`");
    assert_contains(
        &world.gleaner("config check nowhere.toml").fails(2),
        "nowhere.toml",
    );
}

/// Of daemons that keep everything in the test's directory.
fn examine(world: &World, doctor: Cmd, listen: &str, more: &str) -> Vec<Value> {
    let text = format!(
        "[master]\nlisten = '{listen}'\nstate_dir = 'master'\n{more}\n[agent]\nlisten = 0\nstate_dir = 'agent'\n"
    );
    let output = doctor
        .arg("--config")
        .arg(world.write("gleaner.toml", text))
        .output();
    let findings = list(&serde_json::from_str(&output.stdout).unwrap()).to_vec();
    let fails = findings.iter().any(|it| it["level"] == "error");
    output.assert_code(fails.into());
    findings
}

#[track_caller]
fn first<'a>(findings: &'a [Value], check: &str) -> &'a Value {
    let found = findings.iter().find(|it| it["check"] == check);
    found.unwrap_or_else(|| panic!("{check} is not checked"))
}

fn each_problem_comes_with_its_cost_and_a_command(world: &World) {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = squatter.local_addr().unwrap().to_string();
    let secrets = world.write("our secrets", "ann hunter2");
    fs::set_permissions(secrets, Permissions::from_mode(0o644)).unwrap();
    let examine = || {
        examine(
            world,
            world.gleaner("doctor --json"),
            &listen,
            "credentials = 'our secrets'",
        )
    };

    let findings = examine();
    for check in [
        "cgroups",
        "controllers",
        "delegation",
        "psi",
        "swap",
        "idle class",
        "clock",
        "oom daemons",
    ] {
        first(&findings, check);
    }
    for finding in findings.iter().filter(|it| it["level"] != "ok") {
        assert!(!text(&finding["lost"]).is_empty() && !text(&finding["fix"]).is_empty());
    }
    for (check, found) in [
        ("ports", &*format!("(pid {})", std::process::id())),
        ("permissions", "our secrets is open to every user"),
        ("master", "absent.sock"),
    ] {
        assert_eq!(first(&findings, check)["level"], "error");
        assert_contains(text(&first(&findings, check)["found"]), found);
    }
    assert_contains(
        &first(&findings, "escapes").to_string(),
        "becomes host load",
    );

    let fix = text(&first(&findings, "permissions")["fix"]);
    world.command("sh").args(["-c", fix]).ok();
    assert_eq!(first(&examine(), "permissions")["level"], "ok");
}

fn a_running_gleaner_is_recognised(world: &World) {
    let master = world.master().start();
    let listen = master.address().to_string();
    let findings = examine(world, master.client("doctor --json"), &listen, "");
    assert_contains(text(&first(&findings, "ports")["found"]), "held by gleaner");
    assert_eq!(first(&findings, "master")["level"], "ok");
    assert_eq!(first(&findings, "agent")["level"], "warning");

    master.agent().start();
    let findings = examine(world, master.client("doctor --json"), &listen, "");
    assert_eq!(first(&findings, "agent")["level"], "ok");

    let findings = examine(world, master.tcp_client("doctor --json"), &listen, "");
    assert_contains(text(&first(&findings, "master")["fix"]), "--credential");
    let as_agent = master
        .tcp_client("doctor --json --credential")
        .arg(master.agent_credential());
    assert_eq!(
        first(&examine(world, as_agent, &listen, ""), "master")["level"],
        "ok"
    );
}

fn a_joined_host_is_examined_by_its_own_credential(world: &World) {
    world.isolate_network();
    let master = world.master().flag("--listen", "127.0.0.1:5050").start();
    let plan = steady(master.agent())
        .without("--master")
        .flag("--hostname", "worker")
        .flag("--listen", "127.0.0.1:5051");
    let token = master
        .client("token create --address 127.0.0.2 --uses 2")
        .ok();
    let join = world.gleaner("join --state-dir").arg(plan.state_dir());
    join.input(token).ok();
    let settings = format!("[agent]\nstate_dir = {:?}\n", plan.state_dir());
    let examine = |more: &str| {
        let file = world.write("gleaner.toml", format!("{settings}{more}"));
        let doctor = world.gleaner("doctor --json --config").arg(file);
        let output = doctor.env("GLEANER_MASTER", "").output();
        list(&serde_json::from_str(&output.stdout).unwrap()).to_vec()
    };

    let findings = examine("");
    assert_eq!(first(&findings, "master")["level"], "ok");
    assert_eq!(first(&findings, "agent")["level"], "warning");
    let agent = plan.env("NOTIFY_SOCKET", world.path("manager")).start();
    assert!(examine("").iter().all(|it| it["check"] != "agent"));

    // As a service, the agent stays to watch over its tasks.
    master.client("token revoke worker").ok();
    agent.wait_for_log("with a new token, or give --credential another; trying again");
    assert_contains(text(&first(&examine(""), "master")["found"]), "was revoked");
    agent.stop();

    let findings = examine("[master]\nacls = 'absent.json'");
    assert_eq!(first(&findings, "configuration")["level"], "error");
}
