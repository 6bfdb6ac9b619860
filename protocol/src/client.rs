//! What the command line asks of the master. `proto/gleaner/client.proto` describes it.

pub use crate::generated::gleaner::client::*;

/// The largest encoded request, which a batch's items must fit in.
pub const MAX_REQUEST_BYTES: usize = 64 * 1024 * 1024;

/// The most items in one batch.
pub const MAX_BATCH_ITEMS: usize = 1_000_000;
