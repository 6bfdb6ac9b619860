//! The agent's own endpoint. Neither route needs authentication.

use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Failure;

/// Idle clients must not use up the descriptors that tasks need.
const MOST_CONNECTIONS: usize = 64;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

pub(crate) async fn serve(listener: TcpListener) -> Failure {
    let version = concat!(r#"{"version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
    let routes = Router::new().route("/health", get(async || ())).route(
        "/version",
        get(async move || ([(CONTENT_TYPE, "application/json")], version)),
    );
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(timeout(CONNECTION_LIFETIME, connection));
    }
}
