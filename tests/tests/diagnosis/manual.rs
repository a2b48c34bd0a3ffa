//! Every id that a report can give has its section in the manual.

use cuspy::diagnose::{BLIND_SPOTS, HOST_UNSEEN};
use cuspy_analysis::diagnosis::Cause;

#[test]
fn the_sections_are_the_causes_and_the_blind_spots() {
    let manual = include_str!("../../../docs/causes.md");
    let mut sections: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let mut ids: Vec<_> =
        Cause::ALL.iter().map(|cause| cause.id()).chain(BLIND_SPOTS).chain([HOST_UNSEEN]).collect();
    sections.sort_unstable();
    ids.sort_unstable();
    assert_eq!(sections, ids);
}
