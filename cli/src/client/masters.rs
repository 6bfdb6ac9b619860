//! Finding the leader among several masters.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use gleaner_protocol::client::WatchRequest;
use gleaner_protocol::client::control_client::ControlClient;
use gleaner_protocol::dial::{self, Connection, Credential, MasterAddress};
use tokio::task::JoinSet;
use tonic::Code;

use super::session::{Control, RETRY_INTERVAL, is_broken_link};

/// A master that is slower than this to say whether it leads is passed over.
const ANSWER_DEADLINE: Duration = Duration::from_secs(3);

/// Longer than it takes to replace a leader that has died.
const ELECTION: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Masters {
    /// Never empty.
    pub addresses: Vec<MasterAddress>,
    pub credential: Option<Credential>,
}

enum Miss {
    Follower(String),
    Absent(String),
}

impl Masters {
    /// Waits out an election, but not masters that are all away.
    pub async fn connect(&self) -> Result<Connection> {
        if let [only] = &self.addresses[..] {
            return dial::connect(only, self.credential.as_ref())
                .await
                .map_err(|error| {
                    anyhow!(
                        "{error}; check --master or GLEANER_MASTER, or start one with `gleaner up`"
                    )
                });
        }
        let started = Instant::now();
        loop {
            let misses = match self.ask_all().await {
                Ok(leader) => return Ok(leader),
                Err(misses) => misses,
            };
            if started.elapsed() > ELECTION
                || misses.iter().all(|miss| matches!(miss, Miss::Absent(_)))
            {
                let mut reasons: Vec<String> = misses
                    .into_iter()
                    .map(|(Miss::Follower(why) | Miss::Absent(why))| why)
                    .collect();
                reasons.sort();
                bail!("none of the masters leads: {}", reasons.join("; "));
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// A lone master's connection mends itself, so there is nothing to look for.
    pub async fn look_again(&self) -> Option<Connection> {
        if self.addresses.len() == 1 {
            None
        } else {
            self.ask_all().await.ok()
        }
    }

    async fn ask_all(&self) -> Result<Connection, Vec<Miss>> {
        let mut asked: JoinSet<_> = self
            .addresses
            .iter()
            .map(|address| ask(address.clone(), self.credential.clone()))
            .collect();
        let mut misses = Vec::new();
        while let Some(Ok(answer)) = asked.join_next().await {
            match answer {
                Ok(leader) => return Ok(leader),
                Err(miss) => misses.push(miss),
            }
        }
        Err(misses)
    }
}

impl std::fmt::Display for Masters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            &self
                .addresses
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

pub fn control_on(connection: Connection) -> Control {
    // A list is as long as the user's own jobs make it.
    ControlClient::new(connection).max_decoding_message_size(usize::MAX)
}

/// Only the leader looks at a request, so even its refusal of an empty one shows who it is.
async fn ask(address: MasterAddress, credential: Option<Credential>) -> Result<Connection, Miss> {
    let probe = async {
        let connection = dial::connect(&address, credential.as_ref())
            .await
            .map_err(|error| Miss::Absent(error.to_string()))?;
        match control_on(connection.clone())
            .watch(WatchRequest::default())
            .await
        {
            Err(status) if is_broken_link(&status) => {
                Err(Miss::Absent(format!("{address} broke the connection")))
            }
            Err(status) if status.code() == Code::Unavailable => {
                Err(Miss::Follower(format!("{address}: {}", status.message())))
            }
            _ => Ok(connection),
        }
    };
    let answer = tokio::time::timeout(ANSWER_DEADLINE, probe).await;
    answer.unwrap_or_else(|_| Err(Miss::Absent(format!("{address} does not answer"))))
}
