//! Dominant resource fairness: over roles first, then over the frameworks of a role.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_protocol::ids::FrameworkId;
use gleaner_protocol::resources::Quantities;

use super::Holder;

/// The shares of one kind of resource, regular or revocable.
#[derive(Debug, Default)]
pub struct Shares {
    total: Quantities,
    /// The total has changed since the last sort. Pools change often, so sorting waits.
    stale: bool,
    roles: Sorter<String>,
    frameworks: BTreeMap<String, Sorter<FrameworkId>>,
}

impl Shares {
    pub fn replace_in_total(&mut self, old: &Quantities, new: &Quantities) {
        self.total -= old;
        self.total += new;
        self.stale = true;
    }

    pub fn set_wanting(&mut self, holder: &Holder, wanting: bool) {
        let frameworks = self.frameworks.entry(holder.role.clone()).or_default();
        frameworks.change(&holder.framework, &self.total, |client| {
            client.wanting = wanting
        });
        let wanting = !frameworks.order.is_empty();
        self.roles
            .change(&holder.role, &self.total, |client| client.wanting = wanting);
        self.drop_if_empty(&holder.role);
    }

    pub fn add(&mut self, holder: &Holder, amount: &Quantities) {
        self.change(holder, |client| {
            client.held += amount;
            client.turns += 1;
        });
    }

    pub fn subtract(&mut self, holder: &Holder, amount: &Quantities) {
        self.change(holder, |client| client.held -= amount);
    }

    fn change(&mut self, holder: &Holder, change: impl Fn(&mut Client)) {
        let frameworks = self.frameworks.entry(holder.role.clone()).or_default();
        frameworks.change(&holder.framework, &self.total, &change);
        self.roles.change(&holder.role, &self.total, &change);
        self.drop_if_empty(&holder.role);
    }

    fn drop_if_empty(&mut self, role: &str) {
        if self
            .frameworks
            .get(role)
            .is_some_and(|sorter| sorter.clients.is_empty())
        {
            self.frameworks.remove(role);
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.roles.order.is_empty()
    }

    /// Brings [`Self::order`] up to date with the total.
    pub fn sort(&mut self) {
        if std::mem::take(&mut self.stale) {
            self.roles.sort(&self.total);
            for sorter in self.frameworks.values_mut() {
                sorter.sort(&self.total);
            }
        }
    }

    /// Those who want offers, the most deserving first.
    pub fn order(&self) -> impl Iterator<Item = Holder> {
        self.roles.order.iter().flat_map(|(_, role)| {
            let frameworks = self
                .frameworks
                .get(role)
                .into_iter()
                .flat_map(|sorter| &sorter.order);
            frameworks.map(|(_, framework)| Holder {
                role: role.clone(),
                framework: framework.clone(),
            })
        })
    }

    #[cfg(test)]
    pub fn held(&self, holder: &Holder) -> Quantities {
        let client = self
            .frameworks
            .get(&holder.role)
            .and_then(|sorter| sorter.clients.get(&holder.framework));
        client.map(|client| client.held.clone()).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.roles.clients.is_empty() && self.frameworks.is_empty() && self.total.is_empty()
    }
}

#[derive(Debug, Default)]
struct Client {
    /// Allocated and offered.
    held: Quantities,
    /// Breaks ties, so that equals take turns.
    turns: u64,
    wanting: bool,
    rank: Rank,
}

/// The dominant share in units of 2⁻⁶⁴, and then the turns.
type Rank = (u128, u64);

impl Client {
    fn rerank(&mut self, total: &Quantities) {
        let shares = self.held.iter().filter_map(|(name, held)| {
            (u128::from(held) << 64).checked_div(u128::from(total.get(name)))
        });
        self.rank = (shares.max().unwrap_or(0), self.turns);
    }
}

/// A client exists while it wants or holds something, so none is ever left behind.
#[derive(Debug)]
struct Sorter<K> {
    clients: BTreeMap<K, Client>,
    /// The wanting clients only.
    order: BTreeSet<(Rank, K)>,
}

impl<K> Default for Sorter<K> {
    fn default() -> Self {
        Self {
            clients: BTreeMap::new(),
            order: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone> Sorter<K> {
    fn change(&mut self, key: &K, total: &Quantities, change: impl FnOnce(&mut Client)) {
        let client = self.clients.entry(key.clone()).or_default();
        self.order.remove(&(client.rank, key.clone()));
        change(client);
        client.rerank(total);
        if client.wanting {
            self.order.insert((client.rank, key.clone()));
        } else if client.held.is_empty() {
            self.clients.remove(key);
        }
    }

    fn sort(&mut self, total: &Quantities) {
        self.order.clear();
        for (key, client) in self.clients.iter_mut().filter(|(_, client)| client.wanting) {
            client.rerank(total);
            self.order.insert((client.rank, key.clone()));
        }
    }
}
