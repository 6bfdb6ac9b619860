//! Saving and restoring.

use gleaner_estimator::{Adaptive, AdaptiveSettings, Estimator, RestoreError};

use crate::host::{DAY, Dice, HOUR, Host, MINUTE, SETTINGS, assert_within, level, pool};

/// What version 1 saved of `seasoned()`.
const VERSION_1: &[u8] = include_bytes!("../fixtures/state-1");

fn nightly(wall: u64) -> u64 {
    Dice(wall).around(300) + if wall % DAY / HOUR == 3 { 4000 } else { 0 }
}

/// At midnight, with three nights behind it and an idle task that it has come to trust.
fn seasoned() -> Host {
    let mut host = Host::sampled_every(MINUTE, 0.01);
    host.start(3000, 100);
    host.run(3 * DAY, nightly);
    host
}

fn restart(host: &mut Host, settings: AdaptiveSettings, saved: &[u8]) {
    host.estimator = Adaptive::restore(settings, saved).unwrap();
    host.seconds = 0;
}

#[test]
fn a_restart_changes_next_to_nothing() {
    let (mut steady, mut restarted) = (seasoned(), seasoned());
    let saved = restarted.estimator.save().unwrap();
    restart(&mut restarted, SETTINGS, &saved);
    for _ in 0..6 {
        let [steady, restarted] = [&mut steady, &mut restarted].map(|host| host.run(HOUR, nightly));
        assert_within(pool(steady.minute).abs_diff(pool(restarted.minute)), ..20);
        assert_within(pool(steady.hour).abs_diff(pool(restarted.hour)), ..20);
    }
}

#[test]
fn the_first_version_of_the_state_is_still_read() {
    let mut host = seasoned();
    restart(&mut host, SETTINGS, VERSION_1);
    host.wall += 2 * HOUR + 30 * MINUTE;
    let first = host.run(MINUTE, nightly);
    assert_within(pool(first.minute), 7000..);
    assert_within(pool(first.hour), 2000..3700);
}

#[test]
fn the_capacity_may_change_across_a_restart() {
    let mut host = seasoned();
    let smaller = AdaptiveSettings {
        capacity: level(2000),
        ..SETTINGS
    };
    restart(&mut host, smaller, VERSION_1);
    assert_within(pool(host.run(MINUTE, nightly).minute), 1000..1700);
}

#[test]
fn any_damage_is_noticed_and_a_newer_version_is_named() {
    let error = |saved: &[u8]| Adaptive::restore(SETTINGS, saved).err();
    for place in (0..40).chain((40..VERSION_1.len()).step_by(97)) {
        let mut flipped = VERSION_1.to_vec();
        flipped[place] ^= 1;
        assert!(error(&flipped).is_some(), "byte {place}");
        assert_eq!(error(&VERSION_1[..place]), Some(RestoreError::Damaged));
    }
    let newer = b"gleaner estimator\n\x02\0\0\0";
    assert_eq!(error(newer), Some(RestoreError::Newer(2)));
}

#[test]
fn the_state_is_small_however_many_tasks_have_come_and_gone() {
    let size = |host: &Host| host.estimator.save().unwrap().len();
    let mut host = seasoned();
    for _ in 0..500 {
        host.tasks.clear();
        host.start(100, 50);
        host.sample(0);
    }
    let with_one = size(&host);
    assert_within(with_one, ..16 * 1024);
    for _ in 0..50 {
        host.start(100, 50);
    }
    host.sample(0);
    assert_within((size(&host) - with_one) / 50, ..100);
}
