//! Weeks of load: the risk that was asked for, and rhythm.

use crate::host::{DAY, Dice, HOUR, Host, MINUTE, assert_within, pool};

/// Noise, and now and then a spike whose size has a long tail.
fn rough(dice: &mut Dice) -> u64 {
    let spike = 20_000 / (10 + dice.below(1000));
    dice.around(1500) + spike
}

#[test]
fn the_rate_of_misses_follows_the_risk_at_any_interval() {
    let mut lent_at_more_risk = 1.0;
    for (risk, interval, rates) in [
        (0.05, 300, 0.025..0.06),
        (0.01, 300, 0.003..0.01),
        (0.01, 60, 0.003..0.01),
        (0.001, 300, 0.0..0.001),
    ] {
        let (mut host, mut dice) = (Host::sampled_every(interval, risk), Dice(3));
        host.run(interval * 40_000, |_| rough(&mut dice));
        let (misses, lent) = host.score(|horizons| horizons.hour, HOUR);
        assert_within(misses, rates);
        assert_within(lent, 0.6..lent_at_more_risk);
        lent_at_more_risk = lent;
    }
}

#[test]
fn samples_further_apart_than_a_step_still_teach() {
    let (mut host, mut dice) = (Host::sampled_every(HOUR, 0.01), Dice(4));
    let last = host.run(30 * DAY, |_| dice.around(50) + 1000);
    assert_within(pool(last.hour), 6700..6950);
}

#[test]
fn a_nightly_job_is_seen_coming_and_the_rest_of_the_day_is_lent() {
    let (mut host, mut dice) = (Host::sampled_every(MINUTE, 0.01), Dice(5));
    let mut load = |wall| dice.around(300) + if wall % DAY / HOUR == 3 { 5000 } else { 0 };
    let before = host.run(10 * DAY + 2 * HOUR + 10 * MINUTE, &mut load);
    assert_within(pool(before.minute), 7000..);
    assert_within(pool(before.hour), 1500..2600);
    let noon = host.run(10 * HOUR, &mut load);
    assert_within(pool(noon.hour), 6000..);
    assert_within(pool(noon.day), 1000..2600);
}

#[test]
fn a_weekly_job_is_seen_coming() {
    let (mut host, mut dice) = (Host::sampled_every(5 * MINUTE, 0.01), Dice(6));
    let first = host.wall + 12 * HOUR;
    let mut load = |wall: u64| {
        let is_due = wall >= first && (wall - first) % (7 * DAY) < HOUR;
        dice.around(300) + if is_due { 5000 } else { 0 }
    };
    let midweek = host.run(18 * DAY, &mut load);
    assert_within(pool(midweek.hour), 6500..);
    assert_within(pool(midweek.day), 3500..);
    let that_morning = host.run(3 * DAY + 6 * HOUR, &mut load);
    assert_within(pool(that_morning.hour), 6500..);
    assert_within(pool(that_morning.day), ..2700);
    let just_before = host.run(5 * HOUR + 30 * MINUTE, &mut load);
    assert_within(pool(just_before.hour), ..2700);
}

#[test]
fn rhythm_follows_the_wall_clock_across_suspensions() {
    let (mut host, mut dice) = (Host::sampled_every(MINUTE, 0.01), Dice(8));
    let mut load = |wall| dice.around(300) + if wall % DAY / HOUR == 9 { 5000 } else { 0 };
    for day in 0..6 {
        let awake = (12 + day % 3 * 3) * HOUR;
        host.run(awake, &mut load);
        host.wall += DAY - awake;
    }
    assert_within(pool(host.run(6 * HOUR, &mut load).hour), 4500..);
    assert_within(
        pool(host.run(2 * HOUR + 30 * MINUTE, &mut load).hour),
        ..2700,
    );
}
