use super::*;
use crate::loader::{DRIVER, KernelModule, Library, Node, PciDevice, Runtime, UNVERSIONED_DRIVER, versions};

fn driver(folder: &str, version: &str) -> Library {
    Library {
        path: format!("{folder}/libcuda.so.1"),
        real_path: format!("{folder}/libcuda.so.{version}"),
        version: Some(version.to_owned()),
        cuda_version: versions::cuda_version(version),
        stub: false,
    }
}

fn stub() -> Library {
    Library { path: "/stubs/x".into(), real_path: "/stubs/x".into(), stub: true, ..Library::default() }
}

fn search(name: &str, found: Option<Library>) -> Search {
    Search { name: name.to_owned(), found, ..Search::default() }
}

/// A working host with two GPUs, after `change`.
fn host(change: impl FnOnce(&mut Setup)) -> Setup {
    let node = |name| Node { path: format!("/dev/nvidia{name}"), gid: 44, mode: 0o660, ..Node::default() };
    let mut setup = Setup {
        driver: search(DRIVER, Some(driver("/lib", "575.57.08"))),
        unversioned: search(UNVERSIONED_DRIVER, Some(driver("/lib", "575.57.08"))),
        runtimes: vec![Runtime { path: "/app".into(), major: Some(12) }],
        module: Some(KernelModule { version: Some("575.57.08".into()) }),
        pci: Some(vec![PciDevice { address: "0000:01:00.0".into(), driver: Some("nvidia".into()) }]),
        nodes: ["ctl", "-uvm", "0", "1"].map(node).into(),
        uid: 1000,
        ..Setup::default()
    };
    change(&mut setup);
    setup
}

#[track_caller]
fn assert_says(problem: Option<Problem>, id: &str, proven: bool, words: &str) {
    let problem = problem.expect("a problem");
    assert_eq!((problem.cause.id(), problem.proven), (id, proven), "{problem:#?}");
    let text = format!("{} {} {}", problem.summary, problem.evidence.join(" "), problem.fix);
    assert!(text.contains(words), "{words:?} is not in {problem:#?}");
}

fn after(error: i32, change: impl FnOnce(&mut Setup)) -> Option<Problem> {
    explain(&host(change), Some(error), &[], &[])
}

fn predicted(change: impl FnOnce(&mut Setup)) -> Option<Problem> {
    explain(&host(change), None, &[], &[])
}

#[test]
fn a_healthy_process_gets_no_problem() {
    assert_eq!(predicted(|_| {}), None);
    let probes = [search("/opt/libcuda.so.1", None), search("libcudnn.so.8", None)];
    let opens = [("/dev/nvidia1".to_owned(), libc::EPERM), ("/dev/nvidia-uvm".to_owned(), libc::ENOENT)];
    assert_eq!(explain(&host(|_| {}), None, &probes, &opens), None);
    for error in [0, 2, 3, 101, 700] {
        assert_eq!(after(error, |it| *it = Setup::default()), None, "{error}");
    }
}

#[test]
fn error_35_is_told_apart() {
    assert_says(after(35, |it| it.driver.found = None), "no-driver", true, "driver 575.57.08");
    assert_says(after(35, |it| it.driver.found = Some(stub())), "stub-driver", true, "/stubs/x");
    assert_says(after(35, |it| it.runtimes[0].major = Some(13)), "driver-too-old", true, "580 or later");
    assert_says(after(35, |it| it.runtimes.clear()), "driver-too-old", false, "for CUDA 12.9");
}

#[test]
fn the_fix_for_a_missing_driver_fits_the_place() {
    let without = |change: fn(&mut Setup)| {
        after(35, |it| {
            it.driver.found = None;
            change(it);
        })
    };
    assert_says(without(|it| it.contained = true), "no-driver", true, "--gpus all");
    assert_says(
        without(|it| it.driver.relatives = vec!["/x/libcuda.so.1".into()]),
        "no-driver",
        true,
        "Add /x to",
    );
    assert_says(
        without(|it| it.driver.relatives = vec!["/x/libcuda.so.5".into()]),
        "no-driver",
        true,
        "ln -sf",
    );
    assert_says(without(|it| it.nodes[0].path = "/dev/dxg".into()), "no-driver", true, "in Windows");
}

#[test]
fn a_stub_that_came_as_the_unversioned_name_is_blamed_only_for_error_34() {
    let setup = host(|it| {
        it.unversioned.found = Some(stub());
        it.loaded_drivers = vec![driver("/lib", "575.57.08"), stub()];
    });
    assert_says(explain(&setup, Some(34), &[], &[]), "stub-driver", true, "real driver is /lib/libcuda.so.1");
    assert_says(explain(&setup, Some(0), &[], &[]), "unversioned-driver-missing", true, "toolkit's stub");
}

#[test]
fn a_missing_unversioned_name_matters_only_to_those_who_ask() {
    let setup = host(|it| {
        it.unversioned.found = None;
        it.nodes.clear();
    });
    let failed = [search(UNVERSIONED_DRIVER, None)];
    for error in [None, Some(0)] {
        assert_says(
            explain(&setup, error, &failed, &[]),
            "unversioned-driver-missing",
            true,
            "ln -s /lib/libcuda.so.1",
        );
    }
    assert_eq!(explain(&setup, Some(0), &[], &[]), None);
    assert_says(explain(&Setup::default(), None, &failed, &[]), "no-driver", true, "asked for libcuda.so:");
    let other = predicted(|it| it.unversioned.found = Some(driver("/old", "470.10")));
    assert_says(other, "unversioned-driver-missing", true, "another version");
}

#[test]
fn forward_compatibility_is_no_mismatch_until_it_fails() {
    let using = |folder, version| move |it: &mut Setup| it.loaded_drivers = vec![driver(folder, version)];
    let compat = host(using("/cuda/compat", "595.45.04"));
    assert!(predictions(&compat).iter().all(|problem| problem.cause.is_harmless()));
    assert_says(explain(&compat, Some(804), &[], &[]), "driver-mismatch", true, "Take /cuda/compat out");
    assert_says(
        predicted(using("/cuda/compat", "550.54.15")),
        "driver-mismatch",
        true,
        "module is 575.57.08",
    );
    assert_says(predicted(using("/lib", "595.45.04")), "driver-mismatch", false, "reboot");
    assert_says(after(803, |it| it.module = None), "driver-mismatch", true, "error 803");
}

#[test]
fn the_first_visible_device_decides() {
    let with = |value: &'static str| move |it: &mut Setup| it.cuda_visible_devices = Some(value.into());
    for value in ["", "-1", "2,0", "NoDevFiles", "\"0\"", ",0"] {
        assert_says(after(100, with(value)), "devices-hidden", true, "hides every GPU");
        assert_says(predicted(with(value)), "devices-hidden", false, "hides every GPU");
    }
    for value in ["0", " 1", "1,-1", "0,7", "GPU-8f6d", "MIG-1"] {
        assert_eq!(predicted(with(value)), None, "{value}");
    }
    assert_says(after(100, with("GPU-8f6d")), "devices-hidden", false, "nvidia-smi -L");
    assert_says(after(101, with("0,1,0")), "devices-hidden", false, "twice");
    assert_says(after(100, with("\x1b[2J")), "devices-hidden", true, r#""\x1b[2J" names no GPU"#);
}

#[test]
fn each_way_to_have_no_device_has_its_words() {
    let without = |change: fn(&mut Setup)| {
        after(100, |it| {
            it.nodes.clear();
            change(it);
        })
    };
    assert_says(without(|it| it.pci = Some(Vec::new())), "no-device", true, "no NVIDIA GPU in this machine");
    assert_says(without(|it| it.module = None), "no-device", true, "modprobe nvidia");
    assert_says(without(|it| it.contained = true), "no-device", true, "--gpus all");
    assert_says(
        without(|it| it.nvidia_visible_devices = Some("void".into())),
        "devices-hidden",
        true,
        "void",
    );
    assert_says(
        without(|it| it.pci.as_mut().unwrap()[0].driver = Some("nouveau".into())),
        "no-device",
        true,
        "taken by",
    );
    assert_says(without(|_| {}), "no-device", true, "nodes are missing");
    assert_says(after(999, |it| drop(it.nodes.remove(1))), "no-device", false, "needs /dev/nvidia-uvm");
    assert_says(after(999, |_| {}), "no-device", false, "suspend");
    assert_says(after(802, |_| {}), "no-device", false, "fabric manager");
    assert_says(after(100, |_| {}), "no-device", false, "nodes are in place");
    assert_eq!(predicted(|it| it.nvidia_visible_devices = Some("void".into())), None);
}

#[test]
fn wsl_needs_no_module() {
    let wsl = |it: &mut Setup| {
        (it.module, it.pci) = (None, Some(Vec::new()));
        it.nodes = vec![Node { path: "/dev/dxg".into(), ..Node::default() }];
    };
    assert_eq!(predicted(wsl), None);
}

#[test]
fn one_open_gpu_is_enough() {
    assert_eq!(predicted(|it| it.nodes[2].denied = true), None);
    assert_says(
        predicted(|it| it.nodes[0].denied = true),
        "device-permission",
        true,
        "user 1000 to group 44",
    );
    let opens = ["/dev/nvidia0", "/dev/nvidia1"].map(|path| (path.to_owned(), libc::EPERM));
    assert_says(explain(&host(|_| {}), None, &[], &opens), "device-permission", true, "device cgroup");
}
