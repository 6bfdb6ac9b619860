//! Resizes, against agents that confirm only what a test tells them to.

use gleaner_protocol::link::Applied;
use gleaner_protocol::size::MIB;
use gleaner_protocol::task::Growth;

use super::*;

impl World {
    fn resize(&mut self, target: &str, mebibytes: u64) -> Result<String, String> {
        let request = client::ResizeRequest {
            target: target.into(),
            millicpus: None,
            mem_bytes: Some(mebibytes * MIB),
        };
        let result = control::resize::resize(&mut self.state, &ann(), &request);
        self.step();
        result.map_err(|status| status.message().to_owned())
    }

    fn confirm(&mut self, container: &Container) {
        self.placed[0].sequence += 1;
        let update = Update {
            container_id: container.id.clone(),
            sequence: self.placed[0].sequence,
            status: Status::new(TaskState::Running, self.now.wall).because(Reason::Resized, ""),
            applied: Some(Applied {
                generation: container.generation,
                resources: container.resources.clone(),
                obstacle: None,
            }),
        };
        let agent = self.placed[0].agent.clone();
        self.state.cluster.agent_update(self.now, &agent, update);
        self.step();
    }

    fn uses(&mut self, which: usize, reason: Reason, mebibytes: u64) {
        let status = Status {
            peak_mem_bytes: Some(mebibytes * MIB),
            ..Status::new(TaskState::Running, self.now.wall).because(reason, "")
        };
        self.report(which, status);
        self.wait(Duration::from_millis(10));
    }

    fn desired(&self, which: usize) -> (u64, Growth) {
        let container = &self.placed[which].container;
        (
            container.resources.size().mem_bytes / MIB,
            container.limits.growth,
        )
    }

    fn start_job(&mut self, mebibytes: Option<u64>) -> String {
        let id = self.submit(SubmitRequest {
            mem_bytes: mebibytes.map(|it| it * MIB),
            ..command(&["work"])
        });
        self.start(self.placed.len() - 1);
        id
    }
}

fn with_a_pool(pool: &str) -> World {
    let mut world = World::new();
    world.join("a", pool);
    world
}

#[test]
fn the_charge_covers_every_size_that_the_agent_may_still_apply() {
    let mut world = with_a_pool("cpus:2;mem:1024");
    let id = world.start_job(Some(100));
    world.resize(&id, 400).unwrap();
    let large = world.placed[0].container.clone();
    world.resize(&id, 50).unwrap();
    assert_eq!(world.allocated("a").mem_bytes, 400 * MIB);
    world.confirm(&large);
    world.restart();
    world.join("a", "cpus:2;mem:1024");
    assert_eq!(world.allocated("a").mem_bytes, 400 * MIB);
    world.confirm(&world.placed[0].container.clone());
    assert_eq!(world.allocated("a").mem_bytes, 50 * MIB);
}

#[test]
fn a_master_restored_from_before_some_resizes_can_still_kill() {
    let mut world = with_a_pool("cpus:2;mem:1024");
    let id = world.start_job(Some(100));
    let backup = world.disk.clone();
    for size in [200, 300, 400] {
        world.resize(&id, size).unwrap();
    }
    let known = world.placed[0].container.generation;
    world.disk = backup;
    world.restart();
    world.kill(&id);
    world.join("a", "cpus:2;mem:1024");
    let container = &world.placed[0].container;
    assert!(container.generation > known && container.goal != Goal::Run);
    assert_eq!(world.allocated("a").mem_bytes, 400 * MIB);
}

#[test]
fn an_older_agent_gets_a_fixed_size_and_no_resize() {
    let mut world = World::new();
    let mut hello = world.hello("a", "cpus:2;mem:1024");
    hello.info.features.clear();
    world.admit(hello).unwrap();
    let id = world.start_job(None);
    assert_eq!(world.desired(0), (128, Growth::Off));
    assert!(world.resize(&id, 64).unwrap_err().contains("too old"));
}

#[test]
fn a_job_is_grown_as_far_as_there_is_room_and_further_when_more_comes() {
    let mut world = with_a_pool("cpus:2;mem:200");
    world.start_job(None);
    assert_eq!(world.desired(0), (64, Growth::Free));
    world.uses(0, Reason::Growing, 60);
    assert_eq!(world.desired(0), (96, Growth::Free));
    world.uses(0, Reason::Growing, 190);
    assert_eq!(world.desired(0), (200, Growth::NoRoom));
    world.restart();
    world.join("a", "cpus:2;mem:1000");
    assert_eq!(world.desired(0), (288, Growth::Free));
}

#[test]
fn of_two_paused_jobs_the_smaller_is_queued_again_at_what_it_has_shown() {
    let mut world = with_a_pool("cpus:2;mem:300");
    let ids = [world.start_job(None), world.start_job(None)];
    world.uses(1, Reason::PausedForMemory, 240);
    world.wait(60 * SECOND);
    world.uses(0, Reason::PausedForMemory, 70);
    let is_stopped = |world: &World| world.placed[0].container.goal != Goal::Run;
    assert!(!is_stopped(&world));
    world.wait(5 * SECOND);
    assert!(is_stopped(&world) && world.placed[1].container.goal == Goal::Run);

    world.exit(0, TaskState::Killed, 0);
    assert_eq!(world.desired(0).0, 300);
    let waiting = world.job(&ids[0]).waiting_for;
    assert!(waiting.contains("it needs 70 MiB"), "{waiting}");
}

#[test]
fn of_three_paused_jobs_one_gives_way_at_a_time() {
    let mut world = with_a_pool("cpus:2;mem:192");
    for _ in 0..3 {
        world.start_job(None);
    }
    for (which, used) in [(0, 190), (1, 70), (2, 70)] {
        world.uses(which, Reason::PausedForMemory, used);
    }
    let stopped = |world: &World| {
        let is_stopped = |at: &usize| world.placed[*at].container.goal != Goal::Run;
        Vec::from_iter((0..world.placed.len()).filter(is_stopped))
    };
    world.wait(5 * SECOND);
    let [victim] = stopped(&world)[..] else {
        panic!("not one is stopped");
    };
    world.report(victim, Status::new(TaskState::Killing, world.now.wall));
    world.wait(6 * SECOND);
    assert_eq!(stopped(&world), [victim]);
    world.exit(victim, TaskState::Killed, 0);
    assert!(stopped(&world).is_empty());
}
