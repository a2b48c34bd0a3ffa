//! Compiles the BPF programs, the in-process agent and the library for NVTX, which the crate embeds.

use std::{env, io::ErrorKind, path::PathBuf, process::Command};

fn main() {
    for folder in ["bpf", "agent", "nvtx", "python"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rerun-if-env-changed=CLANG");
    println!("cargo::rerun-if-env-changed=CLANG_SYSROOT");
    if let Err(why) = compile() {
        why.lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn variable(name: &str) -> Result<String, String> {
    env::var(name).map_err(|_| format!("cargo did not set {name}"))
}

fn compile() -> Result<(), String> {
    let (os, arch) = (variable("CARGO_CFG_TARGET_OS")?, variable("CARGO_CFG_TARGET_ARCH")?);
    if os != "linux" || !["x86_64", "aarch64"].contains(&arch.as_str()) {
        return Err(format!("cuspy runs on Linux on x86_64 and aarch64 only, not on {os} on {arch}"));
    }
    // v3 is the newest instruction set that Linux 5.15 runs; newer compilers default to more.
    let header = format!("-DARCH_HEADER=\"{arch}.h\"");
    let bpf = ["--target=bpfel", "-mcpu=v3", "-g", &header, "-c", "bpf/cuspy.bpf.c", "-isystem"];
    clang("cuspy.bpf.o", &[&bpf[..], &[&variable("DEP_BPF_INCLUDE")?]].concat())?;
    // The libraries need no particular version of glibc.
    let target = format!("--target={}", variable("TARGET")?);
    let library = [
        target.as_str(),
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-ffreestanding",
        if arch == "x86_64" { "-fcf-protection=none" } else { "-mno-outline-atomics" },
        "-fno-strict-aliasing",
        "-fasynchronous-unwind-tables",
        "-U_FORTIFY_SOURCE",
        "-Wl,-z,now,-z,nodelete,-z,noexecstack,--build-id",
    ];
    clang("nvtx.so", &[&library[..], &["nvtx/nvtx.c", "-Wl,-Bsymbolic,-soname,libcuspy-nvtx.so"]].concat())?;
    // The agent leaves the vector registers to the calls that it wraps.
    let agent = ["agent/agent.c", "-mgeneral-regs-only", "-Wl,-z,initfirst,-soname,libcuspy-agent.so"];
    let wrapper = format!("-DWRAPPER_HEADER=\"wrapper_{arch}.h\"");
    // A build for another processor names the folder that holds that one's C library.
    let sysroot = format!("--sysroot={}", env::var("CLANG_SYSROOT").unwrap_or_default());
    clang("agent.so", &[&library[..], &agent, &[&header, &wrapper, &sysroot]].concat())
}

fn clang(output: &str, arguments: &[&str]) -> Result<(), String> {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let result = Command::new(&clang)
        .args(["-O2", "-Wall", "-Werror", "-fno-stack-protector", "-fdebug-compilation-dir=."])
        .args(arguments)
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")?).join(output))
        .output()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => format!(
                "cuspy needs the package clang to compile its BPF programs, and `{clang}` was not found. \
                 Install it (`make setup` does), or name the compiler in CLANG."
            ),
            _ => format!("cannot run `{clang}`: {error}"),
        })?;
    if result.status.success() {
        return Ok(());
    }
    Err(format!("`{clang}` failed to make {output}:\n{}", String::from_utf8_lossy(&result.stderr)))
}
