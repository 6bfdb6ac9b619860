use gleaner_protocol::client::{Item, Job};
use gleaner_protocol::size::{MIB, Size};

use super::*;

const NOW: u64 = 100_000;

fn attempt(number: u32, started_ms: u64, end: Option<(u64, &str)>) -> Attempt {
    let message = end.map_or("", |(_, message)| message);
    Attempt {
        number,
        host: "web".into(),
        started_ms: Some(started_ms),
        ended_ms: end.map(|(time, _)| time),
        revoked: message.starts_with("revoked"),
        message: message.into(),
        ..Attempt::default()
    }
}

fn step(container: &str, step: &str, since_ms: u64, until_ms: Option<u64>) -> Intervention {
    Intervention {
        container_id: container.into(),
        step: step.into(),
        shortage: "memory".into(),
        since_ms,
        until_ms,
        cause: format!("of {since_ms}"),
    }
}

fn job(state: State, attempts: Vec<Attempt>, message: &str) -> Job {
    Job {
        id: "j1".into(),
        name: "crunch".into(),
        state: state.into(),
        revocable: true,
        ended_ms: Some(NOW - 20_000),
        revocations: attempts.iter().map(|it| u32::from(it.revoked)).sum(),
        item: Some(Item {
            attempts,
            message: message.into(),
            ..Item::default()
        }),
        ..Job::default()
    }
}

fn cpu(millicpus: u64) -> Size {
    Size {
        millicpus,
        mem_bytes: 0,
    }
}

/// On a host of 2 CPUs, of which revocable tasks use 0.1.
fn tell(view: Job, interventions: Vec<Intervention>, host_millicpus: u64) -> Vec<String> {
    let place = Place {
        agent: "a".into(),
        container: "c".into(),
        connected: true,
        capacity: cpu(2000),
        ..Place::default()
    };
    let case = Case {
        now_ms: NOW,
        job: view.clone(),
        subjects: vec![Subject {
            view,
            place: Some(place),
            ..Subject::default()
        }],
    };
    let activity = Activity {
        millicpus: Some(101),
        mem_bytes: Some(5 * MIB),
        ..Activity::default()
    };
    let usage = Usage {
        host_load: Some(cpu(host_millicpus)),
        guaranteed: Some(cpu(0)),
        revocable: Some(cpu(100)),
        report: Some(Box::new(Report {
            now_ms: NOW,
            interventions,
            tasks: [("c".into(), activity)].into(),
            ..Report::default()
        })),
        ..Usage::default()
    };
    explain(&case, &[("a".into(), usage)].into())
}

#[test]
fn a_running_task_hears_of_its_own_steps_and_its_tiers_since_it_started() {
    let attempts = vec![
        attempt(1, 0, Some((40_000, "revoked: memory was short"))),
        attempt(2, 50_000, None),
    ];
    let steps = vec![
        step("", "reclaim", 10_000, Some(20_000)),
        step("c", "freeze", 55_000, Some(56_000)),
        step("c", "freeze", 60_000, Some(70_000)),
        step("other", "freeze", 80_000, None),
        step("", "throttle", 30_000, None),
    ];
    assert_eq!(
        tell(job(State::Running, attempts, ""), steps, 0),
        [
            "crunch (j1) has been running on web for 50s, and uses 0.1 CPUs and 5 MiB.",
            "It has been throttled for 50s, because of 30000.",
            "Attempt 1 was revoked on web 1m00s ago: memory was short.",
            "It was frozen for 10s until 30s ago, because of 60000.",
        ]
    );
}

#[test]
fn a_guaranteed_task_is_not_slowed_by_the_revocable_tiers_throttle() {
    let mut view = job(State::Running, vec![attempt(1, 0, None)], "");
    view.revocable = false;
    let told = tell(view, vec![step("", "throttle", 1, None)], 1900);
    assert_eq!(told[1..], ["Nothing is holding it back."]);
}

#[test]
fn a_full_host_explains_a_revocable_task_that_nothing_throttles() {
    let view = job(State::Running, vec![attempt(1, 0, None)], "");
    let told = tell(view, Vec::new(), 1900);
    assert!(told[1].ends_with("of 2 CPUs, the protected load uses 1.9 and revocable tasks 0.1."));
}

#[test]
fn an_ended_task_is_told_once_with_what_slowed_it_before_its_end() {
    let end = "revoked: memory was short";
    let view = job(State::Failed, vec![attempt(1, 0, Some((80_000, end)))], end);
    let steps = vec![
        step("c", "kill", 80_000, Some(80_000)),
        step("", "reclaim", 90_000, Some(91_000)),
        step("", "throttle", 70_000, None),
    ];
    assert_eq!(
        tell(view, steps, 0),
        [
            "crunch (j1) was revoked on web 20s ago: memory was short.",
            "It was throttled for 10s until 20s ago, because of 70000.",
        ]
    );
}

#[test]
fn a_job_that_is_killed_while_it_waits_again_has_two_ends() {
    let attempts = vec![attempt(1, 0, Some((40_000, "revoked: memory was short")))];
    assert_eq!(
        tell(
            job(State::Killed, attempts, "killed in the queue"),
            Vec::new(),
            0
        ),
        [
            "crunch (j1) was killed 20s ago: killed in the queue.",
            "Attempt 1 was revoked on web 1m00s ago: memory was short.",
        ]
    );
}
