//! Tokens and joined hosts on the wire. `proto/gleaner/joining.proto` describes them.

pub use crate::generated::gleaner::joining::*;
