//! The TCP and UDP sockets of a process's network namespace.

use std::net::SocketAddr;

use procfs::net::TcpState;
use procfs::process::Process;

use procfs::{ProcError, ProcResult};

use crate::shortage;
use crate::snapshot::Protocol;

#[derive(Clone, Debug)]
pub struct InetSocket {
    /// 0 until a connection has been accepted, and after it has been closed.
    pub inode: u64,
    pub protocol: Protocol,
    pub local: SocketAddr,
    pub remote: Option<SocketAddr>,
    pub listening: bool,
    pub connecting: bool,
    pub established: bool,
}

impl InetSocket {
    fn new(inode: u64, local: SocketAddr, remote: SocketAddr, state: Option<TcpState>) -> Self {
        // One end may be an IPv6 socket that spells the other's IPv4 address as `::ffff:a.b.c.d`.
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let remote = Some(plain(remote)).filter(|remote| remote.port() != 0);
        Self {
            inode,
            protocol: if state.is_some() { Protocol::Tcp } else { Protocol::Udp },
            local: plain(local),
            remote,
            listening: state.as_ref().map_or(remote.is_none(), |state| *state == TcpState::Listen),
            connecting: state == Some(TcpState::SynSent),
            established: state == Some(TcpState::Established),
        }
    }

    /// Whether this socket takes what is sent to `address`, given that the address is local.
    pub fn serves(&self, protocol: Protocol, address: SocketAddr) -> bool {
        self.listening
            && self.protocol == protocol
            && self.local.port() == address.port()
            && (self.local.ip().is_unspecified() || self.local.ip() == address.ip())
    }
}

fn found<T>(result: ProcResult<T>) -> Option<T> {
    if let Err(ProcError::Io(error, _)) = &result {
        shortage::note(error);
    }
    result.ok()
}

pub fn read(live_tid: u32) -> Vec<InetSocket> {
    let Some(process) = found(Process::new(live_tid.cast_signed())) else { return Vec::new() };
    let tcp = [process.tcp(), process.tcp6()].into_iter().filter_map(found).flatten();
    let udp = [process.udp(), process.udp6()].into_iter().filter_map(found).flatten();
    tcp.map(|it| InetSocket::new(it.inode, it.local_address, it.remote_address, Some(it.state)))
        .chain(udp.map(|it| InetSocket::new(it.inode, it.local_address, it.remote_address, None)))
        .collect()
}
