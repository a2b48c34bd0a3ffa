//! NVIDIA's kernel module reports faults of the device as Xid lines in the kernel log.

use std::collections::VecDeque;
use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

const MAX_LINES: usize = 8;
/// Bounds the reading of a log that grows as fast as it is read.
const MAX_RECORDS: usize = 200_000;

/// The last few Xid lines, oldest first, each after its seconds since boot. Empty if the log cannot be read.
pub fn xid_lines() -> Vec<String> {
    try_xid_lines().unwrap_or_default()
}

pub(super) fn try_xid_lines() -> io::Result<Vec<String>> {
    let mut log = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
    let mut lines = VecDeque::new();
    let mut record = vec![0; 8192];
    for _ in 0..MAX_RECORDS {
        match log.read(&mut record) {
            Ok(0) => break,
            Ok(length) => lines.extend(xid_line(&String::from_utf8_lossy(&record[..length]))),
            // The next record was overwritten; reading goes on with the oldest that is left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
        if lines.len() > MAX_LINES {
            lines.pop_front();
        }
    }
    Ok(lines.into())
}

/// A record is `priority,sequence,microseconds,flags;message`, and then lines of properties.
fn xid_line(record: &str) -> Option<String> {
    let (header, message) = record.lines().next()?.split_once(';')?;
    let micros: u64 = header.split(',').nth(2)?.parse().ok()?;
    message
        .starts_with("NVRM: Xid")
        .then(|| format!("[{}.{:06}] {message}", micros / 1_000_000, micros % 1_000_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_xid_records_are_kept() {
        let line = xid_line("4,812,5000042,-;NVRM: Xid (PCI:0000:01:00): 79, a; b\n SUBSYSTEM=pci\n");
        assert_eq!(line.unwrap(), "[5.000042] NVRM: Xid (PCI:0000:01:00): 79, a; b");
        assert_eq!(xid_line("6,1,2,-;NVRM: loading\n"), None);
        assert_eq!(xid_line("NVRM: Xid"), None);
    }

    #[test]
    fn fuzz_kernel_log() {
        cuspy_fuzz::text(&["4,812,5000042,-;NVRM: Xid (PCI:0000:01:00): 79\n SUBSYSTEM=pci\n"], |record| {
            assert!(xid_line(record).is_none_or(|line| line.contains("] NVRM: Xid") && !line.contains('\n')));
        });
    }
}
