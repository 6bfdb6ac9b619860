//! Waiting for what comes of `gleaner resize`.

use std::time::Duration;

use gleaner_protocol::client::{ResizeReply, ResizeRequest};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::hub::Hub;
use crate::auth::Caller;
use crate::control::{self, resize, views};
use crate::state::State;

/// Reclaiming many gigabytes takes seconds.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn resize(
    hub: &Hub,
    caller: &Caller,
    request: &ResizeRequest,
) -> Result<ResizeReply, Status> {
    let exact = hub.change(|state, _| resize::resize(state, caller, request))??;
    let deadline = Instant::now() + PATIENCE;
    let look = |state: &State, now| {
        let target = control::resolve(state, caller, &exact)?;
        let is_brief = resize::wait_of(&state.cluster, target).is_some_and(|wait| wait.is_brief);
        let watcher = is_brief.then(|| hub.routes.watch(target.id()));
        Ok::<_, Status>((views::job(now, state, target), watcher))
    };
    loop {
        let (job, watcher) = hub.read(look).await??;
        let Some(mut watcher) = watcher.filter(|_| Instant::now() < deadline) else {
            return Ok(ResizeReply { job: Some(job) });
        };
        // Changed or not, the answer is what is true by then.
        let _ = timeout_at(deadline, watcher.changed()).await;
    }
}
