//! Values as people type them.

use cuspy::event::Nanos;
use cuspy::units;
use regex::Regex;

#[derive(Clone)]
pub struct Pids(pub Vec<u32>);

/// `pgrep` puts a newline between ids, and `pidof` a space.
pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let parse = |word: &str| match word.parse::<i32>() {
        Ok(pid @ 1..) => Ok(pid as u32),
        _ => Err(format!("`{word}` is not a process id. For a name, use -p \"$(pgrep NAME)\"")),
    };
    match words.map(parse).collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => Err("the list is empty. If it came from pgrep, nothing matched".into()),
        pids => Ok(Pids(pids)),
    }
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    match text.trim_matches(['\r', '\n']) {
        "" => Err("the pattern is empty. For every process that uses CUDA, use --all".into()),
        pattern => Regex::new(pattern).map_err(|error| error.to_string()),
    }
}

pub fn positive_duration(text: &str) -> Result<Nanos, String> {
    units::parse_duration(text)
        .and_then(|nanos| if nanos > 0 { Ok(nanos) } else { Err("it must be more than 0".into()) })
}

pub fn speed(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('x').parse::<f64>().ok();
    number
        .filter(|speed| speed.is_finite() && *speed >= 1e-6)
        .ok_or_else(|| "expected a number above 0, such as 0.5 or 10".into())
}

pub fn buffer(text: &str) -> Result<u32, String> {
    match units::parse_bytes(text)? {
        size @ 4096..=0x4000_0000 => Ok(size as u32),
        _ => Err("it must be between 4KiB and 1GiB".into()),
    }
}
