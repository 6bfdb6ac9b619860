//! `gleaner replay` and `gleaner record`.

mod report;

use std::io::{ErrorKind, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use gleaner_agent::trace::{Progress, Recorder, Replay, TraceError};

use crate::args::{RecordArgs, ReplayArgs};
use crate::client::words::{brief, plural};
use crate::signals::Signals;
use crate::terminal::{self, WriteError};
use crate::{UsageError, exit};

pub fn replay(args: ReplayArgs) -> Result<u8> {
    let mut replay = Replay::default();
    replay.trace = unless_dash(args.trace);
    replay.predictions = args.predictions;
    replay.plot = args.plot;
    replay.estimators.fixed_pool = args.fixed_pool;
    if let Some(risk) = args.risk {
        replay.estimators.risk = risk;
    }
    if replay.trace.is_none() && std::io::stdin().is_terminal() {
        let fix = anyhow!("standard input is a terminal; pipe a trace in, or name its file");
        return Err(UsageError(fix).into());
    }
    let report = replay.run(show_progress);
    terminal::end_live_line();
    let report = report.map_err(classify)?;
    report.warnings.iter().for_each(terminal::say);
    let risk = replay.estimators.risk;
    terminal::print(if args.json {
        report::json(&report, risk)?
    } else {
        report::text(&report, risk)
    })?;
    Ok(exit::SUCCESS)
}

fn show_progress(progress: Progress) {
    let doing = if progress.sorting {
        "rows are out of order; reading to sort"
    } else {
        "replaying"
    };
    let share = (progress.share).map_or(String::new(), |it| format!("{:.0}%, ", 100.0 * it));
    let millions = progress.rows as f64 / 1e6;
    terminal::set_live_line(format!("{doing}: {share}{millions:.1} million rows"));
}

pub async fn record(args: RecordArgs) -> Result<u8> {
    if args.duration.is_some_and(|it| it < args.interval) {
        let fix = anyhow!("--duration is shorter than --interval, so no sample would be taken");
        return Err(UsageError(fix).into());
    }
    let mut signals = Signals::catch()?;
    let out = args.out.and_then(unless_dash);
    let mut recorder = Recorder::start(out.as_deref(), args.interval).map_err(classify)?;
    terminal::say(format_args!(
        "recording this host, whose capacity is {}; Ctrl-C stops",
        recorder.capacity()
    ));
    while (args.duration).is_none_or(|it| recorder.recorded() + args.interval <= it) {
        tokio::select! {
            () = tokio::time::sleep(recorder.until_next_sample()) => {}
            _ = signals.next() => break,
        }
        let load = recorder.sample().map_err(classify)?;
        if out.is_some() {
            let load = load.map_or("unknown".into(), |load| load.to_string());
            let recorded = brief(recorder.recorded());
            terminal::set_live_line(format!("{recorded} recorded; the load is {load}"));
        }
    }
    terminal::end_live_line();
    let samples = plural(recorder.samples(), "sample");
    recorder.finish().map_err(classify)?;
    if let Some(out) = out {
        terminal::say(format_args!(
            "wrote {samples} to {}; `gleaner replay` shows what could have been lent",
            out.display()
        ));
    }
    Ok(exit::SUCCESS)
}

fn unless_dash(path: PathBuf) -> Option<PathBuf> {
    Some(path).filter(|path| path.as_os_str() != "-")
}

/// Picks the exit code.
fn classify(error: TraceError) -> anyhow::Error {
    match error {
        TraceError::Write { source, .. } if source.kind() == ErrorKind::BrokenPipe => {
            WriteError::PipeClosed.into()
        }
        TraceError::Write { .. } | TraceError::Host(_) => error.into(),
        _ => UsageError(error.into()).into(),
    }
}
