//! One resource, and what makes two of them the same kind.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Value;
use crate::ids::is_descendant_role;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub value: Value,
    /// Outermost first. Each later one is for a descendant of the role before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Box<Disk>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub revocable: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reservation {
    pub kind: ReservationKind,
    pub role: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    /// Keys and values, sorted, because their order is no part of a reservation's identity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<(String, Option<String>)>,
    /// The master gives one to each dynamic reservation. A client may leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReservationKind {
    /// Made by the agent's `--resources`.
    Static,
    /// Made by a framework or an operator.
    Dynamic,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// The agent's own disk, if unset.
    pub source: Option<DiskSource>,
    pub persistence: Option<Persistence>,
    /// Arithmetic ignores this: each task may mount a volume in its own way.
    pub volume: Option<Volume>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskSource {
    /// A directory, which can be divided.
    Path { root: Option<String> },
    /// A file system, which is used whole.
    Mount { root: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Persistence {
    pub id: String,
    pub principal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub container_path: String,
    pub read_only: bool,
}

impl Resource {
    /// Regular and unreserved.
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self {
            name: name.into(),
            value,
            reservations: Vec::new(),
            disk: None,
            revocable: false,
            shared: false,
        }
    }

    /// The role of the innermost reservation.
    pub fn reserved_for(&self) -> Option<&str> {
        self.reservations
            .last()
            .map(|reservation| reservation.role.as_str())
    }

    /// Unreserved, or reserved for `role` or one of its ancestors.
    pub fn is_allocatable_to(&self, role: &str) -> bool {
        self.reserved_for()
            .is_none_or(|owner| owner == role || is_descendant_role(role, owner))
    }

    fn source(&self) -> Option<&DiskSource> {
        self.disk.as_ref()?.source.as_ref()
    }

    pub fn persistence(&self) -> Option<&Persistence> {
        self.disk.as_ref()?.persistence.as_ref()
    }

    /// Such a resource is never split or merged. It is there, perhaps several times, or not.
    pub(super) fn is_indivisible(&self) -> bool {
        self.shared
            || self.persistence().is_some()
            || matches!(self.source(), Some(DiskSource::Mount { .. }))
    }

    /// Equal for resources that add up to one entry.
    pub(super) fn cmp_identity(&self, other: &Self) -> Ordering {
        self.name
            .cmp(&other.name)
            .then_with(|| self.qualifiers().cmp(&other.qualifiers()))
    }

    fn qualifiers(&self) -> impl Ord {
        (
            self.revocable,
            &self.reservations,
            self.value.type_name(),
            self.source(),
            self.persistence(),
            self.shared,
            self.is_indivisible().then_some(&self.value),
        )
    }
}

/// The `--resources` syntax, with words in front for what that cannot say.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_dynamic = self
            .reservations
            .iter()
            .any(|r| r.kind == ReservationKind::Dynamic);
        let is_mount = matches!(self.source(), Some(DiskSource::Mount { .. }));
        for (applies, words) in [
            (self.revocable, "revocable "),
            (self.shared, "shared "),
            (is_dynamic, "dynamically reserved "),
            (is_mount, "mount "),
        ] {
            if applies {
                f.write_str(words)?;
            }
        }
        if let Some(persistence) = self.persistence() {
            write!(f, "volume {} of ", printable(&persistence.id))?;
        }
        f.write_str(&printable(&self.name))?;
        if let Some(role) = self.reserved_for() {
            write!(f, "({})", printable(role))?;
        }
        write!(f, ":{}", self.value)
    }
}
