//! Figures for columns. Readers compare neighbouring rows, so these have one more digit than figures in sentences.

use crate::event::Nanos;
use crate::units::{self, MILLISECOND, SECOND};

/// Stands in a cell whose value is not known.
pub const UNKNOWN: &str = "-";

/// `850 ns`, `1.23 ms`, `45.6 s`, `20m 14s`.
pub fn time(nanos: Nanos) -> String {
    let (unit, name) = match nanos {
        1_000..MILLISECOND => (1_000, "µs"),
        MILLISECOND..SECOND => (MILLISECOND, "ms"),
        _ if (SECOND..100 * SECOND).contains(&nanos) => (SECOND, "s"),
        _ => return units::duration(nanos),
    };
    let (whole, hundredths) = (nanos / unit, nanos % unit / (unit / 100));
    match whole {
        ..10 => format!("{whole}.{hundredths:02} {name}"),
        10..100 => format!("{whole}.{} {name}", hundredths / 10),
        _ => format!("{whole} {name}"),
    }
}

pub fn time_if_known(nanos: Option<Nanos>) -> String {
    nanos.map_or(UNKNOWN.into(), time)
}

/// A moment, as `--from` takes it.
pub fn moment(nanos: Nanos) -> String {
    format!("{}.{:03} s", nanos / SECOND, nanos % SECOND / MILLISECOND)
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1,234 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    units::count(number, noun).replacen(&number.to_string(), &grouped(number), 1)
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
