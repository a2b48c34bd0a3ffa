//! Reads NCCL's communicators from a process's memory. Nothing is called, and NCCL's RAS port is never asked: a query
//! there has crashed jobs, and another job may answer it.

mod layout;
mod peers;

use std::sync::Arc;

use cuspy_format::catalogue::Api;
use cuspy_symbols::space::{AddressSpace, FileId, Module};
use rustc_hash::FxHashMap;

use self::layout::{Code, Counts, Layout};
use super::inet_sockets::InetSocket;
use super::proc::Memory;
use super::variables;
use crate::snapshot::{CollectiveCounts, CommunicatorStage, CommunicatorState, NcclState, Snapshot};

/// The word with which a communicator begins and ends, until it is freed.
const MAGIC: u64 = 0x0280_0280_0280_0280;
const MAX_COMMUNICATORS: usize = 1024;
const MAX_RANKS: u32 = 1 << 24;
const MAX_BUILDS: usize = 16;
/// The values of `ncclResult_t` end well before this.
const MAX_RESULT: u32 = 32;
const IN_PROGRESS: u32 = 7;

/// What is known of each file that holds NCCL.
#[derive(Default)]
pub struct Builds(FxHashMap<FileId, Build>);

struct Build {
    version: Option<u32>,
    /// Where the list of communicators is and how they are laid out, or else why that is unknown.
    communicators: Result<(Array, Layout), String>,
    peers: Option<Array>,
}

/// The link-time addresses of the two variables that hold an array's address and its length.
#[derive(Clone, Copy)]
struct Array {
    pointer: u64,
    length: u64,
}

impl Builds {
    /// None unless some thread is inside NCCL, as its own threads are from the first communicator on. A forked worker has
    /// a stale copy of its parent's communicators, and none of those threads.
    pub fn read<'a>(
        &mut self,
        snapshot: &Snapshot,
        space: &AddressSpace,
        sockets: impl FnOnce() -> &'a [InetSocket],
        live_tid: u32,
    ) -> Option<Arc<NcclState>> {
        let stacks = snapshot.threads.iter().filter_map(|thread| thread.stack.as_ref());
        let frame = stacks.flat_map(|stack| &stack.frames).find(|frame| frame.api() == Some(Api::Nccl))?;
        let module = space.module_at(frame.native()?.address)?;
        if self.0.len() >= MAX_BUILDS {
            self.0.clear();
        }
        let (build, memory) =
            (self.0.entry(module.id).or_insert_with(|| Build::of(module)), Memory(live_tid));
        let mut state = NcclState::default();
        (state.version, state.machine) = (build.version, std::env::consts::ARCH.into());
        let found = build.communicators.clone();
        match found.and_then(|(list, layout)| communicators(memory, list.locate(memory, module), &layout)) {
            Ok(communicators) => state.communicators = communicators,
            Err(why) => state.unread = Some(why),
        }
        if let Some(peers) = build.peers.and_then(|peers| peers.locate(memory, module)) {
            state.ended_peers =
                peers::ended(memory, peers, &snapshot.listening, sockets()).unwrap_or_default();
        }
        Some(state.into())
    }
}

impl Build {
    fn of(module: &Module) -> Build {
        let code = Code::read(&module.elf);
        let [communicators, communicator_count, peers, peer_count] =
            variables::addresses(module, ["ncclComms", "nNcclComms", "rasPeers", "nRasPeers"]);
        let array = |pointer: Option<u64>, length| Some(Array { pointer: pointer?, length: length? });
        let communicators = match (array(communicators, communicator_count), code.layout()) {
            (None, _) if code.version().is_some_and(|version| version < 22400) => {
                Err("NCCL lists its communicators only from 2.24 on".into())
            }
            (None, _) => Err("this build has no symbol for its list of communicators".into()),
            (_, Err(field)) => {
                Err(format!("this build's code does not show where a communicator has its {field}"))
            }
            (Some(list), Ok(layout)) => Ok((list, layout)),
        };
        Build { version: code.version(), peers: array(peers, peer_count), communicators }
    }
}

impl Array {
    /// The address and the length that the array has now. None if it has not been made.
    fn locate(self, memory: Memory, module: &Module) -> Option<(u64, usize)> {
        let address = memory.word(self.pointer.wrapping_add(module.bias)).filter(|&address| address != 0)?;
        Some((address, memory.integer(self.length.wrapping_add(module.bias))? as usize))
    }
}

fn communicators(
    memory: Memory,
    list: Option<(u64, usize)>,
    layout: &Layout,
) -> Result<Vec<CommunicatorState>, String> {
    let (address, length) = list.ok_or("NCCL has listed no communicator yet, or NCCL_RAS_ENABLE is 0")?;
    let slots = memory.up_to(address, 8 * length.min(MAX_COMMUNICATORS)).unwrap_or_default();
    let mut addresses: Vec<_> = slots.as_chunks().0.iter().map(|&slot| u64::from_ne_bytes(slot)).collect();
    // NCCL may be sorting the list.
    addresses.sort_unstable();
    addresses.dedup();
    let mut found = Vec::new();
    for address in addresses.into_iter().filter(|&address| address != 0) {
        let state = communicator(memory, address, layout);
        // A communicator that was freed during the reading has lost its first word.
        if memory.word(address) == Some(MAGIC) {
            found
                .push(state.ok_or(
                    "a communicator in memory does not fit the layout that this build's code shows",
                )?);
        }
    }
    found.sort_by_key(|it| (it.hash, it.rank));
    Ok(found)
}

/// None if any field is out of its range.
fn communicator(memory: Memory, address: u64, layout: &Layout) -> Option<CommunicatorState> {
    let word = |offset: u64| memory.word(address.checked_add(offset)?);
    let integer = |offset: u64| memory.integer(address.checked_add(offset)?);
    let behind = |pointer: u64, offset: u64| match word(pointer)? {
        0 => Some(0),
        target => memory.integer(target.checked_add(offset)?),
    };
    let result = |value: Option<u32>| value.filter(|&value| value < MAX_RESULT);
    let flag = |value: Option<u32>| value.filter(|&value| value <= 1).map(|value| value == 1);
    word(layout.end_magic).filter(|&word| word == MAGIC)?;

    let mut state = CommunicatorState::default();
    state.hash = word(layout.hash)?;
    state.size = integer(layout.hash + 12).filter(|&size| size <= MAX_RANKS)?;
    state.rank = integer(layout.hash + 8).filter(|&rank| rank < state.size)?;
    let count = |offset| word(offset).filter(|count| count >> 48 == 0);
    state.launched = match layout.counts {
        Counts::Total(offset) => CollectiveCounts::of_total(count(offset)?),
        Counts::ByKind(offset) => {
            let counts: Option<Vec<_>> = (0..5).map(|kind| count(offset + 8 * kind)).collect();
            CollectiveCounts::of_kinds(counts?.try_into().ok()?)
        }
    };
    state.captured = integer(layout.captured_plans).filter(|&it| it.cast_signed() >= 0)?;

    let own = result(integer(layout.async_result))?;
    let proxys = result(layout.proxy_result.map_or(Some(0), |(pointer, offset)| behind(pointer, offset)))?;
    state.error = [own, proxys].into_iter().find(|it| ![0, IN_PROGRESS].contains(it)).map(u32::cast_signed);
    state.stage = if flag(layout.abort_flag.map_or(Some(0), |pointer| behind(pointer, 0)))? {
        CommunicatorStage::Aborting
    } else if flag(layout.destroy_flag.map_or(Some(0), integer))? {
        CommunicatorStage::Destroying
    } else if flag(memory.array(address.checked_add(layout.finalize_flag)?).map(|[byte]| byte.into()))? {
        CommunicatorStage::Finalizing
    } else if result(integer(layout.init_state))? != 0 {
        CommunicatorStage::Joining
    } else {
        CommunicatorStage::Running
    };
    Some(state)
}
