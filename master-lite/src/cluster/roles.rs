//! Roles' quota and weights: checking a change, and storing it.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_protocol::ids::validate_role;
use gleaner_protocol::resources::{Quantities, Scalar};
use gleaner_protocol::text::printable;

use super::{Cluster, Presence};
use crate::allocator::{Policy, Quota, RoleStanding, lineage};

const MOST_ROLES: usize = 100_000;
const MOST_NAMES: usize = 100;
const LONGEST_NAME: usize = 255;

#[derive(Debug, PartialEq, Eq)]
pub enum QuotaRefusal {
    Invalid(String),
    /// The request is sound, and forcing it would work.
    Unforced(String),
}

impl From<String> for QuotaRefusal {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

/// As in `cpus:1.5`.
pub fn amount(name: &str, thousandths: u64) -> String {
    format!(
        "{}:{}",
        printable(name),
        Scalar::from_thousandths(thousandths)
    )
}

fn check_roles<'a>(roles: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for role in roles {
        validate_role(role).map_err(|error| error.to_string())?;
        if !seen.insert(role) {
            return Err(format!("the role {role:?} is named twice; keep one"));
        }
    }
    Ok(())
}

fn check_quota(role: &str, quota: &Quota) -> Result<(), String> {
    if role == "*" {
        return Err("the default role * can have no quota; name another".into());
    }
    let mut names = quota.guarantees.keys().chain(quota.limits.keys());
    if quota.guarantees.len().max(quota.limits.len()) > MOST_NAMES
        || names.any(|name| name.is_empty() || name.len() > LONGEST_NAME)
    {
        return Err(format!(
            "the quota of {role:?} may name {MOST_NAMES} resources at most, each of 1 to {LONGEST_NAME} bytes"
        ));
    }
    Ok(())
}

/// What all the guarantees come to, if each role's fit within its ancestors' quota.
fn total_guarantee(quotas: &BTreeMap<&str, &Quota>) -> Result<Quantities, String> {
    let roles = quotas.keys().flat_map(|role| lineage(role));
    let mut below: BTreeMap<&str, Quantities> =
        roles.map(|role| (role, Quantities::default())).collect();
    let (mut total, none) = (Quantities::default(), Quota::default());
    // A role sorts before its descendants.
    while let Some((role, mut due)) = below.pop_last() {
        let quota = quotas.get(role).copied().unwrap_or(&none);
        for (name, guarantee) in &quota.guarantees {
            let Some(more) = guarantee.checked_sub(due.get(name)) else {
                return Err(format!(
                    "the roles beneath {role:?} are guaranteed {}, and it only {}; raise its guarantee, or lower theirs",
                    amount(name, due.get(name)),
                    amount(name, *guarantee)
                ));
            };
            due.increase(name, more);
        }
        if let Some((name, limit)) = quota
            .limits
            .iter()
            .find(|(name, limit)| due.get(name) > **limit)
        {
            return Err(format!(
                "the guarantees of {role:?} come to {}, above its limit of {}; raise the limit, or lower them",
                amount(name, due.get(name)),
                amount(name, *limit)
            ));
        }
        let parent = lineage(role)
            .nth(1)
            .and_then(|parent| below.get_mut(parent));
        *parent.unwrap_or(&mut total) += &due;
    }
    Ok(total)
}

impl Cluster {
    pub(super) fn restore_roles(&mut self) {
        for (role, policy) in self.roles.iter() {
            self.allocator.set_policy(role, policy);
        }
    }

    /// The roles that have a quota, or a weight other than 1.
    pub fn policies(&self) -> impl Iterator<Item = (&String, &Policy)> {
        self.roles.iter()
    }

    pub fn policy(&self, role: &str) -> Policy {
        let known = self.roles.find(role);
        known.map(|(_, policy)| policy.clone()).unwrap_or_default()
    }

    /// The allocator's roles, and those that frameworks are merely subscribed to.
    pub fn standings(&self) -> Vec<RoleStanding> {
        let mut all = self.allocator.standings();
        let live = self.frameworks().filter(|(_, it)| !it.is_removed());
        let subscribed = live.flat_map(|(_, framework)| &framework.info.roles);
        let mut others: BTreeSet<&str> = subscribed.flat_map(|role| lineage(role)).collect();
        for standing in &all {
            others.remove(standing.role.as_str());
        }
        all.extend(others.into_iter().map(|role| RoleStanding {
            role: role.to_owned(),
            ..RoleStanding::default()
        }));
        all.sort_by(|a, b| a.role.split('/').cmp(b.role.split('/')));
        all
    }

    fn check_count<'a>(&self, roles: impl Iterator<Item = &'a String>) -> Result<(), String> {
        let new = roles.filter(|role| self.roles.get(role).is_none()).count();
        if new > 0 && self.roles.iter().count() + new > MOST_ROLES {
            return Err(format!(
                "at most {MOST_ROLES} roles may have a quota or a weight; remove some"
            ));
        }
        Ok(())
    }

    fn set_policy(&mut self, role: &String, change: impl FnOnce(&mut Policy)) {
        let mut policy = self.policy(role);
        change(&mut policy);
        self.allocator.set_policy(role, &policy);
        if policy == Policy::default() {
            self.roles.remove(role);
        } else {
            self.roles.insert(role.clone(), policy);
        }
    }

    /// Sets all of them or none.
    pub fn set_weights(&mut self, weights: &[(String, f64)]) -> Result<(), String> {
        check_roles(weights.iter().map(|(role, _)| role))?;
        self.check_count(weights.iter().map(|(role, _)| role))?;
        let is_usable = |weight: f64| weight.is_normal() && weight > 0.0;
        if let Some((role, weight)) = weights.iter().find(|(_, weight)| !is_usable(*weight)) {
            return Err(format!(
                "the weight of {role:?} is {weight:?}; give a number above 0, such as 2 or 0.5"
            ));
        }
        for (role, weight) in weights {
            self.set_policy(role, |policy| policy.weight = *weight);
        }
        Ok(())
    }

    /// Sets all of them or none. An empty quota removes the role's.
    pub fn set_quotas(
        &mut self,
        quotas: &[(String, Quota)],
        force: bool,
    ) -> Result<(), QuotaRefusal> {
        check_roles(quotas.iter().map(|(role, _)| role))?;
        self.check_count(quotas.iter().map(|(role, _)| role))?;
        let stored = self.roles.iter();
        let mut all = stored
            .map(|(role, policy)| (role.as_str(), &policy.quota))
            .collect();
        let before = total_guarantee(&all).unwrap_or_default();
        for (role, quota) in quotas {
            check_quota(role, quota)?;
            all.insert(role, quota);
        }
        let after = total_guarantee(&all)?;
        if !force {
            self.check_capacity(&before, &after)
                .and_then(|()| self.check_consumption(quotas))
                .map_err(QuotaRefusal::Unforced)?;
        }
        for (role, quota) in quotas {
            self.set_policy(role, |policy| policy.quota = quota.clone());
        }
        Ok(())
    }

    fn check_capacity(&self, before: &Quantities, after: &Quantities) -> Result<(), String> {
        let mut capacity = Quantities::default();
        for host in self
            .hosts()
            .filter(|host| host.agent.presence != Presence::Unreachable)
        {
            capacity += &host.ledger.total.regular().quantities();
        }
        let excess = |(name, due): &(&str, u64)| *due > before.get(name).max(capacity.get(name));
        after.iter().find(excess).map_or(Ok(()), |(name, due)| {
            Err(format!(
                "the guarantees would come to {}, and the cluster's regular resources are {}",
                amount(name, due),
                amount(name, capacity.get(name))
            ))
        })
    }

    fn check_consumption(&self, quotas: &[(String, Quota)]) -> Result<(), String> {
        let quotas: BTreeMap<_, _> = quotas.iter().map(|(role, quota)| (role, quota)).collect();
        for standing in self.allocator.standings() {
            let old = &standing.policy.quota.limits;
            for (name, limit) in quotas
                .get(&standing.role)
                .into_iter()
                .flat_map(|it| &it.limits)
            {
                let consumed = standing.consumed.get(name);
                if consumed > *limit && old.get(name).is_none_or(|old| limit < old) {
                    return Err(format!(
                        "the role {:?} already consumes {}, above the limit of {}",
                        standing.role,
                        amount(name, consumed),
                        amount(name, *limit)
                    ));
                }
            }
        }
        Ok(())
    }
}
