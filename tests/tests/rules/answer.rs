//! What `why` says, for the tests that run a scenario and for the tests that replay one.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use cuspy::diagnose::{Diagnosis, diagnose};
use cuspy::event::Kind;
use cuspy::file::Reader;
use cuspy::timeline::Timeline;
use serde_json::Value;

/// What `why` said.
pub struct Answer {
    pub json: Value,
    pub status: i32,
    /// The same, as a person reads it.
    pub text: String,
}

impl Answer {
    pub fn processes(&self) -> &[Value] {
        self.json["processes"].as_array().unwrap()
    }

    /// The first process that has a finding with this cause, and the finding.
    pub fn find(&self, cause: &str) -> Option<(&Value, &Value)> {
        self.processes().iter().find_map(|process| {
            let findings = process["findings"].as_array().unwrap();
            Some((process, findings.iter().find(|finding| finding["cause"] == cause)?))
        })
    }

    /// Asserts that there is such a finding and that it says all of `words`, and gives it.
    #[track_caller]
    pub fn has(&self, cause: &str, words: &[impl AsRef<str>]) -> &Value {
        let (_, finding) = self.find(cause).unwrap_or_else(|| panic!("no {cause} in:\n{}", self.text));
        for word in words.iter().map(AsRef::as_ref) {
            assert!(finding.to_string().contains(word), "{cause} does not say `{word}`:\n{}", self.text);
            assert!(self.text.contains(word), "the text does not say `{word}`:\n{}", self.text);
        }
        finding
    }

    /// Asserts that the first process has this verdict for this cause. `*` stands for any cause.
    #[track_caller]
    pub fn is(&self, verdict: &str, cause: &str, words: &[impl AsRef<str>]) -> &Value {
        let first = &self.json["processes"][0];
        let said = (first["verdict"].as_str(), first["findings"][0]["cause"].as_str());
        let cause = if cause == "*" { said.1.unwrap() } else { cause };
        assert_eq!(said, (Some(verdict), Some(cause)), "\n{}", self.text);
        let status = match verdict {
            "blocked" | "deadlocked" | "livelocked" | "failing" => 3,
            "unknown" => 4,
            _ => 0,
        };
        assert_eq!(self.status, status, "\n{}", self.text);
        self.has(cause, words)
    }
}

/// Calls `check` with the diagnosis at every tick of a trace, which may have only begun to be written.
pub fn replay(trace: &Path, mut check: impl FnMut(&Diagnosis)) {
    let Some(mut reader) = File::open(trace).ok().and_then(|file| Reader::new(BufReader::new(file)).ok())
    else {
        return;
    };
    let mut timeline = Timeline::new(reader.header().clone());
    while let Some(event) = reader.next_event().unwrap() {
        timeline.apply(&event);
        if event.kind == Kind::Tick {
            check(&diagnose(&timeline, timeline.header.stall_ns));
        }
    }
}
