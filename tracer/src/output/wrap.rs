//! Wraps text for a terminal, in the same way for every output.

use textwrap::{Options, WordSplitter};

/// Breaks one line of text at spaces, into lines of at most `width` columns. The first line begins with `first`, and
/// the others with `indent`. A path or a flag is not broken at its hyphens, so that it can be copied whole.
pub(crate) fn wrap(text: &str, width: usize, first: &str, indent: &str) -> Vec<String> {
    let options = Options::new(width)
        .word_splitter(WordSplitter::NoHyphenation)
        .initial_indent(first)
        .subsequent_indent(indent);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}
