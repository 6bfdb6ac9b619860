//! Debian's Redis, nginx and PostgreSQL, each on a loopback port.

use std::fs;
use std::path::PathBuf;

use super::requests::Connection;
use crate::harness::prelude::*;

pub const PAGE_BYTES: usize = 4096;
/// About 160 MiB with its index, and so ten times PostgreSQL's own buffers.
pub const ACCOUNTS: u32 = 1_000_000;
pub const USER: &str = "nobody";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Redis,
    Nginx,
    Postgres,
}

impl Service {
    pub fn named(name: &str) -> Self {
        let all = [Self::Redis, Self::Nginx, Self::Postgres];
        all.into_iter()
            .find(|it| format!("{it:?}") == name)
            .unwrap()
    }

    pub fn requests_a_second(self) -> f64 {
        match self {
            Self::Redis | Self::Nginx => 6000.0,
            Self::Postgres => 3000.0,
        }
    }

    /// Writes its files, and gives the script that runs it.
    pub fn prepare(self, world: &World, port: u16) -> String {
        let dir = world.dir().display();
        match self {
            Self::Redis => format!("exec redis-server --bind 127.0.0.1 --port {port} --save ''"),
            Self::Nginx => {
                world.write("page", [b'x'; PAGE_BYTES]);
                let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                    .map(|kind| format!("{kind}_temp_path {dir}/nginx;"))
                    .concat();
                let configuration = format!(
                    "daemon off; worker_processes auto; pid {dir}/nginx.pid; events {{}}
                    http {{ access_log off; keepalive_requests 10000000; {temporary}
                        server {{ listen 127.0.0.1:{port}; root {dir}; }} }}"
                );
                world.write("nginx.conf", configuration);
                format!("exec nginx -e stderr -c {dir}/nginx.conf")
            }
            Self::Postgres => {
                let programs = postgres_programs();
                let server = format!("{}/postgres", programs.display());
                let mut init = world.command(programs.join("initdb")).user(USER);
                init = init.words("-U postgres -A trust --no-sync data");
                init.ok();
                let fill = format!(
                    "create table accounts as select id, repeat('x', 100) filler from generate_series(1, {ACCOUNTS}) id\n\
                     create unique index on accounts (id)\nvacuum freeze analyze\n"
                );
                let single = world.command(&server).user(USER).input(fill);
                single.words("--single -F -D data postgres").ok();
                world.command("sync").args(["-f", "data"]).ok();
                format!(
                    "exec {server} -D {dir}/data -h 127.0.0.1 -p {port} -k '' -c shared_buffers=16MB -c autovacuum=off"
                )
            }
        }
    }

    /// Waits until it answers, and has it read its data twice, as a database in use has.
    pub fn warm(self, port: u16) {
        let mut connection = wait_for("the service answers", || Connection::open(self, port));
        if self == Self::Postgres {
            connection.query("set max_parallel_workers_per_gather = 0; set jit = off");
            for (scans, index) in [("on", "off"), ("off", "on")].repeat(2) {
                connection.query(&format!(
                    "set enable_seqscan = {scans}; set enable_indexscan = {index}; select max(id + 0) from accounts where id > 0"
                ));
            }
        }
    }
}

fn postgres_programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("install postgresql");
    let programs = versions.map(|version| version.unwrap().path().join("bin"));
    programs
        .filter(|dir| dir.join("initdb").exists())
        .max()
        .unwrap()
}
