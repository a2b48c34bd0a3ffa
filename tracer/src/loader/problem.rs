//! What [`super::explain`] concludes.

use super::Cause;

/// A cause in plain words. Text from the target has been cleaned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// What is wrong.
    pub cause: Cause,
    /// Whether the facts leave no other reading.
    pub proven: bool,
    /// One sentence.
    pub summary: String,
    /// Facts that a person can check, one to a line.
    pub evidence: Vec<String>,
    /// What to do.
    pub fix: String,
}
