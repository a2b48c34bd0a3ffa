//! The words for what keeps a working driver from its GPUs.

use std::collections::BTreeSet;

use cuspy_analysis::loader::{Denial, DeviceDefect, Symptoms};
use nix::errno::Errno;

use super::{GIVE_GPUS, describe};
use crate::loader::Setup;

const MAX_OPENS_SHOWN: usize = 8;
const CHOOSE_GPUS: &str = "Unset CUDA_VISIBLE_DEVICES, or list GPUs in it by number from 0. Under a scheduler, \
    request a GPU for the job.";

pub(super) fn evidence(symptoms: &Symptoms, defect: &DeviceDefect) -> Vec<String> {
    let mut lines = Vec::new();
    if let DeviceDefect::Forbidden { node: Some(node), .. } = defect {
        lines.push(describe::node(node));
    }
    lines.extend(describe::devices(symptoms.setup));
    for (path, errno) in
        symptoms.failed_opens.iter().collect::<BTreeSet<_>>().into_iter().take(MAX_OPENS_SHOWN)
    {
        lines.push(format!("opening {path} failed: {}", Errno::from_raw(*errno).desc()));
    }
    if let Some(driver) = symptoms.setup.effective_driver() {
        lines.push(format!("driver: {}", describe::library(driver)));
    }
    lines
}

pub(super) fn advice(setup: &Setup, defect: &DeviceDefect) -> (String, String) {
    let say = |summary: &str, fix: &str| (summary.to_owned(), fix.to_owned());
    let hidden = |how: &str| say(&format!("CUDA_VISIBLE_DEVICES hides every GPU: {how}"), CHOOSE_GPUS);
    match defect {
        DeviceDefect::ListEmpty => hidden("it is set and empty"),
        DeviceDefect::ListOutOfRange { index, gpus } => {
            hidden(&format!("it asks for GPU {index}, and the highest number here is {}", gpus - 1))
        }
        DeviceDefect::ListNamesNoGpu(entry) => hidden(&format!("\"{entry}\" names no GPU")),
        DeviceDefect::ListRepeats(entry) => say(
            &format!("CUDA_VISIBLE_DEVICES lists \"{entry}\" twice, so CUDA accepts none of it"),
            "List each GPU once.",
        ),
        DeviceDefect::ListMayNameAbsentGpu => say(
            "CUDA finds no GPU, and CUDA_VISIBLE_DEVICES may name one that is not here",
            "Compare it with nvidia-smi -L.",
        ),
        DeviceDefect::ContainerAskedForNone(value) => {
            say(&format!("The container was given no GPU: NVIDIA_VISIBLE_DEVICES is \"{value}\""), GIVE_GPUS)
        }
        DeviceDefect::Forbidden { path, denial, .. } => (
            format!("The process, as user {}, may not open {path}", setup.uid),
            how_to_get_access(setup, *denial),
        ),
        DeviceDefect::NoUvmNode => say(
            "CUDA needs /dev/nvidia-uvm, which is missing",
            "Run nvidia-modprobe -u -c 0 on the host, and restart any container that lacks the node.",
        ),
        DeviceDefect::NoGpu => say(
            "There is no NVIDIA GPU in this machine",
            "Run the program on a machine with an NVIDIA GPU, or pass one through to this virtual machine.",
        ),
        DeviceDefect::OtherKernelDriver(name) => (
            format!("The GPU is taken by the kernel driver {name}, not by NVIDIA's"),
            format!("Keep {name} away from the GPU in /etc/modprobe.d, rebuild the initramfs and reboot."),
        ),
        DeviceDefect::NoModule => say(
            "NVIDIA's kernel module is not loaded, so no GPU can be reached",
            "Run modprobe nvidia on the host. If that fails, the module is not built for this kernel (see dkms \
             status) or Secure Boot refuses it (see dmesg).",
        ),
        DeviceDefect::ContainerLacksNodes => {
            say("The host has NVIDIA's driver, but the container has no GPU's device nodes", GIVE_GPUS)
        }
        DeviceDefect::NoNodes => say(
            "NVIDIA's kernel module is loaded, but its device nodes are missing",
            "Run nvidia-smi once as root, which makes them, and enable nvidia-persistenced.",
        ),
        DeviceDefect::Unexplained => say(
            "CUDA finds no GPU, although the device nodes are in place",
            "Run nvidia-smi as the same user in the same place. If it lists a GPU, see whether the program sets \
             CUDA_VISIBLE_DEVICES itself; if not, look for NVRM lines in dmesg.",
        ),
        DeviceDefect::NotReady => say(
            "The GPUs are not ready: on a host with NVSwitch they wait for NVIDIA's fabric manager",
            "Run systemctl status nvidia-fabricmanager on the host. It must run, in the driver's exact version.",
        ),
        DeviceDefect::UnknownError => say(
            "The driver cannot reach a GPU and does not say why; this is common after a suspend or a GPU fault",
            "Look for NVRM lines in dmesg. Once no job uses the GPU, run rmmod nvidia_uvm && modprobe nvidia_uvm.",
        ),
    }
}

fn how_to_get_access(setup: &Setup, denial: Denial) -> String {
    match denial {
        Denial::Group(gid) => {
            format!("Add user {} to group {gid} and log in again, or give the container --group-add.", setup.uid)
        }
        Denial::Mode => "Run chmod a+rw on the node. The module's NVreg_DeviceFileMode option makes that last.".into(),
        Denial::Cgroup => {
            "A device cgroup refuses it. Request a GPU for the job, or restart a container that has lost its GPUs.".into()
        }
        Denial::Unknown => "Check the node's mode and ACL, and the audit log of SELinux or AppArmor.".into(),
    }
}
