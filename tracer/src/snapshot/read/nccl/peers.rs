//! Finds the processes of a job that ran on this host and have ended.
//!
//! NCCL's RAS subsystem lists every process that it has met, with the address on which that process listens. A peer
//! with this process's own IP address is in the same network namespace, so its socket shows whether it still exists,
//! whatever user or PID namespace it has.

use std::net::{IpAddr, SocketAddr};

use cuspy_format::Pid;

use crate::snapshot::Protocol;
use crate::snapshot::read::inet_sockets::InetSocket;
use crate::snapshot::read::proc::{Memory, at};

const MAX_PEERS: usize = 1 << 17;
const MAX_ENDED: usize = 256;
/// An entry begins with a socket address of either family, and then the process's id.
const PID_OFFSET: usize = 28;
const SHORTEST_ENTRY: usize = 32;
const LONGEST_ENTRY: usize = 256;

/// None if the list is not understood. `own` are the addresses on which this process listens.
pub fn ended(
    memory: Memory,
    (address, length): (u64, usize),
    own: &[String],
    sockets: &[InetSocket],
) -> Option<Vec<Pid>> {
    // The entries grow from one release to the next, so their size is the distance to the second.
    let start = memory.up_to(address, 2 * LONGEST_ENTRY).filter(|_| (2..=MAX_PEERS).contains(&length))?;
    let size =
        (SHORTEST_ENTRY..=LONGEST_ENTRY).step_by(8).find(|&it| start.get(it..).and_then(entry).is_some())?;
    let bytes = memory.up_to(address, size * length).filter(|bytes| bytes.len() == size * length)?;
    let peers: Vec<_> = bytes.chunks(size).map(entry).collect::<Option<_>>()?;
    let own: Vec<SocketAddr> = own.iter().filter_map(|text| text.parse().ok()).collect();
    let host = peers.iter().find(|(address, _)| own.contains(address))?.0.ip();
    let has_ended = |address: SocketAddr| {
        address.ip() == host && !sockets.iter().any(|socket| socket.serves(Protocol::Tcp, address))
    };
    Some(
        peers
            .into_iter()
            .filter(|&(address, _)| has_ended(address))
            .map(|(_, pid)| pid)
            .take(MAX_ENDED)
            .collect(),
    )
}

fn entry(bytes: &[u8]) -> Option<(SocketAddr, Pid)> {
    let ip = match i32::from(u16::from_ne_bytes(at(bytes, 0)?)) {
        libc::AF_INET if at(bytes, 8) == Some([0; 8]) => IpAddr::from(at::<4>(bytes, 4)?),
        libc::AF_INET6 => IpAddr::from(at::<16>(bytes, 8)?).to_canonical(),
        _ => return None,
    };
    let (port, pid) = (u16::from_be_bytes(at(bytes, 2)?), u32::from_ne_bytes(at(bytes, PID_OFFSET)?));
    (port != 0 && (1..=1 << 22).contains(&pid)).then_some((SocketAddr::new(ip, port), Pid(pid)))
}
