//! Jobs with no `--mem`, which are grown ahead of their use.

use super::*;
use crate::jobs::{list, text};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] =>
            a_fast_reader_is_grown_and_no_read_fails,
            a_job_with_no_room_is_paused_until_there_is_some;
        [Cgroups, Host] =>
            jobs_that_wait_for_each_other_take_turns,
            later_items_start_at_the_size_that_earlier_ones_reached,
            a_paused_job_can_be_killed_gently,
            a_paused_job_is_not_set_free_by_a_size_that_is_too_small,
            a_job_grows_in_memory_while_it_waits_for_cpus,
            a_burst_takes_no_promised_memory_though_the_master_is_down,
            a_size_that_is_too_small_ends_the_growth_and_not_the_job;
    }
}

fn peak(job: &Value) -> u64 {
    job["peak_mem_bytes"].as_u64().unwrap_or(0) / MIB
}

pub(super) fn is_paused(job: &Value) -> bool {
    job["resize_waits_for"]
        .as_str()
        .is_some_and(|why| why.contains("it is paused"))
}

fn is_frozen(pid: u32) -> bool {
    match Cgroup::is_v2() {
        true => Cgroup::of(pid).stat("cgroup.events", "frozen") == 1,
        false => Cgroup::of(pid).read("freezer.state") == "FROZEN",
    }
}

fn a_fast_reader_is_grown_and_no_read_fails(world: &World) {
    let up = roomy(world.up()).start();
    for (name, flags) in [("guaranteed", ""), ("revocable", "--revocable")] {
        let later = format!("await {name}.go slurp 100 slurp 200 await {name}.end");
        let pid = start(world, &up, name, flags, ["", &later]);
        assert_eq!((sizes(&up.job(name))[1], limit(pid)), (64, 512));
        world.touch(&format!("{name}.go"));
        up.wait_for_job(name, "is charged more than it uses", |job| {
            peak(job) >= 300 && sizes(job).iter().all(|size| *size >= 400)
        });
        world.touch(&format!("{name}.end"));
        up.client("wait").arg(name).ok();
        let job = up.job(name);
        assert!(list(&job["attempts"]).len() == 1 && (300..340).contains(&peak(&job)));
    }
    assert_contains(&up.client("ps --all").ok(), "PEAK");
}

fn a_job_with_no_room_is_paused_until_there_is_some(world: &World) {
    let up = roomy(world.up()).start();
    start(world, &up, "neighbour", "--mem 440", ["", "stay"]);
    let pid = start(world, &up, "job", "", ["", "grow 160 10 touch fed stay"]);
    let job = up.wait_for_job("job", "is paused", is_paused);
    assert_contains(text(&job["resize_waits_for"]), "regular memory: it needs");
    wait_until("it is frozen", || is_frozen(pid));
    assert!(!world.path("fed").exists());

    up.client("resize neighbour --mem 100").ok();
    world.wait_for_file("fed");
    assert!(is_alive(pid));
}

fn jobs_that_wait_for_each_other_take_turns(world: &World) {
    let up = world.up().flag("--resources", "cpus:2;mem:256").start();
    let run = up
        .client("run --name batch --jobs 2 --each -")
        .input("a\nb\n");
    run.workload("touch {} await a await b grow 200 10").ok();
    let batch = up.job("batch");
    assert!(batch["revocations"].as_u64() >= Some(1), "{batch}");
    assert_contains(&batch["items"].to_string(), "no room while other jobs wait");
}

fn later_items_start_at_the_size_that_earlier_ones_reached(world: &World) {
    let up = roomy(world.up()).start();
    let script = format!(
        r#"cp "$GLEANER_RESOURCES_FILE" $GLEANER_ITEM.json; exec '{}' workload hold 120 await end"#,
        world.workload_path().display()
    );
    let run = up.client("run --detach --name batch --jobs 1 --each -");
    run.input("a\nb\n").sh(&script).ok();
    up.wait_for_job("batch", "has shown its peak", |job| peak(job) >= 120);
    world.touch("end");
    up.client("wait batch").ok();
    let at_start = |file| {
        let resources: Value = serde_json::from_str(&world.read(file)).unwrap();
        resources["mem_bytes"].as_u64().unwrap() / MIB
    };
    assert_eq!((at_start("1.json"), at_start("2.json")), (64, 192));
}

fn a_paused_job_can_be_killed_gently(world: &World) {
    let up = roomy(world.up()).start();
    start(world, &up, "neighbour", "-r --mem 440", ["", "stay"]);
    start(
        world,
        &up,
        "job",
        "-r",
        ["exit-on-term 0", "grow 160 10 stay"],
    );
    up.wait_for_job("job", "is paused", is_paused);
    up.client("kill --grace 10m job").ok();
    up.wait_for_state("job", "killed");
    assert_eq!(up.client("logs job").ok(), "terminated");
}

fn a_size_that_is_too_small_ends_the_growth_and_not_the_job(world: &World) {
    let up = roomy(world.up()).start();
    let pid = start(world, &up, "job", "", ["hold 100", "stay"]);
    let job = up.wait_for_job("job", "has grown", |job| {
        peak(job) >= 100 && sizes(job) == [sizes(job)[0]; 3] && sizes(job)[0] > 132
    });
    up.client("resize job --mem 50").fails(3);
    assert!(is_alive(pid) && limit(pid) == sizes(&job)[1]);
}

fn a_burst_takes_no_promised_memory_though_the_master_is_down(world: &World) {
    let mut master = world.master().start();
    let _agent = roomy(master.agent()).start();
    start(world, &master, "service", "--mem 400", ["", "await end"]);
    let run = master.client("run --name job");
    let run = run.workload("pid job await go grow 200 5").spawn();
    let pid = world.wait_for_pid("job");
    master.crash();
    world.touch("go");
    wait_until("it is frozen", || is_frozen(pid));
    master.start_again();
    run.wait_for_stderr("it is paused until then");
    world.touch("end");
    run.wait().assert_code(0);
}

fn a_paused_job_is_not_set_free_by_a_size_that_is_too_small(world: &World) {
    let up = roomy(world.up()).start();
    start(world, &up, "neighbour", "--mem 440", ["", "stay"]);
    let pid = start(world, &up, "job", "", ["", "grow 200 10 touch fed stay"]);
    up.wait_for_job("job", "is paused", is_paused);
    up.client("resize job --mem 8").fails(3);
    up.wait_for_job("job", "is still paused", is_paused);
    assert!(is_frozen(pid) && !world.path("fed").exists());

    up.client("resize neighbour --mem 100").ok();
    up.client("resize job --mem 300").ok();
    world.wait_for_file("fed");
    assert_eq!(limit(pid), 300);
}

fn a_job_grows_in_memory_while_it_waits_for_cpus(world: &World) {
    let up = roomy(world.up()).start();
    start(world, &up, "neighbour", "--cpus 1 --mem 32", ["", "stay"]);
    start(
        world,
        &up,
        "job",
        "",
        ["", "await go grow 160 10 touch fed stay"],
    );
    up.client("resize job --cpus 2").fails(3);
    world.touch("go");
    world.wait_for_file("fed");
    up.wait_for_job("job", "has grown", |job| sizes(job)[2] > 160);
}
