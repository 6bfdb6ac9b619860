//! The hour's and the day's pools: `--expect`, `status` and the attributes of offers.

use gleaner_protocol::client::submit_request;
use gleaner_protocol::link::Outlook;
use gleaner_protocol::size::MIB;

use super::*;
use crate::mesos::events;
use crate::scheduler::Capabilities;

const POOL: &str = "cpus:2;mem:1024";
const HOUR_MS: u64 = 3_600_000;

fn outlook(hour: &str, day: &str) -> Outlook {
    Outlook {
        hour: size(hour),
        day: size(day),
    }
}

fn expecting(expect_ms: u64, mebibytes: u64) -> SubmitRequest {
    SubmitRequest {
        expect_ms: Some(expect_ms),
        mem_bytes: Some(mebibytes * MIB),
        ..command(&["work"])
    }
}

impl World {
    fn join_looking_ahead(&mut self, name: &str, hour: &str, day: &str) {
        let hello = Hello {
            outlook: Some(outlook(hour, day)),
            ..self.hello(name, POOL)
        };
        self.admit(hello).unwrap();
    }

    fn set_outlook(&mut self, name: &str, hour: &str, day: &str) {
        self.state
            .set_outlook(&name.parse().unwrap(), outlook(hour, day));
        self.step();
    }
}

#[test]
fn a_job_is_held_to_the_shortest_horizon_that_covers_it() {
    for (expect_ms, most) in [
        (60_000, 1024),
        (60_001, 512),
        (HOUR_MS, 512),
        (6 * HOUR_MS, 128),
        (100 * HOUR_MS, 128),
    ] {
        let mut world = World::new();
        world.join_looking_ahead("a", "mem:512", "mem:128");
        if most < 1024 {
            world.submit(expecting(expect_ms, most + 1));
        }
        assert!(world.placed.is_empty());
        world.submit(expecting(expect_ms, most));
        assert_eq!(world.placed.len(), 1, "{expect_ms}");
    }
}

#[test]
fn a_long_job_goes_where_the_pool_will_last() {
    for lasting in ["a", "b"] {
        let mut world = World::new();
        for name in ["a", "b"] {
            world.join_looking_ahead(name, POOL, if name == lasting { POOL } else { "mem:64" });
        }
        world.submit(expecting(6 * HOUR_MS, 256));
        assert_eq!(world.placed[0].agent.as_str(), lasting);
    }
}

#[test]
fn it_says_what_it_waits_for_even_after_a_restart_and_starts_when_the_outlook_clears() {
    let mut world = World::new();
    let id = world.submit(expecting(6 * HOUR_MS, 256));
    world.restart();
    world.join_looking_ahead("a", POOL, "mem:100");
    assert_eq!(
        world.job(&id).waiting_for,
        "revocable memory that will last (--expect): it needs 256 MiB, and a has 100 MiB free of \
         the 100 MiB predicted to last a day"
    );
    world.set_outlook("a", POOL, "mem:256");
    assert_eq!(world.placed.len(), 1);
}

#[test]
fn what_lasts_is_not_promised_twice() {
    let mut world = World::new();
    world.join_looking_ahead("a", POOL, "mem:300");
    world.submit(SubmitRequest {
        batch: Some(submit_request::Batch {
            items: vec![b"item".to_vec(); 5],
            jobs: Some(5),
        }),
        ..expecting(6 * HOUR_MS, 128)
    });
    world.wait(120 * SECOND);
    assert_eq!(world.placed.len(), 2);
}

#[test]
fn cpus_must_last_only_if_they_were_asked_for() {
    let mut world = World::new();
    world.join_looking_ahead("a", POOL, "mem:1024");
    let id = world.submit(SubmitRequest {
        millicpus: Some(500),
        ..expecting(6 * HOUR_MS, 64)
    });
    let why = world.job(&id).waiting_for;
    assert!(why.starts_with("revocable CPUs that will last"), "{why}");
    world.submit(expecting(6 * HOUR_MS, 64));
    assert_eq!(world.placed.len(), 1);
}

#[test]
fn it_holds_back_neither_a_guaranteed_job_nor_one_on_an_agent_that_does_not_look_ahead() {
    let mut world = World::new();
    world.join_looking_ahead("a", "", "");
    world.submit(SubmitRequest {
        revocable: false,
        ..expecting(6 * HOUR_MS, 256)
    });
    world.submit(expecting(6 * HOUR_MS, 256));
    assert_eq!(world.placed.len(), 1);
    world.join("b", POOL);
    assert_eq!(world.placed.len(), 2);
}

#[test]
fn revocable_offers_carry_the_three_pools_and_a_new_outlook_rescinds_none() {
    let mut world = World::new();
    world.join_looking_ahead("a", "cpus:3;mem:512", "cpus:0.25;mem:128");
    world.subscribe(None, &ann(), 1).unwrap();
    world.set_outlook("a", "", "");

    let mut seen = BTreeMap::new();
    for (_, event) in &world.events {
        assert!(!matches!(event, Event::Rescind(_)));
        let Event::Offers(offers) = event else {
            continue;
        };
        for (offer, host, pools) in offers {
            let attributes = events::offer(offer, host, *pools, Capabilities::default()).attributes;
            let pairs: Vec<_> = (attributes.into_iter())
                .map(|it| format!("{}={}", it.name, it.scalar.unwrap().value))
                .collect();
            seen.insert(offer.resources.has_revocable(), pairs.join(" "));
        }
    }
    assert_eq!(seen[&false], "");
    assert_eq!(
        seen[&true].replace("gleaner.pool.", ""),
        "minute.cpus=2 minute.mem=1024 hour.cpus=2 hour.mem=512 day.cpus=0.25 day.mem=128"
    );
}
