//! The packaged services of a host that joins: its agent changes masters, and its own master rests.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use gleaner_protocol::dial;
use gleaner_protocol::joining::ListRequest;
use gleaner_protocol::joining::tokens_client::TokensClient;

use crate::client::Session;
use crate::client::words::plural;
use crate::daemon;
use crate::settings::check::{self, SYSTEM_FILE};
use crate::terminal::say;

const AGENT: &str = "gleaner-agent.service";
const MASTER: &str = "gleaner-master.service";

pub struct Services {
    pub agent_state_dir: PathBuf,
    has_master: bool,
}

fn is_installed(unit: &str) -> bool {
    let shown = Command::new("systemctl")
        .args(["show", "--property=LoadState", "--value", unit])
        .stderr(Stdio::null())
        .output();
    shown.is_ok_and(|shown| shown.stdout.trim_ascii() == b"loaded")
}

fn systemctl(args: &[&str]) -> Result<()> {
    let attempt = || {
        format!(
            "`systemctl {}` failed; `journalctl -u gleaner-agent` may say why",
            args.join(" ")
        )
    };
    let status = Command::new("systemctl")
        .arg("--quiet")
        .args(args)
        .status()
        .with_context(attempt)?;
    ensure!(status.success(), attempt());
    Ok(())
}

impl Services {
    /// `None` if gleaner does not run as a service here.
    pub async fn find() -> Result<Option<Self>> {
        if !is_installed(AGENT) {
            return Ok(None);
        }
        ensure!(
            nix::unistd::geteuid().is_root(),
            "gleaner runs as a service here, so joining takes root; use sudo, or give --state-dir for an agent of your own"
        );
        let agent = check::agent_args(Some(Path::new(SYSTEM_FILE)).filter(|file| file.exists()))?;
        ensure!(
            agent.credential.is_none() && agent.master.is_empty() && agent.ca_file.is_none(),
            "the agent's `master`, `credential` or `ca_file` in {SYSTEM_FILE} would override joining; remove them first"
        );
        let agent_state_dir = daemon::state_dir(agent.common.state_dir.as_deref(), "agent")?;
        let has_master = is_installed(MASTER);
        if has_master {
            check_master_is_idle().await?;
        }
        Ok(Some(Self {
            agent_state_dir,
            has_master,
        }))
    }

    pub fn switch_over(self) -> Result<()> {
        if self.has_master {
            systemctl(&["disable", "--now", MASTER])?;
        }
        systemctl(&["restart", AGENT])?;
        say(
            "the agent now works for that master, where `gleaner status` shows it. This host's own master is switched off",
        );
        Ok(())
    }
}

/// Nobody's work, and no other host, may depend on the master that is about to be stopped.
async fn check_master_is_idle() -> Result<()> {
    let Some(local) = dial::find_local_master() else {
        return Ok(());
    };
    let session = Session::connect(vec![local], None).await?;
    let status = session.status().await?;
    let mut tokens = TokensClient::new(session.connection().await?);
    let listed = session.once(tokens.list(ListRequest {})).await?;
    let connected = status.hosts.iter().filter(|host| host.connected).count();
    if connected > 1 || !listed.hosts.is_empty() || !listed.tokens.is_empty() {
        bail!(
            "this host's master has tokens or other hosts, and joining would switch it off. Run `gleaner join` on the other host, or first `systemctl stop {MASTER}`"
        );
    }
    let counts = status.counts.unwrap_or_default();
    let tasks: u32 = status
        .frameworks
        .iter()
        .map(|framework| framework.tasks)
        .sum();
    let unfinished = u64::from(counts.waiting) + u64::from(counts.running) + u64::from(tasks);
    ensure!(
        unfinished == 0,
        "this host's own master has {}, and joining would switch it off; wait, or end them with `gleaner kill`",
        plural(unfinished, "unfinished task")
    );
    Ok(())
}
