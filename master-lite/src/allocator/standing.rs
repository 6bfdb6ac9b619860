//! What each role holds, beside what it deserves.
//!
//! Each resource is divided down the tree by weight, among the roles that hold or want that kind,
//! and within their quota. Nobody's appetite is known, so each is taken to want all it may have.

use std::collections::HashMap;

use gleaner_protocol::resources::Quantities;

use super::tree::{ByKind, Lane, Load, Node, NodeId, ROOT, Tree, dominant_share};
use super::{Offer, Policy, lineage};

/// A role with its descendants, in regular or in revocable resources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub allocated: Quantities,
    pub offered: Quantities,
    pub deserved: Quantities,
    /// The largest part of the cluster's total that it is allocated of any resource, from 0 to 1.
    pub dominant: f64,
    /// The same of what it deserves, over CPU, memory and whatever else it is allocated.
    pub deserved_dominant: f64,
    /// One of its frameworks is asking for offers.
    pub wanting: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleStanding {
    pub role: String,
    pub policy: Policy,
    pub reserved: Quantities,
    /// What counts against its quota: its reservations, and the unreserved resources of its tasks.
    pub consumed: Quantities,
    pub regular: Share,
    pub revocable: Share,
}

struct Claim {
    weight: f64,
    least: u64,
    most: u64,
}

/// Gives each claim the same amount for each unit of weight, as far as its bounds allow.
#[expect(clippy::cast_possible_truncation, reason = "the casts saturate")]
fn divide(whole: u64, claims: &[Claim]) -> Vec<u64> {
    let least: f64 = claims.iter().map(|claim| claim.least as f64).sum();
    if least > whole as f64 {
        let part = |claim: &Claim| (claim.least as f64 / least * whole as f64) as u64;
        return claims.iter().map(part).collect();
    }
    let parts = |level: u64| {
        claims.iter().map(move |claim| {
            let fair = (f64::from_bits(level) * claim.weight) as u64;
            fair.min(claim.most).max(claim.least)
        })
    };
    // The bits of positive floats sort as the floats do.
    let (mut fits, mut too_much) = (0, f64::MAX.to_bits());
    while too_much - fits > 1 {
        let level = fits.midpoint(too_much);
        if parts(level).fold(0, u64::saturating_add) <= whole {
            fits = level;
        } else {
            too_much = level;
        }
    }
    parts(fits).collect()
}

const WANTING: ByKind<Lane> = [Lane::All, Lane::Lent];

/// Claims that were worked out for an ancestor's, and will be asked for once more.
type Known<'a> = HashMap<(NodeId, usize, &'a str), Claim>;

/// A subtree's bounds follow from its children's as well as from its own quota.
fn claim_of<'a>(
    tree: &Tree,
    id: NodeId,
    kind: usize,
    name: &'a str,
    known: &mut Known<'a>,
) -> Claim {
    if let Some(claim) = known.remove(&(id, kind, name)) {
        return claim;
    }
    let node = tree.node(id);
    let (mut least, mut most) = (0u64, 0u64);
    if node.name.is_some() {
        for child in &node.children {
            let below = claim_of(tree, *child, kind, name, known);
            least = least.saturating_add(below.least);
            most = most.saturating_add(below.most.max(below.least));
            if tree.node(*child).name.is_some() {
                known.insert((*child, kind, name), below);
            }
        }
    } else if node.has(WANTING[kind]) || !node.held[kind].is_empty() {
        most = u64::MAX;
    }
    if kind == 0 {
        let quota = &node.policy.quota;
        let guarantee = quota.guarantees.get(name).copied().unwrap_or(0);
        least = least.max(guarantee).max(node.reserved.get(name));
        most = most.min(quota.limits.get(name).copied().unwrap_or(u64::MAX));
    }
    Claim {
        weight: node.policy.weight,
        least,
        most,
    }
}

/// Every role, each before its descendants.
pub fn standings<'a>(tree: &Tree, offers: impl Iterator<Item = &'a Offer>) -> Vec<RoleStanding> {
    let mut offered = HashMap::<&str, Load>::new();
    for offer in offers {
        let load = Load::of(&offer.resources);
        for role in lineage(&offer.holder.role) {
            let sum = offered.entry(role).or_default();
            sum.held[0] += &load.held[0];
            sum.held[1] += &load.held[1];
            sum.unreserved += &load.unreserved;
        }
    }
    let (mut all, mut known) = (Vec::new(), Known::new());
    let mut pending = vec![(ROOT, tree.total.clone())];
    while let Some((id, whole)) = pending.pop() {
        let children = &tree.node(id).children;
        let mut deserved = vec![ByKind::<Quantities>::default(); children.len()];
        for (kind, whole) in whole.iter().enumerate() {
            for (name, _) in tree.total[kind].iter() {
                let whole = whole.get(name);
                if whole == 0 {
                    continue;
                }
                let claim = |child: &NodeId| claim_of(tree, *child, kind, name, &mut known);
                let claims: Vec<Claim> = children.iter().map(claim).collect();
                for (deserved, part) in deserved.iter_mut().zip(divide(whole, &claims)) {
                    deserved[kind].increase(name, part);
                }
            }
        }
        for (child, deserved) in children.iter().zip(deserved) {
            let node = tree.node(*child);
            if let Some(role) = &node.name {
                let offered = offered.remove(role.as_str()).unwrap_or_default();
                all.push(standing(tree, node, role, &deserved, &offered));
                pending.push((*child, deserved));
            }
        }
    }
    all.sort_by(|a, b| a.role.split('/').cmp(b.role.split('/')));
    all
}

fn standing(
    tree: &Tree,
    node: &Node,
    role: &str,
    deserved: &ByKind<Quantities>,
    offered: &Load,
) -> RoleStanding {
    let [regular, revocable] = [0, 1].map(|kind| {
        let mut allocated = node.held[kind].clone();
        allocated -= &offered.held[kind];
        let relevant =
            |(name, _): &(&str, u64)| matches!(*name, "cpus" | "mem") || allocated.get(name) > 0;
        let relevant = deserved[kind].iter().filter(relevant).collect();
        Share {
            dominant: dominant_share(&allocated, &tree.total[kind]),
            deserved_dominant: dominant_share(&relevant, &tree.total[kind]),
            allocated,
            offered: offered.held[kind].clone(),
            deserved: deserved[kind].clone(),
            wanting: node.has(WANTING[kind]),
        }
    });
    let mut consumed = node.account.consumed.clone();
    consumed -= &offered.unreserved;
    RoleStanding {
        role: role.to_owned(),
        policy: node.policy.clone(),
        reserved: node.reserved.clone(),
        consumed,
        regular,
        revocable,
    }
}
