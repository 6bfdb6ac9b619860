//! One health check. It runs in the task's cgroup as the task's user, under a parent outside
//! that enforces the timeout even if the agent dies.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use serde::{Deserialize, Serialize};

use super::spec::{self, Spec};
use super::{detach, exec, web};
use crate::records::LaunchFailure;

pub(super) const ARGUMENT: &str = "check";

/// What a health check tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Probe {
    /// The command that it is given with.
    Command,
    Http {
        url: String,
    },
    Tcp {
        port: u16,
        ipv6: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Check {
    pub spec: Spec,
    pub probe: Probe,
    pub timeout: Option<Duration>,
}

/// Why the task is not well, if it is not.
pub type Verdict = Result<(), String>;

impl Check {
    /// Blocks for as long as the check takes. An error says nothing about the task.
    pub fn run(&self) -> io::Result<Verdict> {
        let output = spec::own_binary()
            .arg(ARGUMENT)
            .stdin(spec::in_memory(self)?)
            .stdout(Stdio::piped())
            .output()?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

pub(super) fn main() -> ExitCode {
    let Some(check) = super::read_stdin::<Check>() else {
        return ExitCode::from(2);
    };
    detach::detach(c"gleaner-check");
    match judge(&check).and_then(|verdict| Ok(serde_json::to_writer(io::stdout(), &verdict)?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn judge(check: &Check) -> io::Result<Verdict> {
    detach::restore_default_signals();
    let child_ends = SigSet::from(Signal::SIGCHLD);
    child_ends.thread_block()?;
    let ended = SignalFd::with_flags(&child_ends, SfdFlags::SFD_CLOEXEC)?;
    let (mut report, mut report_end) = io::pipe()?;
    let null = || std::fs::File::create("/dev/null").map(OwnedFd::from);
    let output = [null()?, null()?];

    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let instead = || try_by_itself(&check.probe).map_err(LaunchFailure::other);
        let Err(failure) = exec::become_task(&check.spec, || true, &output, instead);
        let _ = report_end.write_all(failure.message.as_bytes());
        // SAFETY: it ends the process without running what belongs to the parent.
        unsafe { libc::_exit(127) }
    };
    drop(report_end);
    let limit = check.timeout.and_then(|it| PollTimeout::try_from(it).ok());
    let mut watched = [PollFd::new(ended.as_fd(), PollFlags::POLLIN)];
    let in_time = poll(&mut watched, limit.unwrap_or(PollTimeout::NONE))? > 0;
    let status = finish(child);
    let mut failure = String::new();
    report.read_to_string(&mut failure)?;
    Ok(match status {
        _ if !in_time => Err(format!(
            "no result within {:?}",
            check.timeout.unwrap_or_default()
        )),
        _ if !failure.is_empty() => Err(failure),
        Ok(WaitStatus::Exited(_, 0)) => Ok(()),
        Ok(WaitStatus::Exited(_, code)) => Err(format!("the command exited with code {code}")),
        _ => Err("the check was killed".to_owned()),
    })
}

/// Until it is reaped, the child's id can be nobody else's.
fn finish(child: Pid) -> nix::Result<WaitStatus> {
    let _ = killpg(child, Signal::SIGKILL);
    let _ = kill(child, Signal::SIGKILL);
    waitpid(child, None)
}

/// Exits if the probe passes. `Ok` means that there is a command to run.
fn try_by_itself(probe: &Probe) -> Verdict {
    match probe {
        Probe::Command => return Ok(()),
        Probe::Http { url } => {
            let answer = web::loopback_client().get(url).call();
            answer.map_err(|error| format!("GET {url}: {}", web::describe(error)))?;
        }
        Probe::Tcp { port, ipv6 } => {
            let loopback = if *ipv6 {
                IpAddr::from(Ipv6Addr::LOCALHOST)
            } else {
                IpAddr::from(Ipv4Addr::LOCALHOST)
            };
            TcpStream::connect((loopback, *port))
                .map_err(|error| format!("port {port}: {error}"))?;
        }
    }
    // SAFETY: as above.
    unsafe { libc::_exit(0) }
}
