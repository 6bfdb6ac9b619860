//! Log lines on stderr: for people, or for journald when that is who reads them.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub fn begin(level: LevelFilter) {
    if !stderr_is_the_journal() {
        let colour = io::stderr().is_terminal() && console::colors_enabled_stderr();
        return log_to(io::stderr, level, colour);
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .log_internal_errors(false)
        .event_format(Journal);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(filter(level))
        .try_init();
}

pub fn log_to<W>(writer: W, level: LevelFilter, colour: bool)
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(colour)
        .with_target(false)
        // Reporting a failed write would panic once the terminal is gone.
        .log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(filter(level))
        .try_init();
}

/// So that `journalctl -p err` shows why a daemon ended.
pub fn mark_next_line_as_error() {
    if stderr_is_the_journal() {
        let _ = io::stderr().write_all(priority(Level::ERROR).as_bytes());
    }
}

fn filter(level: LevelFilter) -> Targets {
    Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("gleaner", level)
}

/// The variable alone may have been inherited from a service that redirected its child.
fn stderr_is_the_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).ok();
    let stream = stream.map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_some() && stream == std::env::var("JOURNAL_STREAM").ok()
}

/// journald stamps the time itself, and takes the priority from a prefix.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let prefix = priority(*event.metadata().level());
        (message.lines()).try_for_each(|line| writeln!(out, "{prefix}{line}"))
    }
}

fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}
