//! Whom a task runs as.

use std::path::PathBuf;

use gleaner_isolator::{Account, Credentials};
use gleaner_protocol::task::{LocalUser, User};
use gleaner_protocol::text::printable;

use super::outcome::Refusal;

#[derive(Clone, Copy, Debug)]
pub(crate) struct UserRules {
    pub agent_uid: u32,
    pub allow_root: bool,
    /// The master's account, if the master is on this host.
    pub local_master_uid: Option<u32>,
}

impl UserRules {
    /// Blocks on the host's user database.
    pub fn resolve(self, user: &User) -> Result<Account, Refusal> {
        let found = match self.local_client(user) {
            Some(client) => Account::by_uid(client.uid),
            None => Account::by_name(&user.name),
        };
        self.decide(user, found.map_err(Refusal::launch_failed)?)
    }

    fn local_client(self, user: &User) -> Option<LocalUser> {
        self.local_master_uid.and(user.local)
    }

    fn decide(self, user: &User, found: Option<Account>) -> Result<Account, Refusal> {
        let client = self.local_client(user);
        let name = printable(&user.name);
        let account = match (client, found) {
            (Some(client), found) => client_account(client, found),
            (None, Some(account)) => account,
            (None, None) => return Err(Refusal::user(format!("this host has no user '{name}'"))),
        };
        let uid = account.credentials.uid;
        if self.agent_uid != 0 && uid != self.agent_uid {
            return Err(Refusal::user(format!(
                "this agent runs as uid {} and cannot start a task as '{name}'; \
                 run the task as the agent's user, or the agent as root",
                self.agent_uid
            )));
        }
        if uid == 0 && client.is_none() && !self.allow_root {
            return Err(Refusal::user(
                "this agent does not run tasks as root; name another user, \
                 or start the agent with --allow-root",
            ));
        }
        if self.local_master_uid == Some(uid) && is_service_account(uid) && uid != self.agent_uid {
            return Err(Refusal::user(format!(
                "'{name}' is the master's own account, which runs no tasks; name another user"
            )));
        }
        Ok(account)
    }
}

/// A client is known by its ids, and need not be in the user database.
fn client_account(client: LocalUser, found: Option<Account>) -> Account {
    let LocalUser { uid, gid } = client;
    let (name, home, groups) = match found {
        Some(account) => (account.name, account.home, account.credentials.groups),
        None => (uid.to_string(), PathBuf::from("/"), vec![gid]),
    };
    Account {
        name,
        home,
        credentials: Credentials { uid, gid, groups },
    }
}

/// The system range, and the one that systemd's `DynamicUser=` draws from.
fn is_service_account(uid: u32) -> bool {
    matches!(uid, 1..1000 | 61184..=65519)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMOTE: UserRules = UserRules {
        agent_uid: 0,
        allow_root: false,
        local_master_uid: None,
    };
    const LOCAL: UserRules = UserRules {
        local_master_uid: Some(0),
        ..REMOTE
    };

    /// `claimed` is the uid that the master vouches for, `known` the one in the user database.
    fn run_as(rules: UserRules, claimed: Option<u32>, known: Option<u32>) -> Result<u32, String> {
        let local = claimed.map(|uid| LocalUser { uid, gid: 7 });
        let found = known.map(|uid| client_account(LocalUser { uid, gid: 8 }, None));
        rules
            .decide(
                &User {
                    name: "ann".to_owned(),
                    local,
                },
                found,
            )
            .map(|account| account.credentials.uid)
            .map_err(|refusal| refusal.message)
    }

    #[test]
    fn a_local_client_counts_only_on_the_masters_host() {
        assert_eq!(run_as(LOCAL, Some(1234), None), Ok(1234));
        assert_eq!(run_as(REMOTE, Some(1234), Some(2000)), Ok(2000));
        assert!(
            run_as(REMOTE, Some(1234), None)
                .unwrap_err()
                .contains("no user 'ann'")
        );
    }

    #[test]
    fn root_needs_the_flag_unless_it_is_the_local_client() {
        assert_eq!(run_as(LOCAL, Some(0), Some(0)), Ok(0));
        assert!(
            run_as(LOCAL, None, Some(0))
                .unwrap_err()
                .contains("--allow-root")
        );
        assert!(
            run_as(REMOTE, Some(0), Some(0))
                .unwrap_err()
                .contains("--allow-root")
        );
        assert_eq!(
            run_as(
                UserRules {
                    allow_root: true,
                    ..REMOTE
                },
                None,
                Some(0)
            ),
            Ok(0)
        );
    }

    #[test]
    fn an_unprivileged_agent_runs_tasks_only_as_itself() {
        let rules = UserRules {
            agent_uid: 1000,
            allow_root: true,
            ..LOCAL
        };
        assert_eq!(run_as(rules, None, Some(1000)), Ok(1000));
        assert!(run_as(rules, Some(0), Some(0)).is_err());
    }

    #[test]
    fn nothing_runs_as_a_packaged_masters_account() {
        let packaged = UserRules {
            local_master_uid: Some(998),
            ..REMOTE
        };
        assert!(run_as(packaged, None, Some(998)).is_err());
        assert!(run_as(packaged, Some(998), Some(998)).is_err());
        assert_eq!(
            run_as(
                UserRules {
                    agent_uid: 998,
                    ..packaged
                },
                None,
                Some(998)
            ),
            Ok(998)
        );
        let personal = UserRules {
            local_master_uid: Some(1000),
            ..REMOTE
        };
        assert_eq!(run_as(personal, Some(1000), Some(1000)), Ok(1000));
    }
}
