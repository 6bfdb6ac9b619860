//! What an operator sets for a role, and the role's account against it.

use std::collections::BTreeMap;

use gleaner_protocol::resources::Quantities;
use serde::{Deserialize, Serialize};

/// Thousandths by resource name. Unlike in [`Quantities`], a zero differs from no entry.
pub type Amounts = BTreeMap<String, u64>;

/// Covers regular resources, in a role and all its descendants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub guarantees: Amounts,
    pub limits: Amounts,
}

impl Quota {
    pub fn is_empty(&self) -> bool {
        self.guarantees.is_empty() && self.limits.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub weight: f64,
    pub quota: Quota,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            weight: 1.0,
            quota: Quota::default(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Account {
    /// What is reserved for the subtree, and the unreserved resources that it holds or is offered.
    pub consumed: Quantities,
    /// What must be kept free for the subtree: its unmet guarantee, or `owed_below` if that is more.
    pub owed: Quantities,
    /// The sum of its children's `owed`.
    pub owed_below: Quantities,
}

impl Account {
    /// Brings `owed` up to date, and returns what it was.
    pub fn settle(&mut self, quota: &Quota) -> Quantities {
        let mut owed = self.owed_below.clone();
        for (name, guarantee) in &quota.guarantees {
            let unmet = guarantee.saturating_sub(self.consumed.get(name));
            owed.increase(name, unmet.saturating_sub(owed.get(name)));
        }
        std::mem::replace(&mut self.owed, owed)
    }

    /// The part of its unmet guarantee that is not promised to a descendant.
    pub fn cover(&self, name: &str) -> u64 {
        self.owed
            .get(name)
            .saturating_sub(self.owed_below.get(name))
    }

    /// What is left under the limit.
    pub fn room(&self, quota: &Quota, name: &str) -> Option<u64> {
        let limit = quota.limits.get(name)?;
        Some(limit.saturating_sub(self.consumed.get(name)))
    }
}
