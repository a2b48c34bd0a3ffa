"""Loads rustdoc's JSON for a workspace, and finds the public paths of its items."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FORMAT_VERSION = 57


@dataclass(eq=False)
class Crate:
    """One crate's JSON. Ids mean nothing outside their crate."""

    name: str
    index: dict[str, Json]
    paths: dict[str, Json]
    root: int

    def item(self, item_id: int) -> Json:
        return self.index[str(item_id)]


@dataclass(frozen=True)
class Item:
    crate: Crate
    id: int

    @property
    def json(self) -> Json:
        return self.crate.item(self.id)

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def inner(self) -> Json:
        inner: Json = self.json["inner"][self.kind]
        return inner


@dataclass
class Api:
    """The crates of a workspace, and every path by which a client can name each item."""

    crates: dict[str, Crate] = field(default_factory=dict)
    public_paths: dict[Item, list[str]] = field(default_factory=dict)
    definitions: dict[tuple[str, str], Item] = field(default_factory=dict)

    @staticmethod
    def load(folder: Path, released: list[str]) -> "Api":
        api = Api()
        for file in sorted(folder.glob("*.json")):
            doc = json.loads(file.read_text())
            if doc["format_version"] != FORMAT_VERSION:
                raise SystemExit(f"{file} has rustdoc format {doc['format_version']}, not {FORMAT_VERSION}")
            crate = api.crates[file.stem] = Crate(file.stem, doc["index"], doc["paths"], doc["root"])
            for item_id, summary in crate.paths.items():
                if summary["crate_id"] == 0 and item_id in crate.index:
                    api.definitions[summary["kind"], "::".join(summary["path"])] = Item(crate, int(item_id))
        for name in released:
            for path, item in sorted(api.walk(Item(api.crates[name], api.crates[name].root), name), key=by_depth):
                api.public_paths.setdefault(item, []).append(path)
        return api

    def resolve(self, crate: Crate, item_id: int) -> Item | None:
        """Finds an item in whichever crate of the workspace defines it."""
        if crate.index.get(str(item_id), {}).get("crate_id") == 0:
            return Item(crate, item_id)
        summary = crate.paths.get(str(item_id))
        return self.definitions.get((summary["kind"], "::".join(summary["path"]))) if summary else None

    def walk(self, module: Item, prefix: str) -> Iterator[tuple[str, Item]]:
        for child_id in module.inner["items"]:
            child = Item(module.crate, child_id)
            if child.json["visibility"] != "public":
                continue
            path = f"{prefix}::{child.json['name']}"
            if child.kind == "use":
                use = child.inner
                target = self.resolve(module.crate, use["id"])
                if target is None:
                    raise SystemExit(f"cannot follow `pub use {use['source']}` in {prefix}")
                child, path = target, prefix if use["is_glob"] else f"{prefix}::{use['name']}"
            if child.kind == "module":
                yield from self.walk(child, path)
            else:
                yield path, child


def by_depth(entry: tuple[str, Item]) -> tuple[list[str], str]:
    """Sorts by module, with a module's own items before those of its children."""
    *modules, name = entry[0].split("::")
    return modules, name
