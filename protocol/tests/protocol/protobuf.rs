//! Protobuf and RecordIO, byte for byte.

use gleaner_protocol::mesos::v1::scheduler::{Call, Event};
use gleaner_protocol::mesos::{Encoding, MAX_ITEMS};
use gleaner_protocol::recordio::{Decoder, frame};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::assert_refused;

// Worked out from Mesos's field numbers, not taken from the encoder.
const SUBSCRIBE: &[u8] = b"\x10\x01\x1a\x0c\x0a\x0a\x0a\x01u\x12\x01n\x52\x02\x08\x01";
const UPDATE: &[u8] = b"\x08\x04\x2a\x0f\x0a\x0d\x0a\x03\x0a\x01t\x10\x0b\x50\x11\x5a\x02\x00\xff";
const OFFERS: &[u8] =
    b"\x08\x02\x1a\x2d\x0a\x2b\x0a\x03\x0a\x01o\x12\x03\x0a\x01f\x1a\x03\x0a\x01a\x22\x01h\
    \x2a\x17\x0a\x04cpus\x10\x00\x1a\x09\x09\x00\x00\x00\x00\x00\x00\xf8\x3f\x32\x00\x4a\x00";

fn field(key: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![key];
    prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
    [&bytes, payload].concat()
}

fn status(fields: &[u8]) -> Vec<u8> {
    field(0x2a, &field(0x0a, fields))
}

#[test]
fn golden_bytes_match_their_json() {
    fn check<M: gleaner_protocol::mesos::WireMessage + PartialEq + std::fmt::Debug>(
        bytes: &[u8],
        json: &str,
    ) {
        let message: M = Encoding::Json.decode(json.as_bytes()).unwrap();
        assert_eq!(Encoding::Protobuf.encode(&message), bytes);
        assert_eq!(Encoding::Protobuf.decode::<M>(bytes).unwrap(), message);
    }
    check::<Call>(
        SUBSCRIBE,
        r#"{"type": "SUBSCRIBE", "subscribe": {"framework_info":
            {"user": "u", "name": "n", "capabilities": [{"type": "REVOCABLE_RESOURCES"}]}}}"#,
    );
    check::<Event>(
        UPDATE,
        r#"{"type": "UPDATE", "update": {"status": {"task_id": {"value": "t"},
            "state": "TASK_GONE", "reason": "REASON_CONTAINER_PREEMPTED", "uuid": "AP8="}}}"#,
    );
    check::<Event>(
        OFFERS,
        r#"{"type": "OFFERS", "offers": {"offers": [{"id": {"value": "o"},
            "framework_id": {"value": "f"}, "agent_id": {"value": "a"}, "hostname": "h",
            "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1.5},
                "role": "", "revocable": {}}]}]}}"#,
    );
}

#[test]
fn required_fields_are_required() {
    let decode = |bytes: &[u8]| Encoding::Protobuf.decode::<Event>(bytes);
    assert_refused(
        decode(&status(b"\x0a\x03\x0a\x01t")),
        "update.status.state: is missing",
    );
    assert_refused(
        decode(&status(b"\x0a\x00\x10\x01")),
        "update.status.task_id.value: is missing",
    );
    let in_two_parts = [status(b"\x0a\x03\x0a\x01t"), status(b"\x10\x01")].concat();
    assert_eq!(
        decode(&in_two_parts),
        decode(&status(b"\x0a\x03\x0a\x01t\x10\x01"))
    );
    assert!(decode(&in_two_parts).is_ok());
}

#[test]
fn an_unknown_enum_number_is_absent_and_an_unknown_field_is_skipped() {
    assert_eq!(
        Encoding::Protobuf.decode(b"\x10\x7f\xf8\x7f\x01"),
        Ok(Call::default())
    );
    assert_refused(
        Encoding::Protobuf.decode::<Event>(&status(b"\x0a\x03\x0a\x01t\x10\x7f")),
        "update.status.state: has an unknown number; use one of",
    );
}

#[test]
fn malformed_bytes_are_refused_by_field() {
    let decode = |bytes: &[u8]| Encoding::Protobuf.decode::<Call>(bytes);
    assert_refused(
        decode(b"\x0a\x03\x0a\x01\xff"),
        "framework_id.value: is not UTF-8",
    );
    assert_refused(decode(b"\x08\x01"), "framework_id: is not valid protobuf");
    assert_refused(decode(b"\x0a\x7f"), "framework_id: is not valid protobuf");
    assert_refused(decode(br#"{"type":"SUBSCRIBE"}"#), "check the Content-Type");
}

#[test]
fn depth_and_items_are_limited() {
    let container_id = (0..1000).fold(b"\x0a\x01c".to_vec(), |parent, _| {
        [b"\x0a\x01c".to_vec(), field(0x12, &parent)].concat()
    });
    let container_status = field(0x6a, &field(0x22, &container_id));
    let deep = status(&[b"\x0a\x03\x0a\x01t\x10\x01".as_slice(), &container_status].concat());
    assert_refused(
        Encoding::Protobuf.decode::<Event>(&deep),
        "more than 64 levels deep",
    );

    let empty_operations = field(0x22, &b"\x12\x00".repeat(MAX_ITEMS + 1));
    assert_refused(
        Encoding::Protobuf.decode::<Call>(&empty_operations),
        "accept.operations: takes the message past 200000 list items",
    );
}

#[test]
fn a_record_is_a_length_a_line_feed_and_the_payload() {
    assert_eq!(frame("é\n".as_bytes()), "3\né\n".as_bytes());
    for stream in [
        "\n",
        "x",
        "-1\n",
        "2\r\nab",
        "99999999999\n",
        "000000000000000000001",
    ] {
        let mut decoder = Decoder::new();
        decoder.push(stream.as_bytes());
        assert_refused(decoder.next_record(), "must start with a length");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_do_not_depend_on_chunks(records in vec(vec(any::<u8>(), 0..20), 0..6), size in 1..30usize) {
        let stream: Vec<u8> = records.iter().flat_map(|record| frame(record)).collect();
        let (mut decoder, mut found) = (Decoder::new(), Vec::new());
        for chunk in stream.chunks(size) {
            decoder.push(chunk);
            found.extend(std::iter::from_fn(|| decoder.next_record().unwrap()));
        }
        prop_assert_eq!(found, records);
    }

    #[test]
    fn whatever_damaged_bytes_decode_to_can_be_written(damage in vec(any::<(Index, u8)>(), 1..3)) {
        let mut bytes = [OFFERS, UPDATE].concat();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(event) = Encoding::Protobuf.decode::<Event>(&bytes) {
            prop_assert!(Encoding::Json.encode(&event).is_ascii());
            let again = Encoding::Protobuf.decode::<Event>(&Encoding::Protobuf.encode(&event));
            prop_assert_eq!(again, Ok(event));
        }
    }
}
