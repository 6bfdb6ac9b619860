//! The agent link: the messages that both sides work with, and their form on the wire.

mod commands;
mod containers;
mod convert;
mod executors;
mod greetings;
mod messages;
mod statuses;

pub use self::convert::WireError;
pub use self::messages::*;
pub use crate::generated::gleaner::link as wire;
