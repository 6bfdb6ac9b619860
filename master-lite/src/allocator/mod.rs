//! Who is offered what.
//!
//! The master tells the allocator what changed, calls [`Allocator::allocate`], and drains the
//! actions that it queued. The allocator never calls the master.

mod drf;
mod filters;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gleaner_protocol::ids::{AgentId, FrameworkId, OfferId};
use gleaner_protocol::resources::Resources;

pub use drf::Drf;

/// A framework, acting in one of its roles.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub role: String,
    pub framework: FrameworkId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub id: OfferId,
    pub holder: Holder,
    pub agent: AgentId,
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Offer(Offer),
    Rescind(Offer),
}

/// What a framework wants to be offered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Its roles, less those that it suppressed.
    pub roles: BTreeSet<String>,
    pub revocable: bool,
    /// Regular and revocable resources in one offer, as Mesos sends them.
    pub combined: bool,
    /// Reservations that refine another.
    pub refined: bool,
    /// Shared volumes.
    pub shared: bool,
}

/// One agent's books.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// The regular total and the pool.
    pub total: Resources,
    /// Held by tasks. The revocable part may exceed a pool that has fallen. Here and in
    /// `offered`, a shared volume comes once for each use.
    pub allocated: Resources,
    pub offered: Resources,
}

pub trait Allocator: Send {
    /// Adds an agent, or changes its regular total.
    fn set_regular(&mut self, agent: &AgentId, regular: &Resources);
    /// Replaces `consumed` by `converted` in an agent's regular total, as reserving does, and
    /// rescinds nothing. No task or live offer may hold `consumed`.
    fn convert(&mut self, agent: &AgentId, consumed: &Resources, converted: &Resources);
    /// A change rescinds the agent's offers that hold anything revocable.
    fn set_pool(&mut self, agent: &AgentId, pool: &Resources);
    /// Only a connected agent is offered.
    fn set_connected(&mut self, agent: &AgentId, connected: bool);
    /// Everything allocated on it must have been released.
    fn remove_agent(&mut self, agent: &AgentId);

    fn set_demand(&mut self, framework: &FrameworkId, demand: Demand);
    /// Ends its demand and filters, and voids its offers without rescinding them. What its
    /// tasks hold stays allocated.
    fn deactivate(&mut self, framework: &FrameworkId);

    /// Ends an offer. What is not then charged is free again.
    fn withdraw(&mut self, offer: &OfferId) -> Option<Offer>;
    /// Ends an offer, and queues the action that tells its framework.
    fn rescind(&mut self, offer: &OfferId) -> Option<Offer>;
    /// Each copy of a shared volume is one use of it, and part of nobody's share.
    fn charge(&mut self, holder: &Holder, agent: &AgentId, resources: &Resources);
    fn release(&mut self, holder: &Holder, agent: &AgentId, resources: &Resources);
    /// Keeps `resources`, and any subset of them, from `holder` for a time.
    fn refuse(&mut self, now: Instant, refused: Offer, time: Duration);
    fn clear_filters(&mut self, holder: &Holder);

    /// Looks at what has changed or come due, and queues actions.
    fn allocate(&mut self, now: Instant);
    fn next_action(&mut self) -> Option<Action>;
    fn next_deadline(&self) -> Option<Instant>;

    fn ledger(&self, agent: &AgentId) -> Option<&Ledger>;
    fn offer(&self, id: &str) -> Option<&Offer>;
    fn offers_on(&self, agent: &AgentId) -> Vec<&Offer>;
    fn offers_to(&self, framework: &FrameworkId) -> Vec<&Offer>;
}
