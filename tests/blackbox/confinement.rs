//! What a task cannot do to the host, the agent or another task, even as root.

use std::fs;

use crate::harness::prelude::*;

const STRANGER: u32 = 60123;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces] => no_task_can_write_its_cgroup_or_read_the_agents_secrets;
        [Cgroups, Namespaces, Host] =>
            a_task_has_no_capabilities_unless_the_operator_said_so,
            a_task_inherits_no_descriptor_or_variable_of_the_daemons,
            a_sandbox_is_closed_to_other_users_tasks,
            the_agents_credential_is_hidden_from_root,
            the_masters_own_key_is_hidden_from_root;
    }
}

/// Those of `paths` on which a task succeeds with `attempt`, in which `$f` is the path.
fn reached(client: Cmd, attempt: &str, paths: &[String]) -> String {
    let script = format!(r#"for f; do if ({attempt}) 2> /dev/null; then echo "$f"; fi; done"#);
    client.sh(&script).arg("sh").args(paths).ok()
}

fn no_task_can_write_its_cgroup_or_read_the_agents_secrets(world: &World) {
    let up = world.up().start();
    up.client("run -d --mem 32").workload("pid other stay").ok();
    let cgroup = Cgroup::of(world.wait_for_pid("other"));
    let files = [
        cgroup.file("pids.max"),
        cgroup.parent().file("cgroup.procs"),
    ];
    let knobs = files.map(|file| file.display().to_string());
    let list = |words| {
        let found = world.command("find").arg(up.state_dir()).words(words).ok();
        Vec::from_iter(found.lines().map(str::to_owned))
    };
    let secrets = list("-type f -size +0 -not -perm -004 -not -name *-shm");
    assert!(secrets.iter().any(|path| path.ends_with("agent.json")));
    let through_proc = |path| format!("/proc/{}/root{path}", up.pid());
    let secrets = Vec::from_iter(secrets.iter().map(through_proc).chain(secrets.clone()));
    // Opening shows the right to write, and changes nothing.
    let (write, read) = (r#": >> "$f""#, r#"test -n "$(head -c 1 "$f")""#);
    assert!(
        knobs
            .iter()
            .all(|path| fs::OpenOptions::new().append(true).open(path).is_ok())
    );
    for uid in [0, STRANGER] {
        let run = || up.client("run --mem 32").uid(uid);
        assert_eq!(reached(run(), write, &knobs), "");
        assert_eq!(reached(run(), read, &secrets), "");
        let own =
            r#"echo a > $MESOS_SANDBOX/a; echo b > $TMPDIR/b; cat $MESOS_SANDBOX/a $TMPDIR/b"#;
        assert_eq!(run().sh(own).ok(), "a\nb");
    }
}

fn a_task_has_no_capabilities_unless_the_operator_said_so(world: &World) {
    let sets = |up: &Daemon, uid| {
        let script = "grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f 2 | sort -u";
        up.client("run --mem 32").uid(uid).sh(script).ok()
    };
    const NONE_AND_NO_NEW: &str = "0000000000000000\n1";
    let up = world.up().start();
    assert_eq!(
        [0, STRANGER].map(|uid| sets(&up, uid)),
        [NONE_AND_NO_NEW; 2]
    );
    let trusting = world.up().switch("--privileged-root").start();
    assert_ne!(sets(&trusting, 0), NONE_AND_NO_NEW);
    assert_eq!(sets(&trusting, STRANGER), NONE_AND_NO_NEW);
}

fn a_task_inherits_no_descriptor_or_variable_of_the_daemons(world: &World) {
    let up = world.up().env("DAEMONS_OWN", "x").start();
    for uid in [0, STRANGER] {
        let run = up.client("run --mem 32").uid(uid);
        let seen = run.sh("ls /proc/$$/fd; echo ${DAEMONS_OWN-unset}").ok();
        assert_eq!(seen, "0\n1\n2\nunset");
    }
}

fn a_sandbox_is_closed_to_other_users_tasks(world: &World) {
    let up = world.up().start();
    let script = "for d in $MESOS_SANDBOX $TMPDIR; do echo x > $d/a; echo $d/a; done > new; mv new paths; sleep 900";
    up.client("run -d --mem 32").uid(STRANGER).sh(script).ok();
    world.wait_for_file("paths");
    let paths = Vec::from_iter(world.read("paths").lines().map(str::to_owned));
    let by = |uid| {
        reached(
            up.client("run --mem 32").uid(uid),
            r#"test -r "$f""#,
            &paths,
        )
    };
    assert_eq!(by(STRANGER), paths.join("\n"));
    assert_eq!([0, STRANGER + 1].map(by), ["", ""]);
}

fn the_agents_credential_is_hidden_from_root(world: &World) {
    let master = world.master().start();
    let _agent = master.tcp_agent().start();
    let paths = [master.agent_credential().display().to_string()];
    assert_eq!(
        reached(master.client("run --mem 32"), r#"test -s "$f""#, &paths),
        ""
    );
}

fn the_masters_own_key_is_hidden_from_root(world: &World) {
    let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -keyout own.key -out own.crt";
    world.command("openssl").words(words).ok();
    let paths = ["own.crt", "own.key"].map(|name| world.path(name).display().to_string());
    let plan = world.up().flag("--tls-cert", &paths[0]);
    let up = plan.flag("--tls-key", &paths[1]).start();
    assert_eq!(
        reached(up.client("run --mem 32"), r#"test -s "$f""#, &paths),
        paths[0]
    );
}
