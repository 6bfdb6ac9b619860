//! The master's I/O: starting, listening and stopping.

mod connections;
mod control;
mod http;
mod hub;
mod link;
mod router;
mod routes;
mod scheduler;
mod socket;

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use gleaner_protocol::host::node_name;
use gleaner_protocol::mesos::v1;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use uuid::Uuid;

pub use hub::Failure;

use self::hub::Hub;
use self::link::LinkService;
use self::router::Router;
use self::socket::SocketFile;
use crate::Config;
use crate::auth::{self, Authenticator, Entry};
use crate::clock::Now;
use crate::cluster::Settings;
use crate::mesos::API_VERSION;
use crate::mesos::events::Greeting;
use crate::state::State;
use crate::store::Store;

/// Why the master did not start, with the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl StartError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// A running master.
pub struct Master {
    address: SocketAddr,
    socket: SocketFile,
    hub: Arc<Hub>,
    accepting: JoinHandle<Infallible>,
    /// Resolves when the storing thread has ended.
    stored: Option<oneshot::Receiver<Result<(), Failure>>>,
}

/// Whatever can be wrong with the settings is found before anything is written.
pub async fn start(config: Config) -> Result<Master, StartError> {
    config.check().map_err(StartError)?;
    let mut entries = config
        .credentials
        .as_deref()
        .map(auth::read_file)
        .transpose()
        .map_err(StartError::new)?
        .unwrap_or_default();
    let cannot_listen = |error| {
        StartError(format!(
            "cannot listen on {}: {error}; stop what is using it, or choose another address with --listen",
            config.listen
        ))
    };
    let tcp = TcpListener::bind(config.listen)
        .await
        .map_err(cannot_listen)?;
    let address = tcp.local_addr().map_err(cannot_listen)?;

    let lock = lock_state_dir(&config.state_dir)?;
    let store = Store::open(&config.state_dir.join("master.db")).map_err(StartError::new)?;
    let settings = Settings {
        agent_timeout: config.agent_timeout,
        combined_offers: config.combined_offers.iter().cloned().collect(),
    };
    let records = store.load().map_err(StartError::new)?;
    let state = State::restore(
        Now::read(),
        settings,
        config.offer_timeout,
        Uuid::new_v4().as_u128(),
        &records,
    )
    .map_err(StartError::new)?;
    let own =
        |principal| auth::read_or_create(&config.state_dir, principal).map_err(StartError::new);
    entries.extend([
        Entry {
            operator: true,
            ..own("operator")?
        },
        Entry {
            agent: true,
            ..own("agent")?
        },
    ]);
    let (unix, socket) = socket::bind(&config)?;

    let hub = Hub::new(state);
    let (ended, stored) = oneshot::channel();
    let for_thread = hub.clone();
    std::thread::Builder::new()
        .name("master-store".into())
        .spawn(move || {
            let result = for_thread.run(store);
            drop(lock);
            // Nobody is left to tell if the handle was dropped.
            let _ = ended.send(result);
        })
        .map_err(|error| StartError(format!("cannot start a thread: {error}")))?;

    let authenticator = Authenticator::new(entries, config.no_auth, config.system_users.clone());
    let greeting = Greeting {
        master: master_info(address),
        heartbeat_interval: config.heartbeat_interval,
    };
    let router = Router::new(
        hub.clone(),
        authenticator,
        greeting,
        LinkService::new(hub.clone(), config.agent_timeout),
    );
    let accepting = tokio::spawn(connections::accept(Arc::new(router), tcp, unix));
    tracing::info!(
        "master listening on http://{address} and unix:{}",
        socket.path.display()
    );
    if config.no_auth {
        tracing::warn!("--no-auth: whoever can reach {address} is an operator");
    }
    Ok(Master {
        address,
        socket,
        hub,
        accepting,
        stored: Some(stored),
    })
}

fn lock_state_dir(dir: &Path) -> Result<File, StartError> {
    let open = || {
        // Only the last directory is closed: an agent's may be beside it.
        dir.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        File::options()
            .append(true)
            .create(true)
            .open(dir.join("master.lock"))
    };
    let unusable = |error| {
        StartError(format!(
            "cannot use the state directory {}: {error}; choose another with --state-dir",
            dir.display()
        ))
    };
    let lock = open().map_err(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(StartError(format!(
            "another master is using {}; stop it, or choose another --state-dir",
            dir.display()
        ))),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}

fn master_info(address: SocketAddr) -> v1::MasterInfo {
    let hostname = if address.ip().is_unspecified() {
        node_name()
    } else {
        address.ip().to_string()
    };
    v1::MasterInfo {
        id: Uuid::new_v4().to_string(),
        // Mesos packs the address in network order.
        ip: if let IpAddr::V4(ip) = address.ip() {
            u32::from_le_bytes(ip.octets())
        } else {
            0
        },
        port: address.port().into(),
        pid: Some(format!("master@{address}")),
        hostname: Some(hostname.clone()),
        version: Some(API_VERSION.to_owned()),
        address: Some(v1::Address {
            hostname: Some(hostname),
            ip: Some(address.ip().to_string()),
            port: address.port().into(),
        }),
        ..v1::MasterInfo::default()
    }
}

impl Master {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn socket(&self) -> &Path {
        &self.socket.path
    }

    /// Resolves only if the master can no longer store what it is told. Cancel safe.
    pub async fn failed(&mut self) -> Failure {
        let ended = match &mut self.stored {
            Some(stored) => stored.await,
            None => std::future::pending().await,
        };
        self.stored = None;
        ended
            .ok()
            .and_then(Result::err)
            .unwrap_or_else(|| Failure("its storing thread has ended".into()))
    }

    /// Stores what it has been told, and closes every connection. Tasks go on running.
    pub async fn stop(mut self) {
        self.hub.stop();
        if let Some(stored) = self.stored.take()
            && let Ok(Err(failure)) = stored.await
        {
            tracing::error!("{failure}");
        }
        self.accepting.abort();
        // The only outcome is the cancellation, by which time the port is free.
        let _ = (&mut self.accepting).await;
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.hub.stop();
        self.accepting.abort();
    }
}
