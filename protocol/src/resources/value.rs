//! Amounts: scalars, ranges and sets, with exact arithmetic that saturates.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::size::{MIB, format_cpus};
use crate::text::printable;

/// Thousandths of the wire's unit, which is a CPU for `cpus` and a MiB for `mem` and `disk`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scalar(u64);

impl Scalar {
    /// The most that input may state. Up to here, thousandths survive a trip through a double.
    pub(crate) const LIMIT: Self = Self(1_000_000_000_000_000);

    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    pub const fn thousandths(self) -> u64 {
        self.0
    }

    /// Rounds halves up, as Mesos does. `None` if negative, not a number or above 10^12.
    pub fn from_f64(number: f64) -> Option<Self> {
        #[expect(
            clippy::cast_possible_truncation,
            reason = "the cast saturates, past the limit"
        )]
        let scalar = Self((number * 1000.0).round() as u64);
        (number >= 0.0 && scalar <= Self::LIMIT).then_some(scalar)
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// MiB, rounded down so that no more is promised than there is.
    pub fn from_bytes(bytes: u64) -> Self {
        Self(bytes / MIB * 1000 + bytes % MIB * 1000 / MIB)
    }

    /// Rounded up, so that [`Self::from_bytes`] gives the same scalar back.
    pub fn to_bytes(self) -> u64 {
        (self.0 / 1000)
            .saturating_mul(MIB)
            .saturating_add((self.0 % 1000 * MIB).div_ceil(1000))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format_cpus(self.0))
    }
}

/// A set of numbers, held as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>")]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    /// For input, where a range that runs backwards or overlaps another is a mistake.
    pub(crate) fn checked(mut pairs: Vec<(u64, u64)>) -> Result<Self, String> {
        if let Some((first, last)) = pairs.iter().find(|(first, last)| first > last) {
            return Err(format!(
                "has the range {first}-{last}; put the lower end first"
            ));
        }
        pairs.sort_unstable();
        if let Some([(a, b), (c, d)]) = pairs.array_windows().find(|[low, high]| low.1 >= high.0) {
            return Err(format!(
                "has the ranges {a}-{b} and {c}-{d}, which overlap; join them"
            ));
        }
        Ok(pairs.into())
    }

    fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|&(first, last)| {
            let candidate = self.0.get(self.0.partition_point(|own| own.1 < first));
            candidate.is_some_and(|own| own.0 <= first && last <= own.1)
        })
    }

    fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::with_capacity(self.0.len());
        for &(first, last) in &self.0 {
            let holes = &other.0[other.0.partition_point(|hole| hole.1 < first)..];
            // `None` once a hole has reached the largest number.
            let mut next = Some(first);
            for hole in holes.iter().take_while(|hole| hole.0 <= last) {
                kept.extend(
                    next.filter(|&next| next < hole.0)
                        .map(|next| (next, hole.0 - 1)),
                );
                next = hole.1.checked_add(1);
            }
            kept.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
        }
        Self(kept)
    }
}

/// The union of `(first, last)` pairs.
impl From<Vec<(u64, u64)>> for Ranges {
    fn from(mut pairs: Vec<(u64, u64)>) -> Self {
        pairs.retain(|(first, last)| first <= last);
        // The stable sort merges sorted runs in linear time, which is what addition gives it.
        pairs.sort();
        pairs.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(pairs)
    }
}

impl FromIterator<RangeInclusive<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Self {
        ranges
            .into_iter()
            .map(RangeInclusive::into_inner)
            .collect::<Vec<_>>()
            .into()
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self
            .0
            .iter()
            .map(|(first, last)| format!("{first}-{last}"))
            .collect();
        write!(f, "[{}]", ranges.join(","))
    }
}

/// How much there is of a resource. Values of different types never combine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Scalar(Scalar),
    Ranges(Ranges),
    Set(BTreeSet<String>),
}

impl Value {
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Scalar(_) => "SCALAR",
            Self::Ranges(_) => "RANGES",
            Self::Set(_) => "SET",
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Scalar(scalar) => scalar.0 == 0,
            Self::Ranges(ranges) => ranges.0.is_empty(),
            Self::Set(items) => items.is_empty(),
        }
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(own), Self::Scalar(other)) => own >= other,
            (Self::Ranges(own), Self::Ranges(other)) => own.contains(other),
            (Self::Set(own), Self::Set(other)) => own.is_superset(other),
            _ => false,
        }
    }

    /// Takes many at once, so that ranges are sorted once and not for each.
    pub(super) fn add_all<'a>(&mut self, others: impl IntoIterator<Item = &'a Self>) {
        for other in others {
            match (&mut *self, other) {
                (Self::Scalar(own), Self::Scalar(other)) => own.0 = own.0.saturating_add(other.0),
                (Self::Ranges(own), Self::Ranges(other)) => own.0.extend(&other.0),
                (Self::Set(own), Self::Set(other)) => own.extend(other.iter().cloned()),
                _ => {}
            }
        }
        if let Self::Ranges(own) = self {
            *own = std::mem::take(&mut own.0).into();
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        match (self, other) {
            (Self::Scalar(own), Self::Scalar(other)) => own.0 = own.0.saturating_sub(other.0),
            (Self::Ranges(own), Self::Ranges(other)) => *own = own.without(other),
            (Self::Set(own), Self::Set(other)) => {
                for item in other {
                    own.remove(item);
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Ranges(ranges) => ranges.fmt(f),
            Self::Set(items) => {
                let items: Vec<_> = items.iter().map(|item| printable(item)).collect();
                write!(f, "{{{}}}", items.join(","))
            }
        }
    }
}
