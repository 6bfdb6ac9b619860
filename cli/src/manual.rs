//! `gleaner __manual DIR` writes the manual pages and shell completions that the packages ship.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::exit;

/// It is outside the grammar, where even a hidden command would be completed.
pub fn write_if_asked() -> Option<Result<u8>> {
    let mut arguments = std::env::args_os().skip(1);
    let dir = (arguments.next()? == "__manual").then(|| arguments.next())??;
    let written = write(dir.as_ref()).with_context(|| format!("cannot write in {dir:?}"));
    Some(written.map(|()| exit::SUCCESS))
}

fn write(dir: &Path) -> std::io::Result<()> {
    fs::create_dir_all(dir)?;
    clap_mangen::generate_to(Cli::command(), dir)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Cli::command(), "gleaner", dir)?;
    }
    Ok(())
}
