//! Puts traces on one time axis. Those of one boot share a clock; between hosts there is only the wall clock.

use std::collections::BTreeMap;

use serde::Serialize;

use cuspy_format::event::{Header, Nanos};

/// Where a trace lies among others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Placement {
    /// How long after the earliest trace it began.
    pub offset_ns: Nanos,
    /// How far that may be wrong: 0 on the earliest trace's host, and unknown if a wall clock was not synchronised.
    pub uncertainty_ns: Option<Nanos>,
}

/// Places each trace, in the order given.
pub fn place(headers: &[&Header]) -> Vec<Placement> {
    // One reading of the wall clock stands for a whole boot, so that a step of that clock moves nothing.
    let mut anchors: BTreeMap<&str, &Header> = BTreeMap::new();
    for &header in headers.iter().filter(|header| !header.boot_id.is_empty()) {
        let anchor = anchors.entry(&header.boot_id).or_insert(header);
        if header.monotonic_ns < anchor.monotonic_ns {
            *anchor = header;
        }
    }
    let starts = headers.iter().map(|&header| {
        let anchor = anchors.get(header.boot_id.as_str()).copied().unwrap_or(header);
        // A trace whose header was damaged has no time.
        let start = anchor.realtime_ns.saturating_add(header.monotonic_ns - anchor.monotonic_ns);
        (anchor.realtime_ns > 0).then_some((start, anchor))
    });
    let starts: Vec<_> = starts.collect();
    let earliest = starts.iter().flatten().copied().min_by_key(|(start, _)| *start);
    let placement = |start: &Option<(u64, &Header)>| match start.zip(earliest) {
        Some(((start, anchor), (origin, first))) => Placement {
            offset_ns: start - origin,
            uncertainty_ns: match anchor.clock_error_ns.zip(first.clock_error_ns) {
                _ if std::ptr::eq(anchor, first) => Some(0),
                errors => errors.map(|(own, other)| own.saturating_add(other).max(1)),
            },
        },
        None => Placement { offset_ns: 0, uncertainty_ns: (headers.len() == 1).then_some(0) },
    };
    starts.iter().map(placement).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(boot_id: &str, monotonic_ns: u64, realtime_ns: u64, clock_error_ns: Option<u64>) -> Header {
        Header { boot_id: boot_id.into(), monotonic_ns, realtime_ns, clock_error_ns, ..Header::default() }
    }

    fn placed(headers: &[Header]) -> Vec<(u64, Option<u64>)> {
        let placements = place(&headers.iter().collect::<Vec<_>>());
        placements.iter().map(|placement| (placement.offset_ns, placement.uncertainty_ns)).collect()
    }

    #[test]
    fn one_boot_is_exact_even_if_its_wall_clock_was_stepped() {
        let headers = [header("a", 530, 100, None), header("a", 500, 9000, None)];
        assert_eq!(placed(&headers), [(30, Some(0)), (0, Some(0))]);
    }

    #[test]
    fn hosts_are_placed_by_the_wall_clock_with_both_errors() {
        let headers =
            [header("a", 9, 1000, Some(3)), header("b", 1, 1200, Some(4)), header("c", 5, 1100, None)];
        assert_eq!(placed(&headers), [(0, Some(0)), (200, Some(7)), (100, None)]);
    }

    #[test]
    fn a_trace_without_a_time_does_not_move_the_others() {
        assert_eq!(placed(&[Header::default(), header("a", 9, 1000, None)]), [(0, None), (0, Some(0))]);
    }
}
