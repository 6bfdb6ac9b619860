//! Who is offered what, and what takes an offer away.

use super::client::Kind::{Combined, Regular, Revocable};
use super::client::*;
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            the_pool_is_offered_apart_and_only_with_the_capability,
            one_accept_may_combine_both_kinds,
            combined_offers_go_only_to_the_named_framework,
            a_changed_pool_rescinds_only_revocable_offers,
            a_filter_lasts_until_it_lapses_or_is_revived,
            a_suppressed_framework_gets_nothing_until_it_revives,
            an_offer_is_written_as_the_framework_can_read_it;
    }
}

fn the_pool_is_offered_apart_and_only_with_the_capability(world: &World) {
    let up = cluster(world).start();
    let mut plain = Scheduler::subscribe(&up, &framework("plain", &[]));
    let regular = plain.offer(Regular);
    assert_eq!(cpus_and_mem(&regular["resources"]), (2.0, 256.0));

    let mut borrower = Scheduler::subscribe(&up, &framework("borrower", &[REVOCABLE]));
    let revocable = borrower.offer(Revocable);
    assert_eq!(cpus_and_mem(&revocable["resources"]), (1.0, 128.0));
    plain.decline(&regular, FOREVER);
    assert_eq!(borrower.offer(Regular)["resources"], regular["resources"]);

    borrower.decline(&revocable, FOREVER);
    assert_eq!(plain.settle().offers, [Value::Null; 0]);
}

fn one_accept_may_combine_both_kinds(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[REVOCABLE]));
    let (regular, revocable) = (scheduler.offer(Regular), scheduler.offer(Revocable));
    let with = |id, resources| {
        let mut task = task(id, &regular, "true");
        task["resources"] = resources;
        task
    };
    let (borrowed_cpus, mem) = (Revocable.scalar("cpus", 0.5), Regular.scalar("mem", 32.0));
    let mixed = with("mixed", json!([borrowed_cpus, mem]));
    let both_cpus = with(
        "both",
        json!([borrowed_cpus, mem, Regular.scalar("cpus", 0.5)]),
    );
    scheduler.launch(&[&regular, &revocable], &[both_cpus, mixed]);

    assert_eq!(
        scheduler.expect("both", "TASK_ERROR")["reason"],
        "REASON_TASK_INVALID"
    );
    scheduler.expect("mixed", "TASK_RUNNING");
    scheduler.expect("mixed", "TASK_FINISHED");
    assert_eq!(
        cpus_and_mem(&scheduler.offer(Regular)["resources"]),
        (2.0, 224.0)
    );
    assert_eq!(
        cpus_and_mem(&scheduler.offer(Revocable)["resources"]),
        (0.5, 128.0)
    );
}

fn combined_offers_go_only_to_the_named_framework(world: &World) {
    let up = cluster(world).flag("--combined-offers", "old").start();
    let mut new = Scheduler::subscribe(&up, &framework("new", &[REVOCABLE]));
    new.offer(Regular);
    new.offer(Revocable);
    let mut old = Scheduler::subscribe(&up, &framework("old", &[REVOCABLE]));
    new.call("TEARDOWN", Value::Null);
    assert_eq!(
        cpus_and_mem(&old.offer(Combined)["resources"]),
        (3.0, 384.0)
    );
}

fn a_changed_pool_rescinds_only_revocable_offers(world: &World) {
    let up = cluster(world)
        .flag("--capacity", "cpus:2;mem:384")
        .flag("--estimator", "fraction")
        .without("--fixed-pool")
        .start();
    let mem = |offer: &Value| amount(&offer["resources"], "mem");
    let is_pool = |offer: &Value| Kind::of(offer) == Revocable;
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[REVOCABLE]));
    let large = scheduler.offer_where("a large pool", |it| is_pool(it) && mem(it) > 220.0);
    scheduler.offers.retain(|offer| !is_pool(offer));

    let regular = scheduler.offer(Regular);
    let mut service = task("service", &regular, &workload(world, "hold 160 stay"));
    service["resources"][1] = Regular.scalar("mem", 200.0);
    scheduler.launch(&[&regular], &[service]);
    let rest = scheduler.offer(Regular);
    scheduler.offer_where("a smaller pool", |it| is_pool(it) && mem(it) < 200.0);
    assert!(scheduler.rescinded.contains(&large["id"]));
    assert!(!scheduler.rescinded.contains(&rest["id"]));

    scheduler.launch(&[&large], &[task("late", &large, "true")]);
    assert_eq!(
        scheduler.expect("late", "TASK_LOST")["reason"],
        "REASON_INVALID_OFFERS"
    );
    scheduler.launch(&[&rest], &[task("timely", &rest, "true")]);
    scheduler.expect("timely", "TASK_RUNNING");
}

fn a_filter_lasts_until_it_lapses_or_is_revived(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[]));
    for seconds in [0.0, 0.2, FOREVER] {
        let offer = scheduler.offer(Regular);
        scheduler.decline(&offer, seconds);
    }
    let mut other = Scheduler::subscribe(&up, &framework("other", &[]));
    let offer = other.offer(Regular);
    other.decline(&offer, FOREVER);
    assert_eq!(scheduler.settle().offers, [Value::Null; 0]);

    scheduler.call("REVIVE", Value::Null);
    assert_eq!(scheduler.offer(Regular)["resources"], offer["resources"]);
}

fn a_suppressed_framework_gets_nothing_until_it_revives(world: &World) {
    let up = cluster(world).start();
    let mut scheduler = Scheduler::subscribe(&up, &framework("f", &[]));
    let offer = scheduler.offer(Regular);
    scheduler.call("SUPPRESS", Value::Null);
    scheduler.decline(&offer, 0.0);
    let mut other = Scheduler::subscribe(&up, &framework("other", &[]));
    let offer = other.offer(Regular);
    other.decline(&offer, FOREVER);
    assert_eq!(scheduler.settle().offers, [Value::Null; 0]);

    scheduler.call("REVIVE", Value::Null);
    scheduler.offer(Regular);
}

fn an_offer_is_written_as_the_framework_can_read_it(world: &World) {
    let up = cluster(world)
        .flag("--resources", "cpus(ads):1;mem:256;disk:0;ports:[]")
        .flag("--attributes", "rack:é")
        .start();
    let offered_to = |capabilities, field: &str, role: &str| {
        let mut info = framework("f", capabilities);
        info[field] = json!(role);
        let mut scheduler = Scheduler::subscribe(&up, &info);
        let offer = scheduler.offer(Regular);
        // A dropped connection might be noticed only after the next has subscribed.
        scheduler.call("TEARDOWN", Value::Null);
        offer
    };
    let scalar = |name, value: f64, mut fields: Value| {
        (fields["name"], fields["type"]) = (json!(name), json!("SCALAR"));
        fields["scalar"] = json!({"value": value});
        fields
    };
    let mem = scalar("mem", 256.0, json!({"role": "*"}));
    let stranger = offered_to(&[], "role", "web");
    assert_eq!(stranger["resources"], json!([mem]));
    assert_eq!(
        stranger["attributes"],
        json!([{"name": "rack", "type": "TEXT", "text": {"value": "é"}}])
    );
    let cpus = scalar("cpus", 1.0, json!({"role": "ads"}));
    assert_eq!(
        offered_to(&[], "role", "ads")["resources"],
        json!([cpus, mem])
    );

    let modern = offered_to(&["MULTI_ROLE", "RESERVATION_REFINEMENT"], "roles", "ads");
    let allocation = json!({"role": "ads"});
    let fields =
        json!({"allocation_info": allocation, "reservations": [{"type": "STATIC", "role": "ads"}]});
    assert_eq!(modern["allocation_info"], allocation);
    assert_eq!(modern["resources"][0], scalar("cpus", 1.0, fields));
}
