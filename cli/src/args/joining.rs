//! The commands that add a host to a cluster.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::{Access, values};

#[derive(Debug, Subcommand)]
pub enum TokenCommand {
    /// Print a token with which another host can join
    ///
    /// A master that listens on loopback then also listens on the token's address, with TLS
    /// only, for as long as a token or a joined host needs it.
    Create {
        /// How long it can be used for; hosts that have joined stay
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::positive_duration)]
        expires: Duration,
        /// How many hosts can join with it
        #[arg(long, value_name = "N", default_value = "1", value_parser = values::positive_count)]
        uses: u32,
        /// Where hosts reach the master, or each of several [default: its own address]
        #[arg(long, value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = values::name)]
        address: Vec<String>,
        #[command(flatten)]
        access: Access,
    },

    /// List the tokens that can still be used, and the hosts that have joined
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        access: Access,
    },

    /// Revoke a token, or the credential of a host that has joined
    Revoke {
        /// A token's id, or a joined host's id or hostname
        #[arg(value_parser = values::name)]
        id: String,
        #[command(flatten)]
        access: Access,
    },
}

#[derive(Args)]
pub struct JoinArgs {
    /// The token, which other users can see in the process list if it is given here [default: from standard input]
    pub token: Option<String>,
    /// Read the token from this file
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    pub token_file: Option<PathBuf>,
    /// The agent's state directory, if it is not the usual one; no service is touched then
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl std::fmt::Debug for JoinArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JoinArgs").finish_non_exhaustive()
    }
}
