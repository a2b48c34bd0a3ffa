"""For each kind of public item, the code that compiles only while the item works as it was released."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from api import Api, Item, Json
from syntax import Syntax, UnnameableError, applied

NO_GENERICS: Json = {"params": [], "where_predicates": []}

# Stable Rust cannot name the first four, and a bound on `Drop` promises nothing.
UNPINNED_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin", "Drop"}


def checks(api: Api, item: Item, path: str) -> Iterator[str]:
    syntax, inner, first_path = Syntax(api, item.crate), item.inner, api.public_paths[item][0]
    match item.kind:
        case "function":
            yield call(syntax, path, inner, NO_GENERICS)
        case "constant":
            yield f"const _: {syntax.type(inner['type'])} = {path};"
        case "trait":
            yield from implementations(syntax, path, inner)
        case "type_alias":
            yield same_type(syntax, inner["generics"], path, syntax.type(inner["type"]))
        case "struct" | "enum" if path != first_path:
            yield same_type(syntax, inner["generics"], path, first_path + applied(inner["generics"]))
        case "struct" | "enum":
            yield from (struct if item.kind == "struct" else enum)(syntax, path, item)
            impls = [item.crate.item(impl_id)["inner"]["impl"] for impl_id in inner["impls"]]
            yield from traits(syntax, [impl for impl in impls if impl["trait"]])
            for impl in impls:
                if not impl["trait"]:
                    yield from members(syntax, impl)
        case _:
            raise SystemExit(f"cannot pin {path}, which is a {item.kind}")


def same_type(syntax: Syntax, generics: Json, path: str, other: str) -> str:
    return f"pin! {{ fn f{syntax.parameters(generics)}(x: {path}{applied(generics)}) {{ types!(x: {other}) }} }}"


def call(syntax: Syntax, path: str, function: Json, outer: Json) -> str:
    """A function with the released signature that calls the item. A parameter may become more general."""
    inputs, output, generics = function["sig"]["inputs"], function["sig"]["output"], function["generics"]
    receiver = inputs[0][1].get("borrowed_ref") if inputs and inputs[0][0] == "self" else None
    of_self = replace(syntax, elided=receiver["lifetime"] or "'s") if receiver else syntax
    names = [chr(ord("a") + index) for index in range(len(inputs))]
    try:
        types = [(of_self if name == "self" else syntax).type(node) for name, node in inputs]
    except UnnameableError as error:
        print(f"{path} takes {error}, which no client can name: pinning its path alone", file=sys.stderr)
        return f"pin! {{ fn f{syntax.parameters(outer)}() {{ let _ = {path}; }} }}"
    turbofish = applied(generics, with_lifetimes=False)
    body = f"{path}{'::' if turbofish else ''}{turbofish}({', '.join(names)})"
    if function["header"]["is_unsafe"]:
        body = f"unsafe {{ {body} }}"
    try:
        result = f" -> {of_self.type(output)}" if output else ""
    except UnnameableError as error:
        print(f"{path} gives {error}, which no client can name: pinning its parameters alone", file=sys.stderr)
        result, body = "", f"{body};"
    declared = syntax.parameters(outer, generics, lifetimes=("'s",) if of_self.elided == "'s" else ())
    parameters = ", ".join(f"{name}: {text}" for name, text in zip(names, types, strict=True))
    const = "const " if function["header"]["is_const"] else ""
    return f"pin! {{ {const}fn call{declared}({parameters}){result}{syntax.where(outer, generics)} {{ {body} }} }}"


def members(syntax: Syntax, impl: Json) -> Iterator[str]:
    syntax = replace(syntax, self_type=syntax.type(impl["for"]))
    for member in map(syntax.crate.item, impl["items"]):
        path = f"<{syntax.self_type}>::{member['name']}"
        if constant := member["inner"].get("assoc_const"):
            yield f"const _: {syntax.type(constant['type'])} = {path};"
        else:
            yield call(syntax, path, member["inner"]["function"], impl["generics"])


def traits(syntax: Syntax, impls: list[Json]) -> Iterator[str]:
    """One check for each set of generic parameters under which the type has traits."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for impl in impls:
        name = impl["trait"]["path"].split("::")[-1]
        if impl["blanket_impl"] or impl["is_negative"] or name in UNPINNED_TRAITS:
            continue
        generics = impl["generics"]
        try:
            subject = syntax.type(impl["for"])
            trait = replace(syntax, self_type=subject, elided="'r").path(impl["trait"])
        except UnnameableError:
            continue
        if name == "Deserialize" and len(generics["params"]) == 1:
            trait, generics = "DeserializeOwned", NO_GENERICS
        parameters = syntax.parameters(generics, lifetimes=("'r",) if "&'r " in trait or "<'r>" in trait else ())
        groups.setdefault((parameters, subject, syntax.where(generics)), []).append(trait)
    for (parameters, subject, where), names in groups.items():
        yield f"pin! {{ fn f{parameters}(x: {subject}) -> impl {' + '.join(sorted(names))}{where} {{ x }} }}"


def is_open(item: Json) -> bool:
    return "non_exhaustive" in item["attrs"]


def fields(syntax: Syntax, path: str, item: Json) -> tuple[str, str, bool]:
    """A pattern for a struct or variant, the check of its fields' types, and whether a client can build it."""
    kind = next(iter(item["inner"].values()))["kind"]
    if isinstance(kind, str):
        return (f"{path} {{ .. }}", "{}", False) if is_open(item) else (path, "{}", True)
    named = kind.get("plain") or kind.get("struct")
    ids = named["fields"] if named else kind["tuple"]
    is_closed = not is_open(item) and not (named["has_stripped_fields"] if named else None in ids)
    words, types = [], []
    for field in (syntax.crate.item(field_id) for field_id in ids if field_id is not None):
        name = field["name"] if named else f"_{field['name']}"
        words.append(name if named or is_closed else f"{field['name']}: {name}")
        try:
            types.append(f"{name}: {syntax.type(field['inner']['struct_field'])}")
        except UnnameableError as error:
            print(f"{path}.{name} holds {error}, which no client can name: pinning its name alone", file=sys.stderr)
    listed = ", ".join(words if is_closed else [*words, ".."])
    pattern = f"{path}({listed})" if is_closed and not named else f"{path} {{ {listed} }}"
    return pattern, f"types!({', '.join(types)})" if types else "{}", is_closed


def struct(syntax: Syntax, path: str, item: Item) -> Iterator[str]:
    generics = item.inner["generics"]
    pattern, types, is_closed = fields(syntax, "S", item.json)
    rebuilt = f" let _ = {pattern};" if is_closed else ""
    body = f" let {pattern} = x; {types};{rebuilt} " if is_closed or types != "{}" else ""
    yield f"pin! {{ use {path} as S; fn f{syntax.parameters(generics)}(x: S{applied(generics)}) {{{body}}} }}"


def enum(syntax: Syntax, path: str, item: Item) -> Iterator[str]:
    generics, variants = item.inner["generics"], [item.crate.item(variant) for variant in item.inner["variants"]]
    is_closed = not is_open(item.json) and not item.inner["has_stripped_variants"]
    if is_closed and all(variant["inner"]["variant"]["kind"] == "plain" for variant in variants):
        # A client can cast such an enum, so the numbers of its variants are pinned too.
        number, numbers = -1, []
        for variant in variants:
            given = variant["inner"]["variant"]["discriminant"]
            number = int(given["value"]) if given else number + 1
            numbers.append(f"{variant['name']} = {number}")
        yield f"numbered! {{ {path}: {', '.join(numbers)} }}"
        return
    yield f"pin! {{ use {path} as E; fn f{syntax.parameters(generics)}(x: E{applied(generics)}) {{ match x {{"
    for variant in variants:
        pattern, types, _ = fields(syntax, f"E::{variant['name']}", variant)
        yield f"    {pattern} => {types},"
    yield "} } }" if is_closed else "    _ => {} } } }"


def implementations(syntax: Syntax, path: str, trait: Json) -> Iterator[str]:
    """A client's own implementations of a trait: with the required methods alone, and with every method."""
    methods = [(method["name"], method["inner"]["function"]) for method in map(syntax.crate.item, trait["items"])]
    required = [(name, function) for name, function in methods if not function["has_body"]]
    for chosen in [required] if required == methods else [required, methods]:
        yield f"pin! {{ struct Client; impl {path} for Client {{"
        for name, function in chosen:
            signature = function["sig"]
            inputs = [f"{'self' if word == 'self' else '_'}: {syntax.type(node)}" for word, node in signature["inputs"]]
            result = f" -> {syntax.type(signature['output'])}" if signature["output"] else ""
            generics = function["generics"]
            yield f"    fn {name}{syntax.parameters(generics)}({', '.join(inputs)}){result}{syntax.where(generics)} {{ loop {{}} }}"
        yield "} }"
    if trait["is_dyn_compatible"]:
        yield f"pin! {{ fn f(_: &dyn {path}) {{}} }}"
