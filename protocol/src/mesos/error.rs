//! An error that knows where in a message it was found.

use std::fmt;

/// What is wrong with a message, as in `accept.operations[0].launch: is missing; ...`.
///
/// The path is built from the inside out while the error travels up, so success costs nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    path: String,
    problem: String,
}

impl DecodeError {
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self {
            path: String::new(),
            problem: problem.to_string(),
        }
    }

    pub(crate) fn at(field: &str, problem: impl fmt::Display) -> Self {
        Self::new(problem).within(field)
    }

    pub(crate) fn missing(field: &str) -> Self {
        Self::at(field, "is missing; the field is required")
    }

    /// Puts `field`, which may be a path itself, in front of the error's path.
    #[must_use]
    pub fn within(mut self, field: &str) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') {
            ""
        } else {
            "."
        };
        self.path = format!("{field}{dot}{}", self.path);
        self
    }

    pub(crate) fn in_item(self, field: &str, index: usize) -> Self {
        self.within(&format!("{field}[{index}]"))
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = if self.path.is_empty() {
            "the message"
        } else {
            &self.path
        };
        write!(f, "{subject}: {}", self.problem)
    }
}

impl std::error::Error for DecodeError {}
