//! The flags of the commands that look after a host.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Access;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The daemons' configuration [default: GLEANER_CONFIG, else /etc/gleaner/gleaner.toml if it is there]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Say whether the daemons would accept a file, and if not, which line is wrong
    ///
    /// Changes nothing. Exits with 2 if the file has a mistake.
    Check {
        /// The file [default: GLEANER_CONFIG, else /etc/gleaner/gleaner.toml]
        file: Option<PathBuf>,
    },
}

#[derive(Debug, Args)]
pub struct TeardownArgs {
    /// The agent's configuration, for its state_dir
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The agent's state directory [default: as for `gleaner agent`]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}
