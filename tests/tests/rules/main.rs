//! The diagnosis's rules, tested on recorded traces and on lists of events. No test here runs a process or waits.

mod answer;
mod bystanders;
mod causes;
mod children;
mod draining;
mod events;
mod expected;
mod ignorance;
mod jobs;
mod orphans;
mod process;
mod recorded;

use cuspy::diagnose::Diagnosis;
use cuspy::output::verdict::{self, Style};
use cuspy::snapshot::View;
use cuspy::timeline::Timeline;

use self::answer::Answer;

impl Answer {
    fn of(diagnosis: &Diagnosis, text: String) -> Self {
        Answer { json: serde_json::json!(diagnosis), status: diagnosis.exit_code().into(), text }
    }

    /// What `why` says about a timeline.
    fn about(timeline: &Timeline) -> Self {
        let diagnosis = cuspy::diagnose::diagnose(timeline, timeline.header.stall_ns);
        let style = Style { colour: false, width: None, threads: Some(View::Brief) };
        Answer::of(&diagnosis, verdict::render(&diagnosis, timeline, style))
    }
}
