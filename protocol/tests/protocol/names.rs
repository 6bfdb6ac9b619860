//! Ids, roles, users' text and timestamps.

use std::time::Duration;

use gleaner_protocol::ids::{TaskId, validate_role};
use gleaner_protocol::text::{OsText, decode_saved, printable};
use gleaner_protocol::time::Timestamp;

use crate::assert_refused;

#[test]
fn an_id_cannot_leave_its_directory_even_from_a_stored_file() {
    for text in [
        "",
        ".",
        "..",
        "a/b",
        "/",
        "a\\b",
        "a\0",
        "a\n",
        &"é".repeat(128),
    ] {
        assert_refused(TaskId::new(text), "is not a valid task id");
        assert_refused(
            serde_json::from_value::<TaskId>(text.into()),
            "is not a valid task id",
        );
    }
    for text in ["...", "a b", "-é", &"x".repeat(255)] {
        assert_eq!(TaskId::new(text).unwrap().as_str(), text);
    }
    assert!(
        TaskId::new(&"x".repeat(100_000))
            .unwrap_err()
            .to_string()
            .len()
            < 200
    );
}

#[test]
fn a_number_becomes_a_uuid() {
    let id = TaskId::from_number(0x0012_3456_789a_bcde_f012_3456_789a_bcde);
    assert_eq!(id.as_str(), "00123456-789a-bcde-f012-3456789abcde");
}

#[test]
fn roles_are_paths() {
    for role in ["*", "a", "a/b-c/.d"] {
        assert_eq!(validate_role(role), Ok(()));
    }
    for role in ["", "/a", "a/", "a//b", "a/..", "a/*", "a/-b", "a b"] {
        assert_refused(validate_role(role), "is not a valid role");
    }
}

#[test]
fn any_bytes_can_be_stored() {
    for (bytes, json) in [(b"ab".to_vec(), r#""ab""#), (b"a\xff".to_vec(), "[97,255]")] {
        let text = OsText::from(bytes);
        assert_eq!(serde_json::to_string(&text).unwrap(), json);
        assert_eq!(serde_json::from_str::<OsText>(json).unwrap(), text);
    }
}

#[test]
fn printable_text_cannot_drive_a_terminal() {
    assert_eq!(
        printable("é\n\x1b[2J\u{9b}\u{202e}"),
        r"é\n\u{1b}[2J\u{9b}\u{202e}"
    );
    assert_eq!(printable(r#"日本 "a\b""#), r#"日本 "a\b""#);
}

#[test]
fn a_saved_file_reads_the_same_in_every_encoding() {
    let saved = "\u{feff}é😀\r\nb\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(saved.encode_utf16().flat_map(order));
    for bytes in [
        saved.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(decode_saved(&bytes).unwrap(), "é😀\nb\n");
    }
    assert_refused(decode_saved(b"a\n\xe9"), "line 2 is not valid UTF-8");
    assert_refused(decode_saved(b"\xff\xfea\0b"), "line 1 is not valid UTF-16");
}

#[test]
fn timestamps_saturate() {
    let time = Timestamp::from_millis(1500);
    assert_eq!((time + Duration::MAX).nanos(), u64::MAX);
    assert_eq!(time.since(Timestamp::from_millis(u64::MAX)), Duration::ZERO);
    assert_eq!(
        time.since(Timestamp::from_millis(500)),
        Duration::from_secs(1)
    );
}
