//! Reservations, in the old format and in the refinement format.

use super::Format;
use crate::ids::{is_descendant_role, validate_id, validate_role};
use crate::mesos::DecodeError;
use crate::mesos::v1::resource::ReservationInfo;
use crate::mesos::v1::resource::reservation_info::Type;
use crate::mesos::v1::{self, Label, Labels};
use crate::resources::{Reservation, ReservationKind};

pub(super) fn read(wire: &v1::Resource) -> Result<Vec<Reservation>, DecodeError> {
    for info in wire.reservations.iter().chain(&wire.reservation) {
        check_id(info)?;
    }
    if wire.reservations.is_empty() {
        return read_old(wire).map(Vec::from_iter);
    }
    let mut stack: Vec<Reservation> = Vec::with_capacity(wire.reservations.len());
    for (index, info) in wire.reservations.iter().enumerate() {
        let next = read_entry(info, stack.last());
        stack.push(next.map_err(|error| error.in_item("reservations", index))?);
    }
    let agrees = match (stack.as_slice(), &wire.role, &wire.reservation) {
        (_, None, None) => true,
        ([only], role, info) => {
            role.as_ref().is_none_or(|role| *role == only.role)
                && info.as_ref().is_none_or(|info| {
                    *only == reservation(ReservationKind::Dynamic, &only.role, info)
                })
        }
        _ => false,
    };
    if !agrees {
        let problem = "disagrees with role or reservation; send only one of the two formats";
        return Err(DecodeError::at("reservations", problem));
    }
    Ok(stack)
}

fn read_old(wire: &v1::Resource) -> Result<Option<Reservation>, DecodeError> {
    let role = wire.role();
    if role == "*" && wire.reservation.is_none() {
        return Ok(None);
    }
    check_role(role)?;
    Ok(Some(match &wire.reservation {
        Some(info) => reservation(ReservationKind::Dynamic, role, info),
        None => reservation(ReservationKind::Static, role, &ReservationInfo::default()),
    }))
}

fn read_entry(
    info: &ReservationInfo,
    outer: Option<&Reservation>,
) -> Result<Reservation, DecodeError> {
    let kind = match (info.r#type(), outer) {
        (Type::Dynamic, _) => ReservationKind::Dynamic,
        (Type::Static, None) => ReservationKind::Static,
        (_, None) => return Err(DecodeError::at("type", "must be STATIC or DYNAMIC")),
        (_, Some(_)) => return Err(DecodeError::at("type", "must be DYNAMIC in a refinement")),
    };
    let role = info
        .role
        .as_deref()
        .ok_or_else(|| DecodeError::missing("role"))?;
    check_role(role)?;
    match outer {
        Some(Reservation { role: outer, .. }) if !is_descendant_role(role, outer) => {
            Err(DecodeError::at(
                "role",
                format!("must be beneath {outer}, as in {outer}/child"),
            ))
        }
        _ => Ok(reservation(kind, role, info)),
    }
}

fn check_id(info: &ReservationInfo) -> Result<(), DecodeError> {
    match &info.id {
        None => Ok(()),
        Some(_) if info.r#type() == Type::Static => Err(DecodeError::at(
            "reservations",
            "a STATIC reservation has no id; remove it",
        )),
        Some(id) => validate_id("reservation id", id).map_err(DecodeError::new),
    }
}

fn check_role(role: &str) -> Result<(), DecodeError> {
    if role == "*" {
        return Err(DecodeError::at(
            "role",
            "nothing can be reserved for *; name a role",
        ));
    }
    validate_role(role).map_err(|error| DecodeError::at("role", error))
}

fn reservation(kind: ReservationKind, role: &str, info: &ReservationInfo) -> Reservation {
    let labels = info.labels.iter().flat_map(|labels| &labels.labels);
    let mut labels: Vec<_> = labels
        .map(|label| (label.key.clone(), label.value.clone()))
        .collect();
    labels.sort();
    Reservation {
        kind,
        role: role.to_owned(),
        principal: info.principal.clone(),
        labels,
        id: info.id.clone(),
    }
}

pub(super) fn write(stack: &[Reservation], format: Format, wire: &mut v1::Resource) {
    if matches!(format, Format::Old | Format::Both) && stack.len() <= 1 {
        let only = stack.first();
        wire.role = Some(only.map_or("*", |only| &only.role).to_owned());
        wire.reservation = only
            .filter(|only| only.kind == ReservationKind::Dynamic)
            .map(details);
    }
    if format != Format::Old {
        wire.reservations = stack.iter().map(entry_to_wire).collect();
    }
}

fn entry_to_wire(reservation: &Reservation) -> ReservationInfo {
    let kind = match reservation.kind {
        ReservationKind::Static => Type::Static,
        ReservationKind::Dynamic => Type::Dynamic,
    };
    ReservationInfo {
        r#type: Some(kind.into()),
        role: Some(reservation.role.clone()),
        ..details(reservation)
    }
}

/// What the two formats have in common.
fn details(reservation: &Reservation) -> ReservationInfo {
    let labels: Vec<_> = reservation
        .labels
        .iter()
        .cloned()
        .map(|(key, value)| Label { key, value })
        .collect();
    ReservationInfo {
        principal: reservation.principal.clone(),
        labels: (!labels.is_empty()).then_some(Labels { labels }),
        id: reservation.id.clone(),
        ..Default::default()
    }
}
