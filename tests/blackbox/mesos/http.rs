//! Status codes, encodings and bad input.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gleaner_protocol::mesos::Encoding;
use gleaner_protocol::mesos::v1::scheduler::Call;

use super::client::*;
use crate::harness::prelude::*;

const LARGEST_REQUEST: usize = 4 << 20;

pub fn tests() -> Vec<Test> {
    tests! {
        [Host] =>
            health_and_version_need_no_credential,
            a_stream_starts_with_subscribed_and_heartbeats,
            only_accept_chooses_the_encoding_of_the_reply,
            a_malformed_call_gets_its_status_and_changes_nothing,
            a_call_must_come_from_the_present_subscriber,
            a_refused_subscription_is_one_error_event,
            oversized_and_overdeep_requests_are_refused;
        [Host] => a_subscriber_that_stops_reading_is_dropped_alone;
    }
}

#[track_caller]
fn assert_refused(response: Response, status: u16, part: &str) {
    let (found, text) = (response.status, response.text());
    assert_eq!(found, status, "{text}");
    assert_contains(&text, part);
}

fn health_and_version_need_no_credential(world: &World) {
    let master = world.master().start();
    let get = |path| Request::get(master.address(), path).send();
    for path in ["/health", "/master/health/"] {
        assert_eq!(get(path).status, 200, "{path}");
    }
    // pymesos parses each part as an integer.
    let version = get("/version").json();
    let parts = version["version"].as_str().unwrap().split('.');
    let numbers: Result<Vec<u32>, _> = parts.map(str::parse).collect();
    assert_eq!(numbers.map(|numbers| numbers.len()), Ok(3), "{version}");
}

fn a_stream_starts_with_subscribed_and_heartbeats(world: &World) {
    let master = master(world);
    let response = Request::post(master.address(), "/master/api/v1/scheduler/")
        .header("Connection", "close")
        .header("Content-Type", "application/json; charset=utf-8")
        .body(subscribe_call(&framework("f", &[])).to_string())
        .send();
    assert_eq!(response.header("Transfer-Encoding"), Some("chunked"));
    assert_eq!(response.header("Mesos-Stream-Id").map(str::len), Some(36));
    let mut events = Events::new(response, Encoding::Json);
    assert_eq!(
        events.read().unwrap()["subscribed"]["heartbeat_interval_seconds"],
        1.0
    );
    for _ in 0..2 {
        assert_eq!(events.read(), Some(json!({"type": "HEARTBEAT"})));
    }
}

fn only_accept_chooses_the_encoding_of_the_reply(world: &World) {
    let master = master(world);
    let call = subscribe_call(&framework("f", &[]));
    for (sent, accept, expected) in [
        (Encoding::Protobuf, "*/*", Encoding::Json),
        (
            Encoding::Protobuf,
            "application/x-protobuf, application/json;q=0.1",
            Encoding::Json,
        ),
        (Encoding::Json, "application/x-protobuf", Encoding::Protobuf),
        (
            Encoding::Json,
            "application/json;q=0, */*",
            Encoding::Protobuf,
        ),
    ] {
        let response = Request::post(master.address(), SCHEDULER_API)
            .header("Content-Type", sent.content_type())
            .header("Accept", accept)
            .body(encode::<Call>(sent, &call))
            .send();
        assert_eq!(
            Events::new(response, expected).read().unwrap()["type"],
            "SUBSCRIBED"
        );
    }
}

fn a_malformed_call_gets_its_status_and_changes_nothing(world: &World) {
    let master = master(world);
    let (address, before) = (master.address(), ask(&master, "GET_FRAMEWORKS"));
    let good = subscribe_call(&framework("f", &[]));
    let bare = || Request::post(address, SCHEDULER_API).body(good.to_string());
    let typed = |content_type| bare().header("Content-Type", content_type);
    let call = |call: Value| bare().json(&call);
    let mut with_path_id = framework("f", &[]);
    with_path_id["id"] = json!({"value": "../escape"});
    // SUBSCRIBE, with an empty framework_info.
    let lacks_user = b"\x10\x01\x1a\x02\x0a\x00".to_vec();
    for (request, status, part) in [
        (Request::get(address, SCHEDULER_API), 405, "POST"),
        (bare(), 400, "Content-Type"),
        (typed("text/plain"), 415, "application/json"),
        (
            typed("application/json").header("Accept", "text/html"),
            406,
            "Accept",
        ),
        (typed("application/json").body("{"), 400, "not valid JSON"),
        (typed("application/x-protobuf"), 400, "not valid protobuf"),
        (
            typed("application/x-protobuf").body(lacks_user),
            400,
            "framework_info.user: is missing",
        ),
        (
            call(good.clone()).header("Mesos-Stream-Id", "x"),
            400,
            "Mesos-Stream-Id",
        ),
        (call(json!({"type": "DANCE"})), 400, "type"),
        (call(json!({"type": "UNKNOWN"})), 501, "UNKNOWN"),
        (
            call(json!({"type": "SUBSCRIBE"})),
            400,
            "subscribe is missing",
        ),
        (
            call(subscribe_call(&json!({"user": "u", "name": 1}))),
            400,
            "framework_info.name",
        ),
        (call(subscribe_call(&with_path_id)), 400, "slash"),
        (call(json!({"type": "REVIVE"})), 400, "framework_id"),
        (
            call(json!({"type": "REVIVE", "framework_id": {"value": "who"}})),
            400,
            "who",
        ),
    ] {
        assert_refused(request.send(), status, part);
    }
    assert_eq!(ask(&master, "GET_FRAMEWORKS"), before);
}

fn a_call_must_come_from_the_present_subscriber(world: &World) {
    let master = master(world);
    let mut info = framework("f", &[]);
    info["failover_timeout"] = json!(FOREVER);
    let mut old = Scheduler::subscribe(&master, &info);
    info["id"] = old.id.clone();
    let new = Scheduler::subscribe(&master, &info);
    assert_eq!(new.id, old.id);
    assert_contains(&old.events.last_error().unwrap(), "failed over");
    assert_refused(old.try_call("REVIVE", json!({})), 400, "Mesos-Stream-Id");
    new.call("REVIVE", json!({}));

    drop(new);
    wait_until("the framework is disconnected", || {
        old.try_call("REVIVE", json!({})).status == 403
    });
}

fn a_refused_subscription_is_one_error_event(world: &World) {
    let master = master(world);
    for (field, value, part) in [
        ("role", json!("a/../b"), "role"),
        ("roles", json!("a"), "MULTI_ROLE"),
    ] {
        let mut info = framework("f", &[]);
        info[field] = value;
        let mut events = Events::open(&master, Encoding::Json, &info);
        assert_contains(
            events.read().unwrap()["error"]["message"].as_str().unwrap(),
            part,
        );
        assert_eq!(events.read(), None);
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn oversized_and_overdeep_requests_are_refused(world: &World) {
    let master = master(world);
    let plain = |path| post(master.address(), path, Encoding::Json);
    let gzipped = |path| plain(path).header("Content-Encoding", "gzip");
    let padded = |size| {
        let mut call = json!({"type": "GET_AGENTS"}).to_string().into_bytes();
        call.resize(size, b' ');
        call
    };
    // 256 MiB, as a series of members.
    let bomb = gzip(&vec![b' '; 1 << 18]).repeat(1 << 10);
    assert!(bomb.len() < LARGEST_REQUEST);
    let deep = format!(
        r#"{{"type":"GET_AGENTS","x":{}{}}}"#,
        "[".repeat(9999),
        "]".repeat(9999)
    );
    for path in [SCHEDULER_API, "/api/v1"] {
        assert_refused(
            plain(path).body(padded(LARGEST_REQUEST + 1)).send(),
            413,
            "4 MiB",
        );
        assert_refused(gzipped(path).body(bomb.clone()).send(), 413, "4 MiB");
        assert_refused(gzipped(path).body(padded(99)).send(), 400, "gzip");
        assert_refused(plain(path).body(deep.clone()).send(), 400, "64 levels");
        assert_refused(
            gzipped(path).body(gzip(deep.as_bytes())).send(),
            400,
            "64 levels",
        );
    }
    plain("/api/v1").body(padded(LARGEST_REQUEST)).send().json();
    gzipped("/api/v1").body(gzip(&padded(99))).send().json();
}

fn a_subscriber_that_stops_reading_is_dropped_alone(world: &World) {
    let master = master(world);
    let deaf = Scheduler::speaking(Encoding::Protobuf, &master, &framework("deaf", &[]));
    let mut attentive = Scheduler::subscribe(&master, &framework("attentive", &[]));
    // Each call is answered by about 2 MB of updates: in all, more than the kernel buffers.
    let id = json!({"value": "x".repeat(255)});
    let tasks = vec![json!({"task_id": id, "agent_id": id}); 3500];
    for _ in 0..8 {
        if deaf.try_call("RECONCILE", json!({"tasks": tasks})).status != 202 {
            break;
        }
        attentive.settle();
    }
    wait_until("the deaf framework is removed", || {
        attentive.settle();
        ask(&master, "GET_FRAMEWORKS")["completed_frameworks"][0]["framework_info"]["id"] == deaf.id
    });
}
