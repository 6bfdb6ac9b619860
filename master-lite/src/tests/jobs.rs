use gleaner_protocol::client::{RetryRequest, State as Shown, WatchRequest, submit_request};
use gleaner_protocol::size::MIB;

use super::*;

const POOL: &str = "cpus:2;mem:1024";

fn world() -> World {
    let mut world = World::new();
    world.join("a", POOL);
    world
}

fn batch(count: usize, jobs: Option<u32>) -> SubmitRequest {
    let items = (1..=count)
        .map(|number| format!("item{number}").into_bytes())
        .collect();
    SubmitRequest {
        batch: Some(submit_request::Batch { items, jobs }),
        ..command(&["work"])
    }
}

fn with_mem(mebibytes: u64) -> SubmitRequest {
    SubmitRequest {
        mem_bytes: Some(mebibytes * MIB),
        ..command(&["work"])
    }
}

impl World {
    fn outcome(&self, target: &str) -> (Shown, Option<u32>) {
        let job = self.job(target);
        (job.state(), job.item.unwrap().exit_code)
    }

    fn attempt_of(&self, which: usize) -> String {
        let environment = &self.placed[which].container.task.command.environment;
        environment
            .iter()
            .find(|(name, _)| name.as_bytes() == b"GLEANER_ATTEMPT")
            .unwrap()
            .1
            .to_string()
    }
}

#[test]
fn a_job_ends_with_its_exit_code_and_frees_its_resources() {
    let mut world = world();
    let id = world.submit(with_mem(100));
    assert_eq!(world.allocated("a"), size("cpus:0.1;mem:100"));
    world.start(0);
    world.exit(0, TaskState::Failed, 3);
    assert_eq!(world.outcome(&id), (Shown::Failed, Some(3)));
    assert_eq!(world.allocated("a"), Size::default());
    assert!(!world.disk.keys().any(|(kind, _)| kind == "task"));
    assert_eq!(
        world.state.cluster.host("a").unwrap().ledger.offered,
        Resources::default(),
        "the queue holds no offer"
    );
}

#[test]
fn a_repeated_submission_starts_nothing_twice() {
    let mut world = world();
    let request = SubmitRequest {
        request_id: "once".into(),
        ..command(&["work"])
    };
    let id = world.submit(request.clone());
    world.restart();
    world.join("a", POOL);
    assert_eq!((world.submit(request.clone()), world.placed.len()), (id, 1));
    assert!(
        world
            .try_submit(&user("bob", 1001), request)
            .unwrap_err()
            .contains("already submitted")
    );
}

#[test]
fn a_revoked_job_runs_again_at_no_cost_and_at_the_size_it_showed() {
    let mut world = world();
    let id = world.submit(command(&["work"]));
    assert_eq!(world.allocated("a").mem_bytes, 64 * MIB);
    let revoked = Status::new(TaskState::Gone, world.now.wall)
        .because(Reason::Preempted, "the host needs its memory");
    world.report(
        0,
        Status {
            exit: Some(Exit::Code(0)),
            peak_mem_bytes: Some(300 * MIB),
            ..revoked
        },
    );
    assert_eq!(
        world.job(&id).waiting_for,
        "room on a: the host needs its memory"
    );
    world.wait(SECOND);
    assert_eq!(
        (world.attempt_of(0).as_str(), world.allocated("a").mem_bytes),
        ("2", 464 * MIB)
    );
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(
        (world.outcome(&id), world.job(&id).revocations),
        ((Shown::Succeeded, Some(0)), 1)
    );
}

#[test]
fn an_attempt_that_was_told_to_stop_never_succeeds() {
    let cases = [
        (
            TaskState::Gone,
            Some(Reason::Preempted),
            (Shown::Failed, Some(125)),
        ),
        (
            TaskState::Failed,
            Some(Reason::TimedOut),
            (Shown::Failed, Some(124)),
        ),
        (TaskState::Killed, None, (Shown::Killed, Some(143))),
    ];
    for (state, reason, expected) in cases {
        let mut world = world();
        let id = world.submit(SubmitRequest {
            no_requeue: true,
            ..command(&["work"])
        });
        world.report(
            0,
            Status {
                reason,
                exit: Some(Exit::Code(0)),
                ..Status::new(state, world.now.wall)
            },
        );
        assert_eq!(world.outcome(&id), expected, "{state:?}");
    }
}

#[test]
fn failures_use_up_retries() {
    let mut world = world();
    let id = world.submit(SubmitRequest {
        retries: 6,
        ..command(&["work"])
    });
    for attempt in 1..=7 {
        assert_eq!(world.attempt_of(0), attempt.to_string());
        world.exit(0, TaskState::Failed, 1);
    }
    assert_eq!(world.outcome(&id), (Shown::Failed, Some(1)));
    assert_eq!(
        (
            world.job(&id).item.unwrap().attempts.len(),
            world.discarded.len()
        ),
        (5, 2)
    );
}

#[test]
fn a_killed_job_is_not_queued_again_by_a_revocation_that_crosses_the_kill() {
    let mut world = world();
    let id = world.submit(command(&["work"]));
    world.kill(&id);
    assert_eq!(
        (
            world.placed[0].container.goal,
            world.placed[0].container.generation
        ),
        (Goal::Stop { grace: 5 * SECOND }, 2)
    );
    world.kill(&id);
    assert_eq!(world.placed[0].container.generation, 2);
    world.end(0, TaskState::Gone, Reason::Preempted);
    world.wait(10 * SECOND);
    assert_eq!(
        (world.job(&id).state(), world.placed.len()),
        (Shown::Killed, 0)
    );
}

#[test]
fn a_guaranteed_job_that_was_lost_is_not_run_twice_unasked() {
    let mut world = world();
    let id = world.submit(SubmitRequest {
        revocable: false,
        ..command(&["work"])
    });
    world.end(0, TaskState::Gone, Reason::AgentRestarted);
    assert_eq!(world.outcome(&id), (Shown::Failed, Some(125)));
}

#[test]
fn a_host_that_lacks_the_program_is_skipped_until_none_is_left() {
    let mut world = world();
    world.join("b", POOL);
    let id = world.submit(command(&["work"]));
    world.end(0, TaskState::Failed, Reason::NoDirectory);
    assert_eq!(
        (world.placed[0].agent.as_str(), world.attempt_of(0).as_str()),
        ("b", "1")
    );
    assert_eq!(world.job(&id).skipped_hosts, ["a: NoDirectory"]);
    world.end(0, TaskState::Failed, Reason::NoProgram);
    assert_eq!(world.outcome(&id), (Shown::Failed, Some(127)));
    assert_eq!(
        world.job(&id).item.unwrap().message,
        "no host can run it (a: NoDirectory; b: NoProgram)"
    );
}

#[test]
fn a_missing_program_fails_a_whole_batch_unless_each_item_names_its_own() {
    let mut world = world();
    let id = world.submit(batch(50, Some(1)));
    world.end(0, TaskState::Failed, Reason::NoProgram);
    assert_eq!(world.job(&id).counts.unwrap().failed, 50);

    let id = world.submit(SubmitRequest {
        argv: vec![b"./{}".to_vec()],
        ..batch(50, Some(1))
    });
    world.end(0, TaskState::Failed, Reason::NoProgram);
    assert_eq!(world.job(&id).counts.unwrap().failed, 1);
    assert_eq!(
        world.placed[0].container.task.command.program.to_string(),
        "./item2"
    );
}

#[test]
fn an_item_that_found_no_room_does_not_wait_for_a_host_that_lacks_the_program() {
    let mut world = world();
    let id = world.submit(batch(2, Some(2)));
    world.end(0, TaskState::Failed, Reason::NoProgram);
    world.end(0, TaskState::Dropped, Reason::NoRoom);
    assert_eq!(world.job(&id).counts.unwrap().failed, 2);
}

#[test]
fn what_can_never_run_is_refused_with_the_reason() {
    let mut world = world();
    let on = |host: &str, hosts_defaulted| SubmitRequest {
        hosts: vec![host.into()],
        hosts_defaulted,
        ..command(&["work"])
    };
    let cases = [
        (
            with_mem(1025),
            "the most that a could lend is 2 CPUs, 1 GiB",
        ),
        (
            SubmitRequest {
                revocable: false,
                ..with_mem(4096)
            },
            "it needs 0.1 CPUs, 4 GiB",
        ),
        (on("laptop", true), "--anywhere"),
        (on("typo", false), "no agent is called \"typo\""),
        (with_mem(u64::MAX / MIB), "can never fit"),
        (
            SubmitRequest {
                user: "root".into(),
                ..command(&["work"])
            },
            "only an operator",
        ),
        (command(&["a\0b"]), "NUL"),
        (batch(1, Some(0)), "--jobs"),
    ];
    for (request, expected) in cases {
        let error = world.try_submit(&ann(), request).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(world.state.queue.jobs().count(), 0);
}

#[test]
fn a_waiting_job_says_what_for_and_starts_when_it_comes() {
    let mut world = World::new();
    let id = world.submit(with_mem(512));
    assert_eq!(world.job(&id).waiting_for, "an agent to join");
    world.join("a", "cpus:1;mem:256");
    assert_eq!(
        world.job(&id).waiting_for,
        "revocable memory: it needs 512 MiB, and a has 256 MiB free of a pool of 256 MiB"
    );
    world.drop_link("a");
    assert_eq!(world.job(&id).waiting_for, "an agent to reconnect: a");
    world.join("a", "mem:512");
    assert!(
        world
            .job(&id)
            .waiting_for
            .starts_with("revocable CPUs: it needs 0.1")
    );
    world.set_pool("a", POOL);
    assert_eq!(world.placed.len(), 1);
}

#[test]
fn a_batch_keeps_to_its_jobs_or_else_to_the_hosts_cpus() {
    for (jobs, at_once) in [(None, 2), (Some(1), 1), (Some(5), 5)] {
        let mut world = world();
        let id = world.submit(batch(12, jobs));
        for done in 0..12 {
            assert_eq!(world.placed.len(), at_once.min(12 - done), "{jobs:?}");
            world.exit(0, TaskState::Finished, 0);
        }
        assert_eq!(world.job(&id).state(), Shown::Succeeded);
    }
}

#[test]
fn a_large_batch_does_not_hold_up_a_later_job() {
    let mut world = world();
    world.submit(SubmitRequest {
        mem_bytes: Some(512 * MIB),
        ..batch(100, None)
    });
    let later = world.submit(with_mem(512));
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(world.job(&later).state(), Shown::Running);
}

#[test]
fn a_batchs_results_survive_a_restart_and_only_failures_are_retried() {
    let mut world = world();
    let id = world.submit(batch(3, Some(3)));
    world.exit(2, TaskState::Finished, 0);
    world.exit(0, TaskState::Failed, 9);
    world.restart();
    world.join("a", POOL);
    world.exit(0, TaskState::Finished, 0);
    let ended_after = |world: &World, cursor| {
        let target = control::resolve(&world.state, &ann(), &id).unwrap();
        let reply = control::watch(
            &world.state,
            world.now,
            target,
            &WatchRequest {
                cursor,
                ..WatchRequest::default()
            },
        );
        reply
            .ended
            .iter()
            .map(|item| (item.number, item.exit_code.unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(ended_after(&world, 0), [(3, 0), (1, 9), (2, 0)]);

    let (reply, _) = control::retry(
        &mut world.state,
        &ann(),
        &RetryRequest {
            target: id.clone(),
            only_failed: true,
            attached: false,
        },
    )
    .unwrap();
    world.step();
    assert_eq!((reply.queued, world.attempt_of(0).as_str()), (1, "2"));
    assert!(control::remove(&mut world.state, world.now, &ann(), &id).is_err());
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(ended_after(&world, reply.cursor), [(1, 0)]);

    control::remove(&mut world.state, world.now, &ann(), &id).unwrap();
    world.step();
    assert_eq!(world.discarded.len(), 4);
    assert!(
        !world
            .disk
            .keys()
            .any(|(kind, _)| kind == "job" || kind == "item")
    );
}

#[test]
fn a_task_that_holds_the_whole_pool_keeps_it_across_a_restart() {
    let mut world = world();
    world.submit(with_mem(1024));
    world.start(0);
    let second = world.submit(with_mem(1024));
    world.restart();
    world.join("a", POOL);
    assert_eq!(
        (world.placed.len(), world.job(&second).state()),
        (1, Shown::Waiting)
    );
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(world.job(&second).state(), Shown::Running);
}

#[test]
fn an_unreachable_agents_job_is_not_started_elsewhere_but_can_be_killed() {
    let mut world = world();
    let id = world.submit(command(&["work"]));
    world.start(0);
    world.join("b", POOL);
    world.drop_link("a");
    world.wait(AGENT_TIMEOUT * 2);
    assert_eq!(
        (world.placed.len(), world.job(&id).state()),
        (1, Shown::Running)
    );
    world.kill(&id);
    assert_eq!(world.job(&id).state(), Shown::Killed);
    world.join("a", POOL);
    assert!(matches!(world.placed[0].container.goal, Goal::Stop { .. }));
}

#[test]
fn a_target_is_an_id_a_prefix_or_a_name_among_ones_own() {
    let mut world = world();
    let first = world.submit(command(&["/bin/work"]));
    assert_eq!(
        [world.job("work").id, world.job(&first[..6]).id],
        [first.clone(), first.clone()]
    );
    let second = world.submit(batch(1, None));
    let error = |world: &World, caller, target| {
        control::show(&world.state, world.now, &caller, target)
            .unwrap_err()
            .message()
            .to_owned()
    };
    assert!(error(&world, ann(), "work").contains("ambiguous"));
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(world.job("work.1").id, format!("{second}.1"));
    assert!(error(&world, ann(), "work.2").contains("has no item 2"));
    assert!(error(&world, user("bob", 1001), &first).contains("no job or task of yours"));
    assert!(control::show(&world.state, world.now, &user("root", 0), &first).is_ok());
}

#[test]
fn killing_and_retrying_a_large_batch_writes_few_records() {
    let mut world = world();
    let id = world.submit(batch(5000, Some(1)));
    world.kill(&format!("{id}.7"));
    world.kill(&id);
    world.exit(0, TaskState::Killed, 1);
    let retry = |world: &mut World, target: String| {
        let request = RetryRequest {
            target,
            only_failed: true,
            attached: false,
        };
        let (reply, _) = control::retry(&mut world.state, &ann(), &request).unwrap();
        world.step();
        world.restart();
        (
            reply.queued,
            world.state.queue.job(&id).unwrap().cursor() >= reply.cursor,
        )
    };
    world.restart();
    assert_eq!(world.job(&id).counts.unwrap().killed, 5000);
    assert_eq!(
        world.state.queue.job(&id).unwrap().ended_after(0).count(),
        5000
    );
    assert_eq!(retry(&mut world, format!("{id}.9")), (1, true));
    assert_eq!(retry(&mut world, id.clone()), (4999, true));
    assert_eq!(world.job(&id).counts.unwrap().waiting, 5000);
    assert!(world.disk.len() < 10, "{} records", world.disk.len());
}

#[test]
fn a_program_that_is_briefly_missing_fails_nothing() {
    let mut world = world();
    let id = world.submit(batch(3, Some(1)));
    world.start(0);
    world.exit(0, TaskState::Finished, 0);
    for _ in 0..10 {
        world.end(0, TaskState::Failed, Reason::NoProgram);
        assert_eq!(world.job(&id).counts.unwrap().failed, 0);
        world.wait(SECOND);
    }
    world.end(0, TaskState::Failed, Reason::NoProgram);
    assert_eq!(world.job(&id).counts.unwrap().failed, 2);
}

#[test]
fn a_job_that_keeps_being_revoked_waits_longer_each_time() {
    let mut world = world();
    world.submit(command(&["work"]));
    for expected in [1, 1, 1, 2, 4, 8, 16, 32, 64, 64] {
        world.end(0, TaskState::Gone, Reason::Preempted);
        let mut waited = 0;
        while world.placed.is_empty() {
            world.wait(SECOND);
            waited += 1;
        }
        assert_eq!(waited, expected);
    }
}

#[test]
fn the_submitting_host_is_not_one_with_a_similar_name() {
    let mut world = World::new();
    world.join("db.elsewhere", POOL);
    let on_db = |hosts_defaulted| SubmitRequest {
        hosts: vec!["db".into()],
        hosts_defaulted,
        ..command(&["work"])
    };
    assert!(
        world
            .try_submit(&ann(), on_db(true))
            .unwrap_err()
            .contains("no agent runs on this host")
    );
    assert!(world.try_submit(&ann(), on_db(false)).is_ok());
}

#[test]
fn one_user_cannot_fill_the_queue() {
    let spec =
        |caller: &Caller| control::spec_of(World::new().now, caller, batch(100_000, None)).unwrap();
    let (anns, mut holdings) = (spec(&ann()), crate::jobs::Holdings::default());
    while holdings.check(&anns).is_ok() {
        holdings.add(&anns);
    }
    assert_eq!(holdings.check(&spec(&user("bob", 1001))), Ok(()));
    holdings.subtract(&anns);
    assert_eq!(holdings.check(&anns), Ok(()));
}
