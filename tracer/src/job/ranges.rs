//! Writes a set of ranks as ranges.

/// The most ranges that are listed. The ranks after them are counted.
const MAX_RUNS: usize = 16;

/// `rank 2`, or `ranks 0, 1, 4-7`.
pub fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks: Vec<_> = ranks.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let mut runs = ranks.chunk_by(|one, next| one + 1 == *next);
    let words = runs.by_ref().take(MAX_RUNS).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    });
    let listed = words.collect::<Vec<_>>().join(", ");
    match (ranks.len(), runs.flatten().count()) {
        (1, _) => format!("rank {listed}"),
        (_, 0) => format!("ranks {listed}"),
        (_, more) => format!("ranks {listed} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_shortened_and_lists_are_bounded() {
        assert_eq!(ranks([2, 2]), "rank 2");
        assert_eq!(ranks([7, 0, 1, 4, 5, 6, 9]), "ranks 0, 1, 4-7, 9");
        assert!(ranks((0..40).step_by(2)).ends_with(", 28, 30 and 4 more"));
    }
}
