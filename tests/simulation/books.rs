//! Checks the master's books after each of its steps, against themselves and against the hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gleaner_master::cores::{Effect, Presence, Settings, State, Step};
use gleaner_protocol::ids::{AgentId, FrameworkId};
use gleaner_protocol::link::ToAgent;
use gleaner_protocol::resources::Resources;
use gleaner_protocol::task::Container;

use crate::stage::{Stage, Time};

/// Lasts as long as one run of the master.
pub struct Auditor {
    pub absent_since: BTreeMap<FrameworkId, Time>,
    unreachable: BTreeSet<AgentId>,
    removal_interval: Duration,
    next_removal: Time,
}

impl Auditor {
    pub fn new(stage: &Stage, settings: &Settings, state: &State) -> Self {
        let (frameworks, hosts) = (state.cluster.frameworks(), state.cluster.hosts());
        Self {
            absent_since: frameworks.map(|it| (it.0.clone(), stage.now())).collect(),
            unreachable: hosts
                .filter(|host| host.agent.presence == Presence::Unreachable)
                .map(|host| host.id.clone())
                .collect(),
            removal_interval: settings.agent_removal_interval,
            next_removal: Time::ZERO,
        }
    }

    /// Returns the containers that the judge has yet to hear of.
    pub fn audit(&mut self, stage: &Stage, state: &State, step: &Step) -> Vec<Container> {
        self.check_removals(stage, state);
        crate::storage::audit(&state.cluster);
        crate::roles::audit(stage, state, step);
        let (cluster, mut judge) = (&state.cluster, stage.judge());
        let offers: Vec<_> = cluster
            .frameworks()
            .flat_map(|(id, _)| cluster.allocator().offers_to(id))
            .collect();
        let (mut launched, mut charged) = (Vec::new(), Vec::new());
        for host in cluster.hosts() {
            let (name, ledger) = (host.id, host.ledger);
            let (mut allocated, mut offered) = (Resources::default(), Resources::default());
            for task in cluster.tasks_on(host.agent) {
                let id = &task.desired.id;
                allocated += &task.allocated;
                charged.push(id);
                let story = judge.stories.get(id).filter(|story| story.running);
                let in_kernel = story.map(|story| story.in_kernel).unwrap_or_default();
                assert!(
                    task.allocated.contains(&task.desired.resources)
                        && in_kernel.fits_in(task.allocated.size()),
                    "{id} is charged {}, is desired at {} and has {in_kernel} in the kernel",
                    task.allocated,
                    task.desired.resources
                );
                if !judge.stories.contains_key(id) {
                    launched.push(task.desired.clone());
                }
                if host.agent.presence == Presence::Unreachable {
                    judge.cut_off.insert(id.clone());
                }
            }
            for offer in offers.iter().filter(|offer| offer.agent == *name) {
                assert!(host.agent.link().is_some(), "{name} is offered while away");
                offered += &offer.resources;
            }
            assert!(
                (&allocated, &offered) == (&ledger.allocated, &ledger.offered),
                "the books of {name} do not balance: tasks hold {allocated} and offers \
                 {offered}, against {ledger:?}"
            );
            let mut free = ledger.total.clone();
            free -= &allocated.unshared();
            assert!(
                ledger.total.contains(&allocated.regular().shared_once())
                    && free.contains(&offered.shared_once()),
                "{name} is promised twice: {ledger:?}"
            );
        }
        for (id, story) in &judge.stories {
            assert!(
                !story.running || charged.contains(&id) || judge.given_up.contains(id),
                "{id} runs, and the master charges nobody for it"
            );
        }
        // Its agent may have been marked gone within the same step.
        for effect in &step.effects {
            if let Effect::ToAgent(_, ToAgent::Desire(container)) = effect
                && !judge.stories.contains_key(&container.id)
                && judge.given_up.contains(&container.id)
                && launched.iter().all(|it| it.id != container.id)
            {
                launched.push(*container.clone());
            }
        }
        launched
    }

    fn check_removals(&mut self, stage: &Stage, state: &State) {
        let now = stage.now();
        for (id, framework) in state.cluster.frameworks() {
            if framework.is_removed() && stage.judge().removed.insert(id.clone()) {
                stage.count("frameworks timed out");
                let absent = self.absent_since.get(id).map(|since| now - *since);
                assert!(
                    absent >= Some(framework.info.failover_timeout),
                    "framework {id} was removed within its failover timeout"
                );
            }
        }
        for host in state.cluster.hosts() {
            if host.agent.presence != Presence::Unreachable {
                self.unreachable.remove(host.id);
            } else if self.unreachable.insert(host.id.clone()) {
                stage.count("agents unreachable");
                assert!(now >= self.next_removal, "agents are removed too fast");
                self.next_removal = now + self.removal_interval;
            }
        }
    }
}
