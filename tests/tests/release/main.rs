//! What the release promised to programs and to stored traces. tests/fixtures/README.md explains the pinned files.
//!
//! These tests need no root, no simulator and no waiting. The Rust API is pinned by tests/compat.

mod flags;
mod host;
mod outputs;
#[path = "../outputs/picture.rs"]
#[allow(dead_code, reason = "it is shared with the tests of exports")]
mod picture;
mod pinned;
mod privacy;
mod services;
mod state;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use cuspy::event::{Event, Header};
use cuspy::file::Reader;
use cuspy_tests::cli::{self, shown};

/// The folder of the release's traces and values.
fn release() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v0.1")
}

/// Runs `cuspy WORDS...` in the release's folder.
fn cuspy(words: &str) -> Output {
    Command::new(cli::built_binary()).current_dir(release()).args(words.split_whitespace()).output().unwrap()
}

/// An export that must succeed. `picture` calls this.
fn succeed(folder: &Path, words: &str) -> Output {
    assert_eq!(folder, release());
    let output = cuspy(&format!("export {words}"));
    assert!(output.status.success(), "{}", shown(&output));
    output
}

fn read(trace: &Path) -> (Header, Vec<Event>) {
    let mut reader = Reader::new(File::open(release().join(trace)).unwrap()).unwrap();
    let events = std::iter::from_fn(|| reader.next_event().unwrap()).collect();
    (reader.header().clone(), events)
}

/// Every trace that the release's folder holds.
fn traces() -> Vec<PathBuf> {
    let folders = [release(), release().join("job")];
    let files =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "cuspy")).collect()
}
