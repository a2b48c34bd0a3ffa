//! The folder that traces are written to, and its quota.
//!
//! The recorder may run as root in a folder that others can write to. So it never follows a symbolic link there, never
//! writes to an existing file, and deletes only files that its own user owns and that have names of its own pattern.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cuspy_symbols::fd;
use nix::unistd::{AccessFlags, eaccess};

use super::{Saved, Trigger};
use crate::units::bytes;

const TRACE: &str = "cuspy";
const TEXT: &str = "txt";
const JSON: &str = "json";
/// A file gets its real name only once it is complete.
const DRAFT: &str = "part";

/// Where traces go.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    quota: u64,
    owner: Option<(u32, u32)>,
}

/// The files that describe one incident.
pub struct IncidentBundle {
    /// The files' name, without an extension, from [`IncidentBundle::name`].
    pub name: String,
    /// The trace.
    pub trace: Saved,
    /// The verdict, as `why` prints it.
    pub text: String,
    /// The verdict, as `why --json` prints it.
    pub json: String,
}

/// The files that were written.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The trace.
    pub trace: PathBuf,
    /// The verdict as text, unless it could not be written.
    pub text: Option<PathBuf>,
    /// The verdict as JSON, unless it could not be written.
    pub json: Option<PathBuf>,
    /// How many earlier traces were deleted to stay within the quota.
    pub deleted: u64,
}

impl IncidentBundle {
    /// Such as `cuspy-20261225T093000.250Z-node7-stall-11077`, so that names sort by time.
    pub fn name(time: SystemTime, host: &str, trigger: Trigger, pid: u32) -> String {
        let host = host.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
        format!("cuspy-{}-{host}-{}-{pid}", time_stamp(time), trigger.word())
    }
}

/// Such as `20261225T093000.250Z`.
pub fn time_stamp(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // SAFETY: zeros are a valid `tm`, and both pointers outlive the call.
    let utc = unsafe {
        let mut utc: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&(since.as_secs() as libc::time_t), &mut utc);
        utc
    };
    let date = format!("{:04}{:02}{:02}", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday);
    let clock = format!("{:02}{:02}{:02}.{:03}", utc.tm_hour, utc.tm_min, utc.tm_sec, since.subsec_millis());
    format!("{date}T{clock}Z")
}

/// The name of the bundle that a file belongs to, if [`Store::put`] could have written a file of that name.
fn bundle_of(file: &str) -> Option<&str> {
    const SHAPE: &[u8] = b"cuspy-00000000T000000.000Z-";
    let (name, _) =
        file.rsplit_once('.').filter(|(_, ending)| [TRACE, TEXT, JSON, DRAFT].contains(ending))?;
    let (start, rest) = name.split_at_checked(SHAPE.len())?;
    let mut words = rest.rsplit('-');
    let (pid, trigger) = (words.next()?, words.next()?);
    let is_ours =
        start.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(SHAPE.iter().copied())
            && Trigger::ALL.iter().any(|known| known.word() == trigger)
            && pid.parse::<u32>().is_ok();
    is_ours.then_some(name)
}

/// An open folder. Its paths stay valid even if the folder is renamed or replaced meanwhile.
struct Folder(File);

impl Folder {
    fn path(&self, file: &str) -> PathBuf {
        fd::path(&self.0).join(file)
    }
}

impl Store {
    /// Creates the folder if need be, and checks that it can be written. The files will belong to `owner`, a user and a
    /// group id.
    pub fn open(folder: &Path, quota: u64, owner: Option<(u32, u32)>) -> io::Result<Self> {
        // With a slash at the end, a link would be followed after all.
        let store = Store { folder: std::path::absolute(folder)?.components().collect(), quota, owner };
        eaccess(&store.enter()?.path("."), AccessFlags::W_OK | AccessFlags::X_OK)?;
        Ok(store)
    }

    /// The folder, by its absolute path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Opens the folder. This is done for each write, since the folder may have been deleted meanwhile.
    fn enter(&self) -> io::Result<Folder> {
        let is_new = match fs::symlink_metadata(&self.folder) {
            Ok(found) if found.is_symlink() => {
                return Err(io::Error::other("it is a symbolic link. Name the folder that it leads to"));
            }
            Ok(found) if !found.is_dir() => return Err(io::Error::other("it is a file. Name a folder")),
            Ok(_) => false,
            Err(_) => {
                self.folder.parent().map_or(Ok(()), fs::create_dir_all)?;
                match DirBuilder::new().mode(0o700).create(&self.folder) {
                    // Another rank's recorder was quicker.
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
                    created => created.map(|()| true)?,
                }
            }
        };
        let folder = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(&self.folder)?;
        if is_new {
            self.hand_over(&folder);
        }
        Ok(Folder(folder))
    }

    /// Some file systems have no owners, which is no reason to lose a trace.
    fn hand_over(&self, file: &File) {
        self.owner.into_iter().for_each(|(uid, gid)| drop(fchown(file, Some(uid), Some(gid))));
    }

    /// Writes a bundle, after deleting as many of the oldest bundles as the quota demands.
    pub fn put(&self, bundle: &IncidentBundle) -> io::Result<Stored> {
        let IncidentBundle { name, trace, text, json } = bundle;
        let needed = trace.bytes() + (text.len() + json.len()) as u64;
        let room = self.quota.checked_sub(needed).ok_or_else(|| {
            io::Error::other(format!(
                "the files take {}, and --quota is {}",
                bytes(needed),
                bytes(self.quota)
            ))
        })?;
        let (folder, mut deleted) = (self.enter()?, 0);
        let trace = self.write(&folder, name, TRACE, |file| {
            // A network file system may give root's files to another user.
            deleted = prune(&folder, file.metadata()?.uid(), name, room)?;
            trace.write_to(file)
        })?;
        let beside = |ending, content: &str| {
            self.write(&folder, name, ending, |mut file| file.write_all(content.as_bytes())).ok()
        };
        Ok(Stored { trace, text: beside(TEXT, text), json: beside(JSON, json), deleted })
    }

    fn write(
        &self,
        folder: &Folder,
        name: &str,
        ending: &str,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let (draft, name) = (folder.path(&format!("{name}.{DRAFT}")), format!("{name}.{ending}"));
        if fs::symlink_metadata(folder.path(&name)).is_ok() {
            return Err(io::Error::new(ErrorKind::AlreadyExists, format!("{name} exists already")));
        }
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        self.hand_over(&file);
        // A node that hangs is often reset, and a network file system reports a full disk only here.
        let written =
            fill(&file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, folder.path(&name)));
        written.map(|()| self.folder.join(name)).inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}

/// Deletes the oldest bundles of the user `uid`, other than `new`, until the rest take at most `room` bytes. Gives the
/// number deleted.
fn prune(folder: &Folder, uid: u32, new: &str, room: u64) -> io::Result<u64> {
    let mut bundles = BTreeMap::<String, Vec<(PathBuf, u64)>>::new();
    for entry in fs::read_dir(folder.path("."))?.flatten() {
        let file = entry.file_name();
        let Some(name) = file.to_str().and_then(bundle_of).filter(|name| *name != new) else { continue };
        if let Some(found) = entry.metadata().ok().filter(|found| found.is_file() && found.uid() == uid) {
            bundles.entry(name.into()).or_default().push((entry.path(), found.len()));
        }
    }
    let (mut used, mut deleted) = (bundles.values().flatten().map(|(_, size)| size).sum::<u64>(), 0);
    while used > room
        && let Some((_, files)) = bundles.pop_first()
    {
        for (path, size) in files {
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            used -= size;
        }
        deleted += 1;
    }
    Ok(deleted)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use super::*;
    use crate::event::Header;
    use crate::watch::{Limits, Recent};

    fn bundle(second: u64) -> IncidentBundle {
        let name = IncidentBundle::name(
            SystemTime::UNIX_EPOCH + Duration::from_secs(second),
            "a/b",
            Trigger::Stall,
            7,
        );
        let trace = Recent::new(&Header::default(), Limits::default()).unwrap().save().unwrap();
        IncidentBundle { name, trace, text: "x".repeat(3000), json: "{}".into() }
    }

    fn listing(folder: &Path) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    #[test]
    fn the_quota_deletes_the_oldest_of_its_own_files_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let (path, old) = (folder.path(), bundle(0).name);
        let mut expected =
            vec!["run.cuspy".to_owned(), format!("{old}-keep.cuspy"), format!("{old}.cuspy.gz")];
        expected.iter().for_each(|name| fs::write(path.join(name), [0; 20_000]).unwrap());
        symlink("run.cuspy", path.join(format!("{old}.cuspy"))).unwrap();
        expected.push(format!("{old}.cuspy"));
        fs::write(path.join(format!("{old}.part")), "left by a recorder that was killed").unwrap();

        let store = Store::open(path, 8000, None).unwrap();
        assert_eq!([1, 2, 3].map(|second| store.put(&bundle(second)).unwrap().deleted), [0, 0, 2]);
        for second in [2, 3] {
            let name = format!("cuspy-19700101T00000{second}.000Z-a_b-stall-7");
            expected.extend([TRACE, TEXT, JSON].map(|ending| format!("{name}.{ending}")));
        }
        expected.sort();
        assert_eq!(listing(path), expected);

        let refusal = Store::open(path, 1000, None).unwrap().put(&bundle(4)).unwrap_err();
        assert!(refusal.to_string().contains("--quota is 1000 B"));
        assert_eq!(listing(path), expected);
    }

    #[test]
    fn links_are_never_followed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, victim) = (folder.path(), folder.path().join("victim"));
        let store = Store::open(&path.join("traces"), 1 << 20, None).unwrap();
        for (second, ending) in [(1, TRACE), (2, DRAFT), (3, TEXT)] {
            symlink(&victim, store.folder().join(format!("{}.{ending}", bundle(second).name))).unwrap();
            assert!(store.put(&bundle(second)).map_or(ending != TEXT, |stored| stored.text.is_none()));
        }
        assert!(!victim.exists());

        fs::rename(store.folder(), &victim).unwrap();
        symlink(&victim, store.folder()).unwrap();
        assert!(store.put(&bundle(4)).unwrap_err().to_string().contains("symbolic link"));
        assert!(Store::open(&path.join("traces/"), 1 << 20, None).is_err());
        fs::remove_file(store.folder()).unwrap();
        assert_eq!(store.put(&bundle(5)).unwrap().trace.metadata().unwrap().mode() & 0o777, 0o600);
    }
}
