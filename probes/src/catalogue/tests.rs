//! Decodes invented registers and memory, and checks what must hold for every row.

use std::collections::HashSet;

use proptest::prelude::*;

use super::Role::*;
use super::signature::Param;
use super::*;

const APIS: [Api; 4] = Api::ALL;
/// What a caller may leave in the upper half of a 32-bit argument.
const JUNK: u64 = 0xdead_beef_0000_0000;

fn every_call() -> impl Iterator<Item = Call> {
    APIS.into_iter().flat_map(|api| rows(api).map(move |row| lookup(api, row.symbol)))
}

fn call(symbol: &str) -> Call {
    lookup(api_of(symbol).unwrap(), symbol)
}

fn named(call: &Call, args: &Args) -> Vec<(Role, u64)> {
    args.iter().map(|(index, value)| (call.roles[index], value)).collect()
}

/// Decodes an entry from no more than the plan asks for.
fn entry(symbol: &str, words: &[u64], block: &[u64]) -> Vec<(Role, u64)> {
    let call = call(symbol);
    let words = &words[..words.len().min(6 + usize::from(call.plan.stack_words))];
    let memory = bytes(block);
    let block = call.plan.block.and_then(|block| memory.get(..usize::from(block.len)));
    named(&call, &call.entry_args(&RawEntry { words, block }))
}

fn value(symbol: &str, words: &[u64], block: &[u64], role: Role) -> Option<u64> {
    entry(symbol, words, block).into_iter().find(|&(other, _)| other == role).map(|(_, value)| value)
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | low
}

/// A structure that is zero except at the given byte offsets.
fn structure(fields: &[(usize, u64)]) -> [u64; MAX_BLOCK / 8] {
    let mut words = [0; MAX_BLOCK / 8];
    fields.iter().for_each(|&(offset, value)| words[offset / 8] = value);
    words
}

#[test]
fn every_launch_decodes_to_the_same_values() {
    let shape = [(GridX, 1), (GridY, 2), (GridZ, 3), (BlockX, 4), (BlockY, 5), (BlockZ, 6)];
    let expected: HashSet<_> =
        shape.into_iter().chain([(Kernel, 70), (SharedBytes, 80), (Stream, 90)]).collect();
    let config = [pair(1, 2), pair(3, 4), pair(5, 6), 80, 90];
    let driver = [70, JUNK | 1, JUNK | 2, JUNK | 3, JUNK | 4, JUNK | 5, JUNK | 6, JUNK | 80, 90];
    for decoded in [
        entry("cudaLaunchKernel", &[70, pair(1, 2), JUNK | 3, pair(4, 5), JUNK | 6, 0, 80, 90], &[]),
        entry("cudaLaunchKernelExC_ptsz", &[0, 70], &config),
        entry("cuLaunchKernel", &driver, &[]),
        entry("cuLaunchKernelEx", &[0, 70], &config),
    ] {
        assert_eq!(HashSet::from_iter(decoded), expected);
    }
}

#[test]
fn plans_ask_for_no_more_than_is_decoded() {
    let pointee = |word, len| Some(Pointee { word, len });
    let plain = Plan { returns: true, ..Plan::default() };
    assert_eq!(call("cuStreamSynchronize").plan, plain);
    assert_eq!(call("cudaLaunchKernel").plan, Plan { stack_words: 2, ..plain });
    assert_eq!(call("cuLaunchKernel").plan, Plan { stack_words: 3, ..plain });
    assert_eq!(call("cuMemcpy3D_v2").plan, Plan { block: pointee(0, 200), ..plain });
    assert_eq!(call("cuMemAlloc").plan, Plan { outs: [pointee(0, 4), None], ..plain });
    assert_eq!(call("cudaMalloc3D").plan, Plan { stack_words: 3, outs: [pointee(0, 16), None], ..plain });
    assert_eq!(call("__cudaRegisterFunction").plan, Plan { text: Some(3), ..plain });
    assert_eq!(call("cudaGraphDestroy").plan, Plan::default());
}

#[test]
fn versions_of_a_call_have_their_own_layouts() {
    let words = [JUNK | 1, JUNK | 2, JUNK | 3, JUNK | 4, JUNK | 5];
    assert_eq!(entry("cuMemAlloc", &words, &[]), [(Bytes, 2)]);
    assert_eq!(entry("cuMemAlloc_v2", &words, &[]), [(Bytes, JUNK | 2)]);
    assert_eq!(entry("cuCtxCreate_v2", &words, &[]), [(Flags, 2), (Device, 3)]);
    assert_eq!(entry("cuCtxCreate_v3", &words, &[]), [(Flags, 4), (Device, 5)]);
    assert_eq!(entry("cuCtxCreate_v4", &words, &[]), [(Flags, 3), (Device, 4)]);
}

#[test]
fn an_unknown_version_is_traced_but_not_decoded() {
    let future = call("cuCtxCreate_v12_ptsz");
    assert_eq!((future.name.as_str(), future.op, future.roles.len()), ("cuCtxCreate", Op::Other, 0));
    assert!(future.default && future.per_thread_stream && future.has_status);
    assert!(!call("cuCtxGetCurrent_v2").default && !call("cuFromTheFuture").default);
    assert!(!call("cuGraphDestroy_v2").plan.returns);
}

#[test]
fn narrow_values_are_extended_by_their_type() {
    assert_eq!(value("cuStreamCreateWithPriority", &[0, 0, 0xffff_fffe], &[], Priority), Some(-2i64 as u64));
    assert_eq!(value("cuMemsetD8_v2", &[0, 0x1234_56ff, 0], &[], Value), Some(0xff));
}

#[test]
fn a_pitched_allocation_grows_by_its_padding_at_the_return() {
    let call = call("cudaMalloc3D");
    let entry = call.entry_args(&RawEntry { words: &[0, 0, 0, 0, 0, 0, 100, 20, 3], block: None });
    assert_eq!(named(&call, &entry), [(Width, 100), (Height, 20), (Depth, 3), (Bytes, 6000)]);
    let returned = call.return_args(&entry, &RawReturn { outs: [Some(&bytes(&[0x7000, 512])), None] });
    assert_eq!(named(&call, &returned), [(Address, 0x7000), (Pitch, 512), (Bytes, 512 * 60)]);
    assert_eq!(call.return_args(&entry, &RawReturn::default()), Args::default());
}

#[test]
fn bytes_are_bytes() {
    assert_eq!(value("cuMemsetD32_v2", &[0, 0, 10], &[], Bytes), Some(40));
    assert_eq!(value("cuMemsetD32_v2", &[0, 0, u64::MAX / 2], &[], Bytes), Some(u64::MAX));
    assert_eq!(value("cuMemsetD2D16Async", &[0, 512, 0, 10, 3, 0], &[], Bytes), Some(60));
    assert_eq!(value("cudaMemcpy2D", &[0, 512, 0, 512, 100, 7, 1], &[], Bytes), Some(700));
    let deep = value("cudaMemset3D", &[0, 0, 0, 0, 0, 0, 0, 512, 0, 0, 10, 3, 2], &[], Bytes);
    assert_eq!(deep, (MAX_STACK_WORDS >= 7).then_some(60));
}

#[test]
fn arrays_are_sized_by_format_and_levels() {
    let float4 = pair(0x20, 4);
    let mipmapped = |shape: [u64; 3], format, flags, levels| {
        value(
            "cuMipmappedArrayCreate",
            &[0, 0, levels],
            &[shape[0], shape[1], shape[2], format, flags],
            Bytes,
        )
    };
    assert_eq!(mipmapped([8, 0, 0], float4, 0, 1), Some(8 * 16));
    assert_eq!(mipmapped([4, 4, 4], float4, 0, 99), Some((64 + 8 + 1) * 16));
    assert_eq!(mipmapped([4, 4, 6], float4, 4, 2), Some((16 + 4) * 6 * 16), "a cube keeps its faces");
    assert_eq!(mipmapped([4, 4, 0], float4, 0x40, 1), Some(0), "a sparse array has no memory yet");
    assert_eq!(mipmapped([4, 4, 0], pair(0x91, 4), 0, 1), None, "a compressed format");
    assert_eq!(value("cudaMallocArray", &[0, 0, 10, 5, 0], &[pair(16, 16), 0, 1], Bytes), Some(200));
}

#[test]
fn a_driver_copy_takes_its_ends_and_direction_from_the_memory_types() {
    let copy =
        structure(&[(16, 1), (24, 0xa), (32, 0xb), (72, 3), (88, 0xc), (96, 0xd), (112, 64), (120, 2)]);
    let expected =
        [(Width, 64), (Height, 2), (Destination, 0xd), (Source, 0xa), (Bytes, 128), (Direction, 1)];
    assert_eq!(entry("cuMemcpy2D_v2", &[0], &copy), expected);
    assert_eq!(entry("cuMemcpy2DAsync_v2", &[0, 7], &[]), [(Stream, 7)], "the structure could not be read");
    assert_eq!(value("cuMemcpyDtoH_v2", &[1, 2, 3], &[], Direction), Some(2));
}

#[test]
fn a_runtime_copy_that_counts_array_elements_has_no_bytes() {
    let mut copy = structure(&[(32, 0xa), (96, 0xb), (128, 4), (136, 5), (144, 6)]);
    assert_eq!(value("cudaMemcpy3D", &[0], &copy, Bytes), Some(120));
    copy[0] = 0xc;
    assert_eq!(value("cudaMemcpy3D", &[0], &copy, Bytes), None);
    assert_eq!(value("cudaMemcpy3D", &[0], &copy, Source), Some(0xc));
}

#[test]
fn physical_memory_on_the_host_names_no_device() {
    assert_eq!(value("cuMemCreate", &[0; 4], &[1, pair(1, 3)], Device), Some(3));
    assert_eq!(value("cuMemCreate", &[0; 4], &[1, pair(3, 3)], Device), None);
}

#[test]
fn a_unique_id_is_hashed_alike_however_it_is_passed() {
    let id = [0xfeed, 0x0100_007f_901f_0002, 0, 0, 0, 0, 0];
    let by_value =
        |id: [u64; 7], rank| entry("ncclCommInitRank", &[&[0, 4, rank, 0, 0, 0], &id[..]].concat(), &[]);
    let hash = value("ncclCommInitRankScalable", &[0; 6], &id, UniqueId).unwrap();
    assert_eq!(by_value(id, JUNK | 3), [(Size, 4), (UniqueId, hash), (Rank, 3)]);
    assert!(hash < 1 << 40 && !id.contains(&hash));
    for word in 0..id.len() {
        let mut other = id;
        other[word] ^= 1;
        assert_ne!(by_value(other, 3)[1], (UniqueId, hash));
    }
    assert_eq!(
        entry("ncclCommInitRank", &[0, 4, 3, 0, 0, 0], &[]),
        [(Size, 4), (Rank, 3)],
        "an unread stack"
    );
}

#[test]
fn a_collective_counts_bytes_by_its_type() {
    let reduce =
        |data_type| entry("ncclReduce", &[1, 2, 100, JUNK | data_type, JUNK | 2, JUNK | 3, 70, 80], &[]);
    let expected = [
        (Count, 100),
        (DataType, 9),
        (Reduction, 2),
        (Root, 3),
        (Communicator, 70),
        (Stream, 80),
        (Bytes, 200),
    ];
    assert_eq!(reduce(9), expected);
    assert!(reduce(99).iter().all(|&(role, _)| role != Bytes));
}

#[test]
fn results_have_names() {
    assert_eq!(result_name(Api::Driver, 100), Some("CUDA_ERROR_NO_DEVICE"));
    assert_eq!(result_name(Api::Runtime, 2), Some("cudaErrorMemoryAllocation"));
    assert_eq!(result_name(Api::Runtime, -1), None);
    assert!(APIS.into_iter().all(|api| results(api).is_sorted_by(|a, b| a.0 < b.0)));
}

#[test]
fn every_row_is_within_what_a_back_end_can_do() {
    let names: HashSet<_> = known_names().collect();
    let mut symbols = HashSet::new();
    for call in every_call() {
        let Call { symbol, roles, plan, .. } = &call;
        let params = call.row().unwrap().params;
        assert!(symbols.insert(symbol.clone()) && names.contains(call.name.as_str()), "{symbol}");
        assert!(roles.len() <= Args::CAPACITY, "{symbol}");
        assert_eq!(roles.iter().collect::<HashSet<_>>().len(), roles.len(), "{symbol} repeats a role");
        assert!(params.iter().filter(|param| matches!(param, Param::In(_))).count() <= 1, "{symbol}");
        assert!(plan.block.is_none() || plan.text.is_none(), "{symbol}");
        assert!(plan.text.is_none_or(|word| word < 6), "{symbol}");
        assert!(plan.block.is_none_or(|at| at.word < 6 && usize::from(at.len) <= MAX_BLOCK), "{symbol}");
        assert!(
            plan.outs
                .iter()
                .flatten()
                .all(|at| at.word < 16 && (usize::from(at.len) <= MAX_OUT || at.len == MAX_OUT_TEXT)),
            "{symbol}"
        );
        assert!(plan.lists.iter().flatten().all(|word| (1..16).contains(word)), "{symbol}");
        assert!(plan.lists[0].is_none() || plan.block.is_none() && plan.text.is_none(), "{symbol}");
        assert!(plan.returns || plan.callback.is_some() || plan.outs == [None; 2], "{symbol}");
    }
    assert!(APIS.iter().flat_map(|&api| runs_user_code(api)).all(|name| names.contains(name)));
}

#[test]
fn every_row_has_the_roles_that_its_op_promises() {
    use Op::*;
    for call in every_call() {
        let is_opencl = call.api == Api::OpenCl;
        let promised: &[Role] = match call.op {
            Launch if is_opencl => &[Kernel, GlobalX, LocalX, Stream, After, Event],
            SyncEvent if is_opencl => &[Waits, After],
            NameKernel if is_opencl => &[Kernel],
            RetainMemory | ViewMemory => &[Address],
            MapToHost => &[Stream, IsBlocking],
            Marker | Enqueue => &[Stream],
            CreateUserEvent | SetUserEvent | RetainEvent => &[Event],
            RetainKernel | ReleaseKernel => &[Kernel],
            Allocate(_) | Unmap => &[Address, Bytes],
            Free(_) => &[Address],
            Map => &[Address, Bytes, Handle],
            RetainHandle => &[Address, Handle],
            MemoryInfo => &[FreeBytes, TotalBytes],
            Launch => &[Kernel, GridX, GridY, GridZ],
            LaunchGraph => &[Graph, Stream],
            LaunchHost => &[Callback, Stream],
            Copy(Transfer::Blocking) => &[Destination, Source, Bytes, Direction],
            Copy(Transfer::Async) => &[Direction, Stream],
            Memset(Transfer::Blocking) => &[Destination, Bytes],
            Memset(Transfer::Async) => &[Destination, Bytes, Stream],
            SyncStream | QueryStream | WaitValue | CreateStream | DestroyStream => &[Stream],
            BeginCapture | EndCapture => &[Stream],
            SyncEvent | QueryEvent | CreateEvent | DestroyEvent => &[Event],
            RecordEvent | WaitEvent => &[Event, Stream],
            CountDevices => &[Count],
            DriverVersion => &[Version],
            SetDevice | ReleasePrimary => &[Device],
            CreateContext | RetainPrimary => &[Context, Device],
            DestroyContext | SetContext | PushContext => &[Context],
            NameKernel => &[Kernel, Text],
            AliasKernel => &[Kernel, Original],
            CreateCommunicator => &[Communicator, Size, Rank],
            SplitCommunicator => &[Communicator, Parent],
            DescribeCommunicator | FinalizeCommunicator | DestroyCommunicator => &[Communicator],
            Collective(CollectiveKind::OneSided) => &[Communicator, Stream],
            Collective(_) => &[Communicator, Stream, Count, DataType, Bytes],
            _ => &[],
        };
        assert!(promised.iter().all(|role| call.roles.contains(role)), "{}", call.symbol);
    }
}

proptest! {
    /// Whatever a target passes, and however little of it could be read.
    #[test]
    fn decoding_never_panics(
        words in prop::collection::vec(prop_oneof![0..8u64, any::<u64>()], 0..14),
        memory in prop::collection::vec(prop_oneof![Just(0), 0..4u8, any::<u8>()], 0..=MAX_BLOCK),
    ) {
        static CALLS: std::sync::LazyLock<Vec<Call>> = std::sync::LazyLock::new(|| every_call().collect());
        for call in CALLS.iter() {
            let mut args = call.entry_args(&RawEntry { words: &words, block: Some(&memory) });
            args.merge(&call.return_args(&args, &RawReturn { outs: [Some(&memory); 2] }));
            prop_assert_eq!(args.present() >> call.roles.len(), 0);
        }
    }
}

#[test]
fn fuzz_symbols() {
    let examples =
        ["cuMemAlloc_v2_ptsz cuInit", "__cudaLaunchKernel libcudart_static_0", "ncclAllReduce clFinish"];
    cuspy_fuzz::text(&examples, |text| {
        let defined: Vec<_> = text.split(' ').map(|symbol| (symbol, symbol.len() % 2 == 0)).collect();
        for soname in [None, Some("libcuda.so.1"), Some("libcudart.so.13"), Some(text)] {
            assert!(recognise(soname, &defined).iter().all(|(index, call)| call.symbol == defined[*index].0));
        }
    });
}
