//! Compares results, as tables, with the values that the release gave.
//!
//! A pinned table names its fields, and only those are compared. So a later release may add fields and tables, and
//! may reword sentences, but may not drop a field or change another value.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value};

/// The fields that hold sentences. Their types alone are pinned.
const PROSE: [&str; 5] = ["summary", "evidence", "next_step", "notes", "groups.state"];
/// A longer cell is pinned by its checksum.
const MAX_CELL: usize = 320;

/// The dotted paths of a table's fields, as a tree. A list has the fields of its elements.
#[derive(Default)]
struct Fields(BTreeMap<String, Fields>);

impl Fields {
    fn parse(line: &str) -> Fields {
        let mut fields = Fields::default();
        for path in line.split_whitespace() {
            path.split('.').fold(&mut fields, |fields, key| fields.0.entry(key.into()).or_default());
        }
        fields
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Array(elements) => elements.iter().for_each(|element| self.add(element)),
            Value::Object(members) => {
                members.iter().for_each(|(key, member)| self.0.entry(key.clone()).or_default().add(member))
            }
            _ => {}
        }
    }

    fn paths(&self) -> Vec<String> {
        let below = |(key, fields): (&String, &Fields)| match fields.paths() {
            paths if paths.is_empty() => vec![key.clone()],
            paths => paths.iter().map(|path| format!("{key}.{path}")).collect(),
        };
        self.0.iter().flat_map(below).collect()
    }

    /// The value at `path`, without the fields that are not among these and without its sentences.
    fn select(&self, path: &str, value: &Value) -> Value {
        let is_prose = PROSE.iter().any(|field| path.ends_with(&format!(".{field}")));
        match value {
            Value::String(_) if is_prose => "…".into(),
            Value::Array(elements) if is_prose && elements.iter().all(Value::is_string) => vec!["…"].into(),
            Value::Array(elements) => elements.iter().map(|element| self.select(path, element)).collect(),
            Value::Object(members) => {
                let member = |(key, fields): (&String, &Fields)| {
                    Some((key.clone(), fields.select(&format!("{path}.{key}"), members.get(key)?)))
                };
                Value::Object(self.0.iter().filter_map(member).collect())
            }
            _ => value.clone(),
        }
    }

    /// One cell for each top-level field. A field that the row lacks is `-`.
    fn cells(&self, row: &Value) -> Vec<String> {
        let selected = self.select("", row);
        self.0.keys().map(|key| selected.get(key).map_or("-".into(), Value::to_string)).collect()
    }
}

struct Table {
    name: String,
    /// How many rows are written out. The rest are pinned by their number and their checksum.
    listed: usize,
    rows: Vec<Value>,
}

impl Table {
    fn fields(&self) -> Fields {
        let mut fields = Fields::default();
        self.rows.iter().for_each(|row| fields.add(row));
        fields
    }

    fn heading(&self, fields: &Fields) -> String {
        format!("# {}\n{}\n", self.name, fields.paths().join(" "))
    }

    fn in_full(&self, fields: &Fields) -> String {
        self.rows.iter().fold(self.heading(fields), |text, row| text + &fields.cells(row).join(" ") + "\n")
    }

    fn abridged(&self, fields: &Fields) -> String {
        let checksum = |text: &str| format!("crc:{:08x}", crc32fast::hash(text.as_bytes()));
        let (listed, rest) = self.rows.split_at(self.listed.min(self.rows.len()));
        let mut text = self.heading(fields);
        for row in listed {
            let shorten = |cell: String| if cell.len() > MAX_CELL { checksum(&cell) } else { cell };
            text += &(fields.cells(row).into_iter().map(shorten).collect::<Vec<_>>().join(" ") + "\n");
        }
        if !rest.is_empty() {
            let cells: Vec<_> = rest.iter().flat_map(|row| fields.cells(row)).collect();
            writeln!(text, "+ {} rows {}", rest.len(), checksum(&cells.join("\n"))).unwrap();
        }
        text
    }
}

/// All that one file of values pins.
#[derive(Default)]
pub struct Tables(Vec<Table>);

impl Tables {
    /// Adds objects to the table `name`, of which the first `listed` are written out.
    pub fn add(&mut self, name: &str, listed: usize, rows: impl IntoIterator<Item = Value>) {
        match self.0.iter_mut().find(|table| table.name == name) {
            Some(table) => table.rows.extend(rows),
            None => self.0.push(Table { name: name.into(), listed, rows: rows.into_iter().collect() }),
        }
    }

    /// Adds a JSON document. Each of its lists of objects becomes a table, and leaves its length in its place.
    pub fn add_document(&mut self, name: &str, listed: usize, document: Value) {
        let Value::Object(members) = document else { panic!("{name} gave {document}") };
        let mut rest = Map::new();
        self.add(name, listed, []);
        for (key, member) in members {
            match member {
                Value::Array(rows) if rows.first().is_some_and(Value::is_object) => {
                    rest.insert(key.clone(), vec![rows.len()].into());
                    self.add(&format!("{name}: {key}"), listed, rows);
                }
                _ => drop(rest.insert(key, member)),
            }
        }
        self.add(name, listed, [Value::Object(rest)]);
    }

    /// Fails unless these tables hold what `values/NAME.txt` pins. `CUSPY_PIN=write` writes that file instead.
    pub fn check(&self, name: &str) {
        let file = crate::release().join(format!("values/{name}.txt"));
        if env::var_os("CUSPY_PIN").is_some_and(|mode| mode == "write") {
            let tables = self.0.iter().filter(|table| !table.rows.is_empty());
            let texts: Vec<_> = tables.map(|table| table.abridged(&table.fields())).collect();
            fs::write(&file, texts.join("\n")).unwrap();
        }

        let (mut differences, mut in_full) = (String::new(), Vec::new());
        for pinned in fs::read_to_string(&file).unwrap().split("\n\n") {
            let mut lines = pinned.lines();
            let (heading, paths) = (lines.next().unwrap(), lines.next().unwrap());
            let Some(table) = self.0.iter().find(|table| heading.strip_prefix("# ") == Some(&table.name))
            else {
                writeln!(differences, "{heading}\nis missing\n").unwrap();
                continue;
            };
            let fields = Fields::parse(paths);
            in_full.push(table.in_full(&fields));
            let found = table.abridged(&fields);
            if !found.lines().eq(pinned.lines()) {
                let only = |sign: &str, text: &str, other: &str| -> String {
                    let lines = text.lines().filter(|line| other.lines().all(|other| other != *line));
                    lines.map(|line| format!("{sign} {line}\n")).collect()
                };
                let changes = only("pinned", pinned, &found) + &only("found ", &found, pinned);
                let changes =
                    if changes.is_empty() { "has its rows in another order\n".into() } else { changes };
                writeln!(differences, "{heading}\n{paths}\n{changes}").unwrap();
            }
        }
        let details = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{name}.txt"));
        fs::write(&details, in_full.join("\n")).unwrap();
        assert!(differences.is_empty(), "{file:?} differs. Every row is in {details:?}.\n\n{differences}");
    }
}
