"""Writes rustdoc's types, bounds and generics as Rust that compiles in a client."""

from dataclasses import dataclass, replace

from api import Api, Crate, Json

PRELUDE = {
    "Box",
    "Clone",
    "Copy",
    "Default",
    "Eq",
    "Fn",
    "FnMut",
    "FnOnce",
    "From",
    "Into",
    "IntoIterator",
    "Iterator",
    "Option",
    "Ord",
    "PartialEq",
    "PartialOrd",
    "Send",
    "Sized",
    "String",
    "Sync",
    "Unpin",
    "Vec",
}

# The commonest other names. The generated module imports them.
IMPORTED = [
    "serde::Serialize",
    "serde::de::DeserializeOwned",
    "std::fmt::Debug",
    "std::hash::Hash",
    "std::panic::RefUnwindSafe",
    "std::panic::UnwindSafe",
]

# Rustdoc gives the module that defines an item, which is often private. These are the public ones.
PUBLIC_MODULES = {
    "alloc::collections::btree::map": "std::collections",
    "alloc::collections::vec_deque": "std::collections",
    "core::net::socket_addr": "std::net",
    "core::ops::control_flow": "std::ops",
    "core::ops::range": "std::ops",
    "core::panic::unwind_safe": "std::panic",
    "serde_core::de": "serde",
    "serde_core::ser": "serde",
    "std::ffi::os_str": "std::ffi",
    "std::io::error": "std::io",
    "std::os::fd::owned": "std::os::fd",
}


class UnnameableError(Exception):
    """A type is public, but no public path leads to it."""


@dataclass(frozen=True)
class Syntax:
    api: Api
    crate: Crate
    self_type: str = "Self"
    # What an elided lifetime stands for. In a method's result it is the lifetime of `self`.
    elided: str = "'_"

    def name(self, path: Json) -> str:
        item = self.api.resolve(self.crate, path["id"])
        if item in self.api.public_paths:
            return self.api.public_paths[item][0]
        summary = self.crate.paths.get(str(path["id"]))
        if item is not None or summary is None or summary["path"][0] in self.api.crates:
            raise UnnameableError(path["path"])
        *modules, name = summary["path"]
        is_standard = modules[0] in ("alloc", "core", "std")
        if is_standard and name in PRELUDE or summary["path"] == ["core", "result", "Result"]:
            return str(name)
        module = "::".join(["std", *modules[1:]] if is_standard else modules)
        full = f"{PUBLIC_MODULES.get('::'.join(modules), module)}::{name}"
        return str(name) if full in IMPORTED else full

    def path(self, path: Json) -> str:
        return self.name(path) + self.arguments(path["args"])

    def arguments(self, arguments: Json | None) -> str:
        if arguments is None:
            return ""
        if call := arguments.get("parenthesized"):
            inner = replace(self, elided="'_")
            result = f" -> {inner.type(call['output'])}" if call["output"] else ""
            return f"({', '.join(map(inner.type, call['inputs']))}){result}"
        listed = arguments["angle_bracketed"]
        words = [self.argument(argument) for argument in listed["args"]]
        for constraint in listed["constraints"]:
            words.append(f"{constraint['name']} = {self.type(constraint['binding']['equality']['type'])}")
        return f"<{', '.join(words)}>" if words else ""

    def argument(self, argument: Json) -> str:
        if "lifetime" in argument:
            return self.lifetime(argument["lifetime"])
        return self.type(argument["type"]) if "type" in argument else str(argument["const"]["expr"])

    def lifetime(self, name: str | None) -> str:
        return self.elided if name in (None, "'_") else str(name)

    def type(self, node: Json) -> str:
        ((kind, value),) = node.items()
        match kind:
            case "resolved_path":
                return self.path(value)
            case "primitive":
                return "!" if value == "never" else str(value)
            case "generic":
                return self.self_type if value == "Self" else str(value)
            case "tuple":
                return f"({', '.join(map(self.type, value))}{',' if len(value) == 1 else ''})"
            case "slice":
                return f"[{self.type(value)}]"
            case "array":
                return f"[{self.type(value['type'])}; {value['len']}]"
            case "borrowed_ref":
                lifetime, target = self.lifetime(value["lifetime"]), self.type(value["type"])
                if target.startswith(("impl ", "dyn ")) and " + " in target:
                    target = f"({target})"
                lifetime = "" if lifetime == "'_" else f"{lifetime} "
                return f"&{lifetime}{'mut ' if value['is_mutable'] else ''}{target}"
            case "impl_trait":
                return f"impl {self.bounds(value)}"
            case "dyn_trait":
                words = [self.path(bound["trait"]) for bound in value["traits"]]
                return "dyn " + " + ".join(words + ([self.lifetime(value["lifetime"])] if value["lifetime"] else []))
            case "function_pointer":
                inputs = [parameter for _, parameter in value["sig"]["inputs"]]
                return "fn" + self.arguments({"parenthesized": {"inputs": inputs, "output": value["sig"]["output"]}})
        raise SystemExit(f"cannot write a type of kind {kind}")

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(map(self.bound, bounds))

    def bound(self, bound: Json) -> str:
        if "outlives" in bound:
            return self.lifetime(bound["outlives"])
        if "use" in bound:
            captured = [
                self.lifetime(entry["lifetime"]) if "lifetime" in entry else entry["param"] for entry in bound["use"]
            ]
            return f"use<{', '.join(captured)}>"
        trait = bound["trait_bound"]
        return ("?" if trait["modifier"] == "maybe" else "") + self.path(trait["trait"])

    def parameters(self, *scopes: Json, lifetimes: tuple[str, ...] = ()) -> str:
        """The `<...>` of a function that has the generic parameters of all of `scopes`."""
        first, rest = list(lifetimes), []
        for parameter in (parameter for scope in scopes for parameter in scope["params"]):
            name, kind = parameter["name"], parameter["kind"]
            if "lifetime" in kind:
                outlives = " + ".join(kind["lifetime"]["outlives"])
                first.append(f"{name}: {outlives}" if outlives else name)
            elif "const" in kind:
                rest.append(f"const {name}: {self.type(kind['const']['type'])}")
            elif not kind["type"]["is_synthetic"]:
                bounds = self.bounds(kind["type"]["bounds"])
                rest.append(f"{name}: {bounds}" if bounds else name)
        return f"<{', '.join(first + rest)}>" if first or rest else ""

    def where(self, *scopes: Json) -> str:
        predicates = [predicate["bound_predicate"] for scope in scopes for predicate in scope["where_predicates"]]
        words = [f"{self.type(predicate['type'])}: {self.bounds(predicate['bounds'])}" for predicate in predicates]
        return f" where {', '.join(words)}" if words else ""


def applied(generics: Json, with_lifetimes: bool = True) -> str:
    """The `<...>` that passes an item's generic parameters on to it."""
    names = [
        parameter["name"]
        for parameter in generics["params"]
        if not parameter["kind"].get("type", {}).get("is_synthetic")
        and (with_lifetimes or "lifetime" not in parameter["kind"])
    ]
    return f"<{', '.join(names)}>" if names else ""
