//! Keeping an agent's directories in step with its volumes.
//!
//! Each volume has an id that is never used again. An order to destroy names that id, and is
//! stored and repeated until the agent has carried it out. A volume that only the agent knows
//! is taken up, and never destroyed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use gleaner_protocol::ids::{AgentId, VolumeId};
use gleaner_protocol::link::{KeptVolume, ToAgent, VolumeReport, VolumeState};
use gleaner_protocol::resources::{Resource, Resources};
use serde::{Deserialize, Serialize};

use super::Maker;
use super::plan::Conversion;
use crate::clock::Now;
use crate::cluster::{Cluster, Timer};

const RETRY_AFTER: Duration = Duration::from_secs(10);
const DESTROYED_KEPT: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Volumes {
    pub kept: BTreeMap<VolumeId, Resource>,
    /// Destroyed here, and not yet on the agent.
    pub doomed: BTreeSet<VolumeId>,
    /// The latest few, so that a late greeting does not bring one back.
    destroyed: VecDeque<VolumeId>,
    /// The agent's last word on each.
    #[serde(skip)]
    pub states: BTreeMap<VolumeId, VolumeState>,
}

impl Volumes {
    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.doomed.is_empty() && self.destroyed.is_empty()
    }

    fn knows(&self, id: &VolumeId) -> bool {
        self.kept.contains_key(id) || self.doomed.contains(id) || self.destroyed.contains(id)
    }

    pub fn named_like(&self, volume: &Resource) -> Option<&VolumeId> {
        let mut kept = self.kept.iter();
        kept.find_map(|(id, it)| (it.volume_name() == volume.volume_name()).then_some(id))
    }

    /// Destruction comes first, since a new volume may have the name of an old one.
    fn orders(&self, due: impl Fn(&VolumeId) -> bool) -> Vec<ToAgent> {
        let destroy = self.doomed.iter().filter(|id| due(id));
        let keep = self.kept.iter().filter(|(id, _)| due(id));
        let keep = keep.map(|(id, resource)| KeptVolume {
            id: id.clone(),
            resource: resource.clone(),
        });
        (destroy.cloned().map(ToAgent::DestroyVolume))
            .chain(keep.map(Box::new).map(ToAgent::KeepVolume))
            .collect()
    }
}

impl Cluster {
    /// Follows a change to the agent's resources, and tells the agent.
    pub(super) fn match_volumes(&mut self, agent: &AgentId) {
        let Some(reserved) = self.reserved.edit(agent) else {
            return;
        };
        let (volumes, all) = (&mut reserved.volumes, reserved.resources.iter());
        let mut wanted: BTreeMap<_, _> =
            all.filter_map(|it| Some((it.volume_name()?, it))).collect();
        let mut changed = BTreeSet::new();
        for (id, old) in std::mem::take(&mut volumes.kept) {
            let name = old.volume_name();
            let key = wanted.keys().find(|key| Some(**key) == name).copied();
            let new = key.and_then(|key| wanted.remove(&key));
            if new.is_none_or(|new| new.value != old.value) {
                changed.insert(id.clone());
            }
            match new {
                Some(new) => drop(volumes.kept.insert(id, new.clone())),
                None => drop(volumes.doomed.insert(id)),
            }
        }
        for new in wanted.into_values() {
            let id = VolumeId::from_number(self.ids.draw());
            changed.insert(id.clone());
            volumes.kept.insert(id, new.clone());
        }
        for order in volumes.orders(|id| changed.contains(id)) {
            self.tell_agent(agent, order);
        }
    }

    /// For an agent that has joined, before it is told of any task that may need a volume.
    pub(in crate::cluster) fn compare_volumes(
        &mut self,
        now: Now,
        agent: &AgentId,
        has: Vec<KeptVolume>,
    ) {
        let present: BTreeSet<VolumeId> = has.iter().map(|volume| volume.id.clone()).collect();
        for volume in has {
            self.adopt_volume(now, agent, volume, &present);
        }
        if let Some(reserved) = self.reserved.edit_unstored(agent) {
            reserved.volumes.states.clear();
        }
        self.repeat_volume_orders(agent);
    }

    fn adopt_volume(
        &mut self,
        now: Now,
        agent: &AgentId,
        KeptVolume { id, resource }: KeptVolume,
        present: &BTreeSet<VolumeId>,
    ) {
        let known = self.reserved.get(agent).map(|it| &it.volumes);
        // A backup may hold an earlier volume of the same name.
        let earlier = known.and_then(|it| it.named_like(&resource)).cloned();
        if known.is_some_and(|it| it.knows(&id))
            || earlier.as_ref().is_some_and(|it| present.contains(it))
        {
            return;
        }
        tracing::warn!("agent {agent} has the {resource}, which the master had no record of");
        let earlier = earlier.and_then(|id| self.reserved.edit(agent)?.volumes.kept.remove(&id));
        let earlier: Resources = earlier.into_iter().collect();
        let taken_up = Resources::from(resource.without_volume());
        let freed = earlier.map(Resource::without_volume);
        let conversion = Conversion {
            consumed: earlier + &(&taken_up - &freed),
            converted: freed - &taken_up + &resource.clone().into(),
        };
        self.record_conversion(now, agent, &conversion, &Maker::Unknown);
        if let Some(reserved) = self.reserved.edit(agent) {
            reserved.volumes.kept.insert(id, resource);
        }
    }

    /// Those that the agent has not said that it carried out.
    pub(in crate::cluster) fn repeat_volume_orders(&mut self, agent: &AgentId) {
        let Some(volumes) = self.reserved.get(agent).map(|it| &it.volumes) else {
            return;
        };
        let is_kept = |id: &VolumeId| matches!(volumes.states.get(id), Some(VolumeState::Kept(_)));
        for order in volumes.orders(|id| volumes.doomed.contains(id) || !is_kept(id)) {
            self.tell_agent(agent, order);
        }
    }

    pub fn volume_report(&mut self, now: Now, agent: &AgentId, report: VolumeReport) {
        let VolumeReport { id, state } = report;
        let Some(reserved) = self.reserved.edit_unstored(agent) else {
            return;
        };
        let volumes = &mut reserved.volumes;
        if state == VolumeState::Destroyed && volumes.doomed.remove(&id) {
            volumes.states.remove(&id);
            if volumes.destroyed.len() >= DESTROYED_KEPT {
                volumes.destroyed.pop_front();
            }
            volumes.destroyed.push_back(id);
            self.reserved.edit(agent);
        } else if volumes.kept.contains_key(&id) || volumes.doomed.contains(&id) {
            if let VolumeState::Failed(why) = &state {
                if volumes.states.get(&id) != Some(&state) {
                    tracing::warn!("volume {id} on agent {agent}: {why:?}");
                }
                let retry = Timer::RepeatVolumeOrders(agent.clone());
                self.timers.set(retry, (now + RETRY_AFTER).instant);
            }
            volumes.states.insert(id, state);
        }
    }
}
