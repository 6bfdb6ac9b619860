//! The operator's changes to reservations and volumes: the calls, and the older forms.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use gleaner_protocol::mesos::convert::resources_from_wire;
use gleaner_protocol::mesos::resource_list_from_json;
use gleaner_protocol::resources::Resources;

use super::http::{self, Problem};
use super::hub::Hub;
use crate::auth::{Caller, Via};
use crate::cluster::Refusal;
use crate::control::volumes::check_unneeded;
use crate::mesos::changes;
use crate::scheduler::Change;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Reserve,
    Unreserve,
    CreateVolumes,
    DestroyVolumes,
}

pub async fn form(
    hub: &Hub,
    caller: &Caller,
    form: Form,
    request: Request<Body>,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let bytes = http::read_posted(&head.method, body).await?;
    let mut fields: BTreeMap<String, String> =
        form_urlencoded::parse(&bytes).into_owned().collect();
    let (field, change): (_, fn(Resources) -> Change) = match form {
        Form::Reserve => ("resources", Change::Reserve),
        Form::Unreserve => ("resources", Change::Unreserve),
        Form::CreateVolumes => ("volumes", Change::Create),
        Form::DestroyVolumes => ("volumes", Change::Destroy),
    };
    let json = fields.get(field).ok_or_else(|| {
        Problem::bad_request(format!(
            "the form lacks {field}; give it a JSON array of resources"
        ))
    })?;
    let resources = resource_list_from_json(json)
        .and_then(|list| resources_from_wire(&list))
        .map_err(Problem::bad_request)?;
    let request = changes::Request {
        agent: fields.remove("slaveId"),
        hostname: fields.remove("hostname"),
        change: change(resources),
    };
    carry_out(hub, caller, request).await
}

pub async fn carry_out(
    hub: &Hub,
    caller: &Caller,
    request: changes::Request,
) -> Result<Response, Problem> {
    let change = &request.change;
    caller.authorize_change(change, Via::Request)?;
    caller
        .check_names_itself(change)
        .map_err(Problem::bad_request)?;
    hub.commit(|state, now| {
        let (cluster, queue) = (&mut state.cluster, &state.queue);
        let host = cluster.find_host(request.agent.as_deref(), request.hostname.as_deref());
        let host = host.map_err(Problem::bad_request)?;
        if let Change::Destroy(volumes) = change {
            let needed = |it| check_unneeded(queue, caller, host, it);
            (volumes.iter().try_for_each(needed))
                .map_err(|why| Problem(StatusCode::CONFLICT, why))?;
        }
        let (agent, hostname) = (host.id.clone(), host.agent.info.hostname.clone());
        match cluster.request_change(now, &agent, change, caller) {
            Ok(_) => {
                caller.audit_change(change, &hostname);
                Ok(StatusCode::ACCEPTED.into_response())
            }
            Err(Refusal::Invalid(why)) => Err(Problem::bad_request(why)),
            Err(Refusal::Conflict(why)) => Err(Problem(StatusCode::CONFLICT, why)),
        }
    })
    .await?
}
