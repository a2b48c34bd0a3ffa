//! Sockets: their addresses, which end of the connection they are, and which process has the other end.

use std::collections::BTreeSet;

use super::WaitResolver;
use crate::snapshot::read::inet_sockets::InetSocket;
use crate::snapshot::read::proc::at;
use crate::snapshot::read::syscall::KernelEntry;
use crate::snapshot::read::unix_sockets::{self, UnixSocket};
use crate::snapshot::{Descriptor, Direction, Object, Peer, Protocol, WaitOn};

impl WaitResolver {
    /// Where the process listens.
    pub fn listening(&self) -> Vec<String> {
        let own: BTreeSet<u64> = self.own_sockets().collect();
        if own.is_empty() {
            return Vec::new();
        }
        let unix =
            self.unix().listeners().filter(|it| own.contains(&it.inode)).filter_map(|it| it.name.clone());
        let tcp = self.inet().iter().filter(|it| it.listening && it.protocol == Protocol::Tcp);
        let tcp = tcp.filter(|it| own.contains(&it.inode)).map(|it| it.local.to_string());
        unix.chain(tcp).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn socket(&self, inode: u64) -> (Object, Vec<Peer>) {
        if self.finds_peers {
            if let Some(socket) = self.unix().get(inode) {
                return self.unix_socket(socket);
            }
            if let Some(socket) = self.inet().iter().find(|socket| socket.inode == inode) {
                return self.inet_socket(socket);
            }
        }
        (Object::Socket { inode }, Vec::new())
    }

    /// A `connect` to a Unix socket whose backlog is full. Only the call's argument says which socket that is.
    pub(super) fn unix_connect(&self, call: &KernelEntry) -> Option<WaitOn> {
        let length = usize::try_from(call.int(2)).ok()?.min(size_of::<libc::sockaddr_un>());
        let address = self.memory.up_to(call.args[1], length)?;
        if i32::from(u16::from_ne_bytes(at(&address, 0)?)) != libc::AF_UNIX {
            return None;
        }
        let path = unix_sockets::name(&address[2..]);
        let listener = self.finds_peers.then(|| self.unix().listeners().find(|it| it.name == path)).flatten();
        let descriptor = Descriptor {
            fd: call.int(0).cast_unsigned(),
            direction: Direction::Write,
            peers: self.holders(listener.map(|listener| listener.inode)),
            object: Object::Unix { path, listening: false, accepted: false, pending: true },
        };
        Some(WaitOn::Descriptors { descriptors: vec![descriptor], more: 0 })
    }

    fn unix_socket(&self, socket: &UnixSocket) -> (Object, Vec<Peer>) {
        let table = self.unix();
        let listening =
            socket.listening || (socket.datagram && socket.name.is_some() && socket.peer.is_none());
        if let Some(error) = table.error.as_ref().filter(|_| !listening) {
            self.hidden_peers.set(Some(error.into()));
        }
        let backlogged = table.listeners().find(|listener| listener.backlog.contains(&socket.inode));
        let other = backlogged.or_else(|| table.get(socket.peer?));
        let others_name = other.and_then(|other| other.name.clone());
        // An accepted socket inherits its listener's name, and a client seldom has any.
        let accepted = !listening
            && !socket.datagram
            && socket.name.is_some()
            && (others_name.is_none() || table.listeners().any(|listener| listener.name == socket.name));
        let path = if accepted { socket.name.clone() } else { others_name.or_else(|| socket.name.clone()) };
        let peers = self.holders(other.map(|other| other.inode).or(socket.peer));
        (Object::Unix { path, listening, accepted, pending: backlogged.is_some() }, peers)
    }

    fn inet_socket(&self, socket: &InetSocket) -> (Object, Vec<Peer>) {
        let &InetSocket { protocol, local, remote, listening, .. } = socket;
        let table = self.inet();
        let server = |address| table.iter().filter(move |it| it.serves(protocol, address));
        let other = table
            .iter()
            .find(|it| it.protocol == protocol && Some(it.local) == remote && it.remote == Some(local));
        let backlogged = other.is_some_and(|other| other.inode == 0 && other.established);
        let stays_here = |ip: std::net::IpAddr| backlogged || ip.is_loopback() || ip == local.ip();
        let other = match other {
            Some(other) if !backlogged => Some(other),
            _ => remote.filter(|remote| stays_here(remote.ip())).and_then(|remote| server(remote).next()),
        };
        let accepted = !listening && server(local).any(|it| self.own_sockets().any(|own| own == it.inode));
        let pending = socket.connecting || backlogged;
        let object = Object::Inet { protocol, local, remote, listening, accepted, pending };
        (object, self.holders(other.map(|other| other.inode)))
    }

    fn own_sockets(&self) -> impl Iterator<Item = u64> {
        self.files.iter().filter_map(|file| file.inode("socket"))
    }

    fn holders(&self, inode: Option<u64>) -> Vec<Peer> {
        let Some(inode) = inode.filter(|&inode| inode != 0) else { return Vec::new() };
        self.peers(|all_files| all_files.with_socket(inode).map(|file| file.pid).collect())
    }
}
