//! Resources as frameworks write them.

use gleaner_protocol::mesos::convert::{Format, resources_from_wire, resources_to_wire};
use gleaner_protocol::mesos::v1::scheduler::Call;
use gleaner_protocol::mesos::{DecodeError, Encoding};
use gleaner_protocol::resources::Resources;
use serde_json::{Value, json};

use crate::assert_refused;

/// One unit of disk, with these fields added or replaced.
fn read(fields: Value) -> Result<Resources, DecodeError> {
    let mut resource = json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 1}});
    for (key, value) in fields.as_object().unwrap() {
        resource[key] = value.clone();
    }
    let call = json!({"request": {"requests": {"resources": resource}}});
    let call: Call = Encoding::Json.decode(call.to_string().as_bytes())?;
    resources_from_wire(&call.request.unwrap().requests[0].resources)
}

#[test]
fn scalars_round_to_the_nearest_thousandth() {
    for (value, text) in [
        (0.1 + 0.2, "disk:0.3"),
        (0.0625, "disk:0.063"),
        (0.0004, ""),
    ] {
        assert_eq!(
            read(json!({"scalar": {"value": value}}))
                .unwrap()
                .to_string(),
            text
        );
    }
}

#[test]
fn the_two_formats_mean_the_same_whatever_the_order_of_labels() {
    let labels = |first, second| json!({"labels": [{"key": first}, {"key": second}]});
    let old = json!({"role": "a", "reservation": {"principal": "p", "labels": labels("x", "y")}});
    let entry =
        json!({"type": "DYNAMIC", "role": "a", "principal": "p", "labels": labels("y", "x")});
    assert_eq!(
        read(old).unwrap(),
        read(json!({"reservations": [entry]})).unwrap()
    );
    assert_eq!(
        read(json!({"role": "*"})).unwrap(),
        read(json!({})).unwrap()
    );
}

#[test]
fn each_format_writes_only_its_own_fields() {
    let resources = "cpus:1;mem(a):1".parse().unwrap();
    let shape = |format| {
        let wire = resources_to_wire(&resources, format, None);
        assert!(
            wire.iter()
                .all(|it| it.reservation.is_none() && it.allocation_info.is_none())
        );
        Vec::from_iter(wire.into_iter().map(|it| (it.role, it.reservations.len())))
    };
    let role = |role: &str| Some(role.to_owned());
    assert_eq!(shape(Format::Old), [(role("*"), 0), (role("a"), 0)]);
    assert_eq!(shape(Format::Refinement), [(None, 0), (None, 1)]);
    assert_eq!(shape(Format::Both), [(role("*"), 0), (role("a"), 1)]);
}

#[test]
fn an_invalid_resource_is_refused_by_field() {
    let entry = |kind, role| json!({"type": kind, "role": role});
    let ranges = |range| json!({"type": "RANGES", "scalar": null, "ranges": {"range": range}});
    let range = |begin, end| json!({"begin": begin, "end": end});
    let volume = |id, path| json!({"persistence": {"id": id}, "volume": {"mode": "RW", "container_path": path}});
    for (fields, path) in [
        (json!({"name": ""}), "name"),
        (json!({"type": "TEXT"}), "type"),
        (json!({"type": "SET"}), "type"),
        (json!({"scalar": {"value": -0.0001}}), "scalar.value"),
        (json!({"scalar": {"value": 1e13}}), "scalar.value"),
        (json!({"scalar": {"value": "Infinity"}}), "scalar.value"),
        (ranges(vec![range(2, 1)]), "ranges"),
        (ranges(vec![range(5, 9), range(1, 5)]), "ranges"),
        (
            json!({"type": "SET", "scalar": null, "set": {"item": ["a", "a"]}}),
            "set",
        ),
        (json!({"provider_id": {"value": "p"}}), "provider_id"),
        (json!({"role": "a//b"}), "role"),
        (json!({"reservation": {}}), "role"),
        (
            json!({"role": "b", "reservations": [entry("STATIC", "a")]}),
            "reservations",
        ),
        (
            json!({"reservation": {}, "reservations": [entry("STATIC", "a")]}),
            "reservations",
        ),
        (
            json!({"reservations": [{"role": "a"}]}),
            "reservations[0].type",
        ),
        (
            json!({"reservations": [entry("STATIC", "a"), entry("STATIC", "a/b")]}),
            "reservations[1].type",
        ),
        (
            json!({"reservations": [entry("STATIC", "a"), entry("DYNAMIC", "ab")]}),
            "reservations[1].role",
        ),
        (
            json!({"revocable": {}, "role": "a", "reservation": {}}),
            "revocable",
        ),
        (
            json!({"revocable": {}, "role": "a", "disk": volume("v", "data")}),
            "revocable",
        ),
        (json!({"shared": {}}), "shared"),
        (json!({"disk": volume("v", "data")}), "disk.persistence"),
        (
            json!({"role": "a", "disk": volume("../v", "data")}),
            "disk.persistence.id",
        ),
        (
            json!({"role": "a", "disk": volume("v", "x/../../y")}),
            "disk.volume.container_path",
        ),
        (
            json!({"role": "a", "name": "mem", "disk": volume("v", "data")}),
            "disk",
        ),
        (
            json!({"disk": {"source": {"type": "RAW"}}}),
            "disk.source.type",
        ),
    ] {
        assert_refused(read(fields), &format!("resources[0].{path}: "));
    }
}
