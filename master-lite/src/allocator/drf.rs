//! The allocator: each agent's free resources go to the most deserving framework that has not
//! refused them. Regular and revocable resources are shared on separate accounts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use gleaner_protocol::ids::{AgentId, FrameworkId, OfferId};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::{MIB, Size};

use super::filters::{Filters, Verdict};
use super::shares::Shares;
use super::{Action, Allocator, Demand, Holder, Ledger, Offer};
use crate::clock::{Deadlines, LONGEST_WAIT};
use crate::ids::IdSource;

/// Mesos's smallest offer has this much of one or the other.
const SMALLEST_OFFER: Size = Size {
    millicpus: 10,
    mem_bytes: 32 * MIB,
};

/// No timer spaces allocations, so refusals for no time at all could make a busy loop. A framework
/// gets a few of them each second, and the rest last this long.
const SHORTEST_REFUSAL: Duration = Duration::from_millis(50);
const INSTANT_REFUSALS: u32 = 20;

#[derive(Debug, Default)]
struct Agent {
    ledger: Ledger,
    connected: bool,
    offers: BTreeSet<OfferId>,
}

#[derive(Debug, Default)]
struct Framework {
    demand: Demand,
    offers: BTreeSet<OfferId>,
    /// When this second began, and the instant refusals since.
    instant_refusals: Option<(Instant, u32)>,
}

impl Framework {
    fn may_refuse_instantly(&mut self, now: Instant) -> bool {
        self.instant_refusals
            .take_if(|(since, _)| now.duration_since(*since).as_secs() > 0);
        let (_, count) = self.instant_refusals.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        *count <= INSTANT_REFUSALS
    }
}

#[derive(Debug)]
pub struct Drf {
    agents: BTreeMap<AgentId, Agent>,
    frameworks: BTreeMap<FrameworkId, Framework>,
    offers: BTreeMap<OfferId, Offer>,
    pub(super) regular: Shares,
    pub(super) revocable: Shares,
    filters: Filters,
    /// The only agents that the next allocation looks at.
    changed: BTreeSet<AgentId>,
    /// What was charged since the last allocation, which ends a round of turns.
    used: Vec<(AgentId, Resources)>,
    offer_timeout: Option<Duration>,
    offer_expiry: Deadlines<OfferId>,
    actions: VecDeque<Action>,
    ids: IdSource,
}

impl Drf {
    pub fn new(ids: IdSource, offer_timeout: Option<Duration>) -> Self {
        Self {
            agents: BTreeMap::new(),
            frameworks: BTreeMap::new(),
            offers: BTreeMap::new(),
            regular: Shares::default(),
            revocable: Shares::default(),
            filters: Filters::default(),
            changed: BTreeSet::new(),
            used: Vec::new(),
            offer_timeout,
            offer_expiry: Deadlines::default(),
            actions: VecDeque::new(),
            ids,
        }
    }

    fn shares(&mut self, revocable: bool) -> &mut Shares {
        if revocable {
            &mut self.revocable
        } else {
            &mut self.regular
        }
    }

    /// Replaces the regular or the revocable part of an agent's total.
    fn set_total(&mut self, id: &AgentId, revocable: bool, new: &Resources) {
        let total = &mut self.agents.entry(id.clone()).or_default().ledger.total;
        let old = total.filter(|resource| resource.revocable == revocable);
        if old == *new {
            return;
        }
        *total -= &old;
        *total += new;
        self.shares(revocable)
            .replace_in_total(&old.quantities(), &new.quantities());
        self.rescind_where(id, |offer| {
            offer
                .resources
                .iter()
                .any(|resource| resource.revocable == revocable)
        });
        self.changed.insert(id.clone());
    }

    fn rescind_where(&mut self, agent: &AgentId, doomed: impl Fn(&Offer) -> bool) {
        let offers = self
            .agents
            .get(agent)
            .into_iter()
            .flat_map(|agent| &agent.offers);
        let doomed: Vec<OfferId> = offers
            .filter(|id| self.offers.get(*id).is_some_and(&doomed))
            .cloned()
            .collect();
        for id in doomed {
            self.rescind(&id);
        }
    }

    fn add_to_shares(&mut self, holder: &Holder, resources: &Resources) {
        self.regular.add(
            holder,
            &resources
                .filter(|part| !part.revocable && !part.shared)
                .quantities(),
        );
        self.revocable
            .add(holder, &resources.revocable().quantities());
    }

    fn subtract_from_shares(&mut self, holder: &Holder, resources: &Resources) {
        self.regular.subtract(
            holder,
            &resources
                .filter(|part| !part.revocable && !part.shared)
                .quantities(),
        );
        self.revocable
            .subtract(holder, &resources.revocable().quantities());
    }

    /// Whom to offer an agent's free regular or revocable resources, and exactly what.
    fn choose(
        &self,
        now: Instant,
        id: &AgentId,
        revocable: bool,
    ) -> Option<(Holder, Resources, Verdict)> {
        let Ledger {
            total,
            allocated,
            offered,
        } = &self.agents.get(id).filter(|agent| agent.connected)?.ledger;
        let mut free = total.clone();
        free -= allocated;
        free -= offered;
        free = free.filter(|resource| !resource.shared) + &total.filter(|resource| resource.shared);
        let of_kind = free.filter(|resource| resource.revocable == revocable);
        if of_kind.is_empty() {
            return None;
        }
        let lend_only = total.regular().size() == Size::default();
        let mut second_turn = None;
        for holder in (if revocable {
            &self.revocable
        } else {
            &self.regular
        })
        .order()
        {
            let Some(Framework { demand, .. }) = self.frameworks.get(&holder.framework) else {
                continue;
            };
            let resources = if demand.combined && demand.revocable {
                &free
            } else {
                &of_kind
            };
            let resources = resources.allocatable_to(&holder.role).filter(|resource| {
                (demand.shared || !resource.shared)
                    && (demand.refined || resource.reservations.len() < 2)
            });
            let volumes = resources.filter(|resource| resource.shared);
            let has_volumes =
                |offer: &&Offer| offer.holder == holder && offer.resources.contains(&volumes);
            let lacks_volumes = !volumes.is_empty() && !self.offers_on(id).iter().any(has_volumes);
            if !lacks_volumes
                && !worth_offering(&(&resources - &volumes), demand.revocable || lend_only)
            {
                continue;
            }
            match self.filters.judge(now, &holder, id, &resources) {
                Verdict::Open => return Some((holder, resources, Verdict::Open)),
                Verdict::HadTurn if second_turn.is_none() => {
                    second_turn = Some((holder, resources, Verdict::HadTurn))
                }
                Verdict::HadTurn | Verdict::Refused => {}
            }
        }
        second_turn
    }

    fn make_offer(&mut self, now: Instant, holder: Holder, agent: &AgentId, resources: Resources) {
        let id = OfferId::from_number(self.ids.draw());
        self.add_to_shares(&holder, &resources);
        if let Some(agent) = self.agents.get_mut(agent) {
            agent.ledger.offered += &resources;
            agent.offers.insert(id.clone());
        }
        if let Some(framework) = self.frameworks.get_mut(&holder.framework) {
            framework.offers.insert(id.clone());
        }
        if let Some(timeout) = self.offer_timeout {
            self.offer_expiry
                .set(id.clone(), now + timeout.min(LONGEST_WAIT));
        }
        let offer = Offer {
            id: id.clone(),
            holder,
            agent: agent.clone(),
            resources,
        };
        self.actions.push_back(Action::Offer(offer.clone()));
        self.offers.insert(id, offer);
    }
}

/// Disk and ports alone are of use only beside revocable CPU and memory.
fn worth_offering(resources: &Resources, extras_alone: bool) -> bool {
    let size = resources.size();
    size.millicpus >= SMALLEST_OFFER.millicpus
        || size.mem_bytes >= SMALLEST_OFFER.mem_bytes
        || extras_alone
            && resources
                .iter()
                .any(|resource| !matches!(&*resource.name, "cpus" | "mem"))
}

impl Allocator for Drf {
    fn set_regular(&mut self, agent: &AgentId, regular: &Resources) {
        self.set_total(agent, false, regular);
    }

    fn convert(&mut self, id: &AgentId, consumed: &Resources, converted: &Resources) {
        if let Some(agent) = self.agents.get_mut(id) {
            agent.ledger.total -= consumed;
            agent.ledger.total += converted;
            self.changed.insert(id.clone());
        }
    }

    fn set_pool(&mut self, agent: &AgentId, pool: &Resources) {
        self.set_total(agent, true, pool);
    }

    fn set_connected(&mut self, id: &AgentId, connected: bool) {
        self.agents.entry(id.clone()).or_default().connected = connected;
        if connected {
            self.changed.insert(id.clone());
        } else {
            self.rescind_where(id, |_| true);
        }
    }

    fn remove_agent(&mut self, id: &AgentId) {
        self.set_total(id, false, &Resources::default());
        self.set_total(id, true, &Resources::default());
        self.filters.remove_agent(id);
        self.agents.remove(id);
    }

    fn set_demand(&mut self, id: &FrameworkId, demand: Demand) {
        let framework = self.frameworks.entry(id.clone()).or_default();
        if framework.demand == demand {
            return;
        }
        let old = std::mem::replace(&mut framework.demand, demand.clone());
        for role in old.roles.union(&demand.roles) {
            let holder = Holder {
                role: role.clone(),
                framework: id.clone(),
            };
            let wanting = demand.roles.contains(role);
            self.regular.set_wanting(&holder, wanting);
            self.revocable
                .set_wanting(&holder, wanting && demand.revocable);
        }
        if !demand.roles.is_empty() {
            self.changed.extend(self.agents.keys().cloned());
        }
    }

    fn deactivate(&mut self, id: &FrameworkId) {
        self.set_demand(id, Demand::default());
        self.filters.clear(id, None);
        for offer in self
            .frameworks
            .remove(id)
            .into_iter()
            .flat_map(|framework| framework.offers)
        {
            self.withdraw(&offer);
        }
    }

    fn withdraw(&mut self, id: &OfferId) -> Option<Offer> {
        let offer = self.offers.remove(id)?;
        self.offer_expiry.cancel(id);
        self.subtract_from_shares(&offer.holder, &offer.resources);
        if let Some(agent) = self.agents.get_mut(&offer.agent) {
            agent.ledger.offered -= &offer.resources;
            agent.offers.remove(id);
        }
        if let Some(framework) = self.frameworks.get_mut(&offer.holder.framework) {
            framework.offers.remove(id);
        }
        self.changed.insert(offer.agent.clone());
        Some(offer)
    }

    fn rescind(&mut self, id: &OfferId) -> Option<Offer> {
        let offer = self.withdraw(id)?;
        self.actions.push_back(Action::Rescind(offer.clone()));
        Some(offer)
    }

    fn charge(&mut self, holder: &Holder, agent: &AgentId, resources: &Resources) {
        self.add_to_shares(holder, resources);
        self.agents
            .entry(agent.clone())
            .or_default()
            .ledger
            .allocated += resources;
        self.used.push((agent.clone(), resources.clone()));
    }

    fn release(&mut self, holder: &Holder, id: &AgentId, resources: &Resources) {
        self.subtract_from_shares(holder, resources);
        if let Some(agent) = self.agents.get_mut(id) {
            agent.ledger.allocated -= resources;
            self.changed.insert(id.clone());
        }
    }

    fn refuse(&mut self, now: Instant, refused: Offer, time: Duration) {
        if !refused.resources.is_empty() {
            let framework = self.frameworks.get_mut(&refused.holder.framework);
            let instant = time.is_zero()
                && framework.is_some_and(|framework| framework.may_refuse_instantly(now));
            let until = if instant {
                now
            } else {
                now + time.clamp(SHORTEST_REFUSAL, LONGEST_WAIT)
            };
            self.changed.insert(refused.agent.clone());
            self.filters.add(
                now,
                refused.holder,
                &refused.agent,
                refused.resources,
                until,
            );
        }
    }

    fn clear_filters(&mut self, holder: &Holder) {
        self.changed
            .extend(self.filters.clear(&holder.framework, Some(&holder.role)));
    }

    fn allocate(&mut self, now: Instant) {
        for (agent, resources) in std::mem::take(&mut self.used) {
            self.filters.forget_turns(now, &agent, &resources);
        }
        while let Some(id) = self.offer_expiry.pop_due(now) {
            if let Some(ignored) = self.rescind(&id) {
                self.refuse(now, ignored, Duration::ZERO);
            }
        }
        while let Some(agent) = self.filters.pop_expired(now) {
            self.changed.insert(agent);
        }
        for agent in std::mem::take(&mut self.changed) {
            for revocable in [false, true] {
                if !self.shares(revocable).is_wanted() {
                    continue;
                }
                self.shares(revocable).sort();
                // More than one offer goes out when part of the agent is reserved.
                while let Some((holder, resources, verdict)) = self.choose(now, &agent, revocable) {
                    if verdict == Verdict::HadTurn {
                        self.filters.forget_turns(now, &agent, &resources);
                    }
                    self.make_offer(now, holder, &agent, resources);
                }
            }
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.filters
            .next_deadline()
            .into_iter()
            .chain(self.offer_expiry.next())
            .min()
    }

    fn ledger(&self, agent: &AgentId) -> Option<&Ledger> {
        self.agents.get(agent).map(|agent| &agent.ledger)
    }

    fn offer(&self, id: &str) -> Option<&Offer> {
        self.offers.get(id)
    }

    fn offers_on(&self, agent: &AgentId) -> Vec<&Offer> {
        let ids = self
            .agents
            .get(agent)
            .into_iter()
            .flat_map(|agent| &agent.offers);
        ids.filter_map(|id| self.offers.get(id)).collect()
    }

    fn offers_to(&self, framework: &FrameworkId) -> Vec<&Offer> {
        let ids = self
            .frameworks
            .get(framework)
            .into_iter()
            .flat_map(|framework| &framework.offers);
        ids.filter_map(|id| self.offers.get(id)).collect()
    }
}
