//! From a record whose desired size has changed to the kernel's limits.

use gleaner_isolator::{self as isolator, Resized, Tier};
use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::link::{Applied, Obstacle};
use gleaner_protocol::resources::Resource;
use gleaner_protocol::size::format_bytes;
use gleaner_protocol::task::{Container, Growth, Limits, MemoryLimit};

use super::launch::{limits, room};
use super::record::{Holding, Record};
use crate::Config;
use crate::disk::quota;
use crate::journal::{Shortage, Step, Subject};
use crate::node::Node;

/// Why a resize has to wait. Each text completes "waits for".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// All but its memory was applied.
    Memory(String),
    Whole(String),
}

impl Setback {
    pub fn in_use(used_bytes: Option<u64>, limit_bytes: u64) -> Self {
        let used = used_bytes.map_or("an unknown amount".to_owned(), format_bytes);
        Self::Memory(format!(
            "its memory to fit in {}: it uses {used} that cannot be reclaimed",
            format_bytes(limit_bytes)
        ))
    }
}

impl Record {
    pub fn is_resizing(&self) -> bool {
        self.limits_in_force.is_some()
    }

    pub fn limits(&self) -> Limits {
        self.limits_in_force.unwrap_or(self.desired.limits)
    }

    /// The container with the size and limits that the kernel has, or is about to be given.
    pub fn as_applied(&self) -> Container {
        Container {
            resources: self.resources().clone(),
            limits: self.limits(),
            ..self.desired.clone()
        }
    }

    /// Later desires are then resizes.
    pub(super) fn settle_launch_size(&mut self) {
        self.applied.get_or_insert_with(|| Applied {
            generation: self.desired.generation,
            resources: self.desired.resources.clone(),
            obstacle: None,
        });
    }

    /// The record as a try at its desired size leaves it.
    #[must_use]
    pub fn after_resize(&self, tried: &Result<(), Setback>) -> Self {
        let (desired, held) = (&self.desired, self.resources());
        let is_memory = |resource: &Resource| resource.name == "mem";
        let (resources, limits, waits_for) = match tried {
            Ok(()) => (desired.resources.clone(), None, None),
            Err(Setback::Memory(why)) => (
                desired.resources.filter(|it| !is_memory(it)) + &held.filter(is_memory),
                Some(match self.limits().growth {
                    Growth::Off => Limits {
                        millicpus: desired.limits.millicpus,
                        ..self.limits()
                    },
                    // It is no longer grown, so its old size becomes its limit. It may not fit
                    // in that either, and then only a pause keeps it to its charge.
                    Growth::Free | Growth::NoRoom => Limits {
                        memory: MemoryLimit::AtSize,
                        growth: Growth::NoRoom,
                        ..desired.limits
                    },
                }),
                Some(why.clone()),
            ),
            Err(Setback::Whole(why)) => (held.clone(), Some(self.limits()), Some(why.clone())),
        };
        let earlier = self.applied.as_ref().map_or(0, |it| it.generation);
        let generation = desired.generation;
        Self {
            applied: Some(Applied {
                // It may have been launched at this very generation, which is still not confirmed.
                generation: match tried {
                    Ok(()) => generation,
                    Err(_) => earlier.min(generation.saturating_sub(1)),
                },
                resources,
                obstacle: waits_for.map(|waits_for| Obstacle {
                    generation,
                    waits_for,
                }),
            }),
            limits_in_force: limits,
            ..self.clone()
        }
    }

    /// What it holds while the kernel may have either size.
    pub fn holding_in_resize(&self) -> Holding {
        let (old, new) = (self.holding(), self.after_resize(&Ok(())).holding());
        Holding {
            size: old.size.most(new.size),
            regular: old.regular.most(new.regular),
            // With no disk it has no limit.
            disk_bytes: match (old.disk_bytes, new.disk_bytes) {
                (0, _) | (_, 0) => 0,
                (old, new) => old.max(new),
            },
            mem_limit_bytes: larger_limit(old.mem_limit_bytes, new.mem_limit_bytes),
            ..old
        }
    }
}

fn larger_limit(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    Some(one?.max(other?))
}

/// The limits to keep after a restart. A growth may have reached the kernel and the task, and not
/// the record, so it is not taken back.
pub(crate) fn recovered_limits(record: &Record, config: &Config) -> isolator::Limits {
    isolator::Limits {
        mem_bytes: record.holding_in_resize().mem_limit_bytes,
        ..limits(record, config)
    }
}

/// It blocks while the kernel reclaims.
pub(super) fn resize(
    node: &Node,
    record: &Record,
    container: &isolator::Container,
) -> Result<(), Setback> {
    let (id, holding) = (&record.desired.id, record.holding_in_resize());
    let failed = |error: &dyn std::fmt::Display| Setback::Whole(format!("its host: {error}"));
    let disk_bytes = record.after_resize(&Ok(())).holding().disk_bytes;
    // A task of the default executor that gives up all its disk is still limited.
    if disk_bytes != holding.disk_bytes || disk_bytes < record.holding().disk_bytes {
        quota::check_fits(node, id, disk_bytes).map_err(Setback::Whole)?;
    }
    (node.registry.admit_growth(id, holding, room(node)))
        .map_err(|refusal| Setback::Whole(format!("room on its host: {}", refusal.message)))?;
    // The pool falls, and the tier's weight rises, before the task can use its growth.
    if holding.regular != record.holding().regular {
        node.bells.sampler.ring();
    }
    if holding.tier == Tier::Revocable {
        node.tiers.make_room(node).map_err(|error| failed(&error))?;
    }
    let wanted = limits(&record.after_resize(&Ok(())), &node.config);
    let tried = match node.isolator.resize(container, wanted) {
        Ok(Resized::Wholly) => Ok(()),
        Ok(Resized::ButForMemory { used_bytes }) => Err(Setback::in_use(
            used_bytes,
            wanted.mem_bytes.unwrap_or_default(),
        )),
        Err(error) => return Err(failed(&error)),
    };
    let after = record.after_resize(&tried);
    if tried.is_err() {
        // The kernel may allow more than the size that it keeps. The next try sees to a failure.
        drop(
            node.isolator
                .resize(container, limits(&after, &node.config)),
        );
    }
    let written = node.sandboxes.update_resources(&after);
    written.map_err(|error| failed(&error)).and(tried)
}

pub(super) fn pause(
    node: &Node,
    container: &isolator::Container,
    paused: bool,
) -> Result<(), String> {
    container.pause(paused).map_err(|error| error.to_string())?;
    let id = ContainerId::new(container.name()).map_err(|error| error.to_string())?;
    let subject = Subject::Container(id);
    if paused {
        let used = container.read().memory.map(|it| it.working_set_bytes);
        let cause = format!(
            "it uses {}, which is all that it is charged, and there is no room to grow it",
            used.map_or("an unknown amount".to_owned(), format_bytes)
        );
        node.journal
            .begin(subject, Step::Freeze, Shortage::Charge, cause);
    } else {
        node.journal.lift(&subject, Step::Freeze, Shortage::Charge);
    }
    Ok(())
}
