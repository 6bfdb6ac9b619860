//! The gRPC services that make, list and revoke tokens, and that take a token for a credential.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use gleaner_protocol::dial::{self, Credential, MasterAddress};
use gleaner_protocol::joining::joining_server::Joining;
use gleaner_protocol::joining::revoke_reply::Revoked;
use gleaner_protocol::joining::tokens_server::Tokens;
use gleaner_protocol::joining::{self as wire};
use tonic::{Request, Response, Status};
use uuid::Uuid;

use super::doors;
use super::hub::Hub;
use super::router::Router;
use crate::auth::{Action, Caller, Principal};
use crate::clock::LONGEST_WAIT;
use crate::roster::{JoinedHost, Terms, Token, Way};
use crate::state::State;

const MOST_ADDRESSES: usize = 16;
const LOOKUP: Duration = Duration::from_secs(5);

type Reply<T> = Result<Response<T>, Status>;

/// Made for one request, by `who`.
pub struct Service<T> {
    pub router: Arc<Router>,
    pub hub: Arc<Hub>,
    pub who: T,
}

fn new_credential(kind: &str) -> Credential {
    let id = Uuid::new_v4().simple().to_string();
    Credential {
        principal: format!("{kind}-{}", &id[..12]),
        secret: Uuid::new_v4().simple().to_string(),
    }
}

/// Without an IPv6 address's brackets.
fn host_of(address: &str) -> &str {
    address
        .rsplit_once(':')
        .map_or(address, |(host, _)| host)
        .trim_matches(['[', ']'])
}

impl Service<Caller> {
    fn addresses(&self, request: &wire::CreateRequest) -> Result<Vec<String>, String> {
        let Router {
            config, address, ..
        } = &*self.router;
        let (ip, several) = (config.listen.ip(), !config.etcd.is_empty());
        let own = std::slice::from_ref(address);
        let named = match (&request.addresses[..], &request.guessed_addresses[..]) {
            ([], guessed @ [_, _, ..]) => guessed,
            ([], _) if config.advertise.is_some() || several => own,
            ([], guessed @ [_]) if ip.is_loopback() || ip.is_unspecified() => guessed,
            ([], _) if ip.is_loopback() => {
                return Err("this host seems to have no address that others can reach; give one with --address".into());
            }
            ([], _) => own,
            (given, _) => given,
        };
        if named.len() > MOST_ADDRESSES || named.iter().any(|text| text.len() > 300) {
            return Err(format!(
                "--address takes at most {MOST_ADDRESSES} addresses, of 300 bytes each"
            ));
        }
        let with_port = |text: &String| {
            let parsed = text
                .parse::<MasterAddress>()
                .map_err(|error| format!("--address: {error}"))?;
            let full = parsed
                .authority()
                .ok_or("--address must be HOST or HOST:PORT")?;
            let (host, port) = full.rsplit_once(':').unwrap_or_default();
            let has_port = text
                .trim_end_matches('/')
                .ends_with(&format!("{host}:{port}"));
            if host_of(full)
                .parse::<IpAddr>()
                .is_ok_and(|ip| ip.is_unspecified())
            {
                return Err(format!(
                    "--address {host} is no address that a host can dial; give one of this host's own"
                ));
            }
            if !self.router.tls.is_for(host_of(full)) {
                return Err(format!(
                    "the master's --tls-cert is not for {host}; give --address a name that it is for"
                ));
            }
            Ok(if has_port {
                full.to_owned()
            } else {
                format!("{host}:{}", config.listen.port())
            })
        };
        named.iter().map(with_port).collect()
    }

    /// What `addresses` stand for, unless `--listen` already decides what can be reached.
    async fn possible_doors(
        &self,
        addresses: &[String],
    ) -> Result<Option<BTreeSet<IpAddr>>, String> {
        let config = &self.router.config;
        if !config.listen.ip().is_loopback() || !config.etcd.is_empty() {
            return Ok(None);
        }
        let mut ips = BTreeSet::new();
        for address in addresses {
            let found = tokio::time::timeout(LOOKUP, tokio::net::lookup_host(address)).await;
            ips.extend(
                found
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|found| found.ip()),
            );
        }
        if ips.contains(&config.listen.ip()) {
            return Ok(None);
        }
        if !config.opens_doors() {
            return Err("with --no-auth the master stays on loopback; start it without".into());
        }
        // Debian gives a host's own name a loopback address, which is not what others dial.
        let is_literal = |ip: &IpAddr| {
            addresses
                .iter()
                .any(|address| host_of(address).parse() == Ok(*ip))
        };
        ips.retain(|ip| !ip.is_loopback() || is_literal(ip));
        Ok(Some(ips))
    }

    fn open_doors(
        &self,
        possible: BTreeSet<IpAddr>,
        way: &mut Way,
        notes: &mut Vec<String>,
    ) -> Result<(), String> {
        let port = self.router.config.listen.port();
        for ip in possible {
            let address = std::net::SocketAddr::new(ip, port);
            match self.router.doors.open(ip) {
                Ok(false) => {}
                Ok(true) => notes.push(format!(
                    "the master now also listens on {address}, with TLS only, for as long as a token or a joined host needs it"
                )),
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable => continue,
                Err(error) => return Err(format!("cannot listen on {address}: {error}")),
            }
            way.doors.insert(ip);
        }
        if way.doors.is_empty() {
            return Err(format!(
                "the master listens on loopback, and {} is no other address of its host; give --address one that is, or behind NAT set the master's --listen to 0.0.0.0:{port}",
                way.addresses.join(", ")
            ));
        }
        Ok(())
    }
}

fn token_view(id: &str, token: &Token) -> wire::Token {
    wire::Token {
        id: id.to_owned(),
        created_by: token.created_by.clone(),
        created_ms: token.created.millis(),
        expires_ms: token.expires.millis(),
        uses_left: token.uses_left,
        addresses: token.way.addresses.clone(),
    }
}

fn host_view(state: &State, id: &str, host: &JoinedHost) -> wire::Host {
    let agent_id = host
        .agent
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    wire::Host {
        id: id.to_owned(),
        hostname: host.hostname.clone(),
        token_id: host.token.clone(),
        joined_ms: host.joined.millis(),
        connected: state
            .cluster
            .host(&agent_id)
            .is_some_and(|host| host.agent.link().is_some()),
        agent_id,
    }
}

fn revoke(state: &mut State, name: &String) -> Result<Revoked, Status> {
    if let Some(token) = state.roster.revoke_token(name) {
        return Ok(Revoked::Token(token_view(name, &token)));
    }
    let named = state
        .roster
        .hosts()
        .filter(|(id, host)| *id == name || host.hostname == *name);
    let mut named: Vec<_> = named.map(|(id, host)| host_view(state, id, host)).collect();
    // A host chooses its own hostname, and must not shield another by taking its id.
    if named.iter().any(|host| host.id == *name) {
        named.retain(|host| host.id == *name);
    }
    match named.pop() {
        None => Err(Status::not_found(
            "no token or joined host has that id or hostname; `gleaner token list` shows them",
        )),
        Some(host) if named.is_empty() => {
            state.roster.revoke_host(&host.id);
            Ok(Revoked::Host(host))
        }
        Some(host) => Err(Status::invalid_argument(format!(
            "{} joined hosts are called {name:?}; give an id, such as {}",
            named.len() + 1,
            host.id
        ))),
    }
}

#[tonic::async_trait]
impl Tokens for Service<Caller> {
    async fn create(&self, request: Request<wire::CreateRequest>) -> Reply<wire::CreateReply> {
        self.who.authorize(Action::ManageHosts)?;
        let request = request.into_inner();
        let (lifetime, uses) = (Duration::from_millis(request.lifetime_ms), request.uses);
        if lifetime.is_zero() || lifetime > LONGEST_WAIT || uses == 0 {
            return Err(Status::invalid_argument(
                "--expires must be from 1ms to 365 days, and --uses at least 1",
            ));
        }
        doors::adopt_authority(&self.router, &self.hub);
        let anchor = self
            .router
            .tls
            .anchor()
            .map_err(Status::failed_precondition)?;
        let addresses = self.addresses(&request).map_err(Status::invalid_argument)?;
        let possible = self
            .possible_doors(&addresses)
            .await
            .map_err(Status::failed_precondition)?;
        let mut notes = Vec::new();
        if !self.router.config.etcd.is_empty() && addresses.len() == 1 {
            notes.push("the token names only one master; name them all with --address, so that hosts find the next leader".into());
        }
        let credential = new_credential("token");
        let add = |state: &mut State, now: crate::clock::Now| {
            let mut way = Way {
                addresses,
                doors: BTreeSet::new(),
            };
            let opened = possible.map_or(Ok(()), |possible| {
                self.open_doors(possible, &mut way, &mut notes)
            });
            let created_by = self.who.principal.name().unwrap_or_default().to_owned();
            let terms = Terms {
                created_by,
                lifetime,
                uses,
                way,
            };
            let added = opened.and_then(|()| state.roster.add_token(now.wall, &credential, terms));
            doors::align(&self.router, state, now);
            added
        };
        let token = self
            .hub
            .commit(add)
            .await?
            .map_err(Status::failed_precondition)?;
        self.router.changes.send_replace(());
        let view = token_view(&credential.principal, &token);
        let masters = token.way.addresses;
        self.who.audit(
            Action::ManageHosts,
            format_args!(
                "created {} for {uses} hosts to reach {}",
                view.id,
                masters.join(",")
            ),
        );
        Ok(Response::new(wire::CreateReply {
            secret_text: dial::Token {
                masters,
                pin: anchor.pin,
                credential,
            }
            .reveal(),
            token: Some(view),
            notes,
        }))
    }

    async fn list(&self, _: Request<wire::ListRequest>) -> Reply<wire::ListReply> {
        self.who.authorize(Action::ManageHosts)?;
        let listed = self.hub.read(|state, now| wire::ListReply {
            tokens: state
                .roster
                .tokens(now.wall)
                .map(|(id, token)| token_view(id, token))
                .collect(),
            hosts: state
                .roster
                .hosts()
                .map(|(id, host)| host_view(state, id, host))
                .collect(),
        });
        Ok(Response::new(listed.await?))
    }

    async fn revoke(&self, request: Request<wire::RevokeRequest>) -> Reply<wire::RevokeReply> {
        self.who.authorize(Action::ManageHosts)?;
        let name = request.into_inner().name;
        let revoked = self.hub.commit(|state, _| revoke(state, &name)).await;
        // Also if it is not stored yet, since it will be.
        self.router.changes.send_replace(());
        let revoked = revoked??;
        self.who.audit(
            Action::ManageHosts,
            match &revoked {
                Revoked::Token(token) => format!("revoked {}", token.id),
                Revoked::Host(host) => format!("revoked {} ({})", host.id, host.hostname),
            },
        );
        Ok(Response::new(wire::RevokeReply {
            revoked: Some(revoked),
        }))
    }
}

#[tonic::async_trait]
impl Joining for Service<Credential> {
    async fn join(&self, request: Request<wire::JoinRequest>) -> Reply<wire::JoinReply> {
        let wire::JoinRequest {
            hostname,
            former_principal,
            former_secret,
        } = request.into_inner();
        if hostname.is_empty() || hostname.len() > 255 {
            return Err(Status::invalid_argument(
                "the hostname must have 1 to 255 bytes",
            ));
        }
        let anchor = self
            .router
            .tls
            .anchor()
            .map_err(Status::failed_precondition)?;
        let (own, former) = (
            new_credential("host"),
            Credential {
                principal: former_principal,
                secret: former_secret,
            },
        );
        let detail = format!("{hostname} joined as {}", own.principal);
        let joined = self.hub.commit(|state, now| {
            state
                .roster
                .join(now.wall, &self.who, hostname, &own, &former)
        });
        joined.await?.map_err(Status::permission_denied)?;
        self.router.changes.send_replace(());
        let token = Principal::Remote {
            name: self.who.principal.clone(),
        };
        self.router.authenticator.record(&token, "join", &detail);
        Ok(Response::new(wire::JoinReply {
            principal: own.principal,
            secret: own.secret,
            authority: anchor.pem,
        }))
    }
}
