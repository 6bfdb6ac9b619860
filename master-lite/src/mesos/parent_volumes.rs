//! The `container.volumes` by which a task of the default executor reaches that executor's volumes.

use std::path::{Component, Path};

use gleaner_protocol::mesos::v1;
use gleaner_protocol::mesos::v1::volume::source::sandbox_path;
use gleaner_protocol::mesos::v1::volume::{Mode, source};
use gleaner_protocol::resources::{Resource, Resources, Volume};

use crate::cluster::check_volumes;

/// The executor's volumes that `asked` names, as the task is to mount them beside its `own`.
pub(super) fn resolve(
    asked: &[v1::Volume],
    own: &Resources,
    executors: &Resources,
) -> Result<Resources, String> {
    let mut mounts = Vec::new();
    for volume in asked {
        let from = path_in_parent(volume).ok_or(
            "gleaner supports container.volumes only with a SANDBOX_PATH source of type PARENT; remove the others",
        )?;
        let to = &volume.container_path;
        if to.contains('\0') || parts(to).any(|it| it == Component::ParentDir) {
            return Err("container.volumes: container_path must not contain .. or a NUL".into());
        }
        // Mesos mounts a task's own volume in the executor's sandbox, and some frameworks say so.
        let (found, mount) = mounted_at(own, from)
            .or_else(|| mounted_at(executors, from))
            .ok_or_else(|| {
                format!(
                    "container.volumes names {from:?}, and gleaner's default executor has no sandbox to share; give the container_path of a persistent volume in executor.resources"
                )
            })?;
        let read_only = mount.read_only || volume.mode() == Mode::Ro;
        let is_own = mounted_at(own, from).is_some();
        if is_own && parts(from).eq(parts(to)) && read_only == mount.read_only {
            continue;
        }
        let mut resource = found.clone();
        if let Some(disk) = &mut resource.disk {
            disk.volume = Some(Volume {
                container_path: to.clone(),
                read_only,
            });
        }
        mounts.push(resource);
    }
    let mounts = Resources::from_iter(mounts);
    check_volumes(&(own + &mounts))?;
    Ok(mounts)
}

fn path_in_parent(volume: &v1::Volume) -> Option<&str> {
    let given = volume.source.as_deref()?;
    let sandbox = given.sandbox_path.as_ref()?;
    let is_parents = given.r#type() == source::Type::SandboxPath
        && sandbox.r#type() == sandbox_path::Type::Parent;
    (is_parents && volume.host_path.is_none() && volume.image.is_none())
        .then_some(sandbox.path.as_str())
}

fn parts(path: &str) -> impl Iterator<Item = Component<'_>> {
    let all = Path::new(path).components();
    all.filter(|it| *it != Component::CurDir)
}

fn mounted_at<'a>(resources: &'a Resources, path: &str) -> Option<(&'a Resource, &'a Volume)> {
    let mut volumes = resources.iter().filter_map(|it| Some((it, it.mount()?)));
    volumes.find(|(_, mount)| parts(&mount.container_path).eq(parts(path)))
}
