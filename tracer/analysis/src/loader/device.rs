//! What can keep a working driver from its GPUs.

use std::collections::BTreeSet;

use cuspy_format::loader::{Node, Setup};

use super::{
    CONTROL_NODE, Cause, Defect, EACCES, EPERM, Fault, NO_DEVICE, OPERATING_SYSTEM, Symptoms, UNKNOWN,
    UVM_NODE, WSL_NODE, is_gpu_node,
};

/// The prefixes of the entries of `CUDA_VISIBLE_DEVICES` that name a GPU by its UUID.
const UUID_PREFIXES: [&str; 2] = ["GPU-", "MIG-"];

/// "The list" is `CUDA_VISIBLE_DEVICES`.
#[derive(Clone)]
pub enum DeviceDefect<'a> {
    ListEmpty,
    ListOutOfRange {
        index: usize,
        gpus: usize,
    },
    ListNamesNoGpu(&'a str),
    ListRepeats(&'a str),
    ListMayNameAbsentGpu,
    /// With this value of `NVIDIA_VISIBLE_DEVICES`.
    ContainerAskedForNone(&'a str),
    Forbidden {
        path: &'a str,
        node: Option<&'a Node>,
        denial: Denial,
    },
    NoUvmNode,
    NoGpu,
    /// With the name of the kernel driver that has the GPU.
    OtherKernelDriver(&'a str),
    NoModule,
    ContainerLacksNodes,
    NoNodes,
    /// CUDA finds no GPU, though all is in place.
    Unexplained,
    NotReady,
    UnknownError,
}

/// What keeps a process from opening a device node.
#[derive(Clone, Copy)]
pub enum Denial {
    /// The node's group has access, and the user is not in that group.
    Group(u32),
    Mode,
    Cgroup,
    Unknown,
}

pub(super) fn fault<'a>(symptoms: &Symptoms<'a>, defect: DeviceDefect<'a>, is_proven: bool) -> Fault<'a> {
    use DeviceDefect::*;
    let cause = match defect {
        ListEmpty
        | ListOutOfRange { .. }
        | ListNamesNoGpu(_)
        | ListRepeats(_)
        | ListMayNameAbsentGpu
        | ContainerAskedForNone(_) => Cause::DevicesHidden,
        Forbidden { .. } => Cause::DevicePermission,
        _ => Cause::NoDevice,
    };
    Fault { cause, is_proven, defect: Defect::Device(defect), symptoms: symptoms.clone() }
}

fn gpu_nodes(setup: &Setup) -> impl Iterator<Item = &Node> {
    setup.nodes.iter().filter(|node| is_gpu_node(&node.path))
}

/// Whether an open failed that CUDA cannot do without. Opens of other users' GPUs fail all the time.
pub(super) fn is_shut_out(symptoms: &Symptoms) -> bool {
    let failed = |path: &str| symptoms.failed_open(path).is_some();
    let mut gpus = gpu_nodes(symptoms.setup).peekable();
    failed(CONTROL_NODE) || failed(UVM_NODE) || gpus.peek().is_some() && gpus.all(|gpu| failed(&gpu.path))
}

pub(super) fn unusable<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    hidden(symptoms).or_else(|| forbidden(symptoms)).or_else(|| absent(symptoms))
}

fn hidden<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    // A list that hides every GPU gives error 100 and no other.
    let list = symptoms.setup.cuda_visible_devices.as_deref().filter(|_| symptoms.fits(&[NO_DEVICE]))?;
    // CUDA reads up to the first entry that names no GPU, so the first entry decides.
    let first = list.split(',').next().unwrap_or_default().trim().trim_start_matches('+');
    let digits = &first[..first.find(|it: char| !it.is_ascii_digit()).unwrap_or(first.len())];
    let gpus = gpu_nodes(symptoms.setup).count();
    let defect = match digits.parse::<usize>() {
        _ if list.is_empty() => DeviceDefect::ListEmpty,
        _ if UUID_PREFIXES.iter().any(|prefix| first.starts_with(prefix)) => return None,
        Ok(index) if gpus == 0 || index < gpus => return None,
        Ok(index) => DeviceDefect::ListOutOfRange { index, gpus },
        Err(_) => DeviceDefect::ListNamesNoGpu(first),
    };
    // Without the error, the program may have set the variable anew since it started.
    Some(fault(symptoms, defect, symptoms.error.is_some()))
}

pub(super) fn listed_twice<'a>(symptoms: &Symptoms<'a>) -> Option<DeviceDefect<'a>> {
    let mut entries = symptoms.setup.cuda_visible_devices.as_deref()?.split(',').map(str::trim);
    let mut seen = BTreeSet::new();
    entries.find(|entry| !seen.insert(*entry)).map(DeviceDefect::ListRepeats)
}

fn forbidden<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    let was_refused = |path: &str| matches!(symptoms.failed_open(path), Some(EACCES | EPERM));
    let is_closed = |node: &Node| node.denied || was_refused(&node.path);
    let shared = setup.nodes.iter().find(|node| !is_gpu_node(&node.path) && is_closed(node));
    let node = shared.or_else(|| gpu_nodes(setup).next().filter(|_| gpu_nodes(setup).all(is_closed)));
    let path = node.map(|node| node.path.as_str()).or(was_refused(CONTROL_NODE).then_some(CONTROL_NODE))?;
    let denial = match node {
        Some(node) if node.denied && node.gid != 0 && node.mode & 0o060 == 0o060 => Denial::Group(node.gid),
        Some(node) if node.denied => Denial::Mode,
        _ if symptoms.failed_open(path) == Some(EPERM) => Denial::Cgroup,
        _ => Denial::Unknown,
    };
    Some(fault(symptoms, DeviceDefect::Forbidden { path, node, denial }, true))
}

fn absent<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    if setup.node(WSL_NODE).is_some() {
        return None;
    }
    let no_device = |defect, is_proven: bool| {
        Some(fault(symptoms, defect, is_proven && symptoms.fits(&[NO_DEVICE, UNKNOWN, OPERATING_SYSTEM])))
    };
    // Outside a container, the driver loads the modules and makes the nodes when it first needs them.
    let is_final = setup.contained || symptoms.error.is_some() || !symptoms.failed_opens.is_empty();
    let has_gpu_nodes = setup.node(CONTROL_NODE).is_some() && gpu_nodes(setup).next().is_some();
    let may_have_module =
        setup.module.is_some() || setup.pci.is_none() && symptoms.failed_open(CONTROL_NODE).is_none();
    if has_gpu_nodes && may_have_module {
        return no_device(DeviceDefect::NoUvmNode, false)
            .filter(|_| is_final && setup.node(UVM_NODE).is_none());
    }
    let drivers = || setup.pci.iter().flatten().map(|gpu| gpu.driver.as_deref());
    let other_driver =
        drivers().flatten().next().filter(|_| drivers().all(|it| it.is_some_and(|it| it != "nvidia")));
    if setup.pci.as_ref().is_some_and(Vec::is_empty) {
        no_device(DeviceDefect::NoGpu, true)
    } else if let Some(name) = other_driver {
        no_device(DeviceDefect::OtherKernelDriver(name), true)
    } else if setup.module.is_none() {
        no_device(DeviceDefect::NoModule, is_final)
    } else if let Some(value @ ("" | "none" | "void")) = setup.nvidia_visible_devices.as_deref() {
        Some(fault(symptoms, DeviceDefect::ContainerAskedForNone(value), true))
    } else if setup.contained {
        no_device(DeviceDefect::ContainerLacksNodes, true)
    } else {
        no_device(DeviceDefect::NoNodes, is_final)
    }
}

/// The best guess for error 100 when all is in place.
pub(super) fn unexplained<'a>(symptoms: &Symptoms<'a>) -> DeviceDefect<'a> {
    let list = symptoms.setup.cuda_visible_devices.as_deref().unwrap_or_default();
    match UUID_PREFIXES.iter().any(|prefix| list.contains(prefix)) {
        true => DeviceDefect::ListMayNameAbsentGpu,
        false => DeviceDefect::Unexplained,
    }
}
