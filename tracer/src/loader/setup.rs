//! Gathers the facts about a process's driver and devices. No device is opened.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::access::{READ, WRITE};
use super::search::text;
use super::{
    CONTROL_NODE, DRIVER, KernelModule, Node, PciDevice, Runtime, Setup, UNVERSIONED_DRIVER, UVM_NODE, View,
    WSL_NODE, is_gpu_node, library, versions,
};
use crate::shortage::noted;

const NVIDIA_VENDOR: &str = "0x10de";
/// Display controllers, which include cards with no display. NVIDIA also makes bridges and sound devices.
const GPU_CLASS: &str = "0x03";

impl cuspy_format::SetupSource for View {
    fn read_setup(&self) -> Setup {
        let view = self;
        let mut setup = Setup {
            driver: view.search(DRIVER),
            unversioned: view.search(UNVERSIONED_DRIVER),
            module: module(view),
            pci: pci(view),
            nodes: nodes(view),
            uid: view.root.user.uid,
            contained: view.contained,
            cuda_visible_devices: view.env.get("CUDA_VISIBLE_DEVICES").cloned(),
            nvidia_visible_devices: view.env.get("NVIDIA_VISIBLE_DEVICES").cloned(),
            ..Setup::default()
        };
        for object in &view.objects {
            let path = text(&object.path);
            let name = object.elf.soname().unwrap_or(&path);
            if library::is_driver(name) {
                setup.loaded_drivers.push(library::identify(path.clone(), path, &object.elf));
            } else if library::is_runtime(name) || object.is_main {
                let major = library::runtime_major(&object.elf);
                if major.is_some() || !object.is_main {
                    setup.runtimes.push(Runtime { path, major });
                }
            }
        }
        setup
    }
}

fn module(view: &View) -> Option<KernelModule> {
    let line = view
        .host_text("sys/module/nvidia/version")
        .or_else(|| view.host_text("proc/driver/nvidia/version"))?;
    let mut words = line.lines().next().unwrap_or_default().split_whitespace();
    Some(KernelModule { version: words.find(|word| versions::is_driver_version(word)).map(str::to_owned) })
}

fn pci(view: &View) -> Option<Vec<PciDevice>> {
    let gpu = |entry: fs::DirEntry| {
        let address = entry.file_name().into_string().ok()?;
        let read = |file| view.host_text(&format!("sys/bus/pci/devices/{address}/{file}"));
        if read("vendor")? != NVIDIA_VENDOR || !read("class")?.starts_with(GPU_CLASS) {
            return None;
        }
        let driver = fs::read_link(entry.path().join("driver")).ok();
        Some(PciDevice {
            address,
            driver: driver.and_then(|path| Some(path.file_name()?.to_str()?.to_owned())),
        })
    };
    let entries = noted(fs::read_dir(view.host("sys/bus/pci/devices"))).ok()?;
    let mut devices: Vec<_> = entries.map_while(Result::ok).filter_map(gpu).collect();
    devices.sort_by(|a, b| a.address.cmp(&b.address));
    Some(devices)
}

fn nodes(view: &View) -> Vec<Node> {
    let listed = view.root.list(Path::new("/dev"), "nvidia").into_iter().map(|name| format!("/dev/{name}"));
    let paths = [CONTROL_NODE, UVM_NODE, WSL_NODE].map(str::to_owned).into_iter();
    let node = |path: String| {
        let entry = view.root.find(Path::new(&path)).ok()?;
        let (file, denied) = (&entry.metadata, view.root.denied(&entry, READ | WRITE));
        Some(Node { path, uid: file.uid(), gid: file.gid(), mode: file.mode() & 0o777, denied })
    };
    paths.chain(listed.filter(|path| is_gpu_node(path))).filter_map(node).collect()
}
