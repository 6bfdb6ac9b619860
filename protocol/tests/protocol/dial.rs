//! Addresses, credentials and failures to connect.

use gleaner_protocol::dial::{Credential, MasterAddress, connect};

use crate::assert_refused;

#[test]
fn an_address_may_be_written_in_several_ways() {
    for (text, shown) in [
        ("http://example.test:80/", "http://example.test:80"),
        ("127.0.0.1:5051", "http://127.0.0.1:5051"),
        ("host", "http://host:5050"),
        ("[::1]:1", "http://[::1]:1"),
        ("[::1]", "http://[::1]:5050"),
        ("::1", "http://[::1]:5050"),
        ("/run/m.sock", "unix:/run/m.sock"),
        ("unix:///run/m.sock", "unix:/run/m.sock"),
        ("unix:m.sock", "unix:m.sock"),
    ] {
        let address: MasterAddress = text.parse().unwrap();
        assert_eq!(address.to_string(), shown);
        assert_eq!(shown.parse(), Ok(address));
    }
    for (text, message) in [
        ("zk://a:2181/mesos", "ZooKeeper"),
        ("https://a:0", "port"),
        ("ftp://a", "unknown scheme"),
        ("", "no valid host"),
        ("5050", "no valid host"),
        ("a/b", "no valid host"),
        ("unix:", "no path"),
        ("a:0", "port from 1 to 65535"),
        ("a:65536", "port from 1 to 65535"),
    ] {
        assert_refused(text.parse::<MasterAddress>(), message);
    }
}

#[test]
fn a_credential_is_json_or_one_line_and_its_secret_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        std::fs::write(&file, text).unwrap();
        Credential::read(file.path())
    };
    for text in [
        r#"{"principal": "ann", "secret": "hush"}"#,
        "\u{feff}ann hush\r\n\r\n",
        "# mine\rann hush\r",
        "```json\n// mine\n{\"principal\": \"ann\", \"secret\": \"hush\"}\n```\n",
    ] {
        let credential = read(text).unwrap();
        assert_eq!(
            (&*credential.principal, &*credential.secret),
            ("ann", "hush")
        );
        assert!(!format!("{credential:?}").contains("hush"));
    }
    for text in [
        "hush",
        "ann hush\nbob hush",
        r#"{"secret": ["hush"]}"#,
        "a:b hush",
    ] {
        let message = read(text).unwrap_err().to_string();
        assert!(message.contains(file.path().to_str().unwrap()) && !message.contains("hush"));
    }
}

#[tokio::test]
async fn a_failure_to_connect_names_the_address_and_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let address = MasterAddress::Unix(directory.path().join("absent"));
    assert_refused(
        connect(&address, None).await,
        &format!("{address}: No such file"),
    );
}
