//! TLS with certificates that are made for the operator, and with their own.

use std::fs;

use super::joining::{join, worker};
use super::{master_dir, reload};
use crate::harness::prelude::*;
use crate::jobs::steady;

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] =>
            curl_and_clients_trust_the_ca_file_and_nothing_else,
            require_tls_refuses_plain_text,
            a_self_signed_certificate_can_be_replaced_while_running,
            a_key_that_does_not_fit_stops_a_start;
        [Host, Cgroups] =>
            an_agent_and_a_job_work_over_https,
            a_token_pins_the_operators_own_authority;
    }
}

fn curl(world: &World, master: &Daemon, ca_file: &str, host: &str, path: &str) -> Cmd {
    let credential: Value =
        serde_json::from_slice(&fs::read(master.operator_credential()).unwrap()).unwrap();
    let port = master.address().port();
    (world.command("curl").words(&format!(
        "-sS --fail --config - --cacert {ca_file} --resolve {host}:{port}:127.0.0.1"
    )))
    .arg(format!("https://{host}:{port}{path}"))
    .input(format!(
        "user = operator:{}\n",
        credential["secret"].as_str().unwrap()
    ))
}

fn https(master: &Daemon, words: &str) -> Cmd {
    (master
        .client(words)
        .env("GLEANER_MASTER", format!("https://{}", master.address())))
    .env("GLEANER_CREDENTIAL", master.operator_credential())
}

fn copy_ca(world: &World, master: &Daemon, name: &str) {
    fs::copy(master_dir(master).join("ca.crt"), world.path(name)).unwrap();
}

/// Writes NAME.crt and NAME.key, for 127.0.0.1.
fn make_certificate(world: &World, name: &str, more: &str) {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt {more}"
    );
    world.command("openssl").words(&words).ok();
}

fn serving(world: &World, name: &str) -> DaemonPlan {
    (world
        .master()
        .flag("--tls-cert", world.path(&format!("{name}.crt"))))
    .flag("--tls-key", world.path(&format!("{name}.key")))
}

fn curl_and_clients_trust_the_ca_file_and_nothing_else(world: &World) {
    let (master, other) = (world.master().start(), world.master().start());
    copy_ca(world, &master, "ca.crt");
    copy_ca(world, &other, "other.crt");
    for host in ["127.0.0.1", "master.example.test"] {
        let call = curl(world, &master, "ca.crt", host, "/api/v1")
            .words(r#"-H Content-Type:application/json -d {"type":"GET_HEALTH"}"#);
        assert_eq!(call.json()["get_health"]["healthy"], true);
    }
    curl(world, &master, "other.crt", "127.0.0.1", "/health").fails(60);

    https(&master, "ps --ca-file ca.crt").ok();
    https(&master, "token list")
        .env("GLEANER_CA_FILE", "ca.crt")
        .ok();
    for words in ["ps", "ps --ca-file other.crt"] {
        let error = https(&master, words).fails(1);
        assert!(
            error.contains("unknown authority") && error.contains("--ca-file"),
            "{error}"
        );
    }
    world.write("empty.crt", "");
    assert_contains(
        &https(&master, "ps --ca-file empty.crt").fails(1),
        "BEGIN CERTIFICATE",
    );
}

fn require_tls_refuses_plain_text(world: &World) {
    let master = world.master().switch("--require-tls").start();
    copy_ca(world, &master, "ca.crt");
    let plain = |words| {
        master
            .tcp_client(words)
            .env("GLEANER_CREDENTIAL", master.operator_credential())
    };
    assert_contains(&plain("ps").fails(1), "only TLS");
    plain("ps --ca-file ca.crt").ok();
    master.client("ps").ok();
    let status = |path| {
        Request::get(master.address(), path)
            .credential(master.operator_credential())
            .send()
            .status
    };
    assert_eq!(["/flags", "/health"].map(status), [403, 200]);
}

fn an_agent_and_a_job_work_over_https(world: &World) {
    let master = world.master().switch("--require-tls").start();
    copy_ca(world, &master, "ca.crt");
    let agent =
        steady(master.tcp_agent()).flag("--master", format!("https://{}", master.address()));
    agent.flag("--ca-file", world.path("ca.crt")).start();
    let output = https(&master, "run --ca-file ca.crt --user nobody -- seq 200000").ok();
    assert_eq!(output.lines().count(), 200_000);
}

fn a_self_signed_certificate_can_be_replaced_while_running(world: &World) {
    make_certificate(world, "own", "");
    fs::copy(world.path("own.crt"), world.path("old.crt")).unwrap();
    let master = serving(world, "own").start();
    https(&master, "ps --ca-file old.crt").ok();
    curl(world, &master, "old.crt", "127.0.0.1", "/flags").ok();
    let misnamed = https(&master, "ps --ca-file old.crt").env(
        "GLEANER_MASTER",
        format!("localhost:{}", master.address().port()),
    );
    assert_contains(&misnamed.fails(1), "not valid for name");
    assert_contains(&master.client("token create").fails(1), "--tls-ca");

    world.write("own.crt", "half written");
    reload(&master);
    master.wait_for_log("cannot use --tls-cert");
    https(&master, "ps --ca-file old.crt").ok();

    make_certificate(world, "own", "");
    reload(&master);
    wait_until("the new one is shown", || {
        https(&master, "ps --ca-file own.crt")
            .output()
            .stderr
            .is_empty()
    });
    https(&master, "ps --ca-file old.crt").fails(1);
}

fn a_key_that_does_not_fit_stops_a_start(world: &World) {
    make_certificate(world, "one", "");
    make_certificate(world, "two", "");
    let plan = serving(world, "one");
    assert_contains(
        &plan
            .clone()
            .flag("--tls-key", world.path("two.key"))
            .command()
            .fails(1),
        "does not fit",
    );
    assert_contains(&plan.without("--tls-key").command().fails(2), "go together");
}

fn a_token_pins_the_operators_own_authority(world: &World) {
    make_certificate(world, "root", "");
    make_certificate(
        world,
        "leaf",
        "-CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE",
    );
    let master = serving(world, "leaf")
        .flag("--tls-ca", world.path("root.crt"))
        .start();
    assert_contains(
        &master.client("token create --address 127.0.0.2").fails(1),
        "is not for 127.0.0.2",
    );
    let agent = worker(&master);
    join(
        world,
        &agent,
        &master.client("token create --address 127.0.0.1").ok(),
    )
    .ok();
    agent.start();
    assert_eq!(master.client("run --on worker -- echo there").ok(), "there");
}
