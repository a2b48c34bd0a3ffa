//! Repeats glibc's search for a library, in glibc's order, and lists the similar files that a failed search missed.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cuspy_symbols::elf::{self, Elf};

use super::arch::MULTIARCH_LIB;
use super::view::Object;
use super::{Flaw, Library, Place, Rejected, Search, Source, View, cache, file_name, library};
use crate::shortage;

/// Where drivers and toolkits get installed. A `*` ends a folder's name.
const KNOWN_FOLDERS: &[&str] = &[
    "/usr/$LIB",
    "/usr/$LIB/nvidia/current",
    "/usr/$LIB/nvidia",
    "/usr/$LIB/tegra",
    "/usr/lib64",
    "/usr/lib64/nvidia",
    "/usr/lib64-nvidia",
    "/usr/lib",
    "/usr/lib/nvidia*",
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/cuda*/lib64",
    "/usr/local/cuda*/compat",
    "/opt/cuda/lib64",
    "/run/opengl-driver/lib",
    "/run/nvidia/driver/usr/$LIB",
    "/.singularity.d/libs",
];

const MAX_RELATIVES: usize = 8;

type Cache<'a> = [(&'a str, &'a Path)];

impl View {
    /// Searches for `name` on behalf of the loaded file that most likely asked for it: a file that is linked to `name`,
    /// a runtime if `name` is the driver, and otherwise the executable.
    pub fn search(&self, name: &str) -> Search {
        let linked = self.objects.iter().find(|object| object.needed.iter().any(|needed| needed == name));
        let is_runtime = |object: &&Object| library::is_runtime(&object.path.to_string_lossy());
        let runtime = self.objects.iter().find(is_runtime).filter(|_| name == super::DRIVER);
        self.search_for(name, linked.or(runtime).or(self.main()))
    }

    /// Searches for `name` as `dlopen` does when the loaded file at `caller` calls it.
    pub fn search_from(&self, name: &str, caller: &Path) -> Search {
        match self.objects.iter().find(|object| object.path == caller) {
            Some(caller) => self.search_for(name, Some(caller)),
            None => self.search(name),
        }
    }

    fn main(&self) -> Option<&Object> {
        self.objects.iter().find(|object| object.is_main)
    }

    fn search_for(&self, name: &str, caller: Option<&Object>) -> Search {
        let bytes = self.cache().unwrap_or_default();
        let cache = cache::entries(&bytes);
        let mut search = Search { name: name.to_owned(), ..Search::default() };
        let places = self.places(caller);
        if name.contains('/') {
            self.try_file(Path::new(name), false, &mut search);
        } else {
            for (folder, source) in &places {
                search.places.push(Place { folder: text(folder), source: *source });
                let file = match source {
                    Source::Cache => cache.iter().find(|(key, _)| *key == name).map(|(_, path)| path.into()),
                    _ => Some(folder.join(name)),
                };
                if file.is_some_and(|file| self.try_file(&file, *source == Source::Cache, &mut search)) {
                    break;
                }
            }
        }
        // A driver that is found may still be the wrong one.
        if search.found.is_none() || library::is_driver(name) {
            search.relatives = self.relatives(&search, &places, &cache);
        }
        search
    }

    fn places(&self, caller: Option<&Object>) -> Vec<(PathBuf, Source)> {
        let runpath = caller.and_then(|caller| caller.runpath.as_ref());
        let chain = if runpath.is_none() { self.loaded_by(caller) } else { Vec::new() };
        let mut defaults = vec![Path::new("/").join(self.lib), Path::new("/usr").join(self.lib)];
        if self.lib == MULTIARCH_LIB {
            defaults.extend(["/lib".into(), "/usr/lib".into()]);
        }
        let mut places: Vec<(PathBuf, Source)> = Vec::new();
        let mut add = |folders: &[PathBuf], source| {
            for folder in folders {
                if places.iter().all(|(earlier, _)| earlier != folder) {
                    places.push((folder.clone(), source));
                }
            }
        };
        chain.iter().for_each(|object| add(&object.rpath, Source::Rpath));
        add(&self.library_path, Source::LdLibraryPath);
        add(runpath.map_or(&[], Vec::as_slice), Source::Runpath);
        add(&[cache::PATH.into()], Source::Cache);
        add(&defaults, Source::Default);
        places
    }

    /// `caller`, the file that is linked to it, and so on up to the executable.
    fn loaded_by<'a>(&'a self, caller: Option<&'a Object>) -> Vec<&'a Object> {
        let mut chain: Vec<&Object> = Vec::new();
        let mut next = caller;
        while let Some(object) =
            next.filter(|next| !next.is_main && chain.iter().all(|it| it.path != next.path))
        {
            chain.push(object);
            let name = object.elf.soname().map(AsRef::as_ref).or(object.path.file_name());
            let needs = |other: &&Object| other.needed.iter().any(|needed| Some(needed.as_os_str()) == name);
            next = self.main().filter(needs).or_else(|| self.objects.iter().find(needs));
        }
        chain.extend(self.main());
        chain
    }

    fn cache(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = self.root.read(&self.root.find(Path::new(cache::PATH))?)?;
        shortage::noted(file.take(cache::MAX_SIZE).read_to_end(&mut bytes))?;
        Ok(bytes)
    }

    /// Adds what lies at `path` to `search`, and says whether the loader stops there.
    fn try_file(&self, path: &Path, cached: bool, search: &mut Search) -> bool {
        let why = match self.library_at(path) {
            Ok(library) => {
                search.found = Some(library);
                return true;
            }
            Err(Flaw::Dangling) if !cached && !self.root.is_link(path) => return false,
            Err(why) => why,
        };
        search.rejected.push(Rejected { path: text(path), why });
        why == Flaw::NotElf
    }

    fn library_at(&self, path: &Path) -> Result<Library, Flaw> {
        // A folder that cuspy may not enter is treated as empty.
        let entry = self.root.find(path).map_err(|_| Flaw::Dangling)?;
        let file = self.root.read(&entry).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => Flaw::NotElf,
            _ => Flaw::Unreadable,
        })?;
        let elf = Elf::open(file).map_err(|error| match error {
            elf::Error::Not64Bit | elf::Error::OtherMachine(_) => Flaw::WrongClass,
            elf::Error::NotElf | elf::Error::Malformed(_) => Flaw::NotElf,
            elf::Error::Io(error) => {
                shortage::note(&error);
                Flaw::Unreadable
            }
        })?;
        Ok(library::identify(text(path), text(&entry.real_path), &elf))
    }

    /// Usable files with the same stem as the library, each under one name. Those on the search path come first.
    fn relatives(&self, search: &Search, places: &[(PathBuf, Source)], cache: &Cache) -> Vec<String> {
        let name = file_name(&search.name);
        let family = name.find(".so").map_or(name, |at| &name[..at + 3]);
        let is_member = |other: &str| {
            other.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let members = |folder: &Path| -> Vec<PathBuf> {
            let mut names = self.root.list(folder, family);
            names.retain(|other| is_member(other));
            // Of several names for one file, the name that was asked for is preferred, and then the soname.
            names.sort_by_key(|other| (other != name, other == family, other.len()));
            names.iter().map(|other| folder.join(other)).collect()
        };
        let searched = places.iter().flat_map(|(folder, source)| match source {
            Source::Cache => {
                cache.iter().filter(|(key, _)| is_member(key)).map(|(_, path)| path.into()).collect()
            }
            _ => members(folder),
        });
        let mut seen: Vec<_> = search.found.iter().map(|found| found.real_path.clone()).collect();
        let is_new = |path: &PathBuf| {
            let library = self.library_at(path).ok().filter(|it| !it.stub && !seen.contains(&it.real_path));
            library.map(|library| seen.push(library.real_path)).is_some()
        };
        let others = self.other_folders();
        let candidates = searched.chain(others.iter().flat_map(|folder| members(folder)));
        candidates.filter(is_new).take(MAX_RELATIVES).map(|path| text(&path)).collect()
    }

    /// The search paths of the process's other files, the folders of its GPU libraries, and the usual places.
    fn other_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for object in &self.objects {
            let beside = object.path.parent().filter(|_| library::is_gpu_library(&text(&object.path)));
            folders.extend(beside.map(Path::to_owned));
            folders.extend(object.rpath.iter().chain(object.runpath.iter().flatten()).cloned());
        }
        folders.sort();
        folders.dedup();
        for pattern in KNOWN_FOLDERS.iter().map(|pattern| pattern.replace("$LIB", MULTIARCH_LIB)) {
            let Some((start, rest)) = pattern.split_once('*') else {
                folders.push(pattern.into());
                continue;
            };
            let (parent, prefix) = start.rsplit_once('/').unwrap_or_default();
            let names = self.root.list(Path::new(parent), prefix);
            folders.extend(names.iter().map(|name| PathBuf::from(format!("{parent}/{name}{rest}"))));
        }
        folders
    }
}

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
