//! Proof that the master still takes steps, for the service manager's watchdog.

use super::Master;
use super::term::Role;

impl Master {
    /// Resolves once the storing thread has taken another step, and so never while that is stuck.
    /// A follower takes none, and a store that refuses writes is not mended by a restart.
    pub fn pulse(&self) -> impl Future<Output = ()> + use<> {
        let router = self.router.clone();
        async move {
            let role = router.role.borrow().clone();
            if let Role::Leading(term) = role {
                let _ = term.hub.read(|_, _| ()).await;
            }
        }
    }
}
