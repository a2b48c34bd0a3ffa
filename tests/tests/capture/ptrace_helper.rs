//! The helper that owns ptrace: its own faults.

use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{UnixAddr, bind, getpeername};

use crate::support::*;

/// A copy of a descriptor of one of the test's own processes.
fn borrow(pid: u32, fd: i32) -> Option<OwnedFd> {
    // SAFETY: each call gives a new descriptor that nothing else owns, or a negative number.
    let own = |fd: libc::c_long| (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) });
    // SAFETY: this takes numbers only.
    let process = own(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: so does this.
    own(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })
}

/// cuspy's end of the socket that is the helper's standard input. Naming one end makes the other easy to find.
fn requests(cuspy: u32, helper: u32) -> UnixStream {
    let name = UnixAddr::new_abstract(format!("cuspy-test-{helper}").as_bytes()).unwrap();
    bind(borrow(helper, 0).unwrap().as_raw_fd(), &name).unwrap();
    let mut descriptors = (3..256).filter_map(|fd| borrow(cuspy, fd));
    descriptors.find(|fd| getpeername(fd.as_raw_fd()) == Ok(name)).unwrap().into()
}

/// Does something to the helper of a busy target, after which cuspy must fail and the target be as it was.
fn disturb_helper(how: impl Fn(u32, u32)) -> String {
    let run = Run::new(Backend::Ptrace);
    let mut target = busy(&run, "many_calls 8 0");
    let code = code_of(target.pid());
    let mut cuspy = run.attach("", target.pid());
    assert!(code_of(target.pid()) != code);
    how(cuspy.pid(), child(cuspy.pid(), "cuspy-keeper"));
    cuspy.exits_with(1);
    wait_until_free(target.pid());
    assert!(code_of(target.pid()) == code);
    target.finish();
    assert_eq!(run.trace.facts().ending(), "failure");
    cuspy.stderr()
}

#[test]
fn a_panic_restores_the_target() {
    // A frame of one byte, which is no request.
    let said =
        disturb_helper(|cuspy, helper| requests(cuspy, helper).write_all(&[1, 0, 0, 0, 0x7f]).unwrap());
    assert!(said.contains("ptrace helper failed: it panicked"), "{said}");
}

#[test]
fn sigterm_restores_the_target() {
    let said = disturb_helper(|_, helper| signal(helper, Signal::SIGTERM));
    assert!(said.contains("ptrace helper failed"), "{said}");
}
