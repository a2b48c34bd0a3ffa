//! Checks an answer against a row of trouble_table.rs.

use super::Answer;

pub type Words = &'static [&'static str];

/// When cuspy came to a scenario, and with what.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Launch,
    Attach,
    Snapshots,
}

/// What is left to find once the trouble has begun.
#[derive(Clone, Copy)]
pub enum Late {
    /// The same verdict and cause, with these words, even without probes.
    Same(Words),
    /// The same with probes. Without them, anything that is not sure of itself.
    Probed(Words),
    /// This verdict and cause, with these words.
    Lesser(&'static str, &'static str, Words),
    /// Perhaps nothing.
    Gone,
    /// The process exits, so there is nothing to attach to.
    Exits,
}

/// The verdict, the cause and words of the report for a launch, and what a late attach finds.
pub struct Expected(pub &'static str, pub &'static str, pub Words, pub Late);

impl Expected {
    /// `@` in a word stands for the scenario's scratch `folder`.
    pub fn check(&self, answer: &Answer, start: Start, folder: &str) {
        let &Expected(verdict, cause, words, late) = self;
        let (verdict, cause, words) = match (start, late) {
            (Start::Launch, _) => (verdict, cause, words),
            (_, Late::Same(words)) | (Start::Attach, Late::Probed(words)) => (verdict, cause, words),
            (_, Late::Lesser(verdict, cause, words)) => (verdict, cause, words),
            _ => return is_right_or_unsure(answer, cause),
        };
        let words: Vec<_> = words.iter().map(|word| word.replace('@', folder)).collect();
        // Without probes, one long call cannot always be told from many short ones.
        let verdict = if start == Start::Snapshots && answer.status == 4 { "unknown" } else { verdict };
        let finding = answer.is(verdict, cause, &words);
        assert!(verdict != "deadlocked" || finding["confidence"] == "proven", "{}", answer.text);
    }
}

fn is_right_or_unsure(answer: &Answer, cause: &str) {
    assert!(!answer.processes().is_empty(), "{}", answer.text);
    for process in answer.processes() {
        let finding = &process["findings"][0];
        let is_unsure = process["verdict"] == "unknown" || finding["confidence"] == "possible";
        // A parent does wait for the child that it forked too late.
        let is_true =
            finding["cause"] == cause || cause == "fork-after-init" && finding["cause"] == "host-wait";
        assert!(is_unsure || is_true, "sure of something else than {cause}:\n{}", answer.text);
    }
}
