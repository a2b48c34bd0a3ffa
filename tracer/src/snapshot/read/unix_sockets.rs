//! The kernel's table of Unix sockets. Only `sock_diag` says which is connected to which.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

use super::proc::{self, at};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_NAME_PEER_ICONS: u32 = 0x1 | 0x4 | 0x8;
const ATTRIBUTE_NAME: u16 = 0;
const ATTRIBUTE_PEER: u16 = 2;
const ATTRIBUTE_ICONS: u16 = 3;
const STATE_LISTEN: u8 = 10;
const HEADER: usize = 16;
/// `__SO_ACCEPTCON` in the flags of `/proc/net/unix`.
const ACCEPTS: u32 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnixSocket {
    pub inode: u64,
    pub name: Option<String>,
    pub listening: bool,
    pub datagram: bool,
    /// The peer's inode, which is 0 until the peer has been accepted and after it has been closed.
    pub peer: Option<u64>,
    /// For a listener, the clients that it has yet to accept.
    pub backlog: Vec<u64>,
}

#[derive(Default)]
pub struct UnixSockets {
    pub sockets: Vec<UnixSocket>,
    /// Why the peers of the target's sockets could not be read.
    pub error: Option<io::Error>,
}

impl UnixSockets {
    /// The sockets of the thread's network namespace and then of cuspy's, since a path can lead from one namespace to
    /// the other.
    pub fn read(live_tid: u32) -> Self {
        let namespace = format!("/proc/{live_tid}/ns/net");
        let shared = proc::link(&namespace).ok() == proc::link("/proc/self/ns/net").ok();
        let own = || crate::shortage::noted(diag_socket().and_then(|socket| dump(&socket)));
        let theirs = if shared { own() } else { diag_socket_in(&namespace).and_then(|socket| dump(&socket)) };
        let mut table = match theirs {
            Ok(sockets) => Self { sockets, error: None },
            Err(error) => {
                let text = proc::text(format!("/proc/{live_tid}/net/unix")).unwrap_or_default();
                Self { sockets: text.lines().filter_map(parse_line).collect(), error: Some(error) }
            }
        };
        if !shared {
            table.sockets.extend(own().unwrap_or_default());
        }
        table
    }

    pub fn get(&self, inode: u64) -> Option<&UnixSocket> {
        self.sockets.iter().find(|socket| socket.inode == inode && inode != 0)
    }

    pub fn listeners(&self) -> impl Iterator<Item = &UnixSocket> {
        self.sockets.iter().filter(|socket| socket.listening)
    }
}

fn diag_socket() -> io::Result<OwnedFd> {
    Ok(socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)?)
}

/// A socket stays in the namespace where it was made, so only a short-lived thread has to enter it.
fn diag_socket_in(namespace: &str) -> io::Result<OwnedFd> {
    let namespace = File::open(namespace)?;
    let enter = move || {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        diag_socket()
    };
    std::thread::Builder::new().spawn(enter)?.join().map_err(|_| io::Error::other("a thread panicked"))?
}

fn dump(socket: &OwnedFd) -> io::Result<Vec<UnixSocket>> {
    // A `nlmsghdr`, and a `unix_diag_req` for sockets in every state.
    let mut request = [0; 40];
    request[0..4].copy_from_slice(&40_u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16] = libc::AF_UNIX as u8;
    request[20..24].fill(0xff);
    request[28..32].copy_from_slice(&SHOW_NAME_PEER_ICONS.to_ne_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;

    let malformed = || io::Error::other("sock_diag gave a malformed answer");
    let mut sockets = Vec::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..length];
        while let (Some(length), Some(kind)) = (at(rest, 0), at(rest, 4)) {
            let length = u32::from_ne_bytes(length) as usize;
            let body = rest.get(HEADER..length).ok_or_else(malformed)?;
            if u16::from_ne_bytes(kind) != SOCK_DIAG_BY_FAMILY {
                // Both the end of the dump and an error hold a negated error number.
                return match at(body, 0).map_or(0, i32::from_ne_bytes) {
                    0 => Ok(sockets),
                    error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
                };
            }
            sockets.push(parse_message(body).ok_or_else(malformed)?);
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// A `unix_diag_msg` and its attributes.
fn parse_message(body: &[u8]) -> Option<UnixSocket> {
    let inode = |bytes: &[u8]| at(bytes, 0).map(|word| u64::from(u32::from_ne_bytes(word)));
    let mut rest = body.get(16..)?;
    let mut socket = UnixSocket {
        inode: inode(&body[4..])?,
        datagram: i32::from(body[1]) == libc::SOCK_DGRAM,
        listening: body[2] == STATE_LISTEN,
        ..UnixSocket::default()
    };
    while let (Some(length), Some(kind)) = (at(rest, 0), at(rest, 2)) {
        let length = usize::from(u16::from_ne_bytes(length));
        let value = rest.get(4..length)?;
        match u16::from_ne_bytes(kind) {
            ATTRIBUTE_NAME => socket.name = name(value),
            ATTRIBUTE_PEER => socket.peer = inode(value),
            ATTRIBUTE_ICONS => socket.backlog = value.chunks(4).filter_map(inode).collect(),
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(socket)
}

/// A `sun_path` as text.
pub fn name(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    match text.strip_prefix('\0') {
        Some(rest) => Some(format!("@{}", rest.trim_end_matches('\0').replace('\0', "@"))),
        None => text.split('\0').next().filter(|path| !path.is_empty()).map(str::to_owned),
    }
}

/// A line of `/proc/net/unix`: address, references, protocol, flags, type, state, inode and path.
fn parse_line(line: &str) -> Option<UnixSocket> {
    let words: Vec<&str> = line.split_whitespace().collect();
    Some(UnixSocket {
        inode: words.get(6)?.parse().ok()?,
        name: (words.len() > 7).then(|| words[7..].join(" ")),
        listening: u32::from_str_radix(words[3], 16).ok()? & ACCEPTS != 0,
        datagram: i32::from_str_radix(words[4], 16).ok()? == libc::SOCK_DGRAM,
        ..UnixSocket::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_paths_or_abstract() {
        assert_eq!(name(b"/run/a\0junk").unwrap(), "/run/a");
        assert_eq!(name(b"\0a\0b\0\0").unwrap(), "@a@b");
        assert_eq!(name(b""), None);
    }

    #[test]
    fn the_table_in_proc_gives_names_and_listeners() {
        let socket =
            parse_line("0000000000000000: 00000002 00000000 00010000 0005 01  1348 /run/a b").unwrap();
        assert_eq!(
            (socket.inode, socket.listening, socket.name.unwrap()),
            (1348, true, "/run/a b".to_owned())
        );
        assert_eq!(parse_line("Num       RefCount Protocol Flags    Type St Inode Path"), None);
    }

    #[test]
    fn fuzz_unix_sockets() {
        let message =
            [&[1, 1, 10, 0][..], &[7; 12], &[7, 0, 0, 0], b"/a\0\0", &[8, 0, 3, 0], &[9; 4]].concat();
        cuspy_fuzz::bytes(&[&message[..], b"00: 02 00 00010000 0005 01  1348 /run/a b"], |bytes| {
            assert!(parse_message(bytes).is_none_or(|socket| socket.backlog.len() <= bytes.len() / 4));
            parse_line(&String::from_utf8_lossy(bytes));
        });
    }
}
