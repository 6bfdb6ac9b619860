//! Disk sources and persistent volumes.

use std::path::{Component, Path};

use crate::ids::validate_id;
use crate::mesos::DecodeError;
use crate::mesos::v1::resource::DiskInfo;
use crate::mesos::v1::resource::disk_info::{self, Source, source};
use crate::mesos::v1::{self, volume};
use crate::resources::{Disk, DiskSource, Persistence, Volume};

/// `None` for a message that says nothing.
pub(super) fn from_wire(wire: &DiskInfo) -> Result<Option<Disk>, DecodeError> {
    if wire.volume.is_some() && wire.persistence.is_none() {
        return Err(DecodeError::at(
            "persistence",
            "is missing; a volume needs it",
        ));
    }
    let disk = Disk {
        source: wire.source.as_ref().map(source_from_wire).transpose()?,
        persistence: wire
            .persistence
            .as_ref()
            .map(persistence_from_wire)
            .transpose()?,
        volume: wire.volume.as_ref().map(volume_from_wire).transpose()?,
    };
    Ok((disk != Disk::default()).then_some(disk))
}

fn source_from_wire(wire: &Source) -> Result<DiskSource, DecodeError> {
    if wire.id.is_some()
        || wire.vendor.is_some()
        || wire.profile.is_some()
        || wire.metadata.is_some()
    {
        let problem = "gleaner has no storage plugins; remove id, vendor, profile and metadata";
        return Err(DecodeError::at("source", problem));
    }
    match wire.r#type() {
        source::Type::Path => Ok(DiskSource::Path {
            root: wire.path.as_ref().and_then(|path| path.root.clone()),
        }),
        source::Type::Mount => Ok(DiskSource::Mount {
            root: wire.mount.as_ref().and_then(|mount| mount.root.clone()),
        }),
        _ => Err(DecodeError::at("source.type", "must be PATH or MOUNT")),
    }
}

fn persistence_from_wire(wire: &disk_info::Persistence) -> Result<Persistence, DecodeError> {
    validate_id("volume id", &wire.id).map_err(|error| DecodeError::at("persistence.id", error))?;
    Ok(Persistence {
        id: wire.id.clone(),
        principal: wire.principal.clone(),
    })
}

fn volume_from_wire(wire: &v1::Volume) -> Result<Volume, DecodeError> {
    if wire.host_path.is_some() || wire.image.is_some() || wire.source.is_some() {
        let problem =
            "the agent decides where a volume is kept; remove host_path, image and source";
        return Err(DecodeError::at("volume", problem));
    }
    let path = &wire.container_path;
    if path.contains('\0')
        || Path::new(path)
            .components()
            .any(|c| c == Component::ParentDir)
    {
        return Err(DecodeError::at(
            "volume.container_path",
            "must not contain .. or a NUL",
        ));
    }
    Ok(Volume {
        container_path: path.clone(),
        read_only: wire.mode() == volume::Mode::Ro,
    })
}

pub(super) fn to_wire(disk: &Disk) -> DiskInfo {
    DiskInfo {
        source: disk.source.clone().map(source_to_wire),
        persistence: disk
            .persistence
            .clone()
            .map(|Persistence { id, principal }| disk_info::Persistence { id, principal }),
        volume: disk.volume.as_ref().map(|volume| v1::Volume {
            mode: if volume.read_only {
                volume::Mode::Ro
            } else {
                volume::Mode::Rw
            }
            .into(),
            container_path: volume.container_path.clone(),
            ..Default::default()
        }),
    }
}

fn source_to_wire(source: DiskSource) -> Source {
    match source {
        DiskSource::Path { root } => Source {
            r#type: source::Type::Path.into(),
            path: Some(source::Path { root }),
            ..Default::default()
        },
        DiskSource::Mount { root } => Source {
            r#type: source::Type::Mount.into(),
            mount: Some(source::Mount { root }),
            ..Default::default()
        },
    }
}
