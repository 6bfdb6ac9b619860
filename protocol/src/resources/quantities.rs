//! Scalars by name alone, which is all that fair sharing looks at.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use super::Scalar;
use crate::size::Size;

/// Thousandths of each scalar resource, whatever its reservations. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantities(BTreeMap<String, u64>);

impl Quantities {
    /// Zero for a name that is absent.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// By name, and never zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Its `cpus` and `mem`.
    pub fn size(&self) -> Size {
        Size {
            millicpus: self.get("cpus"),
            mem_bytes: Scalar::from_thousandths(self.get("mem")).to_bytes(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn increase(&mut self, name: &str, amount: u64) {
        match self.0.get_mut(name) {
            Some(own) => *own = own.saturating_add(amount),
            None if amount == 0 => {}
            None => {
                self.0.insert(name.to_owned(), amount);
            }
        }
    }
}

impl<'a> FromIterator<(&'a str, u64)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(amounts: I) -> Self {
        let mut sum = Self::default();
        for (name, amount) in amounts {
            sum.increase(name, amount);
        }
        sum
    }
}

impl AddAssign<&Quantities> for Quantities {
    fn add_assign(&mut self, other: &Quantities) {
        for (name, amount) in other.iter() {
            self.increase(name, amount);
        }
    }
}

impl SubAssign<&Quantities> for Quantities {
    fn sub_assign(&mut self, other: &Quantities) {
        for (name, amount) in other.iter() {
            match self.0.get_mut(name) {
                Some(own) if *own > amount => *own -= amount,
                _ => {
                    self.0.remove(name);
                }
            }
        }
    }
}
