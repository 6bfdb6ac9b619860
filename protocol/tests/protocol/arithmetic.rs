//! `Resources` against a model that knows nothing of merging, sorting or ranges.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_protocol::mesos::convert::{Format, resources_from_wire, resources_to_wire};
use gleaner_protocol::resources::{
    Disk, DiskSource, Persistence, Reservation, ReservationKind, Resource, Resources, Scalar,
    Value, Volume,
};
use gleaner_protocol::size::{MIB, Size};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;

/// How much there is of each thing that cannot be told apart from its like.
#[derive(Debug, Default, PartialEq)]
struct Model(BTreeMap<String, u64>);

/// Each thing in a resource: its description, its amount, and whether there is only one such.
fn things(resource: &Resource) -> Vec<(String, u64, bool)> {
    let Resource {
        name,
        reservations,
        revocable,
        shared,
        ..
    } = resource;
    let disk = resource
        .disk
        .as_ref()
        .map(|disk| (&disk.source, &disk.persistence));
    let kind = format!("{name} {reservations:?} {revocable} {shared} {disk:?}");
    let is_whole = matches!(
        disk,
        Some((Some(DiskSource::Mount { .. }), _) | (_, Some(_)))
    );
    match &resource.value {
        Value::Scalar(size) if size.thousandths() == 0 => Vec::new(),
        Value::Scalar(size) if is_whole => vec![(format!("{kind} {size}"), 1, false)],
        Value::Scalar(size) => vec![(kind, size.thousandths(), false)],
        Value::Ranges(ranges) => ranges
            .iter()
            .flatten()
            .map(|n| (format!("{kind} #{n}"), 1, true))
            .collect(),
        Value::Set(items) => items
            .iter()
            .map(|item| (format!("{kind} {item}"), 1, true))
            .collect(),
    }
}

impl Model {
    fn of<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Self {
        let mut model = Self::default();
        for (thing, amount, is_unique) in resources.into_iter().flat_map(things) {
            let total = model.0.entry(thing).or_default();
            *total = if is_unique { 1 } else { *total + amount };
        }
        model
    }

    fn amount(&self, thing: &str) -> u64 {
        self.0.get(thing).copied().unwrap_or(0)
    }

    fn minus(mut self, other: &Self) -> Self {
        self.0.retain(|thing, amount| {
            *amount = amount.saturating_sub(other.amount(thing));
            *amount > 0
        });
        self
    }

    fn contains(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|(thing, amount)| self.amount(thing) >= *amount)
    }
}

fn scalar(name: &str, thousandths: u64) -> Resource {
    Resource::new(name, Value::Scalar(Scalar::from_thousandths(thousandths)))
}

fn dynamic(role: &str, principal: Option<&str>) -> Reservation {
    Reservation {
        id: None,
        kind: ReservationKind::Dynamic,
        role: role.into(),
        principal: principal.map(Into::into),
        labels: Vec::new(),
    }
}

fn volume(id: &str, thousandths: u64, shared: bool, path: &str) -> Resource {
    Resource {
        reservations: vec![dynamic("a", None)],
        disk: Some(Box::new(Disk {
            source: None,
            persistence: Some(Persistence {
                id: id.into(),
                principal: None,
            }),
            volume: Some(Volume {
                container_path: path.into(),
                read_only: path == "ro",
            }),
        })),
        shared,
        ..scalar("disk", thousandths)
    }
}

fn any_resource() -> impl Strategy<Value = Resource> {
    let range = (select(vec![0, u64::MAX - 24]), 0..20u64, 0..6u64)
        .prop_map(|(base, start, length)| base + start..=base + start + length);
    let plain = prop_oneof![
        (select(vec!["cpus", "mem"]), 0..5u64).prop_map(|(name, n)| scalar(name, n * 501)),
        vec(range, 0..5)
            .prop_map(|r| Resource::new("ports", Value::Ranges(r.into_iter().collect()))),
        btree_set("[a-d]", 0..4).prop_map(|items| Resource::new("zones", Value::Set(items))),
    ];
    let fixed = Reservation {
        kind: ReservationKind::Static,
        ..dynamic("a", None)
    };
    let labelled = Reservation {
        labels: vec![("k".into(), None)],
        ..dynamic("a", None)
    };
    let qualifiers = prop_oneof![
        4 => Just((vec![], false)),
        2 => Just((vec![], true)),
        3 => select(vec![
            vec![fixed.clone()],
            vec![labelled],
            vec![dynamic("a", None)],
            vec![dynamic("a", Some("p"))],
            vec![fixed, dynamic("a/b", None)],
        ]).prop_map(|stack| (stack, false)),
    ];
    let root = || Some("/mnt".to_owned());
    let sources = vec![
        DiskSource::Path { root: root() },
        DiskSource::Mount { root: root() },
    ];
    prop_oneof![
        6 => (plain, qualifiers)
            .prop_map(|(plain, (reservations, revocable))| Resource { reservations, revocable, ..plain }),
        2 => (select(vec!["v", "w"]), 1..3u64, any::<bool>(), select(vec!["rw", "ro"]))
            .prop_map(|(id, size, shared, path)| volume(id, size, shared, path)),
        1 => (select(sources), 1..3u64).prop_map(|(source, size)| Resource {
            disk: Some(Box::new(Disk { source: Some(source), ..Disk::default() })),
            ..scalar("disk", size)
        }),
    ]
}

fn any_list() -> impl Strategy<Value = Vec<Resource>> {
    vec(any_resource(), 0..14)
}

fn sum(list: &[Resource]) -> Resources {
    list.iter().cloned().collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn addition_agrees_with_the_model(a in any_list(), b in any_list()) {
        let total = sum(&a) + &sum(&b);
        prop_assert_eq!(Model::of(total.iter()), Model::of(a.iter().chain(&b)));
        prop_assert_eq!(&total, &(sum(&b) + &sum(&a)));
        prop_assert_eq!(&total, &sum(&[b, a].concat()));
    }

    #[test]
    fn subtraction_agrees_with_the_model(a in any_list(), b in any_list()) {
        let (original, taken) = (sum(&a), sum(&b));
        let left = &original - &taken;
        prop_assert_eq!(Model::of(left.iter()), Model::of(&a).minus(&Model::of(&b)));
        prop_assert_eq!(&left, &left.iter().cloned().collect(), "nothing empty or unmerged is left");
        prop_assert_eq!(original, sum(&a), "a clone's change does not reach the original");
    }

    #[test]
    fn containment_agrees_with_the_model(a in any_list(), b in any_list()) {
        let (whole, model) = (sum(&a), Model::of(&a));
        for part in a.chunks(3).chain(b.chunks(1)).chain(b.chunks(2)) {
            prop_assert_eq!(whole.contains(&sum(part)), model.contains(&Model::of(part)));
            prop_assert_eq!(whole == &whole + &sum(part), model == Model::of(a.iter().chain(part)));
        }
    }

    #[test]
    fn storing_and_sending_change_nothing(list in any_list()) {
        let all = sum(&list);
        let stored: Resources = serde_json::from_str(&serde_json::to_string(&all).unwrap()).unwrap();
        prop_assert!(stored.iter().eq(all.iter()));
        let sent = |format| resources_from_wire(&resources_to_wire(&all, format, Some("a"))).unwrap();
        prop_assert!(sent(Format::Refinement).iter().eq(all.iter()));
        prop_assert!(sent(Format::Both).iter().eq(all.iter()));
        prop_assert_eq!(sent(Format::Old), all.filter(|resource| resource.reservations.len() < 2));
    }

    #[test]
    fn thousandths_survive_doubles_and_bytes(thousandths in 0..=1_000_000_000_000_000u64) {
        let scalar = Scalar::from_thousandths(thousandths);
        prop_assert_eq!(Scalar::from_f64(scalar.to_f64()), Some(scalar));
        prop_assert_eq!(Scalar::from_bytes(scalar.to_bytes()), scalar);
    }

    #[test]
    fn a_size_is_never_rounded_up(millicpus in 0..1u64 << 40, mem_bytes in 0..1u64 << 50) {
        let size = Size { millicpus, mem_bytes };
        let back = Resources::revocable_of(size).size();
        prop_assert!(back.fits_in(size) && back.millicpus == millicpus && mem_bytes - back.mem_bytes < 1049);
        let whole = Size { millicpus, mem_bytes: mem_bytes / MIB * MIB };
        prop_assert_eq!(Resources::regular_of(whole).size(), whole);
    }
}

#[test]
fn a_shared_volume_counts_once_and_lasts_until_its_last_copy() {
    let one = sum(&[volume("v", 5000, true, "rw")]);
    let two = &one + &sum(&[volume("v", 5000, true, "ro")]);
    assert_eq!(two.quantities().get("disk"), 5000);
    assert!(!one.contains(&two));
    assert_eq!(two - &one, one);
    assert!(
        !one.contains(&sum(&[volume("v", 4000, true, "rw")])),
        "it cannot be divided"
    );
}

#[test]
fn quantities_ignore_everything_but_the_name() {
    let pool = Resources::revocable_of(Size {
        millicpus: 500,
        mem_bytes: MIB,
    });
    let all = "cpus:1;cpus(a):2;ports:[1-2]".parse::<Resources>().unwrap() + &pool;
    let mut quantities = all.quantities();
    assert_eq!(
        Vec::from_iter(quantities.iter()),
        [("cpus", 3500), ("mem", 1000)]
    );
    quantities -= &pool.quantities();
    assert_eq!(Vec::from_iter(quantities.iter()), [("cpus", 3000)]);
    assert_eq!(all.revocable(), pool);
    assert!(all.has_revocable() && !all.regular().has_revocable());
}

#[test]
fn a_role_may_use_what_its_ancestors_reserved() {
    let all: Resources = "cpus:1;cpus(a):2;cpus(a/b):4;cpus(ab):8".parse().unwrap();
    let cpus = ["*", "a", "a/b/c", "ab"].map(|role| all.allocatable_to(role).size().millicpus);
    assert_eq!(cpus, [1000, 3000, 7000, 9000]);
    assert_eq!(all.unreserved().to_string(), "cpus:1");
}

#[test]
fn overflow_saturates() {
    let huge = sum(&[scalar("mem", u64::MAX), scalar("mem", 2)]);
    let twice = &huge + &huge;
    assert_eq!(twice, sum(&[scalar("mem", u64::MAX)]));
    assert_eq!(twice.size().mem_bytes, u64::MAX);
    let mut quantities = twice.quantities();
    quantities += &huge.quantities();
    assert_eq!(quantities.get("mem"), u64::MAX);
}

/// Quadratic arithmetic would need hours for this.
#[test]
fn a_request_with_very_many_parts_is_no_trouble() {
    let parts = (0..50_000u64).rev().flat_map(|n| {
        [
            scalar(&format!("custom{n}"), 1),
            Resource::new(
                "ports",
                Value::Ranges([2 * n..=2 * n].into_iter().collect()),
            ),
            Resource::new("zones", Value::Set(BTreeSet::from([n.to_string()]))),
        ]
    });
    let many: Resources = parts.collect();
    let twice = &many + &many;
    assert!(twice.contains(&many));
    assert_eq!((twice - &many).iter().count(), 50_000);
}
