//! Unguessable ids from a seed, so that a test can replay them.

use sha2::{Digest, Sha256};

#[derive(Debug)]
pub struct IdSource {
    seed: u128,
    drawn: u64,
}

impl IdSource {
    pub fn new(seed: u128) -> Self {
        Self { seed, drawn: 0 }
    }

    pub fn draw(&mut self) -> u128 {
        self.drawn += 1;
        let digest = Sha256::new()
            .chain_update(self.seed.to_le_bytes())
            .chain_update(self.drawn.to_le_bytes())
            .finalize();
        digest
            .iter()
            .take(16)
            .fold(0, |id, byte| id << 8 | u128::from(*byte))
    }

    /// A source whose ids have nothing to do with this one's.
    pub fn fork(&mut self) -> Self {
        Self::new(self.draw())
    }
}
