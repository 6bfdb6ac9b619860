use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::writer::FOLLOWER_PATIENCE;
use super::{CHUNK_BYTES, OutputReader, Stream, StreamWriter};
use crate::records::Records;

const LIMIT: u64 = 8192;

/// A supervisor's stdout, on a clock that the test moves.
struct Bench {
    records: Records,
    lifeline: Option<File>,
    writer: StreamWriter,
    written: u64,
    now: Instant,
    _dir: tempfile::TempDir,
}

fn pattern(from: u64, count: usize) -> Vec<u8> {
    (from..)
        .take(count)
        .map(|offset| u8::try_from(offset % 251).unwrap())
        .collect()
}

impl Bench {
    fn new(limit: u64, follower_expected: bool) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let records = Records::new(&dir.path().join("c"));
        let lifeline = Some(records.create().unwrap());
        super::create(&records.dir).unwrap();
        let now = Instant::now();
        let mut writer =
            StreamWriter::open(&records.dir, Stream::Stdout, limit, follower_expected, now)
                .unwrap();
        writer.disk_is_nearly_full = |_| false;
        Self {
            records,
            lifeline,
            writer,
            written: 0,
            now,
            _dir: dir,
        }
    }

    /// False if the task would block before it has written them all.
    fn write(&mut self, mut count: usize) -> bool {
        while count > 0 {
            let room = self.writer.make_room(count.min(CHUNK_BYTES), self.now);
            if room == 0 {
                return false;
            }
            self.writer.append(&pattern(self.written, room));
            self.written += room as u64;
            count -= room;
        }
        true
    }

    fn reader(&self, follow: bool) -> OutputReader {
        OutputReader::open(&self.records.dir, follow).unwrap()
    }

    fn on_disk(&self) -> u64 {
        fs::read_dir(&self.records.dir)
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum()
    }
}

fn is_readable(events: &OwnedFd, within: PollTimeout) -> bool {
    poll(
        &mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)],
        within,
    ) == Ok(1)
}

#[test]
fn a_flood_keeps_its_tail_and_counts_the_rest() {
    let mut bench = Bench::new(LIMIT, false);
    let mut reader = bench.reader(false);
    assert!(bench.write(100_000));
    assert!(bench.on_disk() <= LIMIT);
    let output = reader.read(0, 0, 1 << 20).unwrap();
    assert!(output.stdout.bytes.len() as u64 >= LIMIT * 3 / 4);
    assert_eq!(
        output.stdout.bytes,
        pattern(output.stdout.dropped, output.stdout.bytes.len())
    );
    assert_eq!(
        output.stdout.dropped + output.stdout.bytes.len() as u64,
        100_000
    );
    assert!(output.caught_up && !output.finished);
}

#[test]
fn output_of_exactly_the_limit_is_whole() {
    let mut bench = Bench::new(LIMIT, false);
    assert!(bench.write(8192));
    bench.lifeline = None;
    let mut reader = bench.reader(false);
    assert!(!reader.read(0, 0, 8191).unwrap().finished);
    let output = reader.read(0, 0, 8192).unwrap();
    assert_eq!(output.stdout.bytes, pattern(0, 8192));
    assert!(output.finished);
    assert!(reader.read(u64::MAX, u64::MAX, 10).unwrap().is_empty());
}

#[test]
fn a_follower_holds_the_task_up_until_it_leaves() {
    let mut bench = Bench::new(LIMIT, false);
    let reader = bench.reader(true);
    assert!(!bench.write(100_000));
    drop(reader);
    assert!(bench.write(100_000));
}

#[test]
fn an_expected_follower_is_waited_for_but_not_for_ever() {
    let mut bench = Bench::new(LIMIT, true);
    assert!(!bench.write(100_000));
    bench.now += FOLLOWER_PATIENCE;
    assert!(bench.write(100_000));
}

#[test]
fn a_follower_that_drops_out_has_time_to_come_back() {
    let mut bench = Bench::new(LIMIT, true);
    let reader = bench.reader(true);
    bench.now += FOLLOWER_PATIENCE * 5;
    assert!(!bench.write(100_000));
    drop(reader);
    bench.now += FOLLOWER_PATIENCE / 2;
    assert!(!bench.write(1));
    assert_eq!(bench.reader(true).read(0, 0, 10).unwrap().stdout.dropped, 0);
}

#[test]
fn output_stops_growing_on_a_nearly_full_disk() {
    let mut bench = Bench::new(1 << 30, false);
    bench.writer.disk_is_nearly_full = |_| true;
    assert!(bench.write(3 << 20));
    assert!(bench.on_disk() <= 256 << 10, "{}", bench.on_disk());
}

#[test]
fn bytes_that_could_not_be_stored_count_as_dropped() {
    let mut bench = Bench::new(LIMIT, false);
    assert!(bench.write(2048));
    // A name that is taken stands in for a disk with no room for the next segment.
    let obstacle = Stream::Stdout.segment(&bench.records.dir, 2048);
    fs::create_dir(&obstacle).unwrap();
    assert!(bench.write(100));
    fs::remove_dir(&obstacle).unwrap();
    assert!(bench.write(50));

    let mut reader = bench.reader(false);
    let before = reader.read(0, 0, 1 << 20).unwrap();
    assert_eq!((before.stdout.bytes.len(), before.caught_up), (2048, false));
    let after = reader.read(2048, 0, 1 << 20).unwrap();
    assert_eq!(
        (after.stdout.dropped, after.stdout.bytes),
        (100, pattern(2148, 50))
    );
}

#[test]
fn a_waiting_reader_is_woken_by_output_and_by_the_end() {
    let mut bench = Bench::new(LIMIT, false);
    let mut reader = bench.reader(true);
    let events = reader.events().unwrap();
    assert!(!is_readable(&events, PollTimeout::ZERO));
    bench.write(3);
    assert!(is_readable(&events, 30_000_u16.into()));
    assert_eq!(reader.read(0, 0, 10).unwrap().stdout.bytes.len(), 3);
    assert!(!is_readable(&events, PollTimeout::ZERO));
    bench.lifeline = None;
    assert!(is_readable(&events, 30_000_u16.into()));
    assert!(reader.read(3, 0, 10).unwrap().finished);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_follower_loses_nothing_and_the_limit_holds(
        steps in prop::collection::vec((0..9000_usize, 1..9000_usize), 1..30),
        expected: bool,
    ) {
        let mut bench = Bench::new(LIMIT, expected);
        let mut reader = bench.reader(true);
        let mut offset = 0;
        for (write, read) in steps {
            let had_caught_up = reader.read(offset, 0, 0).unwrap().caught_up;
            let before = bench.written;
            bench.write(write);
            prop_assert!(bench.written > before || write == 0 || !had_caught_up, "deadlock");
            prop_assert!(bench.on_disk() <= LIMIT);
            let chunk = reader.read(offset, 0, read).unwrap().stdout;
            let count = read.min(usize::try_from(bench.written - offset).unwrap());
            prop_assert_eq!((chunk.dropped, chunk.bytes), (0, pattern(offset, count)));
            offset += count as u64;
        }
    }
}
