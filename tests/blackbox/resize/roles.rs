//! Growth under quota, and on reservations.

use super::growth::is_paused;
use super::*;
use crate::jobs::text;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            growth_stops_at_the_quota_and_goes_on_when_that_is_raised,
            only_jobs_that_wait_for_the_same_quota_take_turns;
        [Cgroups, Namespaces, Host] => a_job_with_a_volume_grows_onto_its_roles_reservation;
    }
}

fn growth_stops_at_the_quota_and_goes_on_when_that_is_raised(world: &World) {
    let up = roomy(world.up()).start();
    up.client("quota team --limit mem:150").ok();
    start(world, &up, "fixed", "--role team --mem 50", ["", "stay"]);
    start(
        world,
        &up,
        "job",
        "--role team",
        ["", "grow 160 10 touch fed stay"],
    );
    let job = up.wait_for_job("job", "is paused", is_paused);
    assert_contains(text(&job["resize_waits_for"]), "quota: role team");
    assert_eq!(sizes(&job)[1], 100);
    let told = up.client("resize fixed --mem 80").output().assert_code(3);
    assert_contains(&told.stdout, "waiting for quota");

    up.client("quota team --limit mem:500").ok();
    world.wait_for_file("fed");
    up.wait_for_job("fixed", "has grown", |job| sizes(job) == [80; 3]);
}

fn only_jobs_that_wait_for_the_same_quota_take_turns(world: &World) {
    let master = world.master().start();
    let _agents = ["a", "b"].map(|name| roomy(master.agent()).flag("--hostname", name).start());
    let bystanders = ["ads", "web"].map(|role| {
        master.client(&format!("quota {role} --limit mem:64")).ok();
        let flags = format!("--on a --role {role}");
        let pid = start(world, &master, role, &flags, ["", "grow 100 10 stay"]);
        master.wait_for_job(role, "is paused", is_paused);
        pid
    });
    master.client("quota team --limit mem:192").ok();
    for host in ["a", "b"] {
        let flags = format!("--on {host} --role team/{host}");
        start(world, &master, host, &flags, ["", "await go grow 160 10"]);
    }
    world.touch("go");
    let revocations = ["a", "b"].map(|name| {
        master.client("wait").arg(name).ok();
        master.job(name)["revocations"].as_u64().unwrap()
    });
    assert!(revocations.contains(&1), "{revocations:?}");
    assert!(bystanders.into_iter().all(is_alive));
}

fn a_job_with_a_volume_grows_onto_its_roles_reservation(world: &World) {
    let plan = roomy(world.up()).flag("--resources", "cpus:2;mem:512;disk:100");
    let up = plan.start();
    up.client("reserve --role db --mem 256 --disk 10").ok();
    up.client("volume create v --role db --size 10").ok();
    let grow = |name: &str, flags: &str| {
        start(world, &up, name, flags, ["hold 100", "stay"]);
        up.wait_for_job(name, "has grown", |job| sizes(job)[2] > 128);
    };
    grow("revocable", "--role db --volume v:data -r");
    up.client("kill revocable").ok();
    grow("guaranteed", "--role db --volume v:data");
    up.client("resize guaranteed --mem 256").ok();
    start(world, &up, "unreserved", "--mem 256", ["", "stay"]);
}
