//! Resource arithmetic, ids and wire formats.
