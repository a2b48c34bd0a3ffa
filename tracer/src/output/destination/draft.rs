//! An export that takes its name only once it is complete, so that a failure leaves what was there before.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cuspy_symbols::fd;
use flate2::Compression;
use flate2::write::GzEncoder;
use nix::fcntl::{AT_FDCWD, AtFlags};

use super::{Content, Existing, create_new, examine, kind_of, refusal};

/// An export being written. It is gzipped if its name ends in `.gz`, and needs a buffer in front.
pub struct Draft {
    file: File,
    /// The encoder writes to a buffer, so that dropping it cannot give half an export a valid gzip trailer.
    gzip: Option<GzEncoder<Vec<u8>>>,
    /// None if this is a stream.
    names: Option<Names>,
}

struct Names {
    wanted: PathBuf,
    temporary: PathBuf,
    force: bool,
    /// Whether the file has the temporary name, rather than no name.
    is_linked: bool,
}

impl Drop for Names {
    fn drop(&mut self) {
        if self.is_linked {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}

/// A file with no name is gone however cuspy ends. Some file systems, NFS among them, have no such files.
fn create_unnamed(folder: &Path) -> Option<File> {
    let file = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder).ok()?;
    fd::path(&file).exists().then_some(file)
}

/// Refuses an output that is one of the inputs under any name.
fn refuse_if_input<'a>(
    output: io::Result<Metadata>,
    inputs: impl Iterator<Item = &'a Path>,
) -> io::Result<()> {
    let Some(output) = output.ok().filter(|found| found.is_file() || found.is_symlink()) else {
        return Ok(());
    };
    let mut found = inputs.flat_map(|input| match input.to_str() {
        Some("-") => {
            vec![io::stdin().as_fd().try_clone_to_owned().and_then(|stdin| File::from(stdin).metadata())]
        }
        _ => vec![fs::metadata(input), fs::symlink_metadata(input)],
    });
    if found.any(|input| input.is_ok_and(|input| (input.dev(), input.ino()) == (output.dev(), output.ino())))
    {
        return Err(io::Error::other("it holds a trace that is being exported. Choose another name"));
    }
    Ok(())
}

impl Draft {
    /// `-` is standard output, and among `inputs` standard input. Even `force` replaces no input.
    pub fn open<'a>(
        path: &Path,
        force: bool,
        inputs: impl Iterator<Item = &'a Path> + Clone,
    ) -> io::Result<Self> {
        refuse_if_input(fs::symlink_metadata(path), inputs.clone())?;
        let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let gzip = is_gzipped.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        if let Existing::Stream(file) = examine(path, Content::Export, force)? {
            refuse_if_input(file.metadata(), inputs)?;
            return Ok(Draft { file, gzip, names: None });
        }
        if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other("it names no file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let moment = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let temporary = folder.join(format!(".cuspy-{}-{moment}.part", std::process::id()));
        let (file, is_linked) = match create_unnamed(folder) {
            Some(file) => (file, false),
            None => (create_new(&temporary)?, true),
        };
        Ok(Draft { file, gzip, names: Some(Names { wanted: path.into(), temporary, force, is_linked }) })
    }

    /// Completes the export, and puts it in place.
    pub fn commit(self) -> io::Result<()> {
        let Draft { mut file, gzip, names } = self;
        gzip.map_or(Ok(()), |gzip| file.write_all(&gzip.finish()?))?;
        let Some(mut names) = names else { return Ok(()) };
        if let Ok(found) = fs::symlink_metadata(&names.wanted) {
            // Something else may have taken the name while the export was written.
            let is_replaceable =
                found.is_file() && (found.len() == 0 || kind_of(&names.wanted) == Some(Content::Export));
            if !is_replaceable && !names.force {
                return Err(refusal("something else has taken that name meanwhile"));
            }
            // A network file system may tell only now that it is full.
            file.sync_data()?;
        }
        if !names.is_linked {
            let unnamed = fd::path(&file);
            nix::unistd::linkat(AT_FDCWD, &unnamed, AT_FDCWD, &names.temporary, AtFlags::AT_SYMLINK_FOLLOW)?;
            names.is_linked = true;
        }
        fs::rename(&names.temporary, &names.wanted)?;
        names.is_linked = false;
        Ok(())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(gzip) = &mut self.gzip else { return self.file.write(bytes) };
        gzip.write_all(bytes)?;
        self.file.write_all(gzip.get_ref())?;
        gzip.get_mut().clear();
        Ok(bytes.len())
    }

    /// What gzip holds back is written by [`Draft::commit`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Draft {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
