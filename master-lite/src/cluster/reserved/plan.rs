//! What a change would take from an agent's total, and what it would put there instead.

use std::collections::BTreeSet;

use gleaner_protocol::resources::{
    DiskSource, Reservation, ReservationKind, Resource, Resources, Scalar, Value,
};

use super::{Maker, Reserved};
use crate::ids::IdSource;
use crate::scheduler::Change;

/// Of reservations on one agent, and of volumes. Its record is written whole at every change.
const MOST_ON_AN_AGENT: usize = 1000;

/// The principals, labels and path of one resource.
const MOST_TEXT_BYTES: usize = 4096;
const DEEPEST_REFINEMENT: usize = 16;

#[derive(Debug, Default)]
pub struct Conversion {
    pub consumed: Resources,
    pub converted: Resources,
}

pub struct Planner<'a> {
    pub reserved: &'a Reserved,
    /// Where reservations that are named without an id are looked for.
    pub available: &'a Resources,
    pub maker: &'a Maker,
}

impl Planner<'_> {
    /// The error says why the change is invalid. Whether there is enough is not looked at.
    pub fn plan(&self, change: &Change, ids: &mut IdSource) -> Result<Conversion, String> {
        let named = change.resources();
        if named.is_empty() {
            return Err("it names no resources, or only amounts of 0".into());
        }
        if named.has_revocable() {
            return Err("revocable resources cannot be reserved; use regular ones".into());
        }
        if named.iter().nth(MOST_ON_AN_AGENT).is_some() {
            return Err(format!(
                "it names more than {MOST_ON_AN_AGENT} resources; split it"
            ));
        }
        named.iter().try_for_each(check_size)?;
        match change {
            Change::Reserve(resources) => self.reserve(resources, ids),
            Change::Unreserve(resources) => self.unreserve(resources),
            Change::Create(volumes) => self.create(volumes),
            Change::Destroy(volumes) => self.destroy(volumes),
            Change::Grow { volume, addition } => self.grow(volume, addition),
            Change::Shrink { volume, subtract } => self.shrink(volume, *subtract),
        }
    }

    fn is_own(&self, reservation: &Reservation) -> bool {
        self.reserved.is_made_by(reservation, self.maker)
    }

    fn identify(&self, resources: &Resources, taken: &Resources) -> Resources {
        resources.identified_in(&(self.available - taken), |it| self.is_own(it))
    }

    fn reserve(&self, resources: &Resources, ids: &mut IdSource) -> Result<Conversion, String> {
        let (mut conversion, mut new) = (Conversion::default(), Vec::new());
        for resource in resources.iter() {
            let asked = resource.dynamic_reservation().ok_or_else(|| {
                format!("{resource} has no dynamic reservation; list resources as they should be afterwards")
            })?;
            if resource.persistence().is_some() {
                return Err(format!(
                    "{resource} is a volume; reserve the disk, then create it"
                ));
            }
            let reservation = self.name(asked, &mut new, ids)?;
            let from = self.identify(&resource.released().into(), &conversion.consumed);
            conversion.converted += &from.map(|it| {
                let mut reserved = it.clone();
                reserved.reservations.push(reservation.clone());
                reserved
            });
            conversion.consumed += &from;
        }
        if !new.is_empty() && self.reserved.reservations.len() + new.len() > MOST_ON_AN_AGENT {
            return Err(format!(
                "an agent may have {MOST_ON_AN_AGENT} reservations at most; release some"
            ));
        }
        Ok(conversion)
    }

    /// As in Mesos, a maker that reserves twice in the same words has one reservation.
    fn name(
        &self,
        asked: &Reservation,
        new: &mut Vec<Reservation>,
        ids: &mut IdSource,
    ) -> Result<Reservation, String> {
        let existing = self.reserved.reservations.values();
        let mut known = existing.map(|made| &made.reservation).chain(new.iter());
        let is_own = |it: &Reservation| self.is_own(it) || new.contains(it);
        let same = match &asked.id {
            None => known.find(|it| asked.describes(it) && it.chosen_id().is_none() && is_own(it)),
            Some(id) => match known.find(|it| it.id == asked.id) {
                Some(other) if other != asked || !is_own(other) => {
                    return Err(format!(
                        "another reservation on this agent has the id {id:?}; choose another"
                    ));
                }
                same => same,
            },
        };
        if let Some(same) = same {
            return Ok(same.clone());
        }
        let id = asked.id.clone();
        let named = Reservation {
            id: Some(id.unwrap_or_else(|| Reservation::own_id(ids.draw()))),
            ..asked.clone()
        };
        new.push(named.clone());
        Ok(named)
    }

    fn unreserve(&self, resources: &Resources) -> Result<Conversion, String> {
        for resource in resources.iter() {
            let problem = match resource.reservations.last().map(|it| it.kind) {
                None => "is not reserved; list resources as they are now",
                Some(ReservationKind::Static) => {
                    "is reserved by the agent's --resources, and nobody can release it"
                }
                _ if resource.persistence().is_some() => "is a volume; destroy it first",
                _ => continue,
            };
            return Err(format!("{resource} {problem}"));
        }
        let consumed = self.identify(resources, &Resources::default());
        Ok(Conversion {
            converted: consumed.map(Resource::released),
            consumed,
        })
    }

    fn create(&self, volumes: &Resources) -> Result<Conversion, String> {
        let existing = self.reserved.resources.iter();
        let mut names: BTreeSet<_> = existing.filter_map(Resource::volume_name).collect();
        let mut conversion = Conversion::default();
        for volume in volumes.iter() {
            let (role, id) = name_of(volume)?;
            if volume.mount().is_none_or(|mount| mount.read_only) {
                return Err(format!("{volume} needs disk.volume with the mode RW"));
            }
            if !names.insert((role, id)) {
                return Err(format!(
                    "the role {role:?} has a volume {id:?} on this agent already; choose another name"
                ));
            }
            // A volume cannot be split, so one reservation must hold all of it.
            let left = self.available - &conversion.consumed;
            let placed = (volume
                .reservations_in(&left, |it| self.is_own(it))
                .into_iter())
            .map(|stack| volume.reserved_as(stack))
            .find(|placed| left.contains(&placed.without_volume().into()))
            .unwrap_or_else(|| volume.clone());
            conversion.consumed += &placed.without_volume().into();
            conversion.converted += &placed.into();
        }
        if names.len() + self.reserved.volumes.doomed.len() > MOST_ON_AN_AGENT {
            return Err(format!(
                "an agent may have {MOST_ON_AN_AGENT} volumes at most; destroy some"
            ));
        }
        Ok(conversion)
    }

    /// The volume as it was created.
    fn existing(&self, volume: &Resource) -> Result<&Resource, String> {
        let (role, id) = name_of(volume)?;
        let all = &self.reserved.resources;
        let found = (all.iter().find(|it| it.volume_name() == Some((role, id))))
            .ok_or_else(|| format!("the role {role:?} has no volume {id:?} on this agent"))?;
        let meant = Resources::from(volume.clone()).identified_in(all, |_| false);
        if meant != found.clone().into() {
            return Err(format!(
                "{volume} differs in size, sharing, principal or labels from the agent's {found}; repeat it as it is offered"
            ));
        }
        Ok(found)
    }

    fn destroy(&self, volumes: &Resources) -> Result<Conversion, String> {
        let consumed = (volumes.shared_once().iter())
            .map(|volume| self.existing(volume).cloned())
            .collect::<Result<Resources, _>>()?;
        Ok(Conversion {
            converted: consumed.map(Resource::without_volume),
            consumed,
        })
    }

    fn resizable(&self, volume: &Resource) -> Result<(&Resource, u64), String> {
        let volume = self.existing(volume)?;
        let source = volume.disk.as_ref().and_then(|disk| disk.source.as_ref());
        match (&volume.value, source) {
            _ if volume.shared => Err(format!("{volume} cannot be resized, since it is shared")),
            (Value::Scalar(size), None | Some(DiskSource::Path { .. })) => {
                Ok((volume, size.thousandths()))
            }
            _ => Err(format!(
                "{volume} cannot be resized, since it is a whole disk"
            )),
        }
    }

    fn grow(&self, volume: &Resource, addition: &Resource) -> Result<Conversion, String> {
        let (volume, size) = self.resizable(volume)?;
        let more = match addition.value {
            Value::Scalar(more) if more > Scalar::default() => more.thousandths(),
            _ => return Err("addition must be more than 0".into()),
        };
        let disk = Resources::from(sized(&volume.without_volume(), more));
        if Resources::from(addition.clone()).identified_in(&disk, |_| false) != disk {
            return Err(format!(
                "addition is {addition}; it must be plain disk of the volume's own reservation"
            ));
        }
        Ok(Conversion {
            consumed: disk + &volume.clone().into(),
            converted: sized(volume, size.saturating_add(more)).into(),
        })
    }

    fn shrink(&self, volume: &Resource, subtract: Scalar) -> Result<Conversion, String> {
        let (volume, size) = self.resizable(volume)?;
        let less = subtract.thousandths();
        if less == 0 || less >= size {
            return Err(format!(
                "subtract is {subtract}; it must be more than 0, and less than all of {volume}"
            ));
        }
        let parts = [
            sized(volume, size - less),
            sized(&volume.without_volume(), less),
        ];
        Ok(Conversion {
            consumed: volume.clone().into(),
            converted: parts.into_iter().collect(),
        })
    }
}

fn name_of(volume: &Resource) -> Result<(&str, &str), String> {
    let name = volume.volume_name();
    name.ok_or_else(|| format!("{volume} is no volume; it needs disk.persistence"))
}

fn sized(resource: &Resource, thousandths: u64) -> Resource {
    Resource {
        value: Value::Scalar(Scalar::from_thousandths(thousandths)),
        ..resource.clone()
    }
}

fn check_size(resource: &Resource) -> Result<(), String> {
    let stack = &resource.reservations;
    let labels = stack.iter().flat_map(|it| &it.labels);
    let labels = labels.flat_map(|(key, value)| [Some(key), value.as_ref()]);
    let texts = (labels.chain(stack.iter().map(|it| it.principal.as_ref())))
        .chain(resource.persistence().map(|it| it.principal.as_ref()))
        .chain([resource.mount().map(|it| &it.container_path)]);
    if texts.flatten().map(|text| text.len() + 1).sum::<usize>() > MOST_TEXT_BYTES {
        return Err(format!(
            "the principals, labels and path of {resource} come to more than {MOST_TEXT_BYTES} bytes; shorten them"
        ));
    }
    if stack.len() > DEEPEST_REFINEMENT {
        return Err(format!(
            "{resource} has more than {DEEPEST_REFINEMENT} reservations, which is the limit"
        ));
    }
    Ok(())
}
