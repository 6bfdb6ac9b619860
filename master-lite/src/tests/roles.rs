//! Roles in the whole master: stored quota and weights, and the job queue's fairness.

use gleaner_protocol::client::{SetQuotaRequest, State as Shown, submit_request};
use gleaner_protocol::size::MIB;

use super::*;

const POOL: &str = "cpus:2;mem:1024";
const MINUTE: Duration = Duration::from_secs(60);

fn named(name: &str, mebibytes: u64) -> SubmitRequest {
    SubmitRequest {
        name: name.into(),
        millicpus: Some(100),
        mem_bytes: Some(mebibytes * MIB),
        ..command(&["work"])
    }
}

fn many(name: &str, mebibytes: u64) -> SubmitRequest {
    let items = vec![b"item".to_vec(); 1000];
    SubmitRequest {
        batch: Some(submit_request::Batch { items, jobs: None }),
        ..named(name, mebibytes)
    }
}

fn regular_in(role: &str, request: SubmitRequest) -> SubmitRequest {
    SubmitRequest {
        role: role.into(),
        revocable: false,
        ..request
    }
}

impl World {
    fn running(&self, name: &str) -> usize {
        let named = |placed: &&Placed| placed.container.task.name == name;
        self.placed.iter().filter(named).count()
    }

    fn finish_oldest(&mut self, name: &str) {
        let named = |placed: &Placed| placed.container.task.name == name;
        self.exit(
            self.placed.iter().position(named).unwrap(),
            TaskState::Finished,
            0,
        );
    }

    /// How many items of `small` end before `large` starts.
    fn ends_before_large(&mut self) -> usize {
        let mut ends = 0;
        while self.running("large") == 0 && ends < 100 {
            self.finish_oldest("small");
            ends += 1;
        }
        ends
    }

    fn set_quota(
        &mut self,
        role: &str,
        guarantees: &str,
        limits: &str,
        force: bool,
    ) -> Result<(), String> {
        let amounts = |text: &str| {
            let given = text.parse::<Resources>().unwrap().quantities();
            let each = given.iter().map(|(name, amount)| (name.to_owned(), amount));
            Some(client::Amounts {
                thousandths: each.collect(),
            })
        };
        let request = SetQuotaRequest {
            role: role.into(),
            guarantees: amounts(guarantees),
            limits: amounts(limits),
            force,
        };
        let outcome = control::roles::set_quota(&mut self.state.cluster, &user("root", 0), request);
        self.step();
        outcome.map_err(|status| status.message().to_owned())
    }
}

#[test]
fn a_quota_that_cannot_hold_is_refused_and_changes_nothing() {
    let mut world = World::new();
    world.join("a", POOL);
    world.set_quota("ads", "cpus:1", "mem:512", false).unwrap();
    world.submit(regular_in("web", named("job", 256)));
    let before = world.disk.clone();
    for (role, guarantees, limits, expected) in [
        ("*", "", "cpus:1", "default role"),
        ("a//b", "", "cpus:1", "not a valid role"),
        ("web", "cpus:1", "cpus:0.5", "above its limit of cpus:0.5"),
        (
            "ads/x",
            "cpus:1.5",
            "",
            "are guaranteed cpus:1.5, and it only cpus:1",
        ),
        ("ads/x/y", "mem:513", "", "above its limit of mem:512"),
        ("web/x", "cpus:1.5", "", "would come to cpus:2.5"),
        ("web", "", "mem:128", "already consumes mem:256"),
    ] {
        let error = world
            .set_quota(role, guarantees, limits, false)
            .unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(world.disk == before);
    world.set_quota("web", "cpus:9", "mem:128", true).unwrap();
    world.set_quota("web", "cpus:8", "mem:128", false).unwrap();
    world.set_quota("web", "", "", false).unwrap();
    assert_eq!(
        world.disk.keys().filter(|(kind, _)| kind == "role").count(),
        1
    );
}

#[test]
fn jobs_share_by_weight_and_keep_to_a_limit_across_a_restart() {
    let mut world = World::new();
    world
        .state
        .cluster
        .set_weights(&[("web".into(), 3.0)])
        .unwrap();
    world.set_quota("low", "", "mem:128", false).unwrap();
    for role in ["web", "ads", "low"] {
        world.submit(regular_in(role, many(role, 120)));
    }
    world.restart();
    world.join("a", POOL);
    for _ in 0..20 {
        assert_eq!(
            ["web", "ads", "low"].map(|name| world.running(name)),
            [12, 4, 1]
        );
        world.exit(0, TaskState::Finished, 0);
    }
}

#[test]
fn a_job_waits_for_quota_and_a_revocable_one_does_not() {
    let mut world = World::new();
    world.join("a", POOL);
    world.set_quota("web", "", "mem:100", false).unwrap();
    let id = world.submit(regular_in("web", named("regular", 256)));
    assert!(world.job(&id).waiting_for.starts_with("quota: "));
    world.submit(SubmitRequest {
        role: "web".into(),
        ..named("lent", 256)
    });
    assert_eq!((world.running("regular"), world.running("lent")), (0, 1));
    world.set_quota("web", "", "", false).unwrap();
    assert_eq!(world.job(&id).state(), Shown::Running);

    world.finish_oldest("regular");
    world.finish_oldest("lent");
    let roles = world
        .state
        .cluster
        .standings()
        .into_iter()
        .map(|it| it.role);
    assert_eq!(Vec::from_iter(roles), ["*"]);
}

#[test]
fn a_job_spends_its_roles_reservation_first() {
    let mut world = World::new();
    let mut hello = world.hello("a", POOL);
    hello.info.resources = "cpus:1;mem:512;mem(web):512".parse().unwrap();
    world.admit(hello).unwrap();
    let error = world.try_submit(&ann(), regular_in("ads", named("other", 600)));
    assert!(error.unwrap_err().contains("can never fit"));
    world.submit(regular_in("web/front", named("job", 600)));
    assert_eq!(
        world.placed[0].container.resources,
        "cpus:0.1;mem:88;mem(web):512".parse().unwrap()
    );
}

#[test]
fn users_get_equal_shares_however_many_jobs_each_has() {
    let mut world = World::new();
    world.join("a", POOL);
    for _ in 0..100 {
        world.submit(named("anns", 64));
    }
    world
        .try_submit(&user("bob", 1001), many("bobs", 128))
        .unwrap();
    for _ in 0..40 {
        world.exit(0, TaskState::Finished, 0);
    }
    let [anns, bobs] = [world.running("anns") * 64, world.running("bobs") * 128];
    assert!(
        anns.abs_diff(bobs) <= 128 && anns + bobs >= 896,
        "{anns} and {bobs}"
    );
}

#[test]
fn small_jobs_do_not_starve_a_large_one_of_the_same_user_or_another() {
    for owner in [ann(), user("bob", 1001)] {
        let mut world = World::new();
        world.join("a", POOL);
        let small = world.submit(many("small", 256));
        world.try_submit(&owner, named("large", 1024)).unwrap();
        for _ in 0..4 {
            world.finish_oldest("small");
        }
        assert!(
            world
                .job(&small)
                .waiting_for
                .contains("kept for a larger job")
        );
        assert_eq!(world.ends_before_large(), 3);
        world.finish_oldest("large");
        assert_eq!(world.running("small"), 4);
    }
}

#[test]
fn small_jobs_do_not_starve_a_large_one_of_their_roles_quota() {
    let mut world = World::new();
    ["a", "b", "c"]
        .iter()
        .for_each(|name| world.join(name, POOL));
    world
        .set_quota("web", "", "cpus:1;mem:1024", false)
        .unwrap();
    world.submit(regular_in("web", many("small", 256)));
    world.submit(regular_in("web", named("large", 1024)));
    assert!(world.ends_before_large() <= 8);
}

#[test]
fn a_large_job_that_waits_for_older_work_holds_nobody_up() {
    let mut world = World::new();
    world.join("a", POOL);
    world.submit(named("service", 512));
    world.submit(named("large", 1024));
    world.submit(many("small", 256));
    for _ in 0..10 {
        assert_eq!(world.running("small"), 2);
        world.finish_oldest("small");
    }
    world.finish_oldest("service");
    assert_eq!(world.ends_before_large(), 2);
}

#[test]
fn a_claim_lapses_or_ends_with_its_job_and_the_next_lasts_longer() {
    let mut world = World::new();
    world.join("a", POOL);
    world.submit(named("first", 512));
    let large = world.submit(named("large", 1024));
    world.submit(named("service", 512));
    world.submit(many("small", 256));
    world.finish_oldest("first");
    let wait = |world: &mut World, minutes| (0..minutes).for_each(|_| world.wait(MINUTE));
    wait(&mut world, 9);
    assert_eq!(world.running("small"), 0);
    wait(&mut world, 2);
    assert_eq!(world.running("small"), 2);

    (0..2).for_each(|_| world.finish_oldest("small"));
    world.finish_oldest("service");
    wait(&mut world, 19);
    assert_eq!(world.running("small"), 2);
    world.kill(&large);
    assert_eq!(world.running("small"), 4);
}

#[test]
fn a_large_job_claims_one_host_and_leaves_the_others() {
    let mut world = World::new();
    ["a", "b"].iter().for_each(|name| world.join(name, POOL));
    world.submit(many("small", 256));
    world.submit(named("large", 1024));
    while world.running("large") == 0 {
        assert!(world.running("small") >= 5);
        world.finish_oldest("small");
    }
    assert_eq!(world.running("small"), 4);
}

#[test]
fn a_new_job_finds_its_host_among_many_idle_ones() {
    let mut world = World::new();
    (0..30).for_each(|number| world.join(&format!("h{number:02}"), POOL));
    world.submit(SubmitRequest {
        hosts: vec!["h17".into()],
        ..named("pinned", 1024)
    });
    assert_eq!(world.placed[0].agent.as_str(), "h17");
    world.submit(many("small", 512));
    assert_eq!(world.running("small"), 58);
}

#[test]
fn one_user_cannot_fill_the_role_tree() {
    let mut world = World::new();
    let deep = |top: &str| regular_in(&format!("{top}{}", "/a".repeat(499)), named("job", 64));
    let first = world.submit(deep("x"));
    world.submit(deep("y"));
    world.submit(deep("y"));
    world.submit(named("in the default role", 64));
    let error = world.try_submit(&ann(), deep("z")).unwrap_err();
    assert!(error.contains("1000 parts"), "{error}");
    world.try_submit(&user("bob", 1001), deep("z")).unwrap();

    world.kill(&first);
    world.submit(deep("z"));
    let request = client::RetryRequest {
        target: first,
        ..Default::default()
    };
    let refusal = control::retry(&mut world.state, &ann(), &request).unwrap_err();
    assert!(refusal.message().contains("1000 parts"));
}

#[test]
fn a_principals_frameworks_share_one_limit_on_roles() {
    let mut world = World::new();
    let first = world.subscribe(None, &ann(), 1).unwrap();
    let info = crate::scheduler::FrameworkInfo {
        roles: (0..10_000).map(|number| format!("r{number}")).collect(),
        ..Default::default()
    };
    let (cluster, second) = (
        &world.state.cluster,
        "second"
            .parse::<gleaner_protocol::ids::FrameworkId>()
            .unwrap(),
    );
    let may = |id, caller: Caller| {
        let checked = cluster.check_owned_roles(id, &info, &caller.principal, caller.operator);
        checked.is_ok()
    };
    assert!(may(&first, ann()) && may(&second, user("bob", 1001)));
    assert!(!may(&second, ann()));
}
