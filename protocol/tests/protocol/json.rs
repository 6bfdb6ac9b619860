//! Mesos's JSON mapping, rule by rule.

use gleaner_protocol::mesos::v1::scheduler::{Call, Event, call};
use gleaner_protocol::mesos::v1::{TaskStatus, master};
use gleaner_protocol::mesos::{DecodeError, Encoding, MAX_DEPTH, WireMessage};
use serde_json::{Value, json};

use crate::assert_refused;

fn read<M: WireMessage>(json: &Value) -> Result<M, DecodeError> {
    Encoding::Json.decode(json.to_string().as_bytes())
}

fn rewritten<M: WireMessage>(json: &Value) -> Value {
    serde_json::from_slice(&Encoding::Json.encode(&read::<M>(json).unwrap())).unwrap()
}

fn with_fields(mut object: Value, fields: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    object
}

fn subscribe(fields: Value) -> Value {
    json!({"subscribe": {"framework_info": with_fields(json!({"user": "u", "name": "n"}), fields)}})
}

fn update(fields: Value) -> Value {
    let status = json!({"task_id": {"value": "t"}, "state": "TASK_RUNNING"});
    json!({"update": {"status": with_fields(status, fields)}})
}

fn status(fields: Value) -> Result<TaskStatus, DecodeError> {
    read::<Event>(&update(fields)).map(|event| event.update.unwrap().status)
}

#[test]
fn output_is_one_line_of_ascii() {
    let event: Event = read(&json!({"type": "ERROR", "error": {"message": "é\n😀\""}})).unwrap();
    assert_eq!(
        String::from_utf8(Encoding::Json.encode(&event)).unwrap(),
        r#"{"type":"ERROR","error":{"message":"\u00e9\n\ud83d\ude00\""}}"#
    );
}

#[test]
fn output_has_declared_defaults_but_not_deprecated_ones_or_empty_lists() {
    assert_eq!(
        rewritten::<Call>(&subscribe(json!({"roles": []}))),
        subscribe(json!({"checkpoint": false, "failover_timeout": 0.0}))
    );
    let explicit = subscribe(json!({"checkpoint": true, "failover_timeout": 1.5, "role": "*"}));
    assert_eq!(rewritten::<Call>(&explicit), explicit);
}

#[test]
fn empty_messages_large_integers_bytes_and_infinities_survive() {
    let event = update(json!({
        "uuid": "AAECAwQFBgcICQoLDA0O/w==",
        "timestamp": "-Infinity",
        "healthy": false,
        "unreachable_time": {"nanoseconds": (1u64 << 62) + 1},
        "limitation": {"resources": [{
            "name": "ports",
            "type": "RANGES",
            "ranges": {"range": [{"begin": 0, "end": u64::MAX}]},
            "revocable": {},
        }]},
    }));
    assert_eq!(rewritten::<Event>(&event), event);
    assert_eq!(status(json!({"data": "AP8"})).unwrap().data(), [0, 255]);
}

#[test]
fn maps_are_objects() {
    let call =
        |limits| json!({"update_quota": {"quota_configs": [{"role": "a", "limits": limits}]}});
    let limits = call(json!({"cpus": {"value": 2.0}, "mem": {"value": "Infinity"}}));
    assert_eq!(rewritten::<master::Call>(&limits), limits);
    assert_refused(
        read::<master::Call>(&call(json!({"cpus": 2}))),
        r#"update_quota.quota_configs[0].limits["cpus"]: is 2; it must be an object"#,
    );
}

#[test]
fn numbers_and_bools_may_be_quoted() {
    let nanos = |value| status(json!({"unreachable_time": {"nanoseconds": value}}));
    for (value, expected) in [
        (json!("9007199254740993"), 9_007_199_254_740_993),
        (json!(-3e9), -3_000_000_000),
    ] {
        assert_eq!(
            nanos(value).unwrap().unreachable_time.unwrap().nanoseconds,
            expected
        );
    }
    for value in [
        json!(1.5),
        json!(u64::MAX),
        json!("soon"),
        json!(true),
        json!("Infinity"),
    ] {
        assert_refused(nanos(value), "it must be a whole number");
    }
    let quoted = status(json!({"timestamp": "1.5", "healthy": "true"})).unwrap();
    assert_eq!((quoted.timestamp, quoted.healthy), (Some(1.5), Some(true)));
}

#[test]
fn unknown_keys_and_nulls_are_absent_and_a_lone_value_is_a_list() {
    let lenient = json!({"Role": "x", "extra": {"a": [1]}, "hostname": null, "roles": "a"});
    assert_eq!(
        read::<Call>(&subscribe(lenient)).unwrap(),
        read::<Call>(&subscribe(json!({"roles": ["a"]}))).unwrap()
    );
}

#[test]
fn an_unknown_enum_name_is_dropped_unless_the_field_is_required() {
    let kind = |name| read::<Call>(&json!({"type": name})).unwrap().r#type;
    assert_eq!(kind("DANCE"), None);
    assert_eq!(kind("UNKNOWN"), Some(call::Type::Unknown.into()));
    assert_refused(
        status(json!({"state": "RUNNING"})),
        r#"update.status.state: is "RUNNING"; use one of TASK_"#,
    );
}

#[test]
fn an_error_names_the_path_and_what_belongs_there() {
    let tasks = json!([{"task_id": {"value": "a"}}, {"task_id": {}}]);
    for (call, message) in [
        (json!([]), "the message: is an array; it must be an object"),
        (json!(null), "the message: is null; it must be an object"),
        (
            json!({"type": 1}),
            "type: is 1; it must be the name of a value",
        ),
        (
            json!({"framework_id": "f"}),
            r#"framework_id: is "f"; it must be an object"#,
        ),
        (
            json!({"reconcile": {"tasks": tasks}}),
            "reconcile.tasks[1].task_id.value: is missing",
        ),
        (
            subscribe(json!({"name": null})),
            "subscribe.framework_info.name: is missing",
        ),
        (
            subscribe(json!({"name": ["n"]})),
            "framework_info.name: is an array; it must be a string",
        ),
        (
            subscribe(json!({"name": {}})),
            "framework_info.name: is an object; it must be a string",
        ),
        (
            subscribe(json!({"roles": ["a", ["b"]]})),
            "framework_info.roles[1]: is an array",
        ),
        (
            subscribe(json!({"checkpoint": 1})),
            "checkpoint: is 1; it must be true or false",
        ),
        (
            subscribe(json!({"failover_timeout": "NaN"})),
            "it must be a number",
        ),
        (
            json!({"acknowledge": {"uuid": "1-2-3"}}),
            "it must be a string in base64",
        ),
    ] {
        assert_refused(read::<Call>(&call), message);
    }
}

#[test]
fn broken_json_is_refused_with_its_position() {
    let read = |text: &str| Encoding::Json.decode::<Call>(text.as_bytes());
    assert_refused(
        read(r#"{"kill":{"task_id":{]}}"#),
        "kill.task_id: is not valid JSON",
    );
    assert_refused(read("{} {}"), "line 1 column 4");
    assert_refused(read(""), "is not valid JSON");
    assert!(read("\u{feff}{}\r\n").is_ok());
}

#[test]
fn depth_is_limited_even_under_an_unknown_key() {
    let read = |text: String| Encoding::Json.decode::<Call>(text.as_bytes());
    let nested = |depth| format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(read(nested(MAX_DEPTH - 1)).is_ok());
    assert_refused(read(nested(MAX_DEPTH)), "more than 64 levels deep");
    assert!(read(format!(r#"{{"x":"\"{}"}}"#, "[".repeat(999))).is_ok());
}
