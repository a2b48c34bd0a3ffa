//! `cuspy diff`: compares two runs.

use std::path::Path;

use anyhow::{Result, bail};
use cuspy::output::export::Window;
use cuspy::output::json;
use cuspy::report::{Diff, Filter, Fold, Layout, Run};

use super::input::Traces;
use super::{args, print, style};

pub fn run(args: &args::Diff) -> Result<u8> {
    if args.a.as_os_str() == "-" && args.b.as_os_str() == "-" {
        bail!("only one of the two runs can come from standard input");
    }
    let diff = Diff::new(&read(&args.a)?, &read(&args.b)?);
    if args.json {
        print(&json::line(&diff)?)?;
    } else {
        let style = style(false);
        print(&diff.text(Layout {
            colour: style.colour,
            width: style.width,
            rows: args.rows,
            full_names: false,
        }))?;
    }
    Ok(0)
}

/// The steps are known only at the end, so a run that has a loop is read twice.
fn read(path: &Path) -> Result<Run> {
    let traces = Traces::open(&[path.into()])?.for_repeated_reading()?;
    let sum = |window| traces.fold(Filter { window, ..Filter::default() }).map(Fold::into_sums);
    let whole = sum(traces.narrow(Window::WHOLE)?)?;
    if whole.processes.is_empty() {
        bail!("{} holds no call, so there is nothing to compare", path.display());
    }
    let steps = whole.profile.loops.first().map(|it| Window { from: it.from.0, to: it.to.0 });
    let in_steps = steps.map(sum).transpose()?;
    Ok(Run { name: path.display().to_string(), whole, in_steps })
}
