//! Changes to reservations and volumes, from an ACCEPT or from the operator API.

use gleaner_protocol::mesos::convert::{resource_from_wire, resources_from_wire};
use gleaner_protocol::mesos::v1::master::{self, call};
use gleaner_protocol::mesos::v1::offer::operation::Type;
use gleaner_protocol::mesos::v1::{self};
use gleaner_protocol::resources::{Resource, Resources, Scalar};

use super::feedback;
use crate::auth::{Caller, Via};
use crate::scheduler::{Change, Operation};

/// An operator's call, and the agent that it names.
pub struct Request {
    pub agent: Option<String>,
    pub hostname: Option<String>,
    pub change: Change,
}

fn body<T>(body: Option<T>, field: &str) -> Result<T, String> {
    body.ok_or_else(|| format!("{field} is missing; that type needs it"))
}

fn list(resources: &[v1::Resource]) -> Result<Resources, String> {
    resources_from_wire(resources).map_err(|error| error.to_string())
}

fn one(field: &str, resource: &v1::Resource) -> Result<Resource, String> {
    resource_from_wire(resource).map_err(|error| error.within(field).to_string())
}

fn reserve(source: &[v1::Resource], resources: &[v1::Resource]) -> Result<Change, String> {
    let resources = list(resources)?;
    if !source.is_empty() && list(source)? != resources.map(Resource::released) {
        return Err(
            "gleaner cannot move a reservation; unreserve source, then reserve without it".into(),
        );
    }
    Ok(Change::Reserve(resources))
}

fn grow(volume: &v1::Resource, addition: &v1::Resource) -> Result<Change, String> {
    Ok(Change::Grow {
        volume: one("volume", volume)?,
        addition: one("addition", addition)?,
    })
}

fn shrink(volume: &v1::Resource, subtract: f64) -> Result<Change, String> {
    Ok(Change::Shrink {
        volume: one("volume", volume)?,
        subtract: Scalar::from_f64(subtract).ok_or("subtract must be a size in MiB")?,
    })
}

/// `None` for an operation of another type.
pub fn operations(operation: &v1::offer::Operation, caller: &Caller) -> Option<Vec<Operation>> {
    let it = operation;
    let change =
        match it.r#type() {
            Type::Reserve => body(it.reserve.as_ref(), "reserve")
                .and_then(|it| reserve(&it.source, &it.resources)),
            Type::Unreserve => body(it.unreserve.as_ref(), "unreserve")
                .and_then(|it| list(&it.resources).map(Change::Unreserve)),
            Type::Create => body(it.create.as_ref(), "create")
                .and_then(|it| list(&it.volumes).map(Change::Create)),
            Type::Destroy => body(it.destroy.as_ref(), "destroy")
                .and_then(|it| list(&it.volumes).map(Change::Destroy)),
            Type::GrowVolume => body(it.grow_volume.as_ref(), "grow_volume")
                .and_then(|it| grow(&it.volume, &it.addition)),
            Type::ShrinkVolume => body(it.shrink_volume.as_ref(), "shrink_volume")
                .and_then(|it| shrink(&it.volume, it.subtract.value)),
            _ => return None,
        };
    let allowed = change.and_then(|change| {
        caller.check_names_itself(&change)?;
        caller.authorize_change(&change, Via::Offer)?;
        Ok(change)
    });
    Some(match (allowed, feedback::asked_by(operation)) {
        (Ok(change), feedback) => vec![Operation::Change {
            change: Box::new(change),
            feedback,
        }],
        (Err(message), Some(feedback)) => vec![Operation::Unsupported {
            id: feedback.id,
            message,
        }],
        (Err(message), None) => {
            let name = operation.r#type().as_str_name();
            tracing::warn!("refused a {name} of {}: {message}", caller.principal);
            Vec::new()
        }
    })
}

/// `None` for a call of another type.
pub fn request(call: &master::Call) -> Option<Result<Request, String>> {
    macro_rules! read {
        ($field:ident, |$it:ident| $change:expr) => {
            body(call.$field.as_ref(), stringify!($field)).and_then(|$it| {
                Ok(Request {
                    agent: $it.agent_id.as_ref().map(|id| id.value.clone()),
                    hostname: $it.hostname.clone(),
                    change: $change?,
                })
            })
        };
    }
    Some(match call.r#type() {
        call::Type::ReserveResources => {
            read!(reserve_resources, |it| reserve(&it.source, &it.resources))
        }
        call::Type::UnreserveResources => read!(unreserve_resources, |it| list(&it.resources)
            .map(Change::Unreserve)),
        call::Type::CreateVolumes => {
            read!(create_volumes, |it| list(&it.volumes).map(Change::Create))
        }
        call::Type::DestroyVolumes => {
            read!(destroy_volumes, |it| list(&it.volumes).map(Change::Destroy))
        }
        call::Type::GrowVolume => read!(grow_volume, |it| grow(&it.volume, &it.addition)),
        call::Type::ShrinkVolume => {
            read!(shrink_volume, |it| shrink(&it.volume, it.subtract.value))
        }
        _ => return None,
    })
}
