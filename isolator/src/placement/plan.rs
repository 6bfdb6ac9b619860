//! Choosing a placement, and remembering it across restarts.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Placement, direct, slices, user};
use crate::cgroup::{Cgroup, Hierarchies};
use crate::error::{Attempt, Result, UnlessGone};
use crate::users::effective_uid;
use crate::{kernel, stored};

/// All that it takes to find an agent's cgroups again. It is stored before they are made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub boot_id: String,
    /// Stands for the state directory in the names of cgroups and units.
    pub identity: String,
    /// For people, in the descriptions of units.
    pub state_dir: String,
    /// Never `Auto`.
    pub placement: Placement,
    /// Whether the tiers have a limited parent.
    pub limited: bool,
    /// The cgroup that everything is made beneath.
    pub base: Cgroup,
    /// The v2 controllers that `base` did not pass on before, and should not afterwards.
    pub borrowed_controllers: Vec<String>,
}

impl Plan {
    pub fn choose(
        state_dir: &Path,
        wanted: Placement,
        limited: bool,
        hierarchies: &Hierarchies,
    ) -> Result<Self> {
        let identity = identity(state_dir)?;
        let base_for = |placement| {
            let base = match placement {
                Placement::Systemd => slices::base(hierarchies),
                Placement::User => user::base(hierarchies, &identity),
                Placement::Direct | Placement::Auto => direct::base(hierarchies),
            };
            base.map(|base| (placement, base))
        };
        let (placement, base) = match wanted {
            Placement::Auto if !has_systemd() => base_for(Placement::Direct),
            Placement::Auto if effective_uid() == 0 => base_for(Placement::Systemd),
            // A system service with `User=` and `Delegate=` has no user's systemd to ask.
            Placement::Auto => base_for(Placement::User)
                .or_else(|error| base_for(Placement::Direct).or(Err(error))),
            forced => base_for(forced),
        }?;
        let borrowed_controllers = if placement == Placement::Direct {
            base.withheld_controllers()?
        } else {
            Vec::new()
        };
        Ok(Self {
            boot_id: boot_id()?,
            identity,
            state_dir: format!("{:?}", std::path::absolute(state_dir).unwrap_or_default()),
            placement,
            limited,
            base,
            borrowed_controllers,
        })
    }

    /// The plan of an earlier run on this state directory since the host booted.
    pub fn stored(state_dir: &Path) -> Result<Option<Self>> {
        let (boot_id, identity) = (boot_id()?, identity(state_dir)?);
        let stored: Option<Self> = stored::read(&path(state_dir))?;
        // A copy of a state directory must not lay claim to the original's cgroups.
        Ok(stored.filter(|plan| plan.boot_id == boot_id && plan.identity == identity))
    }

    pub fn store(&self, state_dir: &Path) -> Result<()> {
        // A restart should need no free space.
        if Self::stored(state_dir)?.as_ref() == Some(self) {
            return Ok(());
        }
        stored::write(&path(state_dir), self)
    }

    pub fn forget(state_dir: &Path) -> Result<()> {
        let path = path(state_dir);
        fs::remove_file(&path)
            .attempt("remove", &path)
            .unless_gone()
            .map(drop)
    }

    pub fn describe(&self, part: &str) -> String {
        format!("gleaner's {part} for {}", self.state_dir)
    }

    pub fn names_the_same_cgroups_as(&self, other: &Self) -> bool {
        (self.placement, self.limited, &self.base) == (other.placement, other.limited, &other.base)
    }
}

pub(crate) fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("cgroups.json")
}

fn identity(state_dir: &Path) -> Result<String> {
    let canonical = state_dir
        .canonicalize()
        .attempt("find the state directory", state_dir)?;
    let digest = Sha256::digest(canonical.as_os_str().as_bytes());
    Ok(digest
        .iter()
        .take(6)
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

fn boot_id() -> Result<String> {
    Ok(kernel::read("/proc/sys/kernel/random/boot_id".as_ref())?
        .trim()
        .to_owned())
}
