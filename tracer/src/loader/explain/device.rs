//! What can keep a working driver from its GPUs.

use nix::errno::Errno;

use super::driver::GIVE_GPUS;
use super::{Case, NO_DEVICE, OPERATING_SYSTEM, UNKNOWN, describe, problem};
use crate::loader::{CONTROL_NODE, Cause, Node, Problem, Setup, UVM_NODE, WSL_NODE, is_gpu_node};

const CHOOSE_GPUS: &str = "Unset CUDA_VISIBLE_DEVICES, or list GPUs in it by number from 0. Under a scheduler, \
    request a GPU for the job.";

fn gpu_nodes(setup: &Setup) -> impl Iterator<Item = &Node> {
    setup.nodes.iter().filter(|node| is_gpu_node(&node.path))
}

impl Case<'_> {
    fn refused(&self, path: &str) -> Option<Errno> {
        let errno = self.failed_opens.iter().rfind(|(failed, _)| failed == path)?.1;
        matches!(errno, libc::EACCES | libc::EPERM).then(|| Errno::from_raw(errno))
    }

    fn device_problem(&self, cause: Cause, proven: bool, summary: &str, fix: &str) -> Problem {
        let mut evidence = describe::devices(self.setup);
        let mut opens: Vec<_> = self.failed_opens.iter().collect();
        opens.sort();
        opens.dedup();
        let failure = |(path, errno): &(String, i32)| {
            format!("opening {path} failed: {}", Errno::from_raw(*errno).desc())
        };
        evidence.extend(opens.into_iter().take(8).map(failure));
        evidence.extend(self.setup.effective_driver().map(|it| format!("driver: {}", describe::library(it))));
        problem(cause, proven, summary, evidence, fix)
    }
}

/// Whether an open failed that CUDA cannot do without. Those of other users' GPUs fail all the time.
pub(super) fn shut_out(case: &Case) -> bool {
    let failed = |path: &str| case.failed_opens.iter().any(|(failed, _)| failed == path);
    let mut gpus = gpu_nodes(case.setup).peekable();
    failed(CONTROL_NODE) || failed(UVM_NODE) || (gpus.peek().is_some() && gpus.all(|gpu| failed(&gpu.path)))
}

pub(super) fn unusable(case: &Case) -> Option<Problem> {
    // A variable that hides every GPU gives error 100 and no other.
    let by_variable = || case.fits(&[NO_DEVICE]).then(|| hidden(case))?;
    by_variable().or_else(|| forbidden(case)).or_else(|| absent(case))
}

fn hidden(case: &Case) -> Option<Problem> {
    let value = case.setup.cuda_visible_devices.as_deref()?;
    // CUDA reads up to the first entry that names no GPU, so the first entry decides.
    let first = value.split(',').next().unwrap_or_default().trim().trim_start_matches('+');
    let digits = &first[..first.find(|it: char| !it.is_ascii_digit()).unwrap_or(first.len())];
    let count = gpu_nodes(case.setup).count();
    let how = match digits.parse::<usize>() {
        _ if value.is_empty() => "it is set and empty".to_owned(),
        _ if first.starts_with("GPU-") || first.starts_with("MIG-") => return None,
        Ok(index) if count == 0 || index < count => return None,
        Ok(index) => format!("it asks for GPU {index}, and the highest number here is {}", count - 1),
        Err(_) => format!("\"{first}\" names no GPU"),
    };
    let summary = format!("CUDA_VISIBLE_DEVICES hides every GPU: {how}");
    // Without the error, the program may have set the variable anew since it started.
    Some(case.device_problem(Cause::DevicesHidden, case.error.is_some(), &summary, CHOOSE_GPUS))
}

pub(super) fn listed_twice(case: &Case) -> Option<Problem> {
    let entries: Vec<_> =
        case.setup.cuda_visible_devices.as_deref()?.split(',').map(str::trim).take(256).collect();
    let (_, twice) = entries.iter().enumerate().find(|(at, entry)| entries[..*at].contains(entry))?;
    let summary = format!("CUDA_VISIBLE_DEVICES lists \"{twice}\" twice, so CUDA accepts none of it");
    Some(case.device_problem(Cause::DevicesHidden, false, &summary, "List each GPU once."))
}

fn forbidden(case: &Case) -> Option<Problem> {
    let setup = case.setup;
    let is_closed = |node: &&Node| node.denied || case.refused(&node.path).is_some();
    let shared = setup.nodes.iter().filter(|node| !is_gpu_node(&node.path)).find(is_closed);
    let node =
        shared.or_else(|| gpu_nodes(setup).next().filter(|_| gpu_nodes(setup).all(|it| is_closed(&it))));
    let path = node.map(|node| node.path.as_str()).or(case.refused(CONTROL_NODE).map(|_| CONTROL_NODE))?;
    let fix = match node {
        Some(node) if node.denied && node.gid != 0 && node.mode & 0o060 == 0o060 => {
            format!("Add user {} to group {} and log in again, or give the container --group-add.", setup.uid, node.gid)
        }
        Some(node) if node.denied => {
            "Run chmod a+rw on the node. The module's NVreg_DeviceFileMode option makes that last.".to_owned()
        }
        _ if case.refused(path) == Some(Errno::EPERM) => {
            "A device cgroup refuses it. Request a GPU for the job, or restart a container that has lost its GPUs."
                .to_owned()
        }
        _ => "Check the node's mode and ACL, and the audit log of SELinux or AppArmor.".to_owned(),
    };
    let summary = format!("The process, as user {}, may not open {path}", setup.uid);
    let mut problem = case.device_problem(Cause::DevicePermission, true, &summary, &fix);
    problem.evidence.splice(..0, node.map(describe::node));
    Some(problem)
}

fn absent(case: &Case) -> Option<Problem> {
    let setup = case.setup;
    let has_gpu_nodes = setup.node(CONTROL_NODE).is_some() && gpu_nodes(setup).next().is_some();
    let no_device = |proven, summary: &str, fix: &str| {
        let proven = proven && case.fits(&[NO_DEVICE, UNKNOWN, OPERATING_SYSTEM]);
        Some(case.device_problem(Cause::NoDevice, proven, summary, fix))
    };
    let open_failed = |path: &str| case.failed_opens.iter().any(|(failed, _)| failed == path);
    // Outside a container the driver loads the modules and makes the nodes when it first needs them.
    let settled = setup.contained || case.error.is_some() || !case.failed_opens.is_empty();
    if setup.node(WSL_NODE).is_some() {
        return None;
    }
    if has_gpu_nodes && (setup.module.is_some() || (setup.pci.is_none() && !open_failed(CONTROL_NODE))) {
        let fix = "Run nvidia-modprobe -u -c 0 on the host, and restart any container that lacks the node.";
        let lacks_uvm = settled && setup.node(UVM_NODE).is_none();
        return lacks_uvm.then(|| no_device(false, "CUDA needs /dev/nvidia-uvm, which is missing", fix))?;
    }
    let gpus = setup.pci.as_deref();
    let drivers = || gpus.unwrap_or_default().iter().map(|gpu| gpu.driver.as_deref());
    let rival =
        drivers().flatten().next().filter(|_| drivers().all(|it| it.is_some_and(|it| it != "nvidia")));
    let requested = setup.nvidia_visible_devices.as_deref();
    if gpus.is_some_and(<[_]>::is_empty) {
        let fix =
            "Run the program on a machine with an NVIDIA GPU, or pass one through to this virtual machine.";
        no_device(true, "There is no NVIDIA GPU in this machine", fix)
    } else if let Some(rival) = rival {
        let fix =
            format!("Keep {rival} away from the GPU in /etc/modprobe.d, rebuild the initramfs and reboot.");
        no_device(true, &format!("The GPU is taken by the kernel driver {rival}, not by NVIDIA's"), &fix)
    } else if setup.module.is_none() {
        let fix = "Run modprobe nvidia on the host. If that fails, the module is not built for this kernel (see \
                   dkms status) or Secure Boot refuses it (see dmesg).";
        no_device(settled, "NVIDIA's kernel module is not loaded, so no GPU can be reached", fix)
    } else if let Some(value @ ("" | "none" | "void")) = requested {
        let summary = format!("The container was given no GPU: NVIDIA_VISIBLE_DEVICES is \"{value}\"");
        Some(case.device_problem(Cause::DevicesHidden, true, &summary, GIVE_GPUS))
    } else if setup.contained {
        no_device(
            true,
            "The host has NVIDIA's driver, but the container has no GPU's device nodes",
            GIVE_GPUS,
        )
    } else {
        let fix = "Run nvidia-smi once as root, which makes them, and enable nvidia-persistenced.";
        no_device(settled, "NVIDIA's kernel module is loaded, but its device nodes are missing", fix)
    }
}

/// Error 100, though all is in place.
pub(super) fn unexplained(case: &Case) -> Problem {
    if case
        .setup
        .cuda_visible_devices
        .as_ref()
        .is_some_and(|value| value.contains("GPU-") || value.contains("MIG-"))
    {
        let summary = "CUDA finds no GPU, and CUDA_VISIBLE_DEVICES may name one that is not here";
        return case.device_problem(Cause::DevicesHidden, false, summary, "Compare it with nvidia-smi -L.");
    }
    let fix = "Run nvidia-smi as the same user in the same place. If it lists a GPU, see whether the program sets \
               CUDA_VISIBLE_DEVICES itself; if not, look for NVRM lines in dmesg.";
    case.device_problem(
        Cause::NoDevice,
        false,
        "CUDA finds no GPU, although the device nodes are in place",
        fix,
    )
}

pub(super) fn not_ready(case: &Case) -> Problem {
    let summary = "The GPUs are not ready: on a host with NVSwitch they wait for NVIDIA's fabric manager";
    let fix =
        "Run systemctl status nvidia-fabricmanager on the host. It must run, in the driver's exact version.";
    case.device_problem(Cause::NoDevice, false, summary, fix)
}

pub(super) fn unknown_error(case: &Case) -> Problem {
    let summary =
        "The driver cannot reach a GPU and does not say why; this is common after a suspend or a GPU fault";
    let fix = "Look for NVRM lines in dmesg. Once no job uses the GPU, run rmmod nvidia_uvm && modprobe nvidia_uvm.";
    case.device_problem(Cause::NoDevice, false, summary, fix)
}
