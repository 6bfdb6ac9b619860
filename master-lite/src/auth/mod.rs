//! Authentication: from a connection and its headers to a [`Caller`].

mod caller;
mod credentials;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::unistd::{Uid, User};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub use caller::{Caller, Principal};
pub use credentials::{Entry, read_file, read_or_create};

/// Ordinary users' ids start here unless `/etc/login.defs` says otherwise.
const DEFAULT_FIRST_USER: u32 = 1000;

/// systemd's dynamic users, and `nobody`.
const HIGH_SYSTEM_IDS: std::ops::RangeInclusive<u32> = 61184..=65535;

/// The other end of a connection.
#[derive(Clone, Debug)]
pub enum Peer {
    Local(Caller),
    Tcp,
}

#[derive(Debug)]
pub struct Authenticator {
    entries: Vec<Entry>,
    no_auth: bool,
    owner: u32,
    first_user: u32,
    system_users: Vec<String>,
}

#[derive(Debug)]
pub enum Refusal {
    Unauthenticated(&'static str),
    Forbidden(&'static str),
}

impl Authenticator {
    pub fn new(entries: Vec<Entry>, no_auth: bool, system_users: Vec<String>) -> Self {
        let login_defs = std::fs::read_to_string("/etc/login.defs").unwrap_or_default();
        let first_user = login_defs
            .lines()
            .find_map(|line| line.strip_prefix("UID_MIN")?.trim().parse().ok());
        Self {
            entries,
            no_auth,
            owner: Uid::effective().as_raw(),
            first_user: first_user.unwrap_or(DEFAULT_FIRST_USER),
            system_users,
        }
    }

    /// May block, since the name can come from a directory service.
    pub fn local_peer(&self, uid: u32, gid: u32) -> Peer {
        let name = User::from_uid(uid.into())
            .ok()
            .flatten()
            .map_or_else(|| uid.to_string(), |user| user.name);
        let operator = uid == 0 || uid == self.owner;
        let system = uid < self.first_user || HIGH_SYSTEM_IDS.contains(&uid);
        let may_submit = operator || !system || self.system_users.contains(&name);
        Peer::Local(Caller {
            principal: Principal::Local {
                uid,
                gid,
                name,
                host: gleaner_protocol::host::node_name(),
            },
            operator,
            may_submit,
            users: Vec::new(),
        })
    }

    pub fn client(&self, peer: &Peer, authorization: Option<&[u8]>) -> Result<Caller, Refusal> {
        let caller = |principal, operator, users| Caller {
            principal,
            operator,
            may_submit: true,
            users,
        };
        match peer {
            Peer::Local(caller) => Ok(caller.clone()),
            Peer::Tcp if self.no_auth => Ok(caller(Principal::Anonymous, true, Vec::new())),
            Peer::Tcp => match self.entry(authorization)? {
                Entry { agent: true, .. } => Err(Refusal::Forbidden(
                    "an agent's credential is good only for the agent link; use a client's, such as operator.credential in the master's state directory",
                )),
                Entry {
                    principal,
                    operator,
                    users,
                    ..
                } => Ok(caller(
                    Principal::Remote {
                        name: principal.clone(),
                    },
                    *operator,
                    users.clone(),
                )),
            },
        }
    }

    pub fn agent(&self, peer: &Peer, authorization: Option<&[u8]>) -> Result<(), Refusal> {
        const NEEDED: &str = "an agent needs an agent's credential; pass --credential with a copy of agent.credential from the master's state directory";
        match peer {
            Peer::Local(Caller { operator: true, .. }) => Ok(()),
            Peer::Tcp if self.no_auth => Ok(()),
            _ if authorization.is_none() => Err(Refusal::Unauthenticated(NEEDED)),
            _ if self.entry(authorization)?.agent => Ok(()),
            _ => Err(Refusal::Forbidden(NEEDED)),
        }
    }

    fn entry(&self, authorization: Option<&[u8]>) -> Result<&Entry, Refusal> {
        let header = authorization.ok_or(Refusal::Unauthenticated(
            "the master needs a credential over TCP: send HTTP Basic authentication, or pass gleaner --credential FILE; the operator's is operator.credential in the master's state directory",
        ))?;
        let offered = str::from_utf8(header)
            .ok()
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            .and_then(|(_, encoded)| STANDARD.decode(encoded.trim()).ok())
            .ok_or(Refusal::Unauthenticated(
                "the Authorization header must be \"Basic\" and the base64 of principal:secret",
            ))?;
        // Digests are all one length, so comparing them gives away nothing of a secret's.
        let offered = Sha256::digest(offered);
        let matches = |entry: &&Entry| {
            Sha256::digest(format!("{}:{}", entry.principal, entry.secret))
                .ct_eq(&offered)
                .into()
        };
        self.entries
            .iter()
            .find(matches)
            .ok_or(Refusal::Unauthenticated(
                "the master does not know that credential: the principal or the secret is wrong",
            ))
    }
}
