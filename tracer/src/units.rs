//! Sizes, times and counts as people read and type them.

pub use cuspy_analysis::{MILLISECOND, SECOND};
pub use cuspy_format::text::bytes;

use crate::event::Nanos;

/// `850 ns`, `40 ms`, `2.5 s`, `20m 14s`, `3h 05m`.
pub fn duration(nanos: Nanos) -> String {
    let scaled = |unit: Nanos, name: &str| match nanos / unit {
        ..10 => format!("{:.1} {name}", (nanos / (unit / 10)) as f64 / 10.0),
        whole => format!("{whole} {name}"),
    };
    match nanos / SECOND {
        _ if nanos < 1_000 => format!("{nanos} ns"),
        _ if nanos < MILLISECOND => scaled(1_000, "µs"),
        0 => scaled(MILLISECOND, "ms"),
        1..60 => scaled(SECOND, "s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `1 launch`, `3 launches`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with("ch") || noun.ends_with('s') { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// Splits `1.5m` into its number and its unit, which is put in lower case.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let text = text.trim_start();
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    Some((number.parse().ok()?, unit.to_lowercase(), rest.trim_start()))
}

/// Reads `10`, `10s`, `250ms`, `1.5m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Nanos, String> {
    let invalid = || "expected a time such as 10, 10s, 250ms, 1.5m or 2h".to_owned();
    let (mut total, mut rest) = (0.0, text);
    loop {
        let (number, unit, after) = quantity(rest).ok_or_else(invalid)?;
        total += number
            * match unit.as_str() {
                "ns" => 1.0,
                "us" | "µs" | "μs" => 1e3,
                "ms" => 1e6,
                "" if rest == text && after.is_empty() => 1e9,
                "s" | "sec" | "secs" | "second" | "seconds" => 1e9,
                "m" | "min" | "mins" | "minute" | "minutes" => 60e9,
                "h" | "hr" | "hour" | "hours" => 3600e9,
                "d" | "day" | "days" => 86400e9,
                _ => return Err(invalid()),
            };
        rest = after;
        if rest.is_empty() {
            return if total < 1e18 {
                Ok(total.round() as Nanos)
            } else {
                Err("that is more than 30 years".into())
            };
        }
    }
}

/// Reads `4096`, `64M` or `2GiB`. All units are powers of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let parse = || {
        let (number, unit, "") = quantity(text)? else { return None };
        let prefix = unit
            .strip_suffix("ib")
            .filter(|prefix| !prefix.is_empty())
            .or(unit.strip_suffix('b'))
            .unwrap_or(&unit);
        let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
        Some((number * (1u64 << (10 * power)) as f64) as u64)
    };
    parse().ok_or_else(|| "expected a size such as 4096, 64M or 2GiB".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_readable() {
        assert_eq!(
            [0, 1023, 1536, 5 << 30, u64::MAX].map(bytes),
            ["0 B", "1023 B", "1.5 KiB", "5.0 GiB", "16.0 EiB"]
        );
        let times = [850, 9_999, 40 * MILLISECOND, 2_590 * MILLISECOND, 1214 * SECOND, 11_100 * SECOND];
        assert_eq!(times.map(duration), ["850 ns", "9.9 µs", "40 ms", "2.5 s", "20m 14s", "3h 05m"]);
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        for (text, seconds) in
            [("10", 10.0), (" 10 s ", 10.0), (".5", 0.5), ("250MS", 0.25), ("1.5m", 90.0), ("1h 30m", 5400.0)]
        {
            assert_eq!(parse_duration(text), Ok((seconds * 1e9) as u64), "{text}");
        }
        for text in ["", "s", "-1", "1,5", "1m 30", "10 20", "1x", "1.2.3", "99999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(
            ["4096", "64M", "2GiB", "1.5 kb"].map(parse_bytes),
            [4096, 64 << 20, 2 << 30, 1536].map(Ok)
        );
        assert!(["", "2GiBs", "1ib", "1M1"].iter().all(|text| parse_bytes(text).is_err()));
    }

    #[test]
    fn fuzz_quantities() {
        cuspy_fuzz::text(&["1h 30m", "250µs", "1.5 GiB", "4096"], |text| {
            let shown = [parse_duration(text).map(duration), parse_bytes(text).map(bytes)];
            assert!(shown.iter().flatten().all(|shown| shown.len() < 20), "{shown:?}");
        });
    }
}
