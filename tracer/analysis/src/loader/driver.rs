//! What can be wrong with the driver library.

use cuspy_format::loader::{Flaw, Library, Search, Setup};
use cuspy_format::text::file_name;

use super::{
    COMPAT_NOT_SUPPORTED, Cause, DRIVER, DRIVER_MISMATCH, Defect, Fault, INSUFFICIENT_DRIVER, STUB_LIBRARY,
    Symptoms, UNVERSIONED_DRIVER, WSL_NODE, versions,
};

#[derive(Clone)]
pub enum DriverDefect<'a> {
    /// `unversioned` is a search for `libcuda.so` that failed too.
    Missing { search: &'a Search, unversioned: Option<&'a Search>, remedy: DriverRemedy<'a> },
    /// `path` is the stub's and `real` a real driver's, if those were found.
    Stub { path: Option<&'a str>, real: Option<&'a str>, is_only_unversioned: bool },
    /// `runtime` is the runtime's major version, if that is known to be newer than the driver supports.
    TooOld { driver: &'a Library, runtime: Option<u32> },
    /// `versions` are the library's and the module's. `compat` is the library, if it is from the compatibility package.
    Mismatch { versions: Option<(&'a str, &'a str)>, compat: Option<&'a Library>, gpu_lacks_compat: bool },
    /// `target` is the path that `libcuda.so` should lead to.
    Unversioned { search: &'a Search, state: UnversionedState, driver: &'a Library, target: &'a str },
}

/// How to get a driver where the loader finds none.
#[derive(Clone)]
pub enum DriverRemedy<'a> {
    MakeReadable(&'a str),
    RemoveBroken(&'a str),
    AddFolderOf(&'a str),
    LinkTo(&'a str),
    InstallInWindows,
    UseAnotherMachine,
    GiveContainerGpus,
    InstallVersion(&'a str),
    Install,
}

/// What a program gets for `libcuda.so`.
#[derive(Clone, Copy)]
pub enum UnversionedState {
    Missing,
    Stub,
    OtherVersion,
}

fn fault<'a>(symptoms: &Symptoms<'a>, defect: DriverDefect<'a>, is_proven: bool) -> Option<Fault<'a>> {
    let cause = match defect {
        DriverDefect::Missing { .. } => Cause::NoDriver,
        DriverDefect::Stub { .. } => Cause::StubDriver,
        DriverDefect::TooOld { .. } => Cause::DriverTooOld,
        DriverDefect::Mismatch { .. } => Cause::DriverMismatch,
        DriverDefect::Unversioned { .. } => Cause::UnversionedDriverMissing,
    };
    Some(Fault { cause, is_proven, defect: Defect::Driver(defect), symptoms: symptoms.clone() })
}

/// NVIDIA's forward-compatibility package lets a newer library run on an older module.
fn is_compat(path: &str) -> bool {
    path.contains("compat")
}

/// A copy of the driver that the loader did not take, and that is not from the compatibility package.
fn other_copy(setup: &Setup) -> Option<&str> {
    setup.driver.relatives.iter().map(String::as_str).find(|path| !is_compat(path))
}

pub(super) fn unusable<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    missing(symptoms).or_else(|| stub(symptoms)).or_else(|| too_old(symptoms))
}

pub(super) fn missing<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    if setup.effective_driver().is_some() {
        return None;
    }
    let search =
        symptoms.failed_search(DRIVER).filter(|search| search.name == DRIVER).unwrap_or(&setup.driver);
    let rejected =
        |why| search.rejected.iter().find(|rejected| rejected.why == why).map(|it| it.path.as_str());
    let remedy = if let Some(path) = rejected(Flaw::Unreadable) {
        DriverRemedy::MakeReadable(path)
    } else if let Some(path) = rejected(Flaw::NotElf) {
        DriverRemedy::RemoveBroken(path)
    } else if let Some(copy) = other_copy(setup) {
        if file_name(copy) == DRIVER { DriverRemedy::AddFolderOf(copy) } else { DriverRemedy::LinkTo(copy) }
    } else if setup.node(WSL_NODE).is_some() {
        DriverRemedy::InstallInWindows
    } else if setup.pci.as_ref().is_some_and(Vec::is_empty) && setup.module.is_none() {
        DriverRemedy::UseAnotherMachine
    } else if setup.contained {
        DriverRemedy::GiveContainerGpus
    } else {
        setup.module_version().map_or(DriverRemedy::Install, DriverRemedy::InstallVersion)
    };
    let unversioned = symptoms.failed_search(UNVERSIONED_DRIVER);
    fault(symptoms, DriverDefect::Missing { search, unversioned, remedy }, true)
}

pub(super) fn stub<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    // A program that loads the stub as libcuda.so gets it for libcuda.so.1 too, since that is the stub's soname.
    let unversioned = setup.unversioned.found.as_ref().filter(|found| found.stub);
    let in_use = setup.effective_driver().filter(|driver| driver.stub);
    let stub = match symptoms.error {
        Some(STUB_LIBRARY) => {
            in_use.or(setup.loaded_drivers.iter().find(|driver| driver.stub)).or(unversioned)
        }
        _ => Some(in_use?),
    };
    let path = stub.map(|stub| {
        let mut found = [&setup.driver.found, &setup.unversioned.found].into_iter().flatten();
        found.find(|found| found.real_path == stub.real_path).unwrap_or(stub).path.as_str()
    });
    let real = setup.driver.found.as_ref().filter(|found| !found.stub).map(|found| found.path.as_str());
    let is_only_unversioned =
        unversioned.is_some() && setup.driver.found.as_ref().is_none_or(|found| !found.stub);
    fault(symptoms, DriverDefect::Stub { path, real: real.or(other_copy(setup)), is_only_unversioned }, true)
}

fn too_old<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    let driver = setup.effective_driver().filter(|driver| !driver.stub)?;
    let newest = setup.runtimes.iter().filter_map(|runtime| runtime.major).max();
    match newest.zip(driver.cuda_version) {
        Some((runtime, supported)) if runtime > supported / 1000 => {
            // A process may hold several runtimes and use only the older.
            let is_proven = symptoms.error.is_some() || setup.runtimes.iter().all(|it| it.major == newest);
            fault(symptoms, DriverDefect::TooOld { driver, runtime: newest }, is_proven)
        }
        versions if symptoms.error == Some(INSUFFICIENT_DRIVER) => {
            // Without a driver in memory, 35 may also mean that the driver on disk would not load.
            let is_proven = !setup.loaded_drivers.is_empty() && versions.is_none();
            fault(symptoms, DriverDefect::TooOld { driver, runtime: None }, is_proven)
        }
        _ => None,
    }
}

pub(super) fn mismatch<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let driver = symptoms.setup.effective_driver();
    let versions = driver.and_then(|driver| driver.version.as_deref()).zip(symptoms.setup.module_version());
    let versions = versions.filter(|(library, module)| library != module);
    let compat = driver.filter(|driver| is_compat(&driver.real_path));
    let is_newer_branch =
        versions.is_some_and(|(library, module)| versions::major(library) > versions::major(module));
    let is_reported = matches!(symptoms.error, Some(DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED));
    if !is_reported && (versions.is_none() || compat.is_some() && is_newer_branch) {
        return None;
    }
    // A newer branch may be the compatibility package under another name.
    let is_proven = is_reported || symptoms.error.is_none() && !is_newer_branch;
    let gpu_lacks_compat = symptoms.error == Some(COMPAT_NOT_SUPPORTED);
    fault(symptoms, DriverDefect::Mismatch { versions, compat, gpu_lacks_compat }, is_proven)
}

pub(super) fn unversioned<'a>(symptoms: &Symptoms<'a>) -> Option<Fault<'a>> {
    let setup = symptoms.setup;
    let driver = setup.effective_driver().filter(|driver| !driver.stub)?;
    let search = symptoms.failed_search(UNVERSIONED_DRIVER).unwrap_or(&setup.unversioned);
    let state = match &search.found {
        None => UnversionedState::Missing,
        Some(found) if found.stub => UnversionedState::Stub,
        Some(found) if found.version.as_ref()? != driver.version.as_ref()? => UnversionedState::OtherVersion,
        Some(_) => return None,
    };
    let target = &setup
        .driver
        .found
        .as_ref()
        .filter(|found| found.real_path == driver.real_path)
        .unwrap_or(driver)
        .path;
    fault(symptoms, DriverDefect::Unversioned { search, state, driver, target }, true)
}
