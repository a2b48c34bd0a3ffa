//! The words for what is wrong with the driver library.

use std::path::Path;

use cuspy_analysis::loader::{DriverDefect, DriverRemedy, UnversionedState};

use super::GIVE_GPUS;
use super::describe::{self, cuda_release};
use crate::loader::{DRIVER, Library, Setup, versions};

pub(super) fn evidence(setup: &Setup, defect: &DriverDefect) -> Vec<String> {
    let (mut lines, more) = match *defect {
        DriverDefect::Missing { search, unversioned, .. } => {
            let outcome = unversioned.and_then(|other| describe::search(other).into_iter().next());
            (describe::search(search), outcome.into_iter().chain(describe::devices(setup)).collect())
        }
        DriverDefect::Stub { is_only_unversioned: true, .. } => {
            (describe::libraries(setup), describe::search(&setup.unversioned))
        }
        DriverDefect::Stub { .. } | DriverDefect::TooOld { .. } => (describe::libraries(setup), Vec::new()),
        DriverDefect::Mismatch { .. } => (describe::libraries(setup), vec![describe::module(setup)]),
        DriverDefect::Unversioned { search, driver, .. } => {
            (describe::search(search), vec![format!("libcuda.so.1 is {}", describe::library(driver))])
        }
    };
    lines.extend(more);
    lines
}

pub(super) fn advice(setup: &Setup, defect: &DriverDefect) -> (String, String) {
    match *defect {
        DriverDefect::Missing { ref remedy, .. } => (
            "No NVIDIA driver was found: there is no usable libcuda.so.1 where the loader looks".into(),
            how_to_get_a_driver(setup, remedy),
        ),
        DriverDefect::Stub { path, real, .. } => (
            "The toolkit's stub was loaded in place of the NVIDIA driver; it exists only to link against"
                .into(),
            how_to_avoid_the_stub(setup, path, real),
        ),
        DriverDefect::TooOld { driver, runtime } => too_old(driver, runtime),
        DriverDefect::Mismatch { versions, compat, gpu_lacks_compat } => {
            let mut summary = match versions {
                Some((library, module)) => {
                    format!("The driver library is version {library}, but the kernel module is {module}")
                }
                None => "The driver library does not match the kernel module".to_owned(),
            };
            if gpu_lacks_compat {
                summary += ", and this GPU does not support forward compatibility";
            }
            (summary, how_to_match_the_module(setup, compat))
        }
        DriverDefect::Unversioned { search, state, target, .. } => {
            let (state, effect) = match state {
                UnversionedState::Missing => ("cannot be found", "warns that it cannot open it"),
                UnversionedState::Stub => ("is the toolkit's stub", "gets error 34"),
                UnversionedState::OtherVersion => ("is another version", "gets the wrong driver"),
            };
            let summary = format!(
                "The driver is fine as libcuda.so.1, the name that CUDA uses, but {} {state}: code that asks for that \
                 name {effect}",
                search.name
            );
            let fix = format!(
                "Nothing, if the program uses its GPU. Otherwise have it ask for libcuda.so.1, or run \
                 `ln -s {target} libcuda.so` in a folder at the front of LD_LIBRARY_PATH."
            );
            (summary, fix)
        }
    }
}

fn folder(path: &str) -> String {
    Path::new(path).parent().unwrap_or(Path::new(".")).display().to_string()
}

fn how_to_get_a_driver(setup: &Setup, remedy: &DriverRemedy) -> String {
    match remedy {
        DriverRemedy::MakeReadable(path) => {
            format!("Let user {} read {path} and enter the folders above it.", setup.uid)
        }
        DriverRemedy::RemoveBroken(path) => {
            format!("Remove {path} and what it links to, or reinstall the driver, and run ldconfig.")
        }
        DriverRemedy::AddFolderOf(copy) => {
            format!(
                "Add {} to LD_LIBRARY_PATH, or list it in /etc/ld.so.conf.d and run ldconfig.",
                folder(copy)
            )
        }
        DriverRemedy::LinkTo(copy) => {
            format!("Make the missing link: ln -sf {copy} {}/{DRIVER}", folder(copy))
        }
        DriverRemedy::InstallInWindows => {
            "Install NVIDIA's driver in Windows, not in Linux; it appears in /usr/lib/wsl/lib.".into()
        }
        DriverRemedy::UseAnotherMachine => {
            "This machine has no NVIDIA GPU either: run the program on one that has a GPU and its driver."
                .into()
        }
        DriverRemedy::GiveContainerGpus => {
            format!("The driver comes from the host, not from the image. {GIVE_GPUS}")
        }
        DriverRemedy::InstallVersion(version) => format!(
            "Install the libraries of NVIDIA's driver {version}, to match the kernel module, and run ldconfig."
        ),
        DriverRemedy::Install => {
            "Install NVIDIA's driver. The CUDA toolkit and pip's or conda's packages do not contain it."
                .into()
        }
    }
}

fn how_to_avoid_the_stub(setup: &Setup, stub: Option<&str>, real: Option<&str>) -> String {
    let Some(stub) = stub else {
        return "Take every folder named stubs out of LD_LIBRARY_PATH and the program's RPATH.".into();
    };
    let then = match real {
        Some(real) => format!("The real driver is {real}."),
        None if setup.contained => format!("No real driver was found either. {GIVE_GPUS}"),
        None => "No real driver was found either: install NVIDIA's.".to_owned(),
    };
    format!("Keep the loader away from {stub}: take its folder out of the search, or remove it. {then}")
}

fn too_old(driver: &Library, runtime: Option<u32>) -> (String, String) {
    let version = driver.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let Some((runtime, supported)) = runtime.zip(driver.cuda_version) else {
        let limit =
            driver.cuda_version.map_or("an older CUDA".into(), |cuda| format!("CUDA {}", cuda_release(cuda)));
        return (
            format!("The NVIDIA driver{version} is older than the program's CUDA runtime needs"),
            format!("Upgrade the driver, or use a build of the program for {limit}."),
        );
    };
    let summary = format!(
        "The NVIDIA driver{version} is too old: it supports CUDA up to {}, and the program uses CUDA {runtime}",
        cuda_release(supported)
    );
    let wanted =
        versions::oldest_driver(runtime).map(|branch| format!(" to {branch} or later")).unwrap_or_default();
    (
        summary,
        format!("Upgrade the driver{wanted}, or use a build of the program for CUDA {}.", supported / 1000),
    )
}

fn how_to_match_the_module(setup: &Setup, compat: Option<&Library>) -> String {
    if let Some(compat) = compat {
        return format!(
            "Take {} out of the loader's search, or remove the cuda-compat package, so that the host's driver is used.",
            folder(&compat.path)
        );
    }
    let wanted =
        setup.module_version().map_or("the module's version".to_owned(), |it| format!("version {it}"));
    format!(
        "If the driver was upgraded since boot, reboot, or reload the nvidia modules once no job uses them. \
         Otherwise make the loader find libcuda.so.1 in {wanted}."
    )
}
