//! The outcome of the checks, as text and as JSON.

use serde::{Deserialize, Serialize};

use crate::text::clean;

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// All is well.
    Ok,
    /// Worth knowing, but no trouble.
    Note,
    /// Trouble.
    Failed,
    /// The check could not be made.
    Unknown,
}

/// One question about the host, and its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// What was checked. It never changes.
    pub id: String,
    /// How the check came out.
    pub status: Status,
    /// The id that `cuspy why` gives the same problem.
    pub cause: Option<String>,
    /// One sentence.
    pub summary: String,
    /// Facts that a person can check, one to a line.
    pub evidence: Vec<String>,
    /// What to do. Every failed check has one.
    pub fix: Option<String>,
}

impl Check {
    /// A check with no evidence and no fix yet.
    pub fn new(id: &str, status: Status, summary: impl Into<String>) -> Self {
        Check {
            id: id.to_owned(),
            status,
            cause: None,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: None,
        }
    }

    /// Adds lines of evidence.
    pub fn evidence(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    /// Sets the fix.
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Check { fix: Some(fix.into()), ..self }
    }
}

/// All checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The process that was examined.
    pub pid: Option<u32>,
    /// The checks on tracing first, then those on the driver and the GPUs.
    pub checks: Vec<Check>,
}

impl Report {
    /// The check with this id.
    pub fn check(&self, id: &str) -> Option<&Check> {
        self.checks.iter().find(|check| check.id == id)
    }

    /// 3 if a check failed, else 4 if one could not be made, else 0.
    pub fn exit_code(&self) -> u8 {
        match (self.ids(Status::Failed).is_empty(), self.ids(Status::Unknown).is_empty()) {
            (false, _) => 3,
            (true, false) => 4,
            (true, true) => 0,
        }
    }

    /// One line of JSON, without a newline.
    pub fn json(&self) -> String {
        let checks = crate::output::json::line(&self.checks).unwrap_or_default();
        let checks = checks.trim_end();
        format!(r#"{{"schema":1,"pid":{},"checks":{checks}}}"#, serde_json::json!(self.pid))
    }

    /// The verdict, then a line for each check. Those that are not ok show their evidence and fix.
    pub fn text(&self, colour: bool) -> String {
        let paint = |status, text: &str| {
            let code = match status {
                Status::Ok => 32,
                Status::Note => 36,
                Status::Failed => 31,
                Status::Unknown => 33,
            };
            if colour { format!("\x1b[1;{code}m{text}\x1b[0m") } else { text.to_owned() }
        };
        let verdict = match self.exit_code() {
            0 => paint(Status::Ok, "HEALTHY"),
            3 => format!("{}: {}", paint(Status::Failed, "TROUBLE"), self.ids(Status::Failed).join(", ")),
            _ => {
                format!("{}: {}", paint(Status::Unknown, "CANNOT TELL"), self.ids(Status::Unknown).join(", "))
            }
        };
        let subject = self.pid.map_or("this host".to_owned(), |pid| format!("process {pid}"));
        let mut text = format!("{subject}  {verdict}\n\n");
        let width = self.checks.iter().map(|check| check.id.len()).max().unwrap_or_default();
        for check in &self.checks {
            let label = match check.status {
                Status::Ok => "ok     ",
                Status::Note => "note   ",
                Status::Failed => "FAILED ",
                Status::Unknown => "unknown",
            };
            text += &format!(
                "  {}  {:width$}  {}\n",
                paint(check.status, label),
                check.id,
                clean(&check.summary)
            );
            if check.status != Status::Ok {
                let evidence = check.evidence.iter().map(|line| ("-", line));
                for (mark, line) in evidence.chain(check.fix.iter().map(|fix| ("fix:", fix))) {
                    text += &format!("{:indent$}{mark} {}\n", "", clean(line), indent = width + 13);
                }
            }
        }
        text
    }

    fn ids(&self, status: Status) -> Vec<&str> {
        self.checks.iter().filter(|check| check.status == status).map(|check| check.id.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(statuses: &[Status]) -> Report {
        let check = |&status| Check::new("id", status, "a\x1b[2J").evidence(["b\nc".to_owned()]).fix("d");
        Report { pid: Some(7), checks: statuses.iter().map(check).collect() }
    }

    #[test]
    fn trouble_outranks_doubt() {
        assert_eq!(report(&[Status::Ok, Status::Note]).exit_code(), 0);
        assert_eq!(report(&[Status::Note, Status::Unknown]).exit_code(), 4);
        assert_eq!(report(&[Status::Unknown, Status::Failed]).exit_code(), 3);
    }

    #[test]
    fn text_leads_with_the_verdict_and_stays_text() {
        let report = report(&[Status::Ok, Status::Failed]);
        let expected = [
            "process 7  TROUBLE: id",
            "",
            r"  ok       id  a\x1b[2J",
            r"  FAILED   id  a\x1b[2J",
            r"               - b\nc",
            r"               fix: d",
        ];
        assert_eq!(report.text(false).lines().collect::<Vec<_>>(), expected);
        assert!(report.text(true).contains("\x1b[1;31mTROUBLE\x1b[0m"));
    }

    #[test]
    fn json_has_every_field() {
        let expected = serde_json::json!({"schema": 1, "pid": 7, "checks": [
            {"id": "id", "status": "note", "cause": null, "summary": "a\x1b[2J", "evidence": ["b\nc"], "fix": "d"}]});
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&report(&[Status::Note]).json()).unwrap(),
            expected
        );
    }
}
