//! Turns a module's probe sites into what the agent needs to patch it: jumps, and an image of the code they lead to.

use std::io;

use cuspy_symbols::detour::{self, Detour, Unpatchable};
use cuspy_symbols::maps::Mapping;
use zerocopy::IntoBytes;

use super::DRIVER_FUNCTIONS;
use super::wire::{self, Outcome};
use crate::Blindness;
use crate::backend::ModuleProbes;
use crate::planner::{ProbeSite, Purpose};

/// Room for any stub. The function's description follows, and then its displaced code.
const STUB_BYTES: usize = 32;
/// How many of the functions that are left alone are named.
const MAX_NAMED: usize = 3;

/// Room for the images of all the modules that one load brings.
const FREE_BYTES: u64 = 1 << 20;
/// A stub must reach the start of its image. This holds thousands of functions.
const MAX_IMAGE_BYTES: usize = 1_000_000;

/// One module's patches, as they are sent.
pub struct ModulePatches {
    pub path: String,
    pub blindness: Option<Blindness>,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct Builder {
    patches: Vec<wire::Patch>,
    references: Vec<wire::Reference>,
    image: Vec<u8>,
}

impl Builder {
    fn add(&mut self, mut site: wire::Site, detour: &Detour, bias: u64) {
        let stub = self.image.len().next_multiple_of(16);
        self.image.resize(stub, 0);
        self.image.extend(detour::stub(&detour.undo, STUB_BYTES as i32, stub as i32));
        self.image.resize(stub + STUB_BYTES, 0);
        site.image_offset = self.image.len() as u32;
        self.image.extend(site.as_bytes());
        let displaced = self.image.len();
        self.image.extend(&detour.displaced.bytes);
        self.references.extend(detour.displaced.references.iter().map(|reference| wire::Reference {
            target: reference.target.wrapping_add(bias),
            at: (displaced + reference.at) as u32,
            next: (displaced + reference.next) as u32,
        }));
        let (address, len, mut original) = (detour.address.wrapping_add(bias), detour.original.len(), [0; _]);
        original[..len].copy_from_slice(&detour.original);
        self.patches.push(wire::Patch { address, stub: stub as u32, len: len as u8, original });
    }
}

/// The end of the nearest [`FREE_BYTES`] that neither the heap nor the stack is about to grow into. A library can lie
/// between mappings of many gigabytes, and a jump reaches only two.
fn free_memory_near(mappings: &[Mapping], address: u64) -> Option<u64> {
    let gaps = mappings.windows(2).filter(|pair| pair[1].start >= pair[0].end + FREE_BYTES);
    let ends = gaps.filter_map(|pair| match pair[1].start <= address {
        true => Some(pair[1].start),
        false => (!pair[0].is_labelled("[heap]")).then_some(pair[0].end + FREE_BYTES),
    });
    ends.chain(mappings.first().map(|lowest| lowest.start)).min_by_key(|end| end.abs_diff(address))
}

fn matters(site: &ProbeSite) -> bool {
    matches!(site.spec.purpose, Purpose::Call | Purpose::Loader | Purpose::Exec)
}

/// What it means for a process if these sites go without patches. Without the loader's, no later library is seen.
pub fn blindness(sites: &[ProbeSite]) -> Option<Blindness> {
    let has_loader = sites.iter().any(|site| site.spec.purpose == Purpose::Loader);
    sites.iter().any(matters).then_some(if has_loader { Blindness::OutOfReach } else { Blindness::NotProbed })
}

/// The patches, if there are any, and what to say about functions that are left alone. With the addresses of the
/// `driver`'s functions, work is followed by markers.
pub fn build(
    &ModuleProbes { space, module, sites, python, .. }: &ModuleProbes,
    returns: bool,
    driver: Option<&[u64]>,
) -> (Option<ModulePatches>, Option<String>) {
    let code = sites.first().and_then(|site| space.latest_mapping_at(site.address.wrapping_add(module.bias)));
    let Some(code) = code.filter(|code| code.executable && !code.shared) else {
        return (None, Some("its code is not mapped as the loader maps it".into()));
    };
    let free_end = free_memory_near(space.mappings(), code.start).unwrap_or(module.range.start);
    let (mut builder, mut left_alone) = (Builder::default(), Vec::new());
    // The agent puts its wrapper's address into the first word.
    builder.image = [&[0], driver.unwrap_or(&[0; DRIVER_FUNCTIONS.len()])].concat().as_bytes().into();
    builder.image.extend(python.iter().flat_map(IntoBytes::as_bytes));
    for (index, site) in sites.iter().enumerate() {
        let Some(patch) = &site.patch else { continue };
        let stream = patch.stream.filter(|_| driver.is_some());
        let Some(described) = wire::Site::new(&site.spec, patch, returns, stream, python.is_some()) else {
            continue;
        };
        let detour = patch.detour.as_ref().map_err(|&why| why).and_then(|detour| {
            let end = detour.address + detour.original.len() as u64;
            let fits = sites.get(index + 1).is_none_or(|next| next.address >= end)
                && [site.address, end - 1].iter().all(|it| code.contains(it.wrapping_add(module.bias)));
            let reaches =
                free_end.abs_diff(end.wrapping_add(module.bias)) < detour::reach(detour) - FREE_BYTES;
            match (fits, reaches && builder.image.len() < MAX_IMAGE_BYTES) {
                (true, true) => Ok(detour),
                (true, false) => Err(Unpatchable::OutOfReach),
                (false, _) => Err(Unpatchable::TooShort),
            }
        });
        match detour {
            Ok(detour) => builder.add(described, detour, module.bias),
            Err(why) if matters(site) => left_alone.push((&patch.symbol, why)),
            Err(_) => {}
        }
    }
    let complaint = (!left_alone.is_empty()).then(|| {
        let named: Vec<_> =
            left_alone.iter().take(MAX_NAMED).map(|(name, why)| format!("{name}, as {why}")).collect();
        let more = if left_alone.len() > MAX_NAMED { "; and others" } else { "" };
        let all = sites.iter().filter(|site| matters(site)).count();
        format!("{} of {all} functions were left alone: {}{more}", left_alone.len(), named.join("; "))
    });
    let Builder { patches, references, mut image } = builder;
    image.resize(image.len().next_multiple_of(8), 0);
    let header = wire::Module {
        bias: module.bias,
        free_end,
        code_start: code.start,
        code_end: code.end,
        patches: patches.len() as u32,
        references: references.len() as u32,
        image_bytes: image.len() as u32,
        protection: (libc::PROT_READ | libc::PROT_EXEC | if code.writable { libc::PROT_WRITE } else { 0 })
            as u32,
    };
    let built = (!patches.is_empty()).then(|| ModulePatches {
        path: module.path.display().to_string(),
        blindness: blindness(sites),
        bytes: [header.as_bytes(), patches.as_bytes(), references.as_bytes(), &image].concat(),
    });
    (built, complaint)
}

/// Why a module that was loaded without waiting for its patches stays without them.
pub const TOO_LATE: &str =
    "it was loaded while the process could not wait for cuspy, and running code is never patched";

/// What went wrong in the agent, if anything did.
pub fn complaint(outcome: &Outcome) -> Option<String> {
    match outcome.error {
        0 if outcome.changed == 0 => None,
        0 => Some(format!(
            "{} of its functions were left alone, as another tool has changed their code",
            outcome.changed
        )),
        libc::ESTALE => Some(TOO_LATE.into()),
        libc::ERANGE => {
            Some("there is no free memory near it for the code that its functions would jump to".into())
        }
        libc::EACCES | libc::EPERM => {
            Some("a security policy forbids the process to change its own code".into())
        }
        error => Some(format!("the process could not patch it: {}", io::Error::from_raw_os_error(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn near(address: u64, mappings: &[(u64, u64, &str)]) -> Option<u64> {
        let mapping = |&(start, end, path): &(u64, u64, &str)| Mapping {
            start,
            end,
            path: path.into(),
            ..Mapping::default()
        };
        free_memory_near(&mappings.iter().map(mapping).collect::<Vec<_>>(), address)
    }

    #[test]
    fn a_library_above_a_huge_mapping_gets_memory_above_it() {
        let map = [(GIB, 9 * GIB, ""), (9 * GIB, 10 * GIB, "/library"), (20 * GIB, 21 * GIB, "[stack]")];
        assert_eq!(near(9 * GIB, &map), Some(10 * GIB + FREE_BYTES));
    }

    #[test]
    fn the_heap_keeps_its_room() {
        let map = [(GIB, 3 * GIB, "/program"), (3 * GIB, 3 * GIB + 4096, "[heap]"), (20 * GIB, 21 * GIB, "")];
        assert_eq!(near(3 * GIB - 4096, &map), Some(GIB));
    }
}
