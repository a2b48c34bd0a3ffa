//! Finds where a build of NCCL keeps a communicator's fields. That differs between builds, and recent ones have no debug
//! information, so the offsets come from the library's code.
//!
//! Each field is the only one that some small function uses in a certain way. It must also be among the fields that
//! NCCL's RAS subsystem reads for its own reports. A field that fails either test is unknown.

use std::collections::BTreeSet;

use cuspy_symbols::elf::Elf;
use cuspy_symbols::fields::{Access, Usage};

/// The first release that counts each kind of collective.
const COUNTS_KINDS: u32 = 22600;
/// A communicator begins with its channels. Offsets below this are those of other structures.
const FIRST_FIELD: u64 = 0x1000;
const MAX_COMMUNICATOR: u64 = 1 << 26;

/// The functions that are read, by their names without parameters.
const FUNCTIONS: [&str; 13] = [
    "CommCheck",
    "commDestroySync",
    "ncclCommCount",
    "ncclCommDestroy",
    "ncclCommEnsureReady",
    "ncclCommFinalize",
    "ncclCommGetAsyncError",
    "ncclCommSetAsyncError",
    "ncclCommsCompare",
    "ncclGetVersion",
    "rasCollCommsInit",
    "rasNetSendCollReq",
    "reclaimPlan",
];

/// The offsets in `struct ncclComm`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub end_magic: u64,
    /// The rank and the size follow the hash.
    pub hash: u64,
    pub counts: Counts,
    pub init_state: u64,
    pub async_result: u64,
    /// The pointer to the proxy's state, and the proxy's own result in that.
    pub proxy_result: Option<(u64, u64)>,
    /// A pointer to the flag.
    pub abort_flag: Option<u64>,
    pub destroy_flag: Option<u64>,
    pub finalize_flag: u64,
    pub captured_plans: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Counts {
    Total(u64),
    ByKind(u64),
}

/// The accesses of those of [`FUNCTIONS`] that a library has.
pub struct Code(Vec<(&'static str, Vec<Access>)>);

impl Code {
    pub fn read(elf: &Elf) -> Code {
        let functions = elf.functions(|symbol| known_as(symbol).is_some());
        Code(functions.iter().filter_map(|it| Some((known_as(&it.name)?, elf.field_accesses(it)))).collect())
    }

    pub fn version(&self) -> Option<u32> {
        let constant = |access: &Access| if let Usage::Set(code) = access.usage { Some(code) } else { None };
        only(self.accesses("ncclGetVersion").filter_map(constant))?.try_into().ok()
    }

    /// Fails with the name of the first essential field that was not found.
    pub fn layout(&self) -> Result<Layout, &'static str> {
        let report = || self.accesses("rasCollCommsInit").chain(self.accesses("rasNetSendCollReq"));
        let report = || report().filter(|it| is_field(it) && it.usage == Usage::Read);
        let reported = |offset: &u64| report().any(|it| it.offset == *offset);
        let sole = |function, width, usage| only(self.fields(function, width, usage).filter(reported));

        let hash = sole("ncclCommsCompare", 8, Usage::Read).ok_or("hash")?;
        sole("ncclCommsCompare", 4, Usage::Read).filter(|&rank| rank == hash + 8).ok_or("rank")?;
        sole("ncclCommCount", 4, Usage::Read).filter(|&size| size == hash + 12).ok_or("size")?;
        let end_magic =
            only(self.fields("CommCheck", 8, Usage::Read)).filter(|&it| it > hash).ok_or("end")?;
        let finalize_flag = sole("ncclCommFinalize", 1, Usage::Set(1)).ok_or("state")?;
        let init_state = Some(finalize_flag - 4).filter(reported).ok_or("state")?;

        let is_read_by = |function, offset| self.fields(function, 4, Usage::Read).any(|it| it == offset);
        // Before 2.27 the report gets the error by calling ncclCommGetAsyncError.
        let async_result = only(self.fields("ncclCommSetAsyncError", 4, Usage::Write))
            .filter(|&offset| is_read_by("ncclCommGetAsyncError", offset))
            .ok_or("error")?;
        let mut indirect = self.accesses("ncclCommGetAsyncError").filter(|it| it.width == 4);
        let proxy_result =
            indirect.find_map(|it| Some((it.through.filter(|&it| it > async_result)?, it.offset)));
        let abort_flag = sole("ncclCommEnsureReady", 8, Usage::Read);
        let released = self.fields("reclaimPlan", 4, Usage::Write);

        // What is left of the report's wide fields are the counts.
        let pointers = [abort_flag, proxy_result.map(|(pointer, _)| pointer)];
        let wide =
            report().filter(|it| it.width >= 8 && it.offset > hash && !pointers.contains(&Some(it.offset)));
        let words: BTreeSet<_> = wide.flat_map(|it| (it.offset..it.offset + it.width).step_by(8)).collect();
        let words: Vec<_> = words.into_iter().collect();
        let runs =
            |length| words.chunk_by(|one, next| one + 8 == *next).filter(move |run| run.len() == length);
        let counts = match self.version().ok_or("version")? {
            COUNTS_KINDS.. => only(runs(5).map(|run| run[0])).map(Counts::ByKind),
            _ => only(runs(1).map(|run| run[0])).map(Counts::Total),
        };
        Ok(Layout {
            end_magic,
            hash,
            counts: counts.ok_or("counts")?,
            init_state,
            async_result,
            proxy_result,
            abort_flag,
            destroy_flag: sole("ncclCommDestroy", 4, Usage::Set(1)),
            finalize_flag,
            captured_plans: only(released.filter(|&offset| is_read_by("commDestroySync", offset)))
                .ok_or("graphs")?,
        })
    }

    fn accesses(&self, function: &'static str) -> impl Iterator<Item = &Access> {
        self.0.iter().filter(move |(name, _)| *name == function).flat_map(|(_, accesses)| accesses)
    }

    fn fields(&self, function: &'static str, width: u64, usage: Usage) -> impl Iterator<Item = u64> {
        let is_wanted = move |it: &&Access| is_field(it) && (it.width, it.usage) == (width, usage);
        self.accesses(function).filter(is_wanted).map(|it| it.offset)
    }
}

fn is_field(access: &Access) -> bool {
    (FIRST_FIELD..MAX_COMMUNICATOR).contains(&access.offset)
}

/// The entry of [`FUNCTIONS`] for a symbol such as `ncclCommCount` or `_ZL11reclaimPlanP8ncclComm`. The parts of a
/// function that seldom run have symbols of their own, and are left out.
fn known_as(symbol: &str) -> Option<&'static str> {
    let name = match symbol.strip_prefix("_ZL").or_else(|| symbol.strip_prefix("_Z")) {
        Some(mangled) => {
            let (length, rest) = mangled.split_at(mangled.find(|it: char| !it.is_ascii_digit())?);
            rest.get(..length.parse().ok()?)?
        }
        None => symbol,
    };
    FUNCTIONS.into_iter().find(|known| *known == name && !symbol.contains(".cold"))
}

/// The one value that all `values` have.
fn only(mut values: impl Iterator<Item = u64>) -> Option<u64> {
    values.next().filter(|&first| values.all(|other| other == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: u64 = 0x2000;

    fn code() -> Code {
        let access = |offset, width, usage| Access { offset, width, usage, through: None };
        let read = |offset, width| access(offset, width, Usage::Read);
        let report =
            [(HASH, 8), (HASH + 8, 4), (HASH + 12, 4), (0x3000, 1), (0x3004, 1), (0x3040, 32), (0x3060, 8)];
        Code(vec![
            ("ncclGetVersion", vec![access(0, 4, Usage::Set(22705))]),
            ("rasNetSendCollReq", report.map(|(offset, width)| read(offset, width)).into()),
            ("ncclCommsCompare", vec![read(0, 8), read(HASH, 8), read(HASH + 8, 4)]),
            ("ncclCommCount", vec![read(HASH + 12, 4)]),
            ("CommCheck", vec![read(0, 8), read(0x4000, 8)]),
            ("ncclCommFinalize", vec![access(0x3004, 1, Usage::Set(1))]),
            ("ncclCommSetAsyncError", vec![access(0x2800, 4, Usage::Write)]),
            ("ncclCommGetAsyncError", vec![read(0x2800, 4)]),
            ("reclaimPlan", vec![access(0x2900, 4, Usage::Write)]),
            ("commDestroySync", vec![read(0x2900, 4)]),
        ])
    }

    #[test]
    fn a_field_that_is_not_essential_may_stay_unknown() {
        let layout = code().layout().unwrap();
        assert!(matches!(
            layout,
            Layout { hash: HASH, counts: Counts::ByKind(0x3040), abort_flag: None, .. }
        ));
    }

    #[test]
    fn a_build_in_which_any_essential_function_differs_is_refused() {
        for index in 0..code().0.len() {
            let mut lacking = code();
            lacking.0.remove(index);
            assert!(lacking.layout().is_err(), "without {}", code().0[index].0);
        }
        let mut ambiguous = code();
        ambiguous.0[1].1.push(Access { offset: 0x3800, width: 40, usage: Usage::Read, through: None });
        assert_eq!(ambiguous.layout().unwrap_err(), "counts");
        let mut longer = code();
        longer.0[1].1.push(Access { offset: 0x3068, width: 8, usage: Usage::Read, through: None });
        assert_eq!(longer.layout().unwrap_err(), "counts");
    }

    #[test]
    fn symbols_are_known_by_their_whole_name() {
        assert_eq!(known_as("_ZL11reclaimPlanP8ncclCommP16ncclCommCallback.isra.0"), Some("reclaimPlan"));
        for symbol in
            ["ncclCommCount.cold.7", "_Z9CommCheckP8ncclComm.cold", "_Z14ncclCommCountsv", "_Z99x", "_Z"]
        {
            assert_eq!(known_as(symbol), None, "{symbol}");
        }
    }
}
