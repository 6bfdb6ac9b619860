//! Tiers inside a scope that an ordinary user's systemd delegates.

use std::path::Path;

use nix::unistd::{AccessFlags, User, access, geteuid, getpid};

use super::bus::{Manager, Scope};
use super::{HOLDER_LEAF, Layout, direct};
use crate::cgroup::{Cgroup, Hierarchies, Version};
use crate::error::{Error, Result};

const SLICE: &str = "app.slice";

fn scope_name(identity: &str) -> String {
    format!("gleaner_{identity}.scope")
}

/// Whether this user's systemd outlives their last session.
pub(crate) fn lingers() -> bool {
    let user = User::from_uid(geteuid()).ok().flatten();
    user.is_some_and(|user| {
        Path::new("/var/lib/systemd/linger")
            .join(user.name)
            .exists()
    })
}

pub(super) fn base(hierarchies: &Hierarchies, identity: &str) -> Result<Cgroup> {
    if hierarchies.version == Version::V1 {
        return Err(Error::Unworkable(
            "this host has cgroup v1, which systemd does not delegate to users; run gleaner as root".into(),
        ));
    }
    let manager = hierarchies.managed(&Manager::User.session(|systemd| systemd.root_cgroup())?)?;
    Ok(manager.child(SLICE).child(&scope_name(identity)))
}

pub(super) fn establish(layout: &Layout, hierarchies: &Hierarchies) -> Result<()> {
    let plan = &layout.plan;
    let scope = Scope {
        name: scope_name(&plan.identity),
        slice: SLICE.into(),
        description: plan.describe("tasks"),
        before: Vec::new(),
        after: Vec::new(),
    };
    Manager::User.session(|systemd| {
        layout.hold(systemd, &scope, &plan.base)?;
        if can_move_between(&hierarchies.own(), &plan.base) {
            return Ok(());
        }
        // A login session lies outside what is delegated, so supervisors born there could never
        // enter the scope. systemd can move the agent in.
        let leaf = direct::agent_leaf(plan);
        leaf.create()?;
        leaf.paths()
            .filter_map(|dir| dir.file_name())
            .try_for_each(|name| {
                systemd.attach(
                    &scope.name,
                    &format!("/{}", name.display()),
                    std::process::id(),
                )
            })
    })?;
    direct::create_groups(layout)
}

/// A move takes write access to the nearest common ancestor.
fn can_move_between(from: &Cgroup, to: &Cgroup) -> bool {
    from.paths().zip(to.paths()).all(|(from, to)| {
        let common = from.ancestors().find(|ancestor| to.starts_with(ancestor));
        common.is_some_and(|dir| access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok())
    })
}

pub(super) fn tear_down(layout: &Layout) -> Result<()> {
    let plan = &layout.plan;
    direct::remove_groups(layout)?;
    let holder = plan.base.child(HOLDER_LEAF);
    holder.kill(None)?;
    holder.remove()?;
    // An agent inside the scope cannot leave it. systemd removes the scope when the agent exits.
    if !plan.base.exists() || plan.base.members()?.contains(&getpid().as_raw()) {
        return Ok(());
    }
    Manager::User.session(|systemd| systemd.stop(&scope_name(&plan.identity)))
}
