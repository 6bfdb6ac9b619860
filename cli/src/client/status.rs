//! `gleaner status`.

use anyhow::Result;
use gleaner_protocol::client::{Counts, Framework, Host, Size};
use gleaner_protocol::text::printable;

use super::json;
use super::session::Session;
use super::table::Table;
use super::words::{memory_or_dash, plural, rounded_cpus, tally};
use crate::exit;
use crate::terminal::print;

pub async fn status(session: &Session, as_json: bool) -> Result<u8> {
    let status = session.status().await?;
    if as_json {
        json::print(&json::Status::from(&status))?;
        return Ok(exit::SUCCESS);
    }
    let mut parts: Vec<_> = status.hosts.iter().map(describe_host).collect();
    if parts.is_empty() {
        parts.push("No agent has joined; start one with `gleaner agent`.".into());
    }
    if !status.frameworks.is_empty() {
        parts.push(framework_table(&status.frameworks).to_string());
    }
    parts.extend(super::roles::share_table(&status.roles).map(|table| table.to_string()));
    let Counts {
        waiting, running, ..
    } = status.counts.unwrap_or_default();
    parts.push(
        match tally(Counts {
            waiting,
            running,
            ..Counts::default()
        }) {
            none if none.is_empty() => "Job queue: empty".into(),
            counts => format!("Job queue: {counts}"),
        },
    );
    print(parts.join("\n\n"))?;
    Ok(exit::SUCCESS)
}

fn describe_host(host: &Host) -> String {
    let mut table = Table::with_header(&["", "CPUS", "MEMORY"]);
    let mut row = |label: &str, size: Option<Size>, note: &str| {
        let cpus = size.map_or("-".into(), |size| rounded_cpus(size.millicpus));
        table.push([
            label,
            &cpus,
            &memory_or_dash(size.map(|size| size.mem_bytes)),
            note,
        ]);
    };
    row("  capacity", host.capacity, "");
    row(
        "  host load",
        host.host_load,
        "used outside gleaner's tasks",
    );
    row("  regular", host.regular, "for guaranteed tasks");
    row(
        "    allocated",
        host.allocated,
        &format!("to {}", plural(host.guaranteed_tasks, "task")),
    );
    row("    used", host.guaranteed_use, "");
    row("  pool", host.pool, "for revocable tasks");
    if host.pool_hour.is_some() {
        row("    for an hour", host.pool_hour, "predicted to last");
        row("    for a day", host.pool_day, "predicted to last");
    }
    row(
        "    lent",
        host.lent,
        &format!("to {}", plural(host.revocable_tasks, "task")),
    );
    row("    used", host.revocable_use, "");
    table.push(["  file cache", "", &memory_or_dash(host.cache_bytes)]);

    let link = if host.connected {
        ""
    } else {
        ", NOT CONNECTED"
    };
    let title = format!(
        "{}{link}: {}; estimator {}",
        host.hostname, host.isolation, host.estimator
    );
    let mut text = format!("{}\n{table}", printable(&title));
    for warning in &host.warnings {
        text += &format!("\n  warning: {}", printable(warning));
    }
    text
}

fn framework_table(frameworks: &[Framework]) -> Table {
    let mut table = Table::with_header(&["FRAMEWORK", "ID", "ROLES", "CONNECTED", "TASKS"]);
    for framework in frameworks {
        table.push([
            framework.name.clone(),
            framework.id.clone(),
            framework.roles.join(","),
            if framework.connected { "yes" } else { "no" }.into(),
            framework.tasks.to_string(),
        ]);
    }
    table
}
