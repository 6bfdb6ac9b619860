//! What a live host does and a five-minute trace cannot show. Samples come every second.

use gleaner_estimator::{AdaptiveSettings, Horizons};

use crate::host::{DAY, Dice, HOUR, Host, MINUTE, SETTINGS, assert_within, level, pool};

#[test]
fn a_just_started_agent_on_a_quiet_host_lends_at_once() {
    let (mut host, mut dice) = (Host::new(SETTINGS), Dice(1));
    for _ in 0..10 {
        let Horizons { minute, hour, day } = host.sample(dice.around(200));
        assert_within(pool(minute), 6400..7800);
        assert_within(pool(hour), 6400..7800);
        assert_within(pool(day), 4500..7800);
    }
}

#[test]
fn bursts_of_a_few_seconds_are_learned() {
    for seed in 0..3 {
        let (mut host, mut dice) = (Host::new(SETTINGS), Dice(seed));
        let (mut left, mut height) = (0, 0);
        let mut bursts = |_| {
            if left == 0 && dice.below(180) == 0 {
                (left, height) = (2 + dice.below(5), 2000 + dice.below(1000));
            }
            left = left.saturating_sub(1);
            dice.around(500) + if left > 0 { height } else { 0 }
        };
        host.run(30 * MINUTE, &mut bursts);
        host.log.clear();
        host.run(6 * HOUR, &mut bursts);
        let (misses, lent) = host.score(|horizons| horizons.minute, MINUTE);
        assert_within(misses, ..=0.01);
        assert_within(lent, 0.55..);
        let (misses, lent) = host.score(|horizons| horizons.hour, HOUR);
        assert_within(misses, ..=0.01);
        assert_within(lent, 0.5..);
    }
}

#[test]
fn an_idle_guaranteed_task_has_given_up_half_its_slack_after_five_minutes() {
    for (lend_unallocated, age) in [(true, 1), (true, HOUR), (false, 1), (false, HOUR)] {
        let mut host = Host::new(AdaptiveSettings {
            lend_unallocated,
            ..SETTINGS
        });
        let mut dice = Dice(age);
        host.run(age, |_| dice.around(200));
        host.start(6000, 100);
        let new = host.run(10, |_| dice.around(200));
        assert_within(pool(new.minute), ..=if lend_unallocated { 1900 } else { 0 });
        let known = host.run(5 * MINUTE - 10, |_| dice.around(200));
        assert_within(pool(known.minute) - pool(new.minute), 2950..);
        assert_within(pool(known.hour) - pool(new.hour), 2950..);
    }
}

#[test]
fn a_grown_task_counts_in_full_again_and_a_shrunk_one_does_not() {
    let mut host = Host::new(SETTINGS);
    host.start(3000, 500);
    assert_within(pool(host.run(30 * MINUTE, |_| 0).minute), 6500..7500);
    host.tasks[0].allocated = level(2000);
    assert_within(pool(host.sample(0).minute), 6500..7500);
    host.tasks[0].allocated = level(5000);
    assert_within(pool(host.sample(0).minute), 2000..=3000);
    assert_within(pool(host.run(10 * MINUTE, |_| 0).minute), 6500..7500);
}

#[test]
fn what_a_task_used_is_lent_as_soon_as_it_has_left() {
    let mut host = Host::new(SETTINGS);
    host.run(MINUTE, |_| 200);
    host.start(6000, 6000);
    assert_within(pool(host.run(20, |_| 200).minute), ..=1800);
    host.tasks.clear();
    assert_within(pool(host.sample(200).minute), 6000..);

    let mut host = Host::sampled_every(10, 0.01);
    host.start(6000, 5000);
    host.run(3 * DAY, |_| 200);
    host.tasks.clear();
    let after = host.run(HOUR, |_| 200);
    assert_within(pool(after.hour), 6500..);
    assert_within(pool(after.day), 5000..);
}

#[test]
fn tasks_that_arrive_leave_and_resize_keep_to_the_risk() {
    for seed in 0..3 {
        let (mut host, mut dice) = (Host::new(SETTINGS), Dice(seed));
        for second in 0..8 * HOUR {
            let count = host.tasks.len() as u64;
            let any = usize::try_from(dice.below(count.max(1))).unwrap();
            match dice.below(600) {
                0 | 1 if count < 5 => host.start(500 + dice.below(700), 0),
                2 if count > 0 => drop(host.tasks.remove(any)),
                3 if count > 0 => host.tasks[any].allocated = level(500 + dice.below(700)),
                _ => {}
            }
            for task in &mut host.tasks {
                task.used = Some(level(dice.around(task.allocated.millicpus / 3)));
            }
            host.sample(dice.around(300));
            if second == 30 * MINUTE {
                host.log.clear();
            }
        }
        let (misses, lent) = host.score(|horizons| horizons.minute, MINUTE);
        assert_within(misses, ..=0.01);
        assert_within(lent, 0.7..);
    }
}

#[test]
fn host_load_that_was_never_allocated_shrinks_every_pool_at_once() {
    let mut host = Host::new(SETTINGS);
    host.run(10 * MINUTE, |_| 300);
    let Horizons { minute, hour, day } = host.sample(6000);
    for horizon in [minute, hour, day] {
        assert_within(pool(horizon), ..2000);
    }
    assert_within(pool(host.run(HOUR, |_| 6000).minute), 1500..2000);
}

#[test]
fn one_spike_does_not_stop_lending_for_a_day() {
    for (age, length) in [(10, 5), (2 * HOUR, 5), (2 * HOUR, 10 * MINUTE)] {
        let (mut host, mut dice) = (Host::new(SETTINGS), Dice(age));
        host.run(age, |_| dice.around(300));
        assert_eq!(pool(host.run(length, |_| 8000).minute), 0);
        assert_within(pool(host.run(MINUTE, |_| dice.around(300)).minute), 1500..);
        assert_within(
            pool(host.run(4 * MINUTE, |_| dice.around(300)).minute),
            6000..,
        );
        let later = host.run(2 * HOUR, |_| dice.around(300));
        assert_within(pool(later.hour), 2500..);
        let later = host.run(6 * HOUR, |_| dice.around(300));
        assert_within(pool(later.hour), 4000..);
        assert_within(pool(later.day), 500..);
    }
}

/// An hour of bursts, then whatever `event` does, then half a minute more.
fn after(event: impl FnOnce(&mut Host)) -> Horizons {
    let (mut host, mut dice) = (Host::new(SETTINGS), Dice(7));
    let mut second = 0;
    let mut load = |_| {
        second += 1;
        dice.around(300) + if second % 200 < 3 { 2500 } else { 0 }
    };
    host.start(3000, 500);
    host.run(HOUR + 100, &mut load);
    event(&mut host);
    host.run(30, &mut load)
}

#[test]
fn a_clock_that_steps_and_a_suspension_lose_nothing() {
    let undisturbed = after(|_| {});
    assert_within(pool(undisturbed.minute), 3000..5000);
    // The monotonic clock stands still in a suspension, so that is a step forward too.
    for step in [1, HOUR, 8 * HOUR, 3650 * DAY + 7] {
        assert_eq!(after(|host| host.wall += step).minute, undisturbed.minute);
        assert_eq!(after(|host| host.wall -= step).minute, undisturbed.minute);
        assert_eq!(after(|host| host.wall -= step).hour, undisturbed.hour);
    }
    assert_within(pool(after(|host| host.seconds = 0).minute), 3000..5000);
}

#[test]
fn a_gap_is_not_taken_for_calm() {
    for gap in [10, HOUR, 30 * DAY] {
        let resumed = after(|host| host.pass(gap));
        assert_within(pool(resumed.minute), 2500..5000);
        assert_within(pool(resumed.hour), 2000..5000);
    }
}
