//! `gleaner resize`.

use anyhow::{Context, Result, bail};
use gleaner_protocol::client::{Kind, ResizeRequest};
use gleaner_protocol::size::{Size, format_bytes, format_cpus};
use gleaner_protocol::text::printable;

use super::session::Session;
use super::words::has_ended;
use crate::exit;
use crate::terminal::print;

pub async fn resize(session: &Session, request: ResizeRequest) -> Result<u8> {
    let asked = [
        (request.millicpus).map(|millicpus| format!("--cpus {}", format_cpus(millicpus))),
        (request.mem_bytes).map(|bytes| format!("--mem {}", format_bytes(bytes))),
    ];
    let reply = session.resize(request).await?;
    let job = reply.job.context("the master's reply names no job")?;
    if !job.resize_waits_for.is_empty() {
        let why = printable(&job.resize_waits_for);
        print(format_args!("waiting for {why}"))?;
        return Ok(exit::RESIZE_WAITS);
    }
    match job.applied {
        _ if has_ended(job.state()) => bail!("refused: it has ended"),
        Some(size) if job.kind() != Kind::Batch => {
            print(format_args!("applied: {}", Size::from(size)))?;
        }
        _ => {
            let asked = Vec::from_iter(asked.into_iter().flatten()).join(", ");
            let whom = if job.kind() == Kind::Batch {
                "each item has"
            } else {
                "it will start with"
            };
            print(format_args!("applied: {whom} {asked}"))?;
        }
    }
    Ok(exit::SUCCESS)
}
