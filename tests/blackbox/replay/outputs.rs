//! The files that `replay` writes.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use super::{rows, trace};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] =>
            the_plot_marks_misses_and_keeps_the_name_as_text,
            an_output_is_never_the_trace_or_the_other_output,
            a_bad_trace_leaves_earlier_outputs_alone,
            a_killed_replay_leaves_no_file;
    }
}

fn the_plot_marks_misses_and_keeps_the_name_as_text(world: &World) {
    let plot = |name: &str, rows: &[String]| {
        world.write(name, trace(rows));
        world.gleaner("replay --plot plot.svg").arg(name).ok();
        world.read("plot.svg")
    };
    let (whole, start) = (
        plot("<b>&\x07.csv", &rows()),
        plot("start.csv", &rows()[..3]),
    );
    for part in [
        "&lt;b&gt;&amp;\\u{7}.csv",
        ">CPUs: ",
        ">Memory: ",
        "next hour",
    ] {
        assert_contains(&whole, part);
    }
    let red_marks = |svg: &str| svg.matches("#d01c1c").count();
    assert!(red_marks(&whole) >= 12);
    assert_eq!(red_marks(&start), 1, "only the legend's");
    for svg in [whole, start, plot("one.csv", &rows()[..1])] {
        assert!(svg.ends_with("</svg>\n") && !svg.contains("NaN"), "{svg}");
    }
}

fn an_output_is_never_the_trace_or_the_other_output(world: &World) {
    let path = world.write("trace.csv", trace(&rows()));
    std::os::unix::fs::symlink(&path, world.path("link.csv")).unwrap();
    for (flags, expected) in [
        ("--predictions ./trace.csv", "is the trace itself"),
        ("--plot link.csv", "is the trace itself"),
        ("--plot out --predictions ./out", "the same file"),
        ("--plot .", "is a directory"),
    ] {
        assert_contains(
            &world.gleaner("replay trace.csv").words(flags).fails(2),
            expected,
        );
    }
    let from_stdin = world.gleaner("replay - --plot trace.csv");
    from_stdin.stdin(fs::File::open(&path).unwrap()).fails(2);
    assert_eq!(world.read("trace.csv"), trace(&rows()));
    let error = world
        .gleaner("replay trace.csv --plot absent/plot.svg")
        .fails(1);
    assert_contains(&error, "cannot write absent/plot.svg");
}

fn a_bad_trace_leaves_earlier_outputs_alone(world: &World) {
    world.write("trace.csv", trace(&rows()) + "99999,web,4,-1,1,1\n");
    world.write("peaks.csv", "earlier");
    (world.gleaner("replay trace.csv --predictions peaks.csv --plot plot.svg")).fails(2);
    assert_eq!(world.read("peaks.csv"), "earlier");
    assert!(!world.path("plot.svg").exists());
}

fn a_killed_replay_leaves_no_file(world: &World) {
    fs::create_dir(world.path("out")).unwrap();
    let command = world.gleaner("replay - --predictions out/peaks.csv");
    let process = command.stdin(Stdio::piped()).spawn();
    let row = |index| format!("{},task-{},1,0.5,64,8", index / 50, index % 50);
    let mut pipe = process.take_stdin();
    // More than a pipe holds, so the replay is under way when this returns.
    (pipe.write_all(trace(&(0..10_000).map(row).collect::<Vec<_>>()).as_bytes())).unwrap();
    process.signal(Signal::SIGKILL);
    process.wait().assert_code(137);
    assert_eq!(fs::read_dir(world.path("out")).unwrap().count(), 0);
}
