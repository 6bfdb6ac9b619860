//! `gleaner top`.

use std::cmp::Reverse;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use console::{Term, measure_text_width, truncate_str};
use gleaner_protocol::client::{HostActivity, HostName, TaskActivity, TopReply};
use gleaner_protocol::text::printable;

use super::activity::{self, COLUMNS};
use super::session::Session;
use super::table::{Table, shortened};
use super::{json, status};
use crate::exit;
use crate::signals::{Interruption, Signals};
use crate::terminal::{self, Stream};

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn top(session: &Session, host: Option<String>, as_json: bool) -> Result<u8> {
    let host = super::why::host_name(host);
    let first = ask(session, &host).await?;
    if as_json {
        json::print(&json::top(&first))?;
    } else if std::io::stdout().is_terminal() && terminal::is_interactive() {
        return follow(session, &host, first).await;
    } else {
        terminal::print(frame(&first, usize::MAX, usize::MAX))?;
    }
    Ok(exit::SUCCESS)
}

async fn ask(session: &Session, host: &HostName) -> Result<TopReply> {
    session.once(session.control().top(host.clone())).await
}

/// It changes no mode of the terminal, so however it ends there is nothing to put back, and the
/// last frame stays to be read.
async fn follow(session: &Session, host: &HostName, mut latest: TopReply) -> Result<u8> {
    let mut signals = Signals::catch()?;
    let mut note = String::new();
    Stream::Stdout.write(b"\x1b[H\x1b[2J")?;
    loop {
        let (rows, columns) = Term::stdout().size_checked().unwrap_or((24, 80));
        let (rows, columns) = (usize::from(rows).saturating_sub(1), usize::from(columns));
        let text = format!(
            "{note}{}",
            frame(&latest, rows / latest.hosts.len().max(1), columns)
        );
        let lines = text.lines().take(rows);
        let lines =
            lines.map(|line| truncate_str(line, columns.saturating_sub(1), "") + "\x1b[K\n");
        let screen: String = lines.collect();
        Stream::Stdout.write(format!("\x1b[H{screen}\x1b[J").as_bytes())?;
        let next = async {
            tokio::time::sleep(INTERVAL).await;
            let reply = ask(session, host).await;
            if reply.is_err() {
                session.look_again().await;
            }
            reply
        };
        tokio::select! {
            reply = next => match reply {
                Ok(reply) => (latest, note) = (reply, String::new()),
                Err(error) => note = format!("OUT OF DATE: {}\n", printable(&error.to_string())),
            },
            signal = signals.next() => return Ok(match signal {
                Interruption::CtrlC => exit::SUCCESS,
                other => other.exit_code(),
            }),
        }
    }
}

fn frame(reply: &TopReply, rows: usize, columns: usize) -> String {
    let hosts = reply.hosts.iter().map(|view| describe(view, rows, columns));
    hosts.collect::<Vec<_>>().join("\n\n")
}

/// Tasks and services share the `rows` that the summary leaves.
fn describe(HostActivity { host, tasks }: &HostActivity, rows: usize, columns: usize) -> String {
    let Some(host) = host else {
        return String::new();
    };
    let mut table = Table::with_header(&["", "CPUS", "MEMORY", "", "", "CPUS", "MEMORY"]);
    for pair in [
        [("  capacity", host.capacity), ("pool", host.pool)],
        [("  host load", host.host_load), ("lent", host.lent)],
        [
            ("  guaranteed use", host.guaranteed_use),
            ("revocable use", host.revocable_use),
        ],
    ] {
        let [left, right] = pair.map(|(label, size)| {
            let [cpus, memory] = status::cells(size);
            [label.to_owned(), cpus, memory, String::new()]
        });
        table.push(left.into_iter().chain(right));
    }
    let notes = wrapped(&status::notes(host), columns);
    let mut text = format!("{}\n{table}{notes}", status::title(host));

    // Each table has a blank line, a header, and perhaps a line for what is left out.
    let room = rows.saturating_sub(text.lines().count() + 6).max(2);
    let service_rows = (host.services.len()).min((room / 3).max(room.saturating_sub(tasks.len())));
    text += "\n\n";
    text += &task_table(tasks, room - service_rows);
    if !host.services.is_empty() {
        text += "\n\n";
        text += &activity::service_table(host, service_rows, "");
    }
    text
}

/// Tables are cut at the screen's edge, but a sentence's figures are at its end.
fn wrapped(text: &str, columns: usize) -> String {
    let (mut all, mut width) = (String::new(), 0);
    for word in text.split_inclusive([' ', '\n']) {
        let length = measure_text_width(word.trim_end()) + 1;
        if width + length > columns {
            all += "\n    ";
            width = 4;
        }
        all += word;
        width = if word.ends_with('\n') {
            0
        } else {
            width + length
        };
    }
    all
}

fn task_table(tasks: &[TaskActivity], rows: usize) -> String {
    if tasks.is_empty() {
        return "No task is running here.".into();
    }
    let mut busiest: Vec<_> = tasks.iter().collect();
    busiest.sort_by_key(|task| {
        // Rounded, so that idle tasks keep their places from one frame to the next.
        let activity = task.activity.unwrap_or_default();
        (Reverse(activity.millicpus.unwrap_or(0) / 50), &task.id)
    });
    let mut table = Table::default();
    let header = ["TASK", "NAME", "TIER"].into_iter().chain(COLUMNS);
    table.push(header.chain(["NET IN/s", "OUT/s"]));
    for task in busiest.iter().take(rows) {
        let activity = task.activity.unwrap_or_default();
        // The harshest step in force says the most.
        let step = task.interventions.last().map(|step| step.participle());
        let tier = match step {
            Some(step) if step.starts_with("throttled") => "throttled",
            Some(step) => step,
            None if task.revocable => "revocable",
            None => "guaranteed",
        };
        let names = [
            shortened(&task.id, 24),
            shortened(&task.name, 16),
            tier.into(),
        ];
        let network = [activity.network_received_bytes, activity.network_sent_bytes];
        let cells = names.into_iter().chain(activity::cells(activity));
        table.push(cells.chain(network.map(activity::compact)));
    }
    match tasks.len().saturating_sub(rows) {
        0 => table.to_string(),
        more => format!("{table}\nand {more} more"),
    }
}
