//! The checks of how gleaner itself is set up: ports, permissions and the way to the master.

use std::fs;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use gleaner_agent::Config as AgentConfig;
use gleaner_isolator::{effective_uid, listener_on};
use gleaner_master::Config as MasterConfig;
use gleaner_protocol::client::StatusRequest;
use gleaner_protocol::dial::{Connection, Joined, MasterAddress, find_local_master};
use gleaner_protocol::host::node_name;
use gleaner_protocol::link::wire::{self, link_client::LinkClient};
use gleaner_protocol::state_dir::check_trusted;
use tonic::Code;

use super::{Finding, Subject, account, quoted};
use crate::args::Access;
use crate::client::Session;
use crate::settings::check::SYSTEM_FILE;

const PATIENCE: Duration = Duration::from_secs(20);

pub fn ports(subject: Subject, master: &MasterConfig, agent: &AgentConfig) -> Vec<Finding> {
    let daemons = [
        ("master", master.listen, 5050),
        ("agent", agent.listen, 5051),
    ];
    // Joining has switched this host's own master off.
    let is_off = |daemon: &str| {
        daemon == "master" && subject.has_units && Joined::path(&agent.state_dir).exists()
    };
    let running = daemons.into_iter().filter(|(daemon, ..)| !is_off(daemon));
    let findings = running.map(|(daemon, mut address, usual)| {
        // The default was worked out for whoever asks.
        if subject.is_systems && effective_uid() != 0 && address.port() == 0 {
            address.set_port(usual);
        }
        port(subject, daemon, address)
    });
    findings.collect()
}

fn port(subject: Subject, daemon: &str, address: SocketAddr) -> Finding {
    const CHECK: &str = "ports";
    let number = address.port();
    if number == 0 {
        return Finding::ok(CHECK, format!("the {daemon} takes any free one"));
    }
    let ours = format!("{address}, for the {daemon},");
    let lost = format!("the {daemon} cannot start");
    let fix = if subject.has_units {
        format!(
            "editor {SYSTEM_FILE} && systemctl restart gleaner-{daemon}    # set listen under [{daemon}]"
        )
    } else {
        format!("gleaner {daemon} --listen 127.0.0.1:PORT    # or set listen under [{daemon}]")
    };
    match TcpListener::bind(address) {
        Ok(_) => Finding::ok(CHECK, format!("{ours} is free")),
        Err(error) if error.kind() != ErrorKind::AddrInUse => match error.kind() {
            ErrorKind::PermissionDenied if effective_uid() != 0 => {
                Finding::ok(CHECK, format!("{ours} can be checked only by root"))
            }
            _ => Finding::error(CHECK, format!("{ours} cannot be used: {error}"), &lost, fix),
        },
        Err(_) => match listener_on(number) {
            Some(it) if it.program == "gleaner" => {
                Finding::ok(CHECK, format!("{ours} is held by gleaner (pid {})", it.pid))
            }
            Some(it) => {
                let found = format!("{ours} is held by {} (pid {})", it.program, it.pid);
                Finding::error(CHECK, found, &lost, fix)
            }
            None => Finding::ok(
                CHECK,
                format!("{ours} is in use; root can see whether by gleaner"),
            ),
        },
    }
}

pub fn permissions(
    subject: Subject,
    file: Option<&Path>,
    master: &MasterConfig,
    agent: &AgentConfig,
) -> Vec<Finding> {
    const CHECK: &str = "permissions";
    let mut findings = Vec::new();
    let mut forbid = |path: &Path, bits: u32, problem: &str, lost: &str, change: &str| {
        if fs::metadata(path).is_ok_and(|found| found.mode() & bits != 0) {
            let found = format!("{} {problem}", path.display());
            findings.push(Finding::error(
                CHECK,
                found,
                lost,
                format!("chmod {change} {}", quoted(path)),
            ));
        }
    };
    for path in file
        .into_iter()
        .chain(master.acls.as_deref())
        .chain([&*agent.state_dir])
    {
        let lost = "any user can decide what gleaner runs, and as whom";
        forbid(path, 0o002, "can be written by anyone", lost, "o-w");
    }
    let own = ["operator.credential", "agent.credential"].map(|name| master.state_dir.join(name));
    let joined = Some(Joined::path(&agent.state_dir));
    let agents = file.and_then(|file| {
        crate::settings::check::agent_args(Some(file))
            .ok()?
            .credential
    });
    for path in own.iter().chain(
        [&master.credentials, &master.tls_key, &agents, &joined]
            .into_iter()
            .flatten(),
    ) {
        let lost = "any user who reaches it can act with those credentials";
        forbid(path, 0o006, "is open to every user", lost, "o-rw");
    }

    if let (Err(problem), Ok(found)) = (
        check_trusted(&agent.state_dir),
        fs::metadata(&agent.state_dir),
    ) && found.mode() & 0o002 == 0
        && subject.is_systems == (effective_uid() == 0)
    {
        let fix = "gleaner agent --state-dir DIR    # or set state_dir under [agent]";
        findings.push(Finding::error(
            CHECK,
            problem,
            "the agent cannot start",
            fix,
        ));
    }
    if subject.has_units && file == Some(Path::new(SYSTEM_FILE)) {
        findings.extend(account::unreadable(master));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            CHECK,
            "no setting, secret or state in sight is open to others",
        ));
    }
    findings
}

/// Goes the way that the flags say, or else the way that this host's agent does.
pub async fn reach(subject: Subject, access: Access, agent: &AgentConfig) -> Vec<Finding> {
    const CHECK: &str = "master";
    const LOST: &str = "no job can be submitted or started; running tasks go on";
    let is_remote = |address: &MasterAddress| address.authority().is_some();
    let (addresses, access) = if access.master.is_empty() {
        (agent.masters.clone(), None)
    } else {
        (access.master.clone(), Some(access))
    };
    if subject.has_units
        && effective_uid() != 0
        && access.is_none()
        && find_local_master().is_none()
    {
        let found = "none runs here, and only root can see whether this host has joined one";
        let lost = "jobs can be submitted here only with --master";
        return vec![Finding::warning(CHECK, found, lost, "sudo gleaner doctor")];
    }
    let place: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let place = place.join(",");
    let start = if addresses.iter().any(is_remote) {
        "gleaner doctor    # on the master's host; and open its port in the firewall".to_owned()
    } else {
        subject.start("master")
    };
    let as_agent = access.is_none() && agent.credential.is_some();
    let asking = async {
        let session = match access {
            Some(access) => Session::open(access).await?,
            None => Session::connect(addresses, agent.credential.clone()).await?,
        };
        if as_agent {
            return anyhow::Ok(knock(session.connection().await?).await.map(|()| None));
        }
        let status = session.control().status(StatusRequest {}).await;
        anyhow::Ok(status.map(|status| Some(status.into_inner().hosts)))
    };
    let failed = |found: String, fix: &str| vec![Finding::error(CHECK, found, LOST, fix)];
    let answers = Finding::ok(CHECK, format!("{place} answers"));
    let absent = |found: String| {
        let lost = "this host runs no new task and lends nothing";
        Finding::warning("agent", found, lost, subject.start("agent"))
    };
    let hosts = match tokio::time::timeout(PATIENCE, asking).await {
        Ok(Ok(Ok(Some(hosts)))) => hosts,
        // The master shows an agent no hosts, so only the agent's port tells whether it runs.
        Ok(Ok(Ok(None))) => {
            let is_down = agent.listen.port() != 0 && TcpListener::bind(agent.listen).is_ok();
            let down = is_down.then(|| absent(format!("no agent listens on {}", agent.listen)));
            return [answers].into_iter().chain(down).collect();
        }
        // The credential is known, and not good for this.
        Ok(Ok(Err(refusal))) if refusal.code() == Code::PermissionDenied && !as_agent => {
            return vec![answers];
        }
        Ok(Ok(Err(refusal))) if refusal.code() == Code::Unauthenticated => {
            let fix = if as_agent {
                "gleaner join    # with a token from `gleaner token create` on the master's host"
            } else {
                "gleaner doctor --credential FILE    # or join this host again"
            };
            return failed(format!("{place}: {}", refusal.message()), fix);
        }
        Ok(Ok(Err(refusal))) => return failed(format!("{place}: {}", refusal.message()), &start),
        Ok(Err(error)) => {
            let text = error.to_string();
            let cause = text.split("; check --master").next().unwrap_or_default();
            return failed(cause.to_owned(), &start);
        }
        Err(_) => return failed(format!("{place} does not answer"), &start),
    };

    let name = agent.hostname.clone().unwrap_or_else(node_name);
    let agent = match hosts
        .iter()
        .find(|host| host.connected && host.hostname == name)
    {
        Some(host) => Finding::ok("agent", format!("{name} is connected: {}", host.isolation)),
        None => absent(format!("no agent called {name} is connected")),
    };
    vec![answers, agent]
}

/// An agent's credential opens only the link. One that is closed before its greeting disturbs no agent.
async fn knock(connection: Connection) -> Result<(), tonic::Status> {
    let nothing = tokio_stream::empty::<wire::ToMaster>();
    let mut link = LinkClient::new(connection);
    match link.attach(nothing).await {
        Err(refusal) if refusal.code() != Code::InvalidArgument => Err(refusal),
        _ => Ok(()),
    }
}
