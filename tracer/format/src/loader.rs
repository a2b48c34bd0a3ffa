//! What a process finds when it looks for a driver and a GPU.
//!
//! Traces store them as JSON: add fields and variants freely, and never rename or remove one. Paths are the
//! target's own.

use serde::{Deserialize, Serialize};

use crate::is_default;

/// Everything that decides whether CUDA can start in one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// The search for `libcuda.so.1`, the name that the runtime and linked programs ask for.
    pub driver: Search,
    /// The search for `libcuda.so`, which is meant for linking but which some programs load.
    pub unversioned: Search,
    /// The driver libraries that the process has mapped.
    #[serde(skip_serializing_if = "is_default")]
    pub loaded_drivers: Vec<Library>,
    /// The runtimes that it has mapped, and one that is linked into its executable.
    #[serde(skip_serializing_if = "is_default")]
    pub runtimes: Vec<Runtime>,
    /// NVIDIA's kernel module, if it is loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub module: Option<KernelModule>,
    /// NVIDIA's GPUs on the PCI bus. None if the bus cannot be listed.
    #[serde(skip_serializing_if = "is_default")]
    pub pci: Option<Vec<PciDevice>>,
    /// Those of `/dev/nvidiactl`, `/dev/nvidia-uvm`, `/dev/nvidiaN` and WSL's `/dev/dxg` that exist for it.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: Vec<Node>,
    /// The user that it opens files as.
    pub uid: u32,
    /// Whether it is in a container, or under another root than cuspy.
    #[serde(skip_serializing_if = "is_default")]
    pub contained: bool,
    /// `CUDA_VISIBLE_DEVICES` when it started. It may have changed the variable since.
    #[serde(skip_serializing_if = "is_default")]
    pub cuda_visible_devices: Option<String>,
    /// `NVIDIA_VISIBLE_DEVICES`, by which a container asks for GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub nvidia_visible_devices: Option<String>,
}

impl Setup {
    /// The device node at `path`, if it exists.
    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.path == path)
    }

    /// The kernel module's version.
    pub fn module_version(&self) -> Option<&str> {
        self.module.as_ref()?.version.as_deref()
    }

    /// The driver that the process uses, or would load. Where it has mapped the stub too, this is the real one.
    pub fn effective_driver(&self) -> Option<&Library> {
        self.loaded_drivers.iter().min_by_key(|driver| driver.stub).or(self.driver.found.as_ref())
    }
}

/// The loader's search for one library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// What was asked for. A name with a slash is opened without a search.
    pub name: String,
    /// Where the loader looks, in order, as far as it gets.
    #[serde(skip_serializing_if = "is_default")]
    pub places: Vec<Place>,
    /// The file that it takes.
    #[serde(skip_serializing_if = "is_default")]
    pub found: Option<Library>,
    /// Files of that name that it cannot use.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: Vec<Rejected>,
    /// The same library under another version suffix, or in a folder that the search does not reach.
    #[serde(skip_serializing_if = "is_default")]
    pub relatives: Vec<String>,
}

/// One step of a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The folder, or for [`Source::Cache`] the cache's own path.
    pub folder: String,
    /// Why the loader looks there.
    pub source: Source,
}

/// What sends the loader to a place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// `DT_RPATH` of the caller, or of a file that loaded it.
    Rpath,
    /// The variable.
    LdLibraryPath,
    /// `DT_RUNPATH` of the caller.
    Runpath,
    /// The list that `ldconfig` writes.
    Cache,
    /// The folders that are built into the loader.
    Default,
    /// A source that a later version knows.
    #[default]
    #[serde(other)]
    Other,
}

/// A file that has the right name and is of no use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rejected {
    /// The file.
    pub path: String,
    /// What is wrong with it.
    pub why: Flaw,
}

/// Why the loader cannot use a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// It is 32-bit, or for another processor.
    WrongClass,
    /// It is empty, damaged or no library. The loader gives up here, and tries no later place.
    NotElf,
    /// It is a link that leads nowhere, or a stale entry of the cache.
    Dangling,
    /// The target may not read it.
    Unreadable,
    /// A flaw that a later version knows.
    #[default]
    #[serde(other)]
    Other,
}

/// A shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    /// The path by which it was found.
    pub path: String,
    /// That path with all links followed.
    pub real_path: String,
    /// Its version, such as `595.45.04`.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// For a driver, the newest CUDA release that it is known to support, as in CUDA's API: 12090 is 12.9.
    #[serde(skip_serializing_if = "is_default")]
    pub cuda_version: Option<u32>,
    /// Whether it is the toolkit's stand-in for the driver, whose every function fails.
    #[serde(skip_serializing_if = "is_default")]
    pub stub: bool,
}

/// A CUDA runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// The file that holds it.
    pub path: String,
    /// Its major version.
    #[serde(skip_serializing_if = "is_default")]
    pub major: Option<u32>,
}

/// NVIDIA's kernel module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelModule {
    /// Its version, in the form of [`Library::version`].
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
}

/// A GPU on the PCI bus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PciDevice {
    /// Such as `0000:01:00.0`.
    pub address: String,
    /// The kernel driver that has it: `nvidia`, or perhaps `nouveau` or `vfio-pci`.
    #[serde(skip_serializing_if = "is_default")]
    pub driver: Option<String>,
}

/// A device node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// Its path.
    pub path: String,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its permission bits.
    pub mode: u32,
    /// Whether these shut the target out. A device cgroup can refuse it too, which only an attempt shows.
    #[serde(skip_serializing_if = "is_default")]
    pub denied: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_version_adds_is_tolerated() {
        let json = r#"{"new":1,"driver":{"places":[{"source":"new"}],"rejected":[{"why":"new"}]}}"#;
        let setup: Setup = serde_json::from_str(json).unwrap();
        assert_eq!(setup.driver.places[0].source, Source::Other);
        assert_eq!(setup.driver.rejected[0].why, Flaw::Other);
    }
}
