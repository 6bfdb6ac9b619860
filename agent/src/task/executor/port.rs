//! An agent that may listen on any port comes back on the one that its executors were given.

use std::fs;
use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::Config;

/// It is not synced: no executor outlives a power cut.
const FILE: &str = "port";

pub(crate) async fn listen(config: &Config) -> io::Result<TcpListener> {
    let earlier = (config.listen.port() == 0).then(|| config.state_dir.join(FILE));
    let earlier = earlier.and_then(|file| fs::read_to_string(file).ok()?.parse().ok());
    if let Some(port) = earlier {
        match TcpListener::bind(SocketAddr::new(config.listen.ip(), port)).await {
            Ok(listener) => return Ok(listener),
            Err(error) => {
                tracing::warn!("cannot listen again on port {port}, where executors look: {error}")
            }
        }
    }
    TcpListener::bind(config.listen).await
}

/// Blocks. Call it before an executor is launched.
pub(super) fn remember(config: &Config, port: u16) {
    let (file, text) = (config.state_dir.join(FILE), port.to_string());
    if config.listen.port() == 0
        && !fs::read_to_string(&file).is_ok_and(|found| found == text)
        && let Err(error) = fs::write(&file, text)
    {
        tracing::warn!("cannot write {}: {error}", file.display());
    }
}
