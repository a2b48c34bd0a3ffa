//! The binary still takes every released command, flag and value, with the released defaults.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use cuspy::job::Rank;
use cuspy_tests::cli::{self, shown};

use crate::{cuspy, release};

/// One line of flags.txt, under one command.
struct Flag<'a> {
    command: &'a str,
    names: Vec<&'a str>,
    values: Vec<&'a str>,
    default: Option<&'a str>,
}

fn parse(text: &str) -> Vec<Flag<'_>> {
    let (mut commands, mut flags) = ("", Vec::new());
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            commands = heading.trim_end_matches(']');
            continue;
        }
        let (line, default) = line.split_once(" = ").map_or((line, None), |(it, value)| (it, Some(value)));
        let (names, values): (Vec<_>, Vec<_>) =
            line.split_whitespace().partition(|word| word.starts_with('-'));
        let flag = |command| Flag { command, names: names.clone(), values: values.clone(), default };
        flags.extend(commands.split(' ').map(flag));
    }
    flags
}

/// Arguments are parsed in order, so `--help` is reached only if all before it are accepted. Nothing runs.
fn is_accepted(words: &str) -> bool {
    cuspy(&format!("{words} --help")).status.success()
}

/// A flag's entry in the help, on one line.
fn entry(help: &str, name: &str) -> String {
    let is_start =
        |line: &&str| line.trim_start().starts_with('-') && line.len() - line.trim_start().len() <= 6;
    let is_its_start =
        |line: &&str| is_start(line) && line.split_whitespace().take(2).any(|word| word == name);
    let mut lines = help.lines().skip_while(|line| !is_its_start(line));
    let lines = lines.next().into_iter().chain(lines.take_while(|line| !is_start(line)));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_released_flag_and_value_is_accepted() {
    for wrong in [
        "nonsense",
        "why --nonsense",
        "why --backend nonsense",
        "why --stall nonsense",
        "completions nonsense",
    ] {
        assert!(!is_accepted(wrong), "{wrong}");
    }
    let text = fs::read_to_string(release().join("flags.txt")).unwrap();
    for Flag { command, names, values, .. } in parse(&text) {
        // Each name is tried with the first value, and each value with the first name.
        let (name, value) = (names.first().unwrap_or(&""), values.first().unwrap_or(&""));
        let pairs = names.iter().map(|name| (name, value)).chain(values.iter().map(|value| (name, value)));
        let words: Vec<_> = pairs.map(|(name, value)| format!("{name} {value}")).collect();
        // A flag may be repeated, and a positional argument may not.
        for words in if names.is_empty() { words } else { vec![words.join(" ")] } {
            assert!(is_accepted(&format!("{command} {words}")), "cuspy {command} {words}");
        }
    }
    for words in ["-h", "--help", "-V", "--version", "help why", "why -h"] {
        assert!(cuspy(words).status.success(), "cuspy {words}");
    }
}

#[test]
fn defaults_are_as_released() {
    let text = fs::read_to_string(release().join("flags.txt")).unwrap();
    for Flag { command, names, default, .. } in parse(&text) {
        let Some(default) = default else { continue };
        let help = String::from_utf8(cuspy(&format!("{command} --help")).stdout).unwrap();
        let entry = entry(&help, names.iter().find(|name| name.starts_with("--")).unwrap());
        let is_shown = ["]", ","].iter().any(|end| entry.contains(&format!("[default: {default}{end}")));
        assert!(is_shown, "cuspy {command} {names:?} must default to {default}: {entry}");
    }
}

#[test]
fn failure_and_wrong_usage_keep_their_exit_statuses() {
    let failures =
        ["why missing", "why flags.txt", "replay missing", "report missing", "export missing -o -"];
    let wrong = ["", "nonsense", "why", "record -p 1", "export queued.cuspy", "report job --from 2s --to 1s"];
    for (words, status) in failures.map(|words| (words, 1)).into_iter().chain(wrong.map(|words| (words, 2))) {
        let output = cuspy(words);
        assert_eq!(output.status.code(), Some(status), "cuspy {words}: {}", shown(&output));
    }
}

#[test]
fn every_released_launcher_gives_a_rank() {
    for (rank, size) in [
        ("RANK", Some("WORLD_SIZE")),
        ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
        ("PMI_RANK", Some("PMI_SIZE")),
        ("SLURM_PROCID", Some("SLURM_NTASKS")),
        ("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
        ("PMIX_RANK", None),
    ] {
        let mut variables = BTreeMap::from([(rank.to_owned(), "2".to_owned())]);
        variables.extend(size.map(|size| (size.to_owned(), "4".to_owned())));
        assert_eq!(Rank::of(&variables), Some(Rank { rank: 2, size: size.map(|_| 4) }), "{rank}");
    }
}

/// These act only on a terminal, under sudo or with eBPF, so this test can only notice that one is renamed or dropped.
#[test]
fn the_binary_still_names_its_own_variables() {
    for name in ["CUSPY_UPROBES", "CUSPY_BPF_LOG", "NO_COLOR", "SUDO_UID"] {
        let grep = Command::new("grep").args(["-qaF", name]).arg(cli::built_binary()).status().unwrap();
        assert!(grep.success(), "{name}");
    }
}
