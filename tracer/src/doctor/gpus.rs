//! What NVML and the kernel log say of the GPUs' health.

use std::fs::File;

use super::{Check, Status};
use crate::gpu::nvml::NvmlReader;
use crate::gpu::{Device, GpuSample, Unavailable};
use crate::loader::View;
use crate::snapshot::kernel_log::xid_lines;

/// The Xid for a GPU that has fallen off the bus. Other faults may be one program's own, or long repaired.
const XID_LOST: u32 = 79;

pub(super) fn nvml() -> Check {
    judge_nvml(NvmlReader::default().sample())
}

fn judge_nvml(sample: Result<GpuSample, Unavailable>) -> Check {
    let check = |status, summary: String| Check::new("nvml", status, summary);
    let sample = match sample {
        Ok(sample) => sample,
        Err(absent @ Unavailable::NotInstalled) => {
            return check(Status::Note, format!("{absent}, so reports lack utilisation and power")).fix(
                "It comes with the driver. A container needs \"utility\" in NVIDIA_DRIVER_CAPABILITIES.",
            );
        }
        Err(error) => {
            return check(Status::Failed, error.to_string()).fix(
                "Fix what the other checks show, until nvidia-smi works. cuspy can trace without NVML.",
            );
        }
    };
    let answering = sample.devices.iter().filter(|device| device.name.is_some()).count();
    let summary = format!("NVML reads {answering} of {} GPUs", sample.devices.len());
    let check = if answering == 0 || answering < sample.devices.len() {
        check(Status::Note, summary)
            .fix("Unless this job is meant to see only some of the GPUs, look for NVRM lines in dmesg.")
    } else if sample.pids_uncertain {
        check(Status::Note, summary + ", but in a PID namespace NVML's process ids may differ from cuspy's")
            .fix("For memory per process, run cuspy on the host or in a container with --pid=host.")
    } else {
        check(Status::Ok, summary)
    };
    check.evidence(sample.devices.iter().map(device_line))
}

fn device_line(device: &Device) -> String {
    let memory = device.memory_used.zip(device.memory_total);
    let readings = [
        Some(device.name.clone().unwrap_or("no answer".into())),
        device.utilisation.map(|percent| format!("{percent}% busy")),
        memory.map(|(used, total)| format!("{} of {} MiB", used >> 20, total >> 20)),
        device.power_mw.map(|power| format!("{} W", power / 1000)),
    ];
    format!("GPU {}: {}", device.index, readings.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

pub(super) fn xid(host: &View) -> Check {
    match crate::shortage::noted(File::open(host.host("dev/kmsg"))) {
        Ok(_) => judge_xid(xid_lines()),
        Err(_) => Check::new("xid", Status::Note, "The kernel log, where GPU faults appear, cannot be read")
            .fix("Run dmesg | grep Xid as root on the host."),
    }
}

fn judge_xid(lines: Vec<String>) -> Check {
    let number = |line: &String| line.split_once("): ")?.1.split(',').next()?.parse::<u32>().ok();
    let check = if lines.is_empty() {
        Check::new("xid", Status::Ok, "The kernel log has no GPU faults")
    } else if lines.iter().any(|line| number(line) == Some(XID_LOST)) {
        Check::new("xid", Status::Failed, "A GPU has fallen off the bus (Xid 79)")
            .fix("Save what the other jobs can save, and reboot. If it recurs, check the card's power and cooling.")
    } else {
        Check::new("xid", Status::Note, "The kernel log has GPU faults")
            .fix("Compare their times and process ids with your job's, and look up each number in NVIDIA's Xid list.")
    };
    check.evidence(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lost_gpu_is_trouble() {
        let status =
            |number| judge_xid(vec![format!("[1.0] NVRM: Xid (PCI:0000:79:00): {number}, pid=79")]).status;
        assert_eq!([13, 79].map(status), [Status::Note, Status::Failed]);
        assert_eq!(judge_xid(Vec::new()).status, Status::Ok);
    }

    #[test]
    fn nvml_may_be_absent_but_not_broken() {
        assert_eq!(judge_nvml(Err(Unavailable::NotInstalled)).status, Status::Note);
        assert_eq!(judge_nvml(Err(Unavailable::Failed("x".into()))).status, Status::Failed);
        let named = Device { name: Some("A".into()), utilisation: Some(0), ..Device::default() };
        let devices = vec![named, Device { index: 1, ..Device::default() }];
        let check = judge_nvml(Ok(GpuSample { devices, ..GpuSample::default() }));
        assert_eq!(check.status, Status::Note);
        assert_eq!(check.evidence, ["GPU 0: A, 0% busy", "GPU 1: no answer"]);
    }
}
