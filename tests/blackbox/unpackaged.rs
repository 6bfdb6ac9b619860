//! gleaner without a package: as ordinary users, and as the Containerfile starts it.

use crate::harness::prelude::*;
use crate::jobs::text;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, UserSession] => two_users_each_run_their_own_with_no_settings;
        [DirectCgroups, Guest] => the_containerfiles_command_lends_only_the_containers_capacity;
    }
}

/// A second user, whose systemd runs as during a login: with lingering off.
struct Bob<'a>(&'a World);

impl<'a> Bob<'a> {
    fn log_in(world: &'a World) -> Self {
        let script = "useradd --create-home --uid 4001 bob && systemctl start user@4001";
        world.command("sh").args(["-c", script]).ok();
        Self(world)
    }
}

impl Drop for Bob<'_> {
    fn drop(&mut self) {
        let script = "systemctl stop user@4001; userdel --force --remove bob";
        self.0.command("sh").args(["-c", script]).output();
    }
}

fn two_users_each_run_their_own_with_no_settings(world: &World) {
    let _bob = Bob::log_in(world);
    let users = [(SESSION_USER, 1000), ("bob", 4001)];
    let gleaner = |(name, uid): (&str, u32), words: &str| {
        (world.command(world.gleaner_path()).words(words).user(name))
            .env("HOME", format!("/home/{name}"))
            .env("XDG_RUNTIME_DIR", format!("/run/user/{uid}"))
    };
    // The pool is fixed only because the guest is busy.
    let ups = users.map(|user| gleaner(user, "up --fixed-pool cpus:1;mem:128").spawn());
    for (user, up) in users.into_iter().zip(&ups) {
        up.wait_for_stderr("gleaner is up");
        let log = up.stderr();
        assert!(!log.contains(":5050 ") && !log.contains(":5051\n"), "{log}");
        assert_contains(&log, "not siblings");
        assert_contains(&log, "the agent is not root");
        assert_eq!(log.contains("loginctl enable-linger"), user.0 == "bob");
        let job = gleaner(user, "run --revocable --mem 32M -- cat /proc/self/cgroup").ok();
        assert_contains(&job, &format!("/user@{}.service/", user.1));
    }
    let advice = gleaner(users[1], "doctor").ok();
    assert_contains(&advice, "lingering is off");
    assert_contains(&advice, "the io controller is not delegated");
    for up in ups {
        up.signal(Signal::SIGTERM);
        up.wait().assert_code(0);
    }
}

fn the_containerfiles_command_lends_only_the_containers_capacity(world: &World) {
    const LIMIT: u64 = 600 << 20;
    let recipe = include_str!("../../packaging/Containerfile");
    let command = recipe.lines().find_map(|line| line.strip_prefix("CMD "));
    let command: Vec<String> = serde_json::from_str(command.unwrap()).unwrap();
    let container = world.cgroup().make_child("container");
    container.set_memory_limit(LIMIT);
    container.write("cpu.max", "150000 100000");

    // What an engine does: namespaces, a cgroup, and the command as the first process in both.
    let enter = r#"echo 0 > "$0" && exec unshare --cgroup --mount --net --mount-proc sh -c "$@""#;
    let furnish = r#"umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && ip link set lo up &&
        mount -t tmpfs none /run && mount -t tmpfs none /var/lib && exec "$0" "$@""#;
    let engine = (world.command("unshare").words("--pid --kill-child sh -c"))
        .arg(enter)
        .arg(container.file("cgroup.procs"))
        .arg(furnish)
        .arg(world.gleaner_path())
        .args(&command[1..])
        .spawn();
    engine.wait_for_stderr("gleaner is up");
    let first = container.pids()[0];
    let client = |words| {
        let socket = format!("/proc/{first}/root/run/gleaner/master.sock");
        world.gleaner(words).env("GLEANER_MASTER", socket)
    };
    let host = wait_for("memory is lent", || {
        let host = client("status --json").json()["hosts"][0].take();
        (host["pool"]["mem_bytes"].as_u64() > Some(0)).then_some(host)
    });
    assert_eq!(host["capacity"], json!({"cpus": 1.5, "mem_bytes": LIMIT}));
    assert!(host["pool"]["mem_bytes"].as_u64() < Some(LIMIT));
    assert_contains(text(&host["isolation"]), "direct");
    assert_contains(
        &client("run --revocable --mem 1G -- true").fails(125),
        "never fit",
    );

    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(first.cast_signed()),
        Signal::SIGTERM,
    )
    .unwrap();
    engine.wait().assert_code(0);
}
