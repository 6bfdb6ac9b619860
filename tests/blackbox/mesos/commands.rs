//! What frameworks expect of a command task: downloads, health checks and limits.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc;

use super::client::Kind::Regular;
use super::client::*;
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] => a_command_check_runs_as_the_task_and_ends_it_when_it_keeps_failing;
        [Cgroups, Host] =>
            files_and_urls_are_fetched_and_unpacked_in_the_sandbox,
            a_download_that_fails_says_why_and_the_command_never_runs,
            a_task_can_be_killed_during_its_download,
            http_and_tcp_checks_follow_the_service,
            a_check_that_hangs_times_out_and_checks_go_on_after_a_restart,
            a_sandbox_may_not_outgrow_its_disk,
            a_task_is_ended_at_its_max_completion_time;
    }
}

/// Serves the test's directory, and gives its port. `/hang` is announced, and never answered.
fn serve(world: &World) -> (u16, mpsc::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, dir) = (
        listener.local_addr().unwrap().port(),
        world.dir().to_owned(),
    );
    let (announce, announced) = mpsc::channel();
    std::thread::spawn(move || {
        let mut hanging = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request
                .first()
                .and_then(|line| line.split([' ', '?']).nth(1));
            let (status, body) = match path.map(|path| (path, fs::read(dir.join(&path[1..])))) {
                Some(("/hang", _)) => {
                    hanging.push(stream);
                    let _ = announce.send(());
                    continue;
                }
                Some(("/moved", _)) => ("302 Found\r\nLocation: /plain", Vec::new()),
                Some((_, Ok(body))) => ("200 OK", body),
                _ => ("404 Not Found", Vec::new()),
            };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (port, announced)
}

fn begin(up: &Daemon) -> (Scheduler, Value) {
    let mut scheduler = Scheduler::subscribe(up, &framework("f", &[]));
    let offer = scheduler.offer(Regular);
    (scheduler, offer)
}

fn checked(mut task: Value, failures: u32, mut check: Value) -> Value {
    for (key, value) in [
        ("delay_seconds", 0.0),
        ("interval_seconds", 0.1),
        ("grace_period_seconds", 0.0),
    ] {
        check[key] = json!(value);
    }
    check["consecutive_failures"] = json!(failures);
    task["health_check"] = check;
    task
}

#[track_caller]
fn expect_health(scheduler: &mut Scheduler, task: &str, healthy: bool) -> String {
    let status = scheduler.expect(task, "TASK_RUNNING");
    assert_eq!(status["healthy"], healthy, "{status}");
    assert_eq!(status["reason"], "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED");
    message(&status)
}

fn message(status: &Value) -> String {
    status["message"].as_str().unwrap_or_default().to_owned()
}

fn files_and_urls_are_fetched_and_unpacked_in_the_sandbox(world: &World) {
    let pack = "mkdir a b; echo one > a/1; echo two > b/2; echo three > plain
        tar czf a.tgz a; tar cJf b.tar.xz b; echo 'echo four' > tool";
    world.command("sh").args(["-ec", pack]).ok();
    let (port, _) = serve(world);
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let script = format!(
        "(cat a/1 b/2 in/here; ./tool; ls kept; stat -c %U a/1 tool) > {}",
        world.path("seen").display()
    );
    let mut task = task("t", &offer, &script);
    task["command"]["uris"] = json!([
        {"value": format!("http://127.0.0.1:{port}/a.tgz?v=1"), "cache": true},
        {"value": world.path("b.tar.xz")},
        {"value": format!("http://127.0.0.1:{port}/moved"), "output_file": "in/here"},
        {"value": format!("file://{}", world.path("tool").display()), "executable": true},
        {"value": world.path("a.tgz"), "output_file": "kept/c.tgz", "extract": false},
    ]);
    scheduler.launch(&[&offer], &[task]);
    scheduler.expect("t", "TASK_RUNNING");
    scheduler.expect("t", "TASK_FINISHED");
    assert_eq!(
        world.read("seen"),
        "one\ntwo\nthree\nfour\nc.tgz\nnobody\nnobody\n"
    );
}

fn a_download_that_fails_says_why_and_the_command_never_runs(world: &World) {
    let secret = world.write("secret", "root's");
    fs::set_permissions(&secret, fs::Permissions::from_mode(0o600)).unwrap();
    let (port, _) = serve(world);
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let url = format!("http://127.0.0.1:{port}/absent?token=hush");
    let cases: [(_, PathBuf, _, _); 4] = [
        ("closed", secret, "TASK_FAILED", "ermission denied"),
        ("absent", url.into(), "TASK_FAILED", "404"),
        (
            "broken",
            world.write("a.zip", "text"),
            "TASK_FAILED",
            "cannot extract",
        ),
        ("hadoop", "hdfs://host/a".into(), "TASK_ERROR", "\"hdfs\""),
    ];
    let tasks = cases.each_ref().map(|(id, uri, ..)| {
        let mut task = task(id, &offer, &workload(world, "touch ran"));
        task["command"]["uris"] = json!([{"value": uri}]);
        task
    });
    scheduler.launch(&[&offer], &tasks);
    for (id, _, state, cause) in cases {
        let message = message(&scheduler.expect(id, state));
        assert_contains(&message, cause);
        assert!(!message.contains("hush"), "{message}");
    }
    assert!(!world.path("ran").exists());
}

fn a_task_can_be_killed_during_its_download(world: &World) {
    let (port, asked) = serve(world);
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let mut task = task("t", &offer, "true");
    task["command"]["uris"] = json!([{"value": format!("http://127.0.0.1:{port}/hang")}]);
    task["kill_policy"] = json!({"grace_period": {"nanoseconds": 900_000_000_000_u64}});
    scheduler.launch(&[&offer], &[task]);
    asked.recv_timeout(patience()).unwrap();
    scheduler.call("KILL", json!({"task_id": {"value": "t"}}));
    let status = scheduler.expect("t", "TASK_KILLED");
    assert_eq!(status["reason"], "REASON_TASK_KILLED_DURING_LAUNCH");
}

fn a_command_check_runs_as_the_task_and_ends_it_when_it_keeps_failing(world: &World) {
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let script = format!(
        r#"[ "$PWD" = "$MESOS_SANDBOX" ] && cd {} && [ ! -e ill ] || exit 7
        echo "$(id -un) $A $B" > who; cat /proc/self/cgroup > new; mv new where"#,
        world.dir().display()
    );
    let variable = |name| json!({"variables": [{"name": name, "value": name}]});
    let check = json!({"type": "COMMAND", "timeout_seconds": 0, "command": {"value": script, "environment": variable("B")}});
    let mut task = checked(
        task("t", &offer, &workload(world, "pid task stay")),
        3,
        check,
    );
    task["command"]["environment"] = variable("A");
    scheduler.launch(&[&offer], &[task]);
    assert_eq!(
        scheduler.expect("t", "TASK_RUNNING")["healthy"],
        Value::Null
    );
    expect_health(&mut scheduler, "t", true);
    let pid = world.wait_for_pid("task");
    assert_eq!(Cgroup::parse(&world.read("where")), Cgroup::of(pid));

    world.touch("ill");
    assert_contains(&expect_health(&mut scheduler, "t", false), "code 7");
    let status = scheduler.expect("t", "TASK_KILLED");
    assert_eq!(status["healthy"], false);
    assert_contains(&message(&status), "3 health checks in a row");
    assert_eq!(world.read("who"), "nobody A B\n");
    assert!(!is_alive(pid));
}

fn http_and_tcp_checks_follow_the_service(world: &World) {
    let (port, _) = serve(world);
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let tcp = json!({"type": "TCP", "tcp": {"port": listener.local_addr().unwrap().port()}});
    let http = |path| json!({"type": "HTTP", "http": {"port": port, "path": path}});
    let tasks = [
        ("http", http("/well")),
        ("moved", http("/moved")),
        ("tcp", tcp),
    ]
    .map(|(id, check)| checked(task(id, &offer, "sleep 900"), u32::MAX, check));
    scheduler.launch(&[&offer], &tasks);
    for (id, healthy) in [("http", false), ("moved", true), ("tcp", true)] {
        scheduler.expect(id, "TASK_RUNNING");
        let why = expect_health(&mut scheduler, id, healthy);
        assert_eq!(why.contains("404"), !healthy, "{why}");
    }
    world.touch("well");
    expect_health(&mut scheduler, "http", true);
    drop(listener);
    assert_contains(&expect_health(&mut scheduler, "tcp", false), "refused");
}

fn a_check_that_hangs_times_out_and_checks_go_on_after_a_restart(world: &World) {
    let master = master(world);
    let mut agent = master.agent().flag("--resources", "cpus:1;mem:128").start();
    let (mut scheduler, offer) = begin(&master);
    let script = format!(
        "cd {}; [ -e well ] && exit; sleep 900 & [ -e child ] || echo $! > child; wait",
        world.dir().display()
    );
    let check = json!({"type": "COMMAND", "timeout_seconds": 0.5, "command": {"value": script}});
    scheduler.launch(
        &[&offer],
        &[checked(task("t", &offer, "sleep 900"), u32::MAX, check)],
    );
    scheduler.expect("t", "TASK_RUNNING");
    assert_contains(
        &expect_health(&mut scheduler, "t", false),
        "no result within",
    );
    let child = world.wait_for_pid("child");
    wait_until("the check's child is gone", || !is_alive(child));

    agent.crash();
    world.touch("well");
    agent.start_again();
    expect_health(&mut scheduler, "t", true);
}

fn a_sandbox_may_not_outgrow_its_disk(world: &World) {
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let script = "head -c 3M /dev/urandom > a; head -c 3M /dev/urandom > $TMPDIR/b; sync a $TMPDIR/b; sleep 900";
    let tasks = [("within", 10.0), ("without", 0.0), ("beyond", 5.0)].map(|(id, disk)| {
        let mut task = task(id, &offer, script);
        let resources = task["resources"].as_array_mut().unwrap();
        resources.extend((disk > 0.0).then(|| Regular.scalar("disk", disk)));
        task
    });
    scheduler.launch(&[&offer], &tasks);
    for id in ["within", "without", "beyond"] {
        scheduler.expect(id, "TASK_RUNNING");
    }
    let status = scheduler.expect("beyond", "TASK_FAILED");
    assert_eq!(status["reason"], "REASON_CONTAINER_LIMITATION_DISK");
    assert_contains(&message(&status), "beyond its disk of 5 MiB");
    for id in ["within", "without"] {
        scheduler.call("KILL", json!({"task_id": {"value": id}}));
        scheduler.expect(id, "TASK_KILLED");
    }
}

fn a_task_is_ended_at_its_max_completion_time(world: &World) {
    let up = cluster(world).start();
    let (mut scheduler, offer) = begin(&up);
    let mut task = task("t", &offer, "sleep 900");
    task["max_completion_time"] = json!({"nanoseconds": 200_000_000});
    scheduler.launch(&[&offer], &[task]);
    scheduler.expect("t", "TASK_RUNNING");
    let status = scheduler.expect("t", "TASK_FAILED");
    assert_eq!(status["reason"], "REASON_MAX_COMPLETION_TIME_REACHED");
}
