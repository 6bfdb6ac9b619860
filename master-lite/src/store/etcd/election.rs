//! Whoever makes the leader's key leads, for as long as its lease keeps the key there.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Etcd;
use super::client::{Change, Grant, Put};
use crate::store::StoreError;

/// A dead leader is replaced this long after its last renewal.
const LEASE_SECONDS: i64 = 3;
const RENEWAL: Duration = Duration::from_millis(500);

/// A leader that cannot reach etcd sends nothing once its lease may have ended, but keeps its
/// connections this much longer, which outlasts an election among etcd's own members.
const DOUBT: Duration = Duration::from_secs(7);

pub enum Ballot {
    Won(Leadership),
    /// With the leader's address.
    Lost(String),
}

#[derive(Clone)]
pub struct Leadership {
    etcd: Etcd,
    lease: i64,
    /// The revision that made the leader's key. No later leader's key has it.
    fence: i64,
    /// Closed when the lease is lost.
    certain_until: watch::Receiver<Instant>,
}

impl Etcd {
    fn leader_key(&self) -> String {
        format!("{}/leader", self.prefix)
    }

    /// Takes the lead if nobody has it.
    pub async fn stand(&self, address: &str) -> Result<Ballot, StoreError> {
        let (key, failed) = (self.leader_key(), self.failed("elect a leader in"));
        loop {
            if let Some(leader) = self.client.get(&key).await.map_err(&failed)? {
                return Ok(Ballot::Lost(
                    String::from_utf8_lossy(&leader.value).into_owned(),
                ));
            }
            let asked = Instant::now();
            let grant = self.client.grant(LEASE_SECONDS).await.map_err(&failed)?;
            let put = Put {
                key: key.clone(),
                value: address.into(),
                lease: grant.id,
            };
            self.client
                .change_if(
                    &key,
                    0,
                    Change {
                        put: Some(put),
                        delete: None,
                    },
                )
                .await
                .map_err(&failed)?;
            // The change may have been repeated on a second member, so only the key can tell.
            if let Some(ours) = self
                .client
                .get(&key)
                .await
                .map_err(&failed)?
                .filter(|leader| leader.lease == grant.id)
            {
                let (confirm, certain_until) = watch::channel(end_of(asked, &grant));
                tokio::spawn(renew(self.clone(), grant.id, confirm));
                return Ok(Ballot::Won(Leadership {
                    etcd: self.clone(),
                    lease: grant.id,
                    fence: ours.create_revision,
                    certain_until,
                }));
            }
        }
    }
}

fn end_of(asked: Instant, grant: &Grant) -> Instant {
    asked + Duration::from_secs(grant.seconds.clamp(0, 3600).unsigned_abs())
}

/// Ends when the lease is lost, or when nobody holds the leadership any more.
async fn renew(etcd: Etcd, lease: i64, confirm: watch::Sender<Instant>) {
    while !confirm.is_closed() {
        let asked = Instant::now();
        match etcd.client.renew(lease).await {
            Ok(grant) if grant.seconds > 0 => drop(confirm.send_replace(end_of(asked, &grant))),
            Ok(_) => return,
            Err(_) if Instant::now() < *confirm.borrow() + DOUBT => {}
            Err(error) => return tracing::warn!("cannot renew the leader's lease: {error}"),
        }
        sleep(RENEWAL).await;
    }
}

impl Leadership {
    /// Waits while the lease is in doubt.
    pub async fn confirm(&mut self) -> Result<(), StoreError> {
        self.certain_until
            .has_changed()
            .map_err(|_| StoreError::Deposed)?;
        self.certain_until
            .wait_for(|until| Instant::now() < *until)
            .await
            .map(drop)
            .map_err(|_| StoreError::Deposed)
    }

    pub async fn lost(&mut self) {
        while self.certain_until.changed().await.is_ok() {}
    }

    /// etcd itself refuses the change unless this leader's key is still there. Returns the revision.
    pub(super) async fn change(&self, change: Change) -> Result<i64, StoreError> {
        let outcome = self
            .etcd
            .client
            .change_if(&self.etcd.leader_key(), self.fence, change)
            .await
            .map_err(self.etcd.failed("write"))?;
        if outcome.succeeded {
            Ok(outcome.header.revision)
        } else {
            Err(StoreError::Deposed)
        }
    }

    pub(super) fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    /// Lets the next leader start at once.
    pub async fn resign(self) {
        // Failing that, the lease runs out.
        let _ = self.etcd.client.revoke(self.lease).await;
    }
}
