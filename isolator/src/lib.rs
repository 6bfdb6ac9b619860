//! Cgroups, readings, launching and supervision.
