//! Which request goes where, and who must have authenticated for it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use gleaner_protocol::client::{MAX_REQUEST_BYTES, control_server::ControlServer};
use gleaner_protocol::link::{MAX_MESSAGE_BYTES, wire::link_server::LinkServer};
use tokio::sync::Notify;
use tonic::Status;
use tower::ServiceExt;

use super::control::ControlService;
use super::http::{self, Problem};
use super::hub::Hub;
use super::link::LinkService;
use super::scheduler;
use crate::auth::{Authenticator, Caller, Peer, Refusal};
use crate::mesos::events::Greeting;
use crate::mesos::{API_VERSION, operator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Health,
    Version,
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
        ["api", "v1", "scheduler", ..] => Some(Route::Scheduler),
        ["api", "v1", ..] => Some(Route::Operator),
        ["gleaner.client.Control", ..] => Some(Route::Control),
        ["gleaner.link.Link", ..] => Some(Route::Link),
        _ => None,
    }
}

pub struct Router {
    hub: Arc<Hub>,
    pub authenticator: Authenticator,
    greeting: Greeting,
    control: ControlServer<ControlService>,
    link: LinkServer<LinkService>,
}

impl Router {
    pub fn new(
        hub: Arc<Hub>,
        authenticator: Authenticator,
        greeting: Greeting,
        link: LinkService,
    ) -> Self {
        let control = ControlServer::new(ControlService(hub.clone()))
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        Self {
            hub,
            authenticator,
            greeting,
            control,
            link: LinkServer::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES),
        }
    }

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
        let caller = match route {
            Route::Link => self.authenticator.agent(peer, authorization).map(|()| None),
            _ => self.authenticator.client(peer, authorization).map(Some),
        };
        if caller.is_ok() {
            authenticated.notify_one();
        }
        match caller {
            Err(refusal) => refuse(route, &refusal),
            Ok(None) => self.link.clone().oneshot(request).await.into_response(),
            Ok(Some(caller)) if route == Route::Control => {
                request.extensions_mut().insert(caller);
                self.control.clone().oneshot(request).await.into_response()
            }
            Ok(Some(caller)) => self
                .mesos_call(route, &caller, request)
                .await
                .into_response(),
        }
    }

    async fn mesos_call(
        &self,
        route: Route,
        caller: &Caller,
        request: Request<Body>,
    ) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        if route == Route::Scheduler {
            let call = http::read_call(&head.method, &head.headers, body).await?;
            return scheduler::handle(&self.hub, &self.greeting, caller, &head.headers, call).await;
        }
        let call = http::read_call(&head.method, &head.headers, body).await?;
        let encoding = http::reply_encoding(&head.headers)?;
        let answer = self
            .hub
            .read(|state, _| operator::answer(&call, &state.cluster, caller))
            .await??;
        http::reply(&head.headers, encoding, answer).await
    }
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
