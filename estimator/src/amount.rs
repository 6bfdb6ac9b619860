use std::iter::Sum;
use std::ops::{Add, Sub};

/// CPU and memory. Arithmetic saturates and treats the two apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub millicpus: u64,
    pub mem_bytes: u64,
}

impl Amount {
    pub(crate) fn of_memory(mem_bytes: u64) -> Self {
        Self {
            millicpus: 0,
            mem_bytes,
        }
    }

    pub(crate) fn least(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    pub(crate) fn most(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    pub(crate) fn fits_in(self, other: Self) -> bool {
        self.most(other) == other
    }

    /// Rounds down.
    pub(crate) fn thousandths(self, count: u16) -> Self {
        let scale = |value: u64| {
            u64::try_from(u128::from(value) * u128::from(count) / 1000).unwrap_or(u64::MAX)
        };
        Self {
            millicpus: scale(self.millicpus),
            mem_bytes: scale(self.mem_bytes),
        }
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            millicpus: operation(self.millicpus, other.millicpus),
            mem_bytes: operation(self.mem_bytes, other.mem_bytes),
        }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
