use std::ffi::CString;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Uid, User, geteuid, getgrouplist};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The ids that a process runs with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

/// A user of this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub credentials: Credentials,
}

impl Account {
    /// Blocks: the user database may be on the network.
    pub fn by_name(name: &str) -> Result<Option<Self>> {
        Self::complete(User::from_name(name), &format!("{name:?}"))
    }

    /// Blocks: the user database may be on the network.
    pub fn by_uid(uid: u32) -> Result<Option<Self>> {
        Self::complete(User::from_uid(Uid::from_raw(uid)), &uid.to_string())
    }

    fn complete(found: nix::Result<Option<User>>, wanted: &str) -> Result<Option<Self>> {
        let failed = |cause| Error::Unworkable(format!("cannot look up user {wanted}: {cause}"));
        let user = match found {
            Ok(Some(user)) => user,
            // Some databases answer an unknown user with one of these.
            Ok(None) | Err(Errno::ENOENT | Errno::ESRCH) => return Ok(None),
            Err(cause) => return Err(failed(cause)),
        };
        let name = CString::new(user.name.as_str()).map_err(|_| failed(Errno::EINVAL))?;
        let groups = getgrouplist(&name, user.gid).map_err(failed)?;
        let credentials = Credentials {
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups: groups.iter().map(|group| group.as_raw()).collect(),
        };
        Ok(Some(Self {
            name: user.name,
            home: user.dir,
            credentials,
        }))
    }
}

/// The user that this process acts as.
pub fn effective_uid() -> u32 {
    geteuid().as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_found_both_ways_with_its_group() {
        let root = Account::by_name("root").unwrap().unwrap();
        assert!(root.credentials.groups.contains(&root.credentials.gid));
        assert_eq!(Account::by_uid(0).unwrap(), Some(root));
    }

    #[test]
    fn an_unknown_user_is_no_error() {
        for name in ["gleaner-no-such-user", "", "root\0x"] {
            assert_eq!(Account::by_name(name).unwrap(), None);
        }
    }
}
