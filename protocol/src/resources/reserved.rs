//! Dynamic reservations and volumes: what they were made from, and which one a client means.

use std::collections::BTreeSet;

use super::{Disk, Reservation, ReservationKind, Resource, Resources, Volume};

const OWN_ID_PREFIX: &str = "r-";

impl Reservation {
    /// An id for a reservation whose maker chose none.
    pub fn own_id(number: u128) -> String {
        format!("{OWN_ID_PREFIX}{:08x}", number & 0xffff_ffff)
    }

    /// The id, unless gleaner made it. Mesos's APIs show no other.
    pub fn chosen_id(&self) -> Option<&str> {
        let is_own = |id: &str| {
            id.strip_prefix(OWN_ID_PREFIX).is_some_and(|rest| {
                rest.len() == 8 && rest.bytes().all(|it| it.is_ascii_hexdigit())
            })
        };
        self.id.as_deref().filter(|id| !is_own(id))
    }

    /// Whether a client that sent `self` may mean `other`. It need not know the id.
    pub fn describes(&self, other: &Self) -> bool {
        (self.kind, &self.role, &self.principal, &self.labels)
            == (other.kind, &other.role, &other.principal, &other.labels)
            && (self.id.is_none() || self.id == other.id)
    }
}

impl Resource {
    /// The innermost reservation, if it can be released.
    pub fn dynamic_reservation(&self) -> Option<&Reservation> {
        let innermost = self.reservations.last();
        innermost.filter(|it| it.kind == ReservationKind::Dynamic)
    }

    pub fn reservation_id(&self) -> Option<&str> {
        self.reservations.last()?.id.as_deref()
    }

    /// A volume's role and id, which no other volume on its agent has.
    pub fn volume_name(&self) -> Option<(&str, &str)> {
        Some((self.reserved_for()?, &self.persistence()?.id))
    }

    pub fn mount(&self) -> Option<&Volume> {
        self.disk.as_ref()?.volume.as_ref()
    }

    /// Whether an operation made it out of what the agent declares.
    pub fn is_converted(&self) -> bool {
        self.persistence().is_some() || self.dynamic_reservation().is_some()
    }

    /// The reserved disk that a volume takes up.
    #[must_use]
    pub fn without_volume(&self) -> Self {
        let source = self.disk.as_ref().and_then(|disk| disk.source.clone());
        let disk = source.map(|source| Disk {
            source: Some(source),
            ..Disk::default()
        });
        Self {
            disk: disk.map(Box::new),
            shared: false,
            ..self.clone()
        }
    }

    /// With its innermost reservation released.
    #[must_use]
    pub fn released(&self) -> Self {
        let mut released = self.clone();
        released.reservations.pop();
        released
    }

    #[must_use]
    pub fn reserved_as(&self, reservations: &[Reservation]) -> Self {
        Self {
            reservations: reservations.to_vec(),
            ..self.clone()
        }
    }

    /// As the agent's `--resources` has it.
    #[must_use]
    pub fn as_declared(&self) -> Self {
        let mut declared = self.without_volume();
        declared
            .reservations
            .retain(|it| it.kind == ReservationKind::Static);
        declared
    }

    /// The reservations in `among` that this resource's may stand for. Those that are `preferred`
    /// come first, and then those that have no chosen id.
    pub fn reservations_in<'a>(
        &self,
        among: &'a Resources,
        preferred: impl Fn(&Reservation) -> bool,
    ) -> Vec<&'a [Reservation]> {
        let described = |stack: &&[Reservation]| {
            stack.len() == self.reservations.len()
                && std::iter::zip(&self.reservations, *stack).all(|(it, other)| it.describes(other))
        };
        let named = among.iter().filter(|other| other.name == self.name);
        let stacks = named.map(|other| other.reservations.as_slice());
        let mut stacks = Vec::from_iter(BTreeSet::from_iter(stacks.filter(described)));
        stacks.sort_by_key(|stack| {
            let innermost = stack.last();
            innermost.map(|it| (!preferred(it), it.chosen_id().is_some()))
        });
        stacks
    }
}

impl From<Resource> for Resources {
    fn from(resource: Resource) -> Self {
        Self::from_iter([resource])
    }
}

impl Resources {
    #[must_use]
    pub fn map(&self, change: impl FnMut(&Resource) -> Resource) -> Self {
        self.iter().map(change).collect()
    }

    /// The part that `other` has too.
    #[must_use]
    pub fn common(&self, other: &Self) -> Self {
        self - &(self - other)
    }

    /// What a task takes away from others.
    #[must_use]
    pub fn unshared(&self) -> Self {
        self.filter(|resource| !resource.shared)
    }

    /// With one copy of each shared volume, however many use it.
    #[must_use]
    pub fn shared_once(&self) -> Self {
        let shared = self.entries.iter().filter(|entry| entry.resource.shared);
        self.unshared() + &shared.map(|entry| entry.resource.clone()).collect()
    }

    /// As the agent's `--resources` has them.
    #[must_use]
    pub fn as_declared(&self) -> Self {
        self.shared_once().map(Resource::as_declared)
    }

    /// Without the ids of the reservations that are `hidden`.
    #[must_use]
    pub fn hiding_ids(&self, hidden: impl Fn(&Reservation) -> bool) -> Self {
        let to_hide = |it: &Reservation| it.id.is_some() && hidden(it);
        if !self.iter().flat_map(|it| &it.reservations).any(to_hide) {
            return self.clone();
        }
        self.map(|resource| {
            let mut resource = resource.clone();
            for reservation in &mut resource.reservations {
                if hidden(reservation) {
                    reservation.id = None;
                }
            }
            resource
        })
    }

    /// Fills in the reservation ids that a client left out, so that `among` contains the result
    /// if it can. What `among` lacks stays as it was.
    #[must_use]
    pub fn identified_in(&self, among: &Self, preferred: impl Fn(&Reservation) -> bool) -> Self {
        let lacks_id = |resource: &Resource| {
            let mut stack = resource.reservations.iter();
            stack.any(|it| it.kind == ReservationKind::Dynamic && it.id.is_none())
        };
        let mut found = self.filter(|resource| !lacks_id(resource));
        for wanted in self.iter().filter(|resource| lacks_id(resource)) {
            let left = among - &found.unshared();
            let mut rest = Self::from(wanted.clone());
            for stack in wanted.reservations_in(&left, &preferred) {
                let part = rest.map(|it| it.reserved_as(stack)).common(&left);
                rest -= &part.map(|it| it.reserved_as(&wanted.reservations));
                found += &part;
            }
            found += &rest;
        }
        found
    }
}
