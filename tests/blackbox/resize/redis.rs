//! A real service is resized while it serves.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use super::*;
use crate::jobs::list;

const ROUNDS: usize = 100;
const CLIENTS: u64 = 2;
/// For each client. With their values they come to 16 MiB in all.
const KEYS: u64 = 2048;
const VALUE_BYTES: usize = 4096;

pub fn tests() -> Vec<Test> {
    tests! { [Cgroups, Redis] => redis_serves_through_a_hundred_growths_and_shrinks; }
}

/// It never connects again, so a restart of the server would show.
struct Client(BufReader<UnixStream>);

impl Client {
    fn connect(world: &World) -> Self {
        let stream = wait_for("Redis listens", || {
            UnixStream::connect(world.path("redis")).ok()
        });
        stream.set_read_timeout(Some(patience())).unwrap();
        Self(BufReader::new(stream))
    }

    fn expect(&mut self, request: &str, reply: &[&str]) {
        self.0
            .get_mut()
            .write_all(format!("{request}\r\n").as_bytes())
            .unwrap();
        for expected in reply {
            let mut line = String::new();
            self.0.read_line(&mut line).unwrap();
            assert_eq!(line.trim_end(), *expected);
        }
    }

    fn write_and_read(&mut self, client: u64, number: u64) {
        let key = format!("{client}:{}", number % KEYS);
        let value = format!("{number:x>VALUE_BYTES$}");
        self.expect(&format!("SET {key} {value}"), &["+OK"]);
        self.expect(&format!("GET {key}"), &[&format!("${VALUE_BYTES}"), &value]);
    }
}

fn redis_serves_through_a_hundred_growths_and_shrinks(world: &World) {
    let up = roomy(world.up()).start();
    let run = up.client("run --detach --name redis --cpus 0.5 --mem 64M");
    run.sh("echo $$ > pid; exec redis-server --port 0 --unixsocket redis --save ''")
        .ok();
    let pid = world.wait_for_pid("pid");
    let (served, is_done) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let deadline = Instant::now() + 4 * patience();
    thread::scope(|scope| {
        for name in 0..CLIENTS {
            let mut client = Client::connect(world);
            scope.spawn(move || {
                let goes_on =
                    |_: &u64| !is_done.load(Ordering::Relaxed) && Instant::now() < deadline;
                for number in (0..).take_while(goes_on) {
                    client.write_and_read(name, number);
                    served.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let mut expected = CLIENTS * KEYS;
        for (cpus, mem) in [("1.5", 256), ("0.5", 64)].repeat(ROUNDS) {
            wait_until("requests are served", || {
                served.load(Ordering::Relaxed) > expected
            });
            expected = served.load(Ordering::Relaxed);
            let told = up
                .client(&format!("resize redis --cpus {cpus} --mem {mem}"))
                .ok();
            assert_eq!(
                (told, limit(pid)),
                (format!("applied: {cpus} CPUs, {mem} MiB"), mem)
            );
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(is_alive(pid) && list(&up.job("redis")["attempts"]).len() == 1);
}
