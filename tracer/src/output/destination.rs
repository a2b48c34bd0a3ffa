//! Opens the file that the user named for output, without replacing anything by surprise.
//!
//! cuspy often runs as root and writes to shared folders, so it never follows a symbolic link there.

mod draft;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use draft::Draft;
use flate2::bufread::MultiGzDecoder;

use super::folded::Weight;
use crate::file::MAGIC;

/// What is being written, which decides what it may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// An earlier trace cannot be made again, so it is kept as `NAME.old`.
    Trace,
    /// An earlier export is simply replaced.
    Export,
}

/// An open output.
pub struct Destination {
    /// Where to write.
    pub file: File,
    /// The file that was created, unless this is a stream or a device.
    pub created: Option<PathBuf>,
    /// Where the trace that was there before goes.
    pub kept: Option<PathBuf>,
    /// Where the file that was there before waits for [`Destination::settle`] or [`Destination::abandon`].
    aside: Option<PathBuf>,
}

/// What exists at the path that output is to go to.
enum Existing {
    /// Something to write into, such as a pipe.
    Stream(File),
    Nothing,
    /// A file or a link that may be replaced.
    Replaceable,
    /// A trace, where another is to be written.
    EarlierTrace,
}

/// `-` is standard output. With `force`, a file of any kind may be replaced.
fn examine(path: &Path, content: Content, force: bool) -> io::Result<Existing> {
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return Ok(Existing::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    // The shell's process substitution names a pipe by a link that only this process can have made.
    if path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd") {
        return OpenOptions::new().append(true).open(path).map(Existing::Stream);
    }
    match fs::symlink_metadata(path) {
        Err(_) => Ok(Existing::Nothing),
        Ok(found) if found.is_dir() => Err(io::Error::other("it is a folder; name a file in it")),
        Ok(found) if found.file_type().is_char_device() || found.file_type().is_fifo() => {
            OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW).open(path).map(Existing::Stream)
        }
        Ok(found) if !found.is_file() && !found.is_symlink() => Err(io::Error::other("it is not a file")),
        Ok(_) if force => Ok(Existing::Replaceable),
        Ok(found) if found.is_symlink() => Err(refusal("it is a symbolic link")),
        Ok(found) => match (kind_of(path), content) {
            (Some(Content::Trace), Content::Trace) => Ok(Existing::EarlierTrace),
            (Some(Content::Export), Content::Export) => Ok(Existing::Replaceable),
            _ if found.len() == 0 => Ok(Existing::Replaceable),
            (Some(Content::Trace), _) => Err(refusal("it holds a trace")),
            _ => Err(refusal("it exists and holds something else")),
        },
    }
}

/// A new file, so that neither the mode nor the other names of an old file apply.
fn create_new(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

impl Destination {
    /// `-` is standard output. With `force`, a file of any other kind is replaced too.
    pub fn open(path: &Path, content: Content, force: bool) -> io::Result<Self> {
        let found = examine(path, content, force)?;
        let kept = matches!(found, Existing::EarlierTrace).then(|| path.with_added_extension("old"));
        let is_foreign =
            |old: &&PathBuf| fs::symlink_metadata(old).is_ok() && kind_of(old) != Some(Content::Trace);
        if let Some(old) = kept.as_ref().filter(is_foreign).map(|old| old.display()) {
            return Err(refusal(&format!(
                "it holds a trace, which cannot be kept since {old} is something else"
            )));
        }
        let aside = match found {
            Existing::Stream(file) => return Ok(Destination { file, created: None, kept, aside: None }),
            Existing::Nothing => None,
            Existing::Replaceable | Existing::EarlierTrace => {
                let aside = path.with_file_name(format!("cuspy-{}.aside", std::process::id()));
                fs::rename(path, &aside)?;
                Some(aside)
            }
        };
        let file =
            create_new(path).inspect_err(|_| aside.iter().for_each(|it| drop(fs::rename(it, path))))?;
        Ok(Destination { file, created: Some(path.into()), kept, aside })
    }

    /// Deletes the file that was there before, or keeps it as the earlier trace. Call it once there is something to write.
    pub fn settle(&mut self) -> io::Result<()> {
        match (self.aside.take(), &self.kept) {
            (Some(aside), Some(kept)) => fs::rename(aside, kept),
            (Some(aside), None) => fs::remove_file(aside),
            (None, _) => Ok(()),
        }
    }

    /// Puts things back as they were, for when there turns out to be nothing to write.
    pub fn abandon(self) {
        let _ = match (self.created, self.aside) {
            (Some(created), Some(aside)) => fs::rename(aside, created),
            (Some(created), None) => fs::remove_file(created),
            _ => Ok(()),
        };
    }
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(
        ErrorKind::AlreadyExists,
        format!("{why}. Choose another name, or add --force to replace it"),
    )
}

/// What a file holds, gzipped or not, if cuspy wrote it.
fn kind_of(path: &Path) -> Option<Content> {
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let mut input = BufReader::new(file);
    let is_gzipped = input.fill_buf().ok()?.starts_with(b"\x1f\x8b");
    let input: Box<dyn Read> =
        if is_gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    let mut start = Vec::new();
    input.take(64).read_to_end(&mut start).ok()?;
    let starts = [&b"[\n{\"ph\":"[..], b"[]\n", super::perfetto::START];
    let roots = Weight::ALL.map(|weight| weight.root().as_bytes());
    let is_export = starts.iter().chain(&roots).any(|ours| start.starts_with(ours));
    let is_lines =
        start.starts_with(b"{\"backend\":\"") && memchr::memmem::find(&start, b"\",\"boot_id\":").is_some();
    let is_export = is_export || is_lines || is_gzipped && start.is_empty();
    if start.starts_with(&MAGIC) { Some(Content::Trace) } else { is_export.then_some(Content::Export) }
}
