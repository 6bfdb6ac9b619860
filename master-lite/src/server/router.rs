//! Which request goes where, and who must have authenticated for it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use gleaner_protocol::mesos::v1::master;
use tokio::sync::{Notify, watch};
use tonic::Status;
use tower::ServiceExt;

use super::http::{self, Problem};
use super::hub::Hub;
use super::scheduler;
use super::term::Role;
use crate::auth::{Authenticator, Caller, Peer, Refusal};
use crate::mesos::events::Greeting;
use crate::mesos::{API_VERSION, operator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Health,
    Version,
    Redirect,
    Scheduler,
    Operator,
    Control,
    Link,
}

/// As in Mesos, `/master` in front is optional, and a path that is not routed falls back to its
/// longest ancestor that is. Clients depend on both.
fn route(path: &str) -> Option<Route> {
    let segments: Vec<&str> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .take(4)
        .collect();
    match segments.strip_prefix(&["master"]).unwrap_or(&segments) {
        ["health", ..] => Some(Route::Health),
        ["version", ..] => Some(Route::Version),
        ["redirect", ..] => Some(Route::Redirect),
        ["api", "v1", "scheduler", ..] => Some(Route::Scheduler),
        ["api", "v1", ..] => Some(Route::Operator),
        ["gleaner.client.Control", ..] => Some(Route::Control),
        ["gleaner.link.Link", ..] => Some(Route::Link),
        _ => None,
    }
}

pub struct Router {
    pub role: watch::Receiver<Role>,
    pub authenticator: Authenticator,
    pub greeting: Greeting,
    /// Where others reach this master.
    pub address: String,
}

impl Router {
    /// Authenticates before any of the body is read, and then notifies `authenticated`.
    pub async fn handle(
        &self,
        peer: &Peer,
        authenticated: &Notify,
        mut request: Request<Body>,
    ) -> Response {
        let authorization = request
            .headers()
            .get(AUTHORIZATION)
            .map(|value| value.as_bytes());
        let route = match route(request.uri().path()) {
            None => {
                return Problem(
                    StatusCode::NOT_FOUND,
                    "no such path; the APIs are at /api/v1 and /api/v1/scheduler".into(),
                )
                .into_response();
            }
            Some(Route::Health) => return StatusCode::OK.into_response(),
            Some(Route::Version) => return version(),
            Some(route) => route,
        };
        let role = self.role.borrow().clone();
        let term = match role {
            Role::Leading(_) if route == Route::Redirect => {
                return redirect(route, Some(&self.address), &request);
            }
            Role::Leading(term) => term,
            Role::Following(leader) => return redirect(route, leader.as_deref(), &request),
        };
        let caller = match route {
            Route::Link => self.authenticator.agent(peer, authorization).map(|()| None),
            _ => self.authenticator.client(peer, authorization).map(Some),
        };
        if caller.is_ok() {
            authenticated.notify_one();
        }
        match caller {
            Err(refusal) => refuse(route, &refusal),
            Ok(None) => term.link.clone().oneshot(request).await.into_response(),
            Ok(Some(caller)) if route == Route::Control => {
                request.extensions_mut().insert(caller);
                term.control.clone().oneshot(request).await.into_response()
            }
            Ok(Some(caller)) => self
                .mesos_call(&term.hub, route, &caller, request)
                .await
                .into_response(),
        }
    }

    async fn mesos_call(
        &self,
        hub: &Arc<Hub>,
        route: Route,
        caller: &Caller,
        request: Request<Body>,
    ) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        if route == Route::Scheduler {
            let call = http::read_call(&head.method, &head.headers, body).await?;
            return scheduler::handle(hub, &self.greeting, caller, &head.headers, call).await;
        }
        let call: master::Call = http::read_call(&head.method, &head.headers, body).await?;
        let encoding = http::reply_encoding(&head.headers)?;
        if call.r#type() == master::call::Type::MarkAgentGone {
            hub.commit(|state, now| {
                operator::mark_agent_gone(call, &mut state.cluster, now, caller)
            })
            .await??;
            return Ok(StatusCode::OK.into_response());
        }
        let answer = hub
            .read(|state, _| operator::answer(&call, &state.cluster, caller))
            .await??;
        http::reply(&head.headers, encoding, answer).await
    }
}

/// As in Mesos, the location has no scheme. gRPC has no redirects, so those clients try their next master.
fn redirect(route: Route, leader: Option<&str>, request: &Request<Body>) -> Response {
    const NO_LEADER: &str = "no master is the leader just now";
    let rest = request
        .uri()
        .path_and_query()
        .filter(|_| route != Route::Redirect)
        .map_or("", |rest| rest.as_str());
    match (matches!(route, Route::Control | Route::Link), leader) {
        (true, None) => not_leader(NO_LEADER),
        (true, Some(leader)) => not_leader(format!(
            "this master is not the leader, which is at {leader}; name every master in --master"
        )),
        (false, None) => Problem(StatusCode::SERVICE_UNAVAILABLE, NO_LEADER.into()).into_response(),
        (false, Some(leader)) => (
            StatusCode::TEMPORARY_REDIRECT,
            [(LOCATION, format!("//{leader}{rest}"))],
        )
            .into_response(),
    }
}

fn not_leader(message: impl Into<String>) -> Response {
    gleaner_protocol::dial::not_leader(message).into_http()
}

fn version() -> Response {
    let version =
        serde_json::json!({ "version": API_VERSION, "gleaner_version": env!("CARGO_PKG_VERSION") });
    ([(CONTENT_TYPE, "application/json")], version.to_string()).into_response()
}

fn refuse(route: Route, refusal: &Refusal) -> Response {
    match (matches!(route, Route::Control | Route::Link), refusal) {
        (true, Refusal::Unauthenticated(why)) => Status::unauthenticated(*why).into_http(),
        (true, Refusal::Forbidden(why)) => Status::permission_denied(*why).into_http(),
        (false, Refusal::Unauthenticated(why)) => (
            [(WWW_AUTHENTICATE, "Basic realm=\"gleaner\"")],
            Problem(StatusCode::UNAUTHORIZED, (*why).to_owned()),
        )
            .into_response(),
        (false, Refusal::Forbidden(why)) => {
            Problem(StatusCode::FORBIDDEN, (*why).to_owned()).into_response()
        }
    }
}
