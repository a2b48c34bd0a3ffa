//! `cuspy completions` and `cuspy man`. Both are generated from the same definitions as `--help`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::args::{self, Cli};
use super::print;

/// The heading of every page. It identifies a page that an earlier run wrote.
const MANUAL: &str = "cuspy manual";

/// The command line without its hidden commands, which the generators would offer like any other.
fn public() -> Command {
    let all = Cli::command();
    let mut public = Command::new("cuspy")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    public.build();
    public
}

pub fn completions(args: &args::Completions) -> Result<u8> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut public(), "cuspy", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(0)
}

pub fn man(args: &args::Man) -> Result<u8> {
    let cuspy = public();
    match (&args.output, &args.page) {
        (Some(folder), _) => {
            write_pages(&cuspy, folder).with_context(|| format!("cannot write to {}", folder.display()))?
        }
        (None, None) => print(&page(&cuspy)?)?,
        (None, Some(name)) => {
            let Some(command) = cuspy.find_subcommand(name) else {
                let names: Vec<_> = cuspy.get_subcommands().map(Command::get_name).collect();
                let (name, names) = (cuspy::text::clean(name), names.join(", "));
                let message = format!("`{name}` is none of {names}. For a folder, use -o\n");
                clap::Error::raw(ErrorKind::InvalidValue, message).exit()
            };
            print(&page(command)?)?
        }
    }
    Ok(0)
}

fn write_pages(cuspy: &Command, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for command in cuspy.get_subcommands().chain([cuspy]) {
        let path = folder.join(Man::new(command.clone()).get_filename());
        let is_file = fs::symlink_metadata(&path).is_ok_and(|found| found.is_file());
        if is_file && fs::read_to_string(&path).is_ok_and(|text| text.contains(MANUAL)) {
            fs::remove_file(&path)?;
        }
        // Only a new file is written, so that no unrelated file is replaced and no symbolic link is followed.
        let mut file =
            File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        file.write_all(page(command)?.as_bytes())?;
    }
    Ok(())
}

fn page(command: &Command) -> io::Result<String> {
    let mut text = Vec::new();
    Man::new(command.clone().after_help(None))
        .source(concat!("cuspy ", env!("CARGO_PKG_VERSION")))
        .manual(MANUAL)
        .render(&mut text)?;
    closing_sections(command).to_writer(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Each paragraph after the flags in `--help` begins with `Heading:`, and becomes a section. The generator would
/// run all their lines together.
fn closing_sections(command: &Command) -> Roff {
    let mut roff = Roff::new();
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for paragraph in help.split("\n\n").filter(|paragraph| !paragraph.is_empty()) {
        let headed = paragraph.split_once(':').filter(|(heading, _)| heading.split(' ').count() <= 3);
        let (heading, body) = headed.unwrap_or(("Notes", paragraph));
        roff.control("SH", [heading.to_uppercase().as_str()]);
        let is_listing = body.starts_with('\n');
        roff.control(if is_listing { "nf" } else { "fi" }, []);
        for line in body.trim().lines() {
            roff.text([roman(line.trim())]);
        }
        roff.control("fi", []);
    }
    if !command.has_subcommands() {
        roff.control("SH", ["SEE ALSO"]).control("BR", ["cuspy", "(1)"]);
    }
    roff
}
