//! The times of the week at which a host lends.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;

const DAY: usize = 24 * 60;
const WEEK: usize = 7 * DAY;
const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const LONGEST_TEXT: usize = 1000;
const FIX: &str = "write days, hours or both, as in '22:00-06:00' or 'Mon-Fri 19-7, Sat-Sun'";

#[derive(Clone, PartialEq, Eq)]
pub struct Hours {
    text: String,
    /// For each minute from Monday's first.
    open: Vec<bool>,
}

impl Hours {
    /// Whether it lends from this local time on, for all of `span`.
    pub(crate) fn cover(&self, from: DateTime, span: Duration) -> bool {
        let [day, hour, minute] = [
            from.weekday().to_monday_zero_offset(),
            from.hour(),
            from.minute(),
        ]
        .map(|number| usize::from(number.unsigned_abs()));
        let minutes = usize::try_from(span.as_secs() / 60).map_or(WEEK, |it| it.min(WEEK));
        let ahead = self
            .open
            .iter()
            .cycle()
            .skip(day * DAY + hour * 60 + minute);
        ahead.take(minutes + 1).all(|open| *open)
    }
}

impl FromStr for Hours {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() > LONGEST_TEXT {
            return Err("write at most 1000 bytes");
        }
        let mut open = vec![false; WEEK];
        let plain = text.to_lowercase().replace(['–', '—'], "-");
        let plain = plain
            .split('-')
            .map(str::trim)
            .collect::<Vec<_>>()
            .join("-");
        for part in plain.split([',', ';']).filter(|it| !it.trim().is_empty()) {
            let ((first_day, day_count), (start, length)) = window(part).ok_or(FIX)?;
            for day in first_day..first_day + day_count {
                (0..length).for_each(|minute| open[(day * DAY + start + minute) % WEEK] = true);
            }
        }
        if !open.contains(&true) {
            return Err(FIX);
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { text, open })
    }
}

/// A start and a length.
type Run = (usize, usize);

fn window(text: &str) -> Option<(Run, Run)> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [only] => (days(only).zip(Some((0, DAY)))).or_else(|| Some((0, 7)).zip(minutes(only))),
        [first, second] => days(first).zip(minutes(second)),
        _ => None,
    }
}

fn days(text: &str) -> Option<Run> {
    let day = |name: &str| (DAYS.iter()).position(|day| name.len() >= 3 && day.starts_with(name));
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (day(first)?, day(last)?);
    Some((first, (last + 7 - first) % 7 + 1))
}

/// A range that passes midnight belongs to the day on which it starts.
fn minutes(text: &str) -> Option<Run> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once(':').unwrap_or((time, "0"));
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
        Some(usize::from(hour) * 60 + usize::from(minute)).filter(|it| minute < 60 && *it <= DAY)
    };
    let (start, end) = text.split_once('-')?;
    let (start, end) = (minute(start)?, minute(end)?);
    let length = if start <= end {
        end - start
    } else {
        end + DAY - start
    };
    (length > 0).then_some((start, length))
}

impl fmt::Display for Hours {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl fmt::Debug for Hours {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Day 1 is a Monday.
    fn at(day: i8, hour: i8, minute: i8) -> DateTime {
        jiff::civil::datetime(2024, 1, day, hour, minute, 0, 0)
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_starts() {
        let hours: Hours = "Mon – Friday 22:30-6, sun".parse().unwrap();
        let lends = |day, hour, minute| hours.cover(at(day, hour, minute), Duration::ZERO);
        assert!(!lends(1, 3, 0) && !lends(1, 22, 29) && lends(1, 22, 30));
        assert!(lends(6, 5, 59) && !lends(6, 6, 0) && !lends(6, 23, 0));
        assert!(lends(7, 0, 0) && lends(7, 23, 59));
    }

    #[test]
    fn a_span_must_be_covered_to_its_end_across_the_weeks_end() {
        let hours: Hours = "Sat-Mon".parse().unwrap();
        let day = Duration::from_secs(24 * 3600);
        assert!(hours.cover(at(7, 12, 0), day) && !hours.cover(at(1, 12, 0), day));
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in ["", ",", "9", "9-9", "25-3", "1:60-3", "s", "Mon Tue", "-"] {
            assert!(bad.parse::<Hours>().is_err(), "{bad:?}");
        }
    }
}
