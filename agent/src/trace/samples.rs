//! Turns the rows of one time into the sample that the agent would have taken. Pure.

use std::time::Duration;

use gleaner_estimator::{Amount, Load, Reading, Sample, TaskSample};

use super::Both;
use super::error::Flaw;
use super::input::{HOST_KEY, Row};

/// One resource at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Totals {
    /// The capacity, if the trace gives one. Otherwise what the tasks hold.
    pub allocated: u64,
    /// Unknown if any part of it is.
    pub used: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Moment<'a> {
    pub sample: Sample<'a>,
    /// If the trace has had a row for the host.
    pub capacity: Option<Amount>,
    /// `None` until the trace has given both an allocation and a use of the resource.
    pub totals: Both<Option<Totals>>,
}

#[derive(Debug, Default)]
pub(super) struct Assembler {
    /// The previous sample's allocations, in order of key.
    earlier: Vec<(u64, Both<Option<u64>>)>,
    capacity: Option<Both<Option<u64>>>,
    is_traced: Both<bool>,
    tasks: Vec<TaskSample>,
    pub empty_cells: u64,
    /// Rows whose task had none at the time before.
    pub arrivals: u64,
}

pub(super) fn amount([millicpus, mem_bytes]: Both<u64>) -> Amount {
    Amount {
        millicpus,
        mem_bytes,
    }
}

pub(super) fn parts(amount: Amount) -> Both<u64> {
    [amount.millicpus, amount.mem_bytes]
}

impl Assembler {
    /// `time` is since the first sample. The order of `rows` makes no difference.
    pub fn assemble(&mut self, time: Duration, rows: &mut [Row]) -> Result<Moment<'_>, Flaw> {
        rows.sort_unstable_by_key(|row| (row.key, row.line));
        if let Some([first, second]) = rows.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(Flaw::Malformed(format!(
                "line {} repeats the time_s and task of line {}; remove one of the two, give the \
                 tasks different names, or add a zone to dates that a clock change repeated",
                second.line, first.line
            )));
        }
        self.keep_allocations(rows);

        let lacks_host = self.capacity.is_some() && rows.iter().all(|row| row.key != HOST_KEY);
        let (mut load, mut allocated) = (Load::default(), Amount::default());
        let (mut is_known, mut is_readable) = ([!lacks_host; 2], !lacks_host);
        self.tasks.clear();
        for row in rows.iter() {
            let (mut held, mut used, mut unallocated) = ([0; 2], [0; 2], [0; 2]);
            let mut is_measured = true;
            for index in (0..2).filter(|index| self.is_traced[*index]) {
                match (row.allocated[index], row.used[index]) {
                    (Some(given), Some(taken)) => (held[index], used[index]) = (given, taken),
                    (Some(given), None) => {
                        held[index] = given;
                        (is_measured, is_known[index]) = (false, false);
                    }
                    // With no allocation to measure it against, none of it can be lent.
                    (None, taken) => unallocated[index] = taken.unwrap_or(0),
                }
            }
            load.host = load.host + amount(unallocated);
            allocated = allocated + amount(held) + amount(unallocated);
            if row.key == HOST_KEY {
                load.host = load.host + amount(used);
                is_readable &= is_measured;
            } else {
                // What is known of one resource is kept, and the other counts as used in full.
                let is_partly_measured = row.used.iter().any(Option::is_some);
                let in_full = |index: usize| row.used[index].map_or(held[index], |_| used[index]);
                let used = (is_measured || is_partly_measured).then(|| amount([0, 1].map(in_full)));
                load.guaranteed = load.guaranteed + used.unwrap_or_default();
                self.tasks.push(TaskSample {
                    key: row.key,
                    allocated: amount(held),
                    used,
                });
            }
        }
        is_readable &= self.capacity.is_some() || self.tasks.iter().any(|it| it.used.is_some());

        let capacity = self.capacity.map(|it| it.map(Option::unwrap_or_default));
        let totals = [0, 1].map(|index| {
            let each = rows.iter().filter_map(|row| row.used[index]);
            self.is_traced[index].then(|| Totals {
                allocated: capacity.unwrap_or(parts(allocated))[index],
                used: is_known[index].then(|| each.fold(0, u64::saturating_add)),
            })
        });
        let reading = if is_readable {
            Reading::Known(load)
        } else {
            Reading::Missing
        };
        Ok(Moment {
            sample: Sample {
                time,
                reading,
                tasks: &self.tasks,
                withheld_bytes: 0,
            },
            capacity: capacity.map(amount),
            totals,
        })
    }

    /// An allocation is a setting, so where its cell is empty the one before still holds.
    fn keep_allocations(&mut self, rows: &mut [Row]) {
        for index in 0..2 {
            let is_whole = |row: &Row| row.allocated[index].and(row.used[index]).is_some();
            self.is_traced[index] = self.is_traced[index] || rows.iter().any(is_whole);
        }
        let mut earlier = self.earlier.iter().peekable();
        for row in rows.iter_mut() {
            while earlier.next_if(|(key, _)| *key < row.key).is_some() {}
            let before = earlier.next_if(|(key, _)| *key == row.key).map(|it| it.1);
            self.arrivals += u64::from(before.is_none());
            let is_host = row.key == HOST_KEY;
            let before = if is_host { self.capacity } else { before };
            for index in 0..2 {
                let (allocated, used) = (row.allocated[index], row.used[index]);
                if self.is_traced[index] {
                    self.empty_cells += u64::from(allocated.is_none()) + u64::from(used.is_none());
                }
                row.allocated[index] = allocated.or(before.and_then(|before| before[index]));
            }
            if is_host {
                self.capacity = Some(row.allocated);
            }
        }
        self.earlier.clear();
        (self.earlier).extend(rows.iter().map(|row| (row.key, row.allocated)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its memory is 100, of which it uses 10.
    fn row(key: u64, cpu_allocated: Option<u64>, cpu_used: Option<u64>) -> Row {
        Row {
            time: Duration::ZERO,
            key,
            line: 0,
            allocated: [cpu_allocated, Some(100)],
            used: [cpu_used, Some(10)],
        }
    }

    fn cpu_totals(assembler: &mut Assembler, rows: &mut [Row]) -> (u64, Option<u64>) {
        let [cpu, _] = assembler.assemble(Duration::ZERO, rows).unwrap().totals;
        cpu.map(|totals| (totals.allocated, totals.used)).unwrap()
    }

    #[test]
    fn an_empty_use_is_unknown_and_an_empty_allocation_is_the_one_before() {
        let mut assembler = Assembler::default();
        let rows = &mut [row(2, Some(8), None), row(1, Some(4), Some(1))];
        let moment = assembler.assemble(Duration::ZERO, rows).unwrap();
        assert_eq!(moment.sample.tasks[1].used, Some(amount([8, 10])));
        assert_eq!(moment.totals.map(|it| it.unwrap().used), [None, Some(20)]);
        let rows = &mut [row(1, Some(4), Some(1)), row(2, None, Some(3))];
        assert_eq!(cpu_totals(&mut assembler, rows), (12, Some(4)));
        assert_eq!(assembler.empty_cells, 2);
    }

    #[test]
    fn a_task_with_no_allocation_yet_has_nothing_to_lend() {
        let rows = &mut [row(1, Some(4), Some(1)), row(2, None, Some(3))];
        assert_eq!(cpu_totals(&mut Assembler::default(), rows), (7, Some(4)));
    }

    #[test]
    fn the_host_gives_the_capacity_and_without_its_row_there_is_no_reading() {
        let mut assembler = Assembler::default();
        let rows = &mut [row(1, Some(4), Some(1)), row(HOST_KEY, Some(16), Some(2))];
        assert_eq!(cpu_totals(&mut assembler, rows), (16, Some(3)));
        let rows = &mut [row(1, Some(4), Some(1))];
        let moment = assembler.assemble(Duration::ZERO, rows).unwrap();
        assert_eq!(moment.capacity, Some(amount([16, 100])));
        assert_eq!(moment.sample.reading, Reading::Missing);
    }
}
