//! The light master.
