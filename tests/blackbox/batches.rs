//! `run --each`: one task for each item, under one id.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::harness::prelude::*;
use crate::jobs::{list, up};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] => checksums_of_usr_bin_match_a_direct_run;
        [Cgroups, Guest] => checksums_of_part_of_usr_bin_match_a_direct_run;
        [Cgroups, Host] =>
            placeholders_work_inside_an_argument,
            no_shell_reads_an_item,
            a_list_saved_on_windows_reads_like_a_clean_one,
            jobs_bounds_how_many_run_at_once,
            each_items_output_comes_once_and_whole,
            it_ends_with_the_failed_items_which_retry_runs_again,
            a_progress_bar_shows_on_a_terminal,
            it_outlives_a_lost_terminal,
            ctrl_c_ends_every_item,
            kill_takes_one_item_or_all,
            results_are_kept_until_the_batch_is_removed;
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn item_states(batch: &Value) -> Vec<&Value> {
    list(&batch["items"])
        .iter()
        .map(|item| &item["state"])
        .collect()
}

fn compare_checksums(world: &World, find: &str) {
    let up = up(world);
    let shell = |script: String| {
        world
            .command("sh")
            .args(["-c", &script])
            .env("GLEANER_MASTER", up.socket())
    };
    let direct = shell(format!("{find} | xargs -d '\\n' sha256sum")).ok();
    let expected = sorted_lines(&direct);
    assert!(expected.len() >= 30);

    let gleaner = world.gleaner_path().display();
    let run = shell(format!(
        "{find} | {gleaner} run --revocable --each - -- sha256sum {{}}"
    ))
    .spawn();
    // The deadline is for each step forward, since the whole is as long as /usr/bin is.
    let mut printed = 0;
    while run.is_running() {
        wait_until("more is printed", || {
            !run.is_running() || run.stdout().len() > printed + 4096
        });
        printed = run.stdout().len();
    }
    assert_eq!(sorted_lines(&run.wait().assert_code(0).stdout), expected);
}

fn checksums_of_usr_bin_match_a_direct_run(world: &World) {
    compare_checksums(world, "find /usr/bin -type f");
}

fn checksums_of_part_of_usr_bin_match_a_direct_run(world: &World) {
    compare_checksums(
        world,
        "find /usr/bin -type f -size -100k | sort | head -n 30",
    );
}

fn placeholders_work_inside_an_argument(world: &World) {
    let up = up(world);
    let run = up.client("run --each - -- echo in={} {.}.out [{/}] {/.}{/.} {x}");
    let printed = run.input("dir/a.tar.gz\nv1.0/plain\n").ok();
    let expected = [
        "in=dir/a.tar.gz dir/a.tar.out [a.tar.gz] a.tara.tar {x}",
        "in=v1.0/plain v1.0/plain.out [plain] plainplain {x}",
    ];
    assert_eq!(sorted_lines(&printed), expected);
    assert_eq!(
        up.client("run --each - -- echo before")
            .input("appended\n")
            .ok(),
        "before appended"
    );
}

fn no_shell_reads_an_item(world: &World) {
    let up = up(world);
    let items: [&[u8]; 5] = [
        b"$(touch a); touch b",
        b"two\nlines",
        b"'{}' \"*\"",
        b"caf\xe9",
        b"-n",
    ];
    up.client("run -0 --each - -- touch ./{}")
        .input(items.join(&0))
        .ok();
    for item in items {
        assert!(
            world.dir().join(OsStr::from_bytes(item)).exists(),
            "{}",
            item.escape_ascii()
        );
    }
    assert_eq!(std::fs::read_dir(world.dir()).unwrap().count(), items.len());
}

fn a_list_saved_on_windows_reads_like_a_clean_one(world: &World) {
    let up = up(world);
    world.write("list.txt", "\u{feff}one\r\ntwo words\r\n\r\n");
    let printed = up.client("run --each list.txt -- echo [{}]").ok();
    assert_eq!(sorted_lines(&printed), ["[one]", "[two words]"]);
    assert_eq!(up.client("run --each - -- echo").input("\n").ok(), "");
}

fn jobs_bounds_how_many_run_at_once(world: &World) {
    let up = up(world);
    // Without --jobs, it is one for each of the two CPUs.
    for (name, flags, most) in [("three", "--jobs 3", 3), ("default", "", 2)] {
        let run = up
            .client("run --detach --mem 32M --each - --name")
            .arg(name)
            .words(flags);
        run.input("1\n2\n3\n4\n")
            .workload(&format!("touch {name}{{}} await {name}"))
            .ok();
        world.wait_for_file(&format!("{name}{most}"));
        // By the time that a later job has run, the next item has had its chance.
        up.client("run --mem 32M -- true").ok();
        let counts = &up.job(name)["counts"];
        assert_eq!([&counts["running"], &counts["waiting"]], [most, 4 - most]);
        world.touch(name);
        up.client("wait").arg(name).ok();
    }
}

fn each_items_output_comes_once_and_whole(world: &World) {
    let up = up(world);
    // Both are halfway through their output at the same time, and both fail once.
    let script = "echo {} begins; touch {}.begun
                  until [ -e a.begun ] && [ -e b.begun ]; do sleep 0.1; done
                  echo {} warns >&2; echo {} ends; [ $GLEANER_ATTEMPT = 2 ]";
    let run = up
        .client("run --jobs 2 --retries 1 --each -")
        .input("a\nb\n")
        .sh(script);
    let output = run.output().assert_code(0);

    let (a, b) = ("a begins\na ends\n", "b begins\nb ends\n");
    assert!(
        [format!("{a}{b}"), format!("{b}{a}")].contains(&output.stdout),
        "{output:#?}"
    );
    assert_eq!(output.stderr.matches("warns").count(), 2, "{output:#?}");
    assert!(
        !output.stderr.contains(['\r', '\x1b']),
        "a progress bar with no terminal: {output:#?}"
    );
}

fn it_ends_with_the_failed_items_which_retry_runs_again(world: &World) {
    let up = up(world);
    world.touch("good");
    let run = up
        .client("run --name batch --each -")
        .input("first-bad\ngood\nsecond-bad\n");
    let output = run
        .sh("echo {} >> runs; [ -e {} ] || exit 3; echo {} done")
        .output()
        .assert_code(1);
    assert_eq!(output.stdout, "good done\n");
    for word in ["first-bad", "second-bad", "code 3", "retry --failed"] {
        assert_contains(&output.stderr, word);
    }
    assert!(!output.stderr.contains("good"), "{output:#?}");
    assert_eq!(
        item_states(&up.job("batch")),
        ["failed", "succeeded", "failed"]
    );
    assert_contains(&up.client("wait batch").fails(1), "second-bad");

    world.touch("first-bad");
    world.touch("second-bad");
    world.write("runs", "");
    let printed = up.client("retry --failed batch").ok();
    assert_eq!(
        sorted_lines(&printed),
        ["first-bad done", "second-bad done"]
    );
    assert_eq!(
        sorted_lines(&world.read("runs")),
        ["first-bad", "second-bad"]
    );
    up.client("wait batch").ok();
}

/// A batch named `batch` on a terminal: item a has ended, b runs until `b.go`, and c waits.
fn halfway(world: &World, up: &Daemon) -> (Terminal, Process, u32) {
    world.write("list", "a\nb\nc\n");
    world.touch("a.go");
    let run = up.client("run --name batch --jobs 1 --each list");
    let (mut terminal, run) = Terminal::run(run.workload("pid {}.pid await {}.go say {}-done"));
    terminal.wait_for("a-done");
    (terminal, run, world.wait_for_pid("b.pid"))
}

fn let_it_finish(world: &World) {
    world.touch("b.go");
    world.touch("c.go");
}

fn a_progress_bar_shows_on_a_terminal(world: &World) {
    let up = up(world);
    let (mut terminal, run, _) = halfway(world, &up);
    terminal.wait_for("1/3");
    let_it_finish(world);
    terminal.wait_for("c-done");
    run.wait().assert_code(0);
}

fn it_outlives_a_lost_terminal(world: &World) {
    let up = up(world);
    let (terminal, run, _) = halfway(world, &up);
    drop(terminal);
    run.wait();

    assert_eq!(list(&up.client("ps --json").json()).len(), 1);
    assert_eq!(
        item_states(&up.job("batch")),
        ["succeeded", "running", "waiting"]
    );
    assert_eq!(up.client("logs batch").ok(), "a-done");
    let follower = up.client("logs -f batch").spawn();
    let_it_finish(world);
    up.client("wait batch").ok();
    assert_eq!(
        follower.wait().assert_code(0).stdout,
        "a-done\nb-done\nc-done\n"
    );
}

fn ctrl_c_ends_every_item(world: &World) {
    let up = up(world);
    let (mut terminal, run, task) = halfway(world, &up);
    terminal.press_ctrl_c();
    run.wait().assert_code(130);
    assert!(!is_alive(task));
    assert_eq!(
        item_states(&up.job("batch")),
        ["succeeded", "killed", "killed"]
    );
}

fn kill_takes_one_item_or_all(world: &World) {
    let up = up(world);
    let (_terminal, run, _) = halfway(world, &up);
    up.client("kill batch.2").ok();
    let last = world.wait_for_pid("c.pid");
    assert_eq!(
        item_states(&up.job("batch")),
        ["succeeded", "killed", "running"]
    );

    up.client("kill batch").ok();
    run.wait().assert_code(1);
    assert!(!is_alive(last));

    let_it_finish(world);
    assert_eq!(up.client("retry --failed batch").ok(), "b-done\nc-done");
}

fn results_are_kept_until_the_batch_is_removed(world: &World) {
    let mut up = up(world);
    let run = up
        .client("run --name batch --jobs 1 --each -")
        .input("0\n4\n");
    run.sh("printf 'output-%s\\n' {}; exit {}").fails(1);
    up.stop();
    up.start_again();

    let batch = up.job("batch");
    let results: Vec<_> = list(&batch["items"])
        .iter()
        .map(|item| json!([item["input"], item["exit_code"]]))
        .collect();
    assert_eq!(results, [json!(["0", 0]), json!(["4", 4])]);
    assert_eq!(up.client("logs batch").ok(), "output-0\noutput-4");
    assert_eq!(up.client("logs batch.2").ok(), "output-4");

    let search = || {
        world
            .command("grep")
            .args(["-rlD", "skip", "output-4"])
            .arg(up.state_dir())
            .output()
            .stdout
    };
    assert_ne!(search(), "");
    up.client("rm batch").ok();
    up.client("ps batch").fails(1);
    wait_until("the output has left the disk", || search().is_empty());
}
