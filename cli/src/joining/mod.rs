//! `token` on the master's side, and `join` on the new host's.

mod address;
mod join;
mod services;
mod token;

use std::path::Path;

use anyhow::{Result, anyhow};
use gleaner_protocol::dial::{self, Joined};

pub use join::join;
pub use token::execute as token;

use crate::UsageError;
use crate::terminal::say;

/// Gives an agent what `join` wrote, unless its settings name a socket or another credential.
pub fn secure(config: &mut gleaner_agent::Config, ca_file: Option<&Path>) -> Result<()> {
    let mut masters = std::mem::take(&mut config.masters);
    let is_overridden =
        config.credential.is_some() || masters.iter().any(|master| master.authority().is_none());
    if !is_overridden
        && let Some(joined) = Joined::read(&config.state_dir).map_err(|problem| anyhow!(problem))?
    {
        masters = joined
            .addresses(masters)
            .map_err(|problem| anyhow!(problem))?;
        config.credential = Some(joined.credential);
    } else if Joined::path(&config.state_dir).exists() {
        say(
            "this host has joined a master, but the agent's own `master` or `credential` setting comes first",
        );
    }
    config.masters =
        dial::with_ca_file(masters, ca_file).map_err(|problem| UsageError(anyhow!(problem)))?;
    Ok(())
}
