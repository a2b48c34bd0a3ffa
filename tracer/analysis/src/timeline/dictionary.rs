//! What the ids in events stand for.

use std::cell::OnceCell;
use std::sync::LazyLock;

use cuspy_demangle as demangle;
use cuspy_format::catalogue::{Api, Call, Op, Role};
use rustc_hash::FxHashMap;

use cuspy_format::event::{Fact, Function, FunctionId, NameId, SiteId};
use cuspy_format::snapshot::Stack;

/// A kernel's name, or another string that a call was given.
#[derive(Debug)]
pub struct Name {
    /// As the program gave it.
    pub text: String,
    /// Whether it was inferred from a symbol.
    pub inferred: bool,
    full: OnceCell<String>,
    short: OnceCell<String>,
}

impl Name {
    /// Demangled.
    pub fn full(&self) -> &str {
        self.full.get_or_init(|| demangle::full(&self.text))
    }

    /// Demangled, and cut down to what tells kernels apart.
    pub fn short(&self) -> &str {
        self.short.get_or_init(|| demangle::short(&self.text))
    }
}

/// The definitions seen so far.
#[derive(Default)]
pub struct Dictionary {
    functions: Vec<Option<Function>>,
    names: FxHashMap<NameId, Name>,
    sites: FxHashMap<SiteId, Stack>,
}

impl Dictionary {
    pub(super) fn define(&mut self, fact: &Fact) {
        match fact {
            Fact::Function(function) => {
                let index = usize::from(function.id.0);
                self.functions.resize(self.functions.len().max(index + 1), None);
                let function = self.functions[index].get_or_insert_with(|| function.clone());
                // So that every listing and export shows it with the arguments.
                if matches!(function.op, Op::Collective(_)) && !function.roles.contains(&Role::Sequence) {
                    function.roles.push(Role::Sequence);
                }
            }
            Fact::Name { id, text, inferred } => {
                let (full, short) = Default::default();
                self.names.insert(*id, Name { text: text.clone(), inferred: *inferred, full, short });
            }
            Fact::Site { id, stack } => drop(self.sites.insert(*id, stack.clone())),
            _ => {}
        }
    }

    pub(super) fn forget(&mut self, names: &[NameId], sites: &[SiteId]) {
        names.iter().for_each(|id| drop(self.names.remove(id)));
        sites.iter().for_each(|id| drop(self.sites.remove(id)));
    }

    /// The facts that make an empty dictionary into this one.
    pub(super) fn definitions(&self) -> impl Iterator<Item = Fact> {
        let Dictionary { functions, names, sites } = self;
        let name =
            |(&id, name): (_, &Name)| Fact::Name { id, text: name.text.clone(), inferred: name.inferred };
        let site = |(&id, stack): (_, &Stack)| Fact::Site { id, stack: stack.clone() };
        let functions = functions.iter().flatten().cloned().map(Fact::Function);
        functions.chain(names.iter().map(name)).chain(sites.iter().map(site))
    }

    /// The names and the call sites that are defined.
    pub fn ids(&self) -> (impl Iterator<Item = NameId>, impl Iterator<Item = SiteId>) {
        (self.names.keys().copied(), self.sites.keys().copied())
    }

    /// How many names are defined.
    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// How many call sites are defined.
    pub fn site_count(&self) -> usize {
        self.sites.len()
    }

    /// The function with this id, if it has been defined.
    #[inline]
    pub fn find_function(&self, id: FunctionId) -> Option<&Function> {
        self.functions.get(usize::from(id.0))?.as_ref()
    }

    /// The function of a call in the timeline, which takes no call of an undefined one. Only a checkpoint
    /// after damage can hold such a call.
    #[inline]
    pub fn function(&self, id: FunctionId) -> &Function {
        static UNDEFINED: LazyLock<Function> = LazyLock::new(|| {
            Function::new(FunctionId(u16::MAX), &Call::without_layout(Api::Driver, "unknown"))
        });
        self.find_function(id).unwrap_or_else(|| &UNDEFINED)
    }

    /// A name, unless its definition was in a damaged part of the file.
    pub fn name(&self, id: Option<NameId>) -> Option<&Name> {
        self.names.get(&id?)
    }

    /// A call site, likewise.
    pub fn site(&self, id: Option<SiteId>) -> Option<&Stack> {
        self.sites.get(&id?)
    }
}
