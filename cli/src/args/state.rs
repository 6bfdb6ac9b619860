//! `state export` and `state import`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::values;

#[derive(Debug, Subcommand)]
pub enum StateCommand {
    /// Write the master's whole state to a file; the master may be running
    Export(StateArgs),
    /// Fill an empty store from such a file; no master may be using it
    Import(StateArgs),
}

#[derive(Debug, Args)]
pub struct StateArgs {
    /// The backup, which holds jobs' environments; - is standard output or input
    pub file: PathBuf,
    /// The master's state directory; for `up`, the `master` beneath its own [default: as for `gleaner master`]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The members of the etcd that holds the state instead
    #[arg(long, value_name = "URL,...", value_delimiter = ',', value_parser = values::name, conflicts_with = "state_dir")]
    pub etcd: Vec<String>,
    /// What the cluster's keys in etcd start with
    #[arg(long, value_name = "PREFIX", default_value = gleaner_master::DEFAULT_ETCD_PREFIX, value_parser = values::name)]
    pub etcd_prefix: String,
}
