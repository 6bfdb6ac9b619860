//! Pausing an agent's lending. The master keeps the word, and tells the agent at every welcome.

use gleaner_protocol::features;
use gleaner_protocol::ids::AgentId;
use gleaner_protocol::link::ToAgent;
use gleaner_protocol::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub since: Timestamp,
    /// Who asked, in words.
    pub by: String,
}

impl Cluster {
    pub fn check_can_pause(&self, id: &AgentId) -> Result<(), String> {
        self.check_features(id, [features::PAUSING])
    }

    /// Pauses, or with `None` resumes. False if that was so already.
    pub fn set_pause(&mut self, id: &AgentId, pause: Option<Pause>) -> bool {
        let paused = pause.is_some();
        let differs = (self.agents.get(id)).is_some_and(|agent| agent.pause.is_some() != paused);
        let Some(agent) = differs.then(|| self.agents.edit(id)).flatten() else {
            return false;
        };
        agent.pause = pause;
        let pool = agent.reported_pool;
        self.set_pool(id, pool);
        self.tell_agent(id, ToAgent::Pause(paused));
        true
    }
}
