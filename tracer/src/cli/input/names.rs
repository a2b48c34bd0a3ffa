//! Turns what a user names into a list of traces.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuspy::file::Error;

use super::notices::say_each;
use super::stream::{TraceStream, is_trace};
use crate::cli::say;

/// Replaces each folder by the traces in it. A file that is named twice, by whatever name, is listed once, with a
/// notice.
pub fn expand(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for path in named {
        if path != Path::new("-") && path.is_dir() {
            paths.extend(traces_in(path)?);
        } else {
            paths.push(path.clone());
        }
    }
    let (mut first_names, mut notices) = (BTreeMap::new(), Vec::new());
    paths.retain(|path| {
        let file = fs::metadata(if path == Path::new("-") { Path::new("/dev/stdin") } else { path });
        match first_names.entry(file.map(|found| (found.dev(), found.ino())).map_err(|_| path.clone())) {
            Entry::Vacant(slot) => {
                slot.insert(path.clone());
                return true;
            }
            Entry::Occupied(first) if first.get() == path => {
                notices.push(format!("{} is named twice, and is not read a second time", path.display()));
            }
            Entry::Occupied(first) => notices.push(format!(
                "{} is the same file as {}, and is not read a second time",
                path.display(),
                first.get().display()
            )),
        }
        false
    });
    say_each(&notices);
    Ok(paths)
}

fn traces_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>();
    let all = list().with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let mut traces = Vec::new();
    for path in all.iter().filter(|path| path.is_file()) {
        let unpacked = if has_extension(path, "gz") { path.with_extension("") } else { path.clone() };
        if has_extension(&unpacked, "old") {
            continue;
        }
        if !has_extension(&unpacked, "cuspy") && !is_trace(path).unwrap_or(false) {
            continue;
        }
        // A rank that died at once must not keep the others from being read.
        match TraceStream::open(path, &Default::default()) {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(Error::Empty | Error::NoHeader | Error::Foreign(_))
                ) =>
            {
                say(format_args!("warning: {error:#}"));
            }
            _ => traces.push(path.clone()),
        }
    }
    ensure!(
        !traces.is_empty(),
        "the folder {} holds no trace; its subfolders and .old files do not count. Name the folder that \
         `cuspy record -o` wrote to",
        folder.display()
    );
    // So that 2 comes before 10.
    traces.sort_by_key(|path| path.as_os_str().len());
    Ok(traces)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}
