//! All that the agent must remember about a container.

use gleaner_isolator::Tier;
use gleaner_protocol::ids::TaskId;
use gleaner_protocol::link::{Applied, Update};
use gleaner_protocol::resources::{Resource, Resources};
use gleaner_protocol::size::{MIB, Size};
use gleaner_protocol::task::{Container, Limits};
use gleaner_protocol::time::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub desired: Container,
    /// Fixed at launch, whatever is desired later.
    pub tier: Tier,
    pub origin: Origin,
    pub applied: Option<Applied>,
    /// Set from when a resize is desired until it is applied in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits_in_force: Option<Limits>,
    pub started_at: Option<Timestamp>,
    pub stopping: Option<Stopping>,
    pub peak_mem_bytes: Option<u64>,
    /// As last reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy: Option<bool>,
    #[serde(default, skip_serializing_if = "Handover::is_untouched")]
    pub handover: Handover,
    pub last_sequence: u64,
    pub unacknowledged: Vec<Update>,
    /// The terminal update has been made.
    pub ended: bool,
}

/// How far a custom executor has got with one of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    /// It may have reached the executor, and so is never sent again.
    pub delivered: bool,
    /// Those of the executor's latest updates, by which a repeat is known.
    pub uuids: Vec<String>,
}

impl Handover {
    fn is_untouched(&self) -> bool {
        !self.delivered
    }
}

/// Where the request came from. It is stored so that a launch can go on without the master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// This host's key at the time, which a reboot changes.
    pub host_key: String,
    /// The master's account, if the master is on this host.
    pub local_master_uid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopping {
    pub cause: StopCause,
    pub kill_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    Requested,
    TimedOut,
    Unhealthy(String),
    OverDisk(String),
    /// An executor went too long without a subscription.
    Unsubscribed {
        has_subscribed: bool,
    },
    /// This other task of its group ended badly.
    Sibling(TaskId),
    /// With the readings behind it.
    Preempted(String),
    Shutdown,
}

impl Record {
    pub fn new(desired: Container, origin: Origin) -> Self {
        let tier = if desired.is_revocable() {
            Tier::Revocable
        } else {
            Tier::Guaranteed
        };
        Self {
            // The master awaits word of a resize that overtook the launch.
            limits_in_force: (desired.generation > 1).then_some(desired.limits),
            desired,
            tier,
            origin,
            applied: None,
            started_at: None,
            stopping: None,
            peak_mem_bytes: None,
            healthy: None,
            handover: Handover::default(),
            last_sequence: 0,
            unacknowledged: Vec::new(),
            ended: false,
        }
    }

    /// What the container holds in the kernel, or is about to.
    pub fn resources(&self) -> &Resources {
        self.applied
            .as_ref()
            .map_or(&self.desired.resources, |it| &it.resources)
    }

    pub fn holding(&self) -> Holding {
        let resources = self.resources();
        Holding {
            tier: self.tier,
            size: resources.size(),
            regular: resources.regular().size(),
            disk_bytes: sandbox_disk_bytes(resources),
            mem_limit_bytes: super::outcome::memory_limit(&self.as_applied()),
        }
    }
}

/// The disk that is not in a volume.
pub(crate) fn sandbox_disk_bytes(resources: &Resources) -> u64 {
    let is_plain = |it: &Resource| {
        it.disk
            .as_ref()
            .is_none_or(|disk| disk.persistence.is_none())
    };
    let thousandths = resources.filter(is_plain).quantities().get("disk");
    thousandths.saturating_mul(MIB) / 1000
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub tier: Tier,
    pub size: Size,
    /// The part of `size` that is not from the pool.
    pub regular: Size,
    pub disk_bytes: u64,
    pub mem_limit_bytes: Option<u64>,
}
