//! Between Mesos's messages and the exact types used inside. All checking happens on the way in.

mod disk;
mod reservations;
mod values;

pub(crate) use self::values::attribute_from_wire;
pub use self::values::attributes_to_wire;
use super::DecodeError;
use super::v1::{self, resource};
use crate::resources::{ReservationKind, Resource, Resources};

/// How reservations are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `role` and `reservation`. It cannot express a refined reservation, so such resources
    /// are left out.
    Old,
    /// `reservations`, for frameworks with the RESERVATION_REFINEMENT capability.
    Refinement,
    /// `reservations`, and the old fields too where they can say the same. For operators.
    Both,
    /// `reservations`, with the ids that gleaner made itself. For agents.
    Link,
}

/// Reads either format, and ignores `allocation_info`. An error's path starts at `resources`.
pub fn resources_from_wire(resources: &[v1::Resource]) -> Result<Resources, DecodeError> {
    resources
        .iter()
        .enumerate()
        .map(|(index, wire)| {
            resource_from_wire(wire).map_err(|error| error.in_item("resources", index))
        })
        .collect()
}

/// `allocation_role` is for frameworks with the MULTI_ROLE capability.
pub fn resources_to_wire(
    resources: &Resources,
    format: Format,
    allocation_role: Option<&str>,
) -> Vec<v1::Resource> {
    resources
        .hiding_ids(|reservation| format != Format::Link && reservation.chosen_id().is_none())
        .iter()
        .filter(|resource| format != Format::Old || resource.reservations.len() <= 1)
        .map(|resource| {
            let mut wire = v1::Resource {
                name: resource.name.clone(),
                allocation_info: allocation_role.map(|role| resource::AllocationInfo {
                    role: Some(role.to_owned()),
                }),
                disk: resource
                    .disk
                    .as_deref()
                    .map(|disk| Box::new(disk::to_wire(disk))),
                revocable: resource.revocable.then_some(resource::RevocableInfo {}),
                shared: resource.shared.then_some(resource::SharedInfo {}),
                ..Default::default()
            };
            values::write(&resource.value, &mut wire);
            reservations::write(&resource.reservations, format, &mut wire);
            wire
        })
        .collect()
}

pub fn resource_from_wire(wire: &v1::Resource) -> Result<Resource, DecodeError> {
    if wire.name.is_empty() {
        return Err(DecodeError::at(
            "name",
            "is empty; name the resource, as in cpus",
        ));
    }
    if wire.provider_id.is_some() {
        return Err(DecodeError::at(
            "provider_id",
            "gleaner has no resource providers; remove it",
        ));
    }
    let disk = wire.disk.as_deref().map(disk::from_wire).transpose();
    let resource = Resource {
        name: wire.name.clone(),
        value: values::read(wire)?,
        reservations: reservations::read(wire)?,
        disk: disk
            .map_err(|error| error.within("disk"))?
            .flatten()
            .map(Box::new),
        revocable: wire.revocable.is_some(),
        shared: wire.shared.is_some(),
    };
    check_combination(&resource)?;
    Ok(resource)
}

fn check_combination(resource: &Resource) -> Result<(), DecodeError> {
    let is_volume = resource.persistence().is_some();
    let is_dynamic = resource
        .reservations
        .iter()
        .any(|r| r.kind == ReservationKind::Dynamic);
    let (field, problem) = if resource.disk.is_some() && resource.name != "disk" {
        ("disk", "belongs only on the resource named disk; remove it")
    } else if resource.shared && !is_volume {
        (
            "shared",
            "only a persistent volume can be shared; remove it",
        )
    } else if resource.revocable && is_volume {
        (
            "revocable",
            "a persistent volume cannot be revocable; use regular disk",
        )
    } else if resource.revocable && is_dynamic {
        (
            "revocable",
            "cannot go with a dynamic reservation; reserve regular resources",
        )
    } else if is_volume && resource.reservations.is_empty() {
        ("disk.persistence", "needs reserved disk; reserve it first")
    } else {
        return Ok(());
    };
    Err(DecodeError::at(field, problem))
}
