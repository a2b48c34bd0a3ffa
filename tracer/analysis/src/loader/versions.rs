//! Which driver supports which CUDA release.

/// The driver branch that came with each CUDA release, in CUDA's numbering.
#[rustfmt::skip]
const RELEASES: &[(u32, u32)] = &[
    (384, 9000), (390, 9010), (396, 9020), (410, 10000), (418, 10010), (440, 10020),
    (450, 11000), (455, 11010), (460, 11020), (465, 11030), (470, 11040), (495, 11050), (510, 11060),
    (515, 11070), (520, 11080),
    (525, 12000), (530, 12010), (535, 12020), (545, 12030), (550, 12040), (555, 12050), (560, 12060),
    (570, 12080), (575, 12090),
    (580, 13000), (590, 13010), (595, 13020),
];

/// Whether `text` is like `595.45.04` or `440.33`.
pub fn is_driver_version(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    (2..=3).contains(&text.split('.').count())
        && text.split('.').all(is_number)
        && major(text).is_some_and(|branch| (100..10_000).contains(&branch))
}

/// The first number of a version.
pub fn major(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

/// The newest CUDA release that a driver supports. None if the driver is newer than this table.
pub fn cuda_version(driver: &str) -> Option<u32> {
    let branch = major(driver).filter(|branch| RELEASES.iter().any(|(first, _)| first >= branch))?;
    RELEASES.iter().rfind(|(first, _)| *first <= branch).map(|&(_, cuda)| cuda)
}

/// The oldest driver branch for runtimes of this major version.
pub fn oldest_driver(runtime_major: u32) -> Option<u32> {
    RELEASES.iter().find(|(_, cuda)| cuda / 1000 == runtime_major).map(|&(branch, _)| branch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_from_the_future_is_not_guessed_at() {
        let supported = ["340.108", "430.50", "575.57.08", "700.1"].map(cuda_version);
        assert_eq!(supported, [None, Some(10010), Some(12090), None]);
        assert_eq!([11, 12, 13, 99].map(oldest_driver), [Some(450), Some(525), Some(580), None]);
    }

    #[test]
    fn a_soname_is_no_driver_version() {
        assert_eq!(["440.33", "1.1", "595", "595..4"].map(is_driver_version), [true, false, false, false]);
    }
}
