//! `cuspy report`: sums traces up in tables.

use anyhow::{Result, bail};
use cuspy::output::json;
use cuspy::report::{AnyTable, Filter, Layout, Report, Who};
use cuspy::units::duration;

use super::input::Traces;
use super::{args, print, say, style};

pub fn run(args: &args::Report) -> Result<u8> {
    let mut filter = Filter {
        pids: args.pids.iter().flat_map(|pids| &pids.0).copied().collect(),
        ranks: args.ranks.iter().flat_map(|ranks| &ranks.0).copied().collect(),
        tids: args.tids.iter().flat_map(|tids| &tids.0).copied().collect(),
        calls: args.calls.iter().map(|pattern| pattern.trim().to_owned()).collect(),
        window: args.span.window(),
    };
    let traces = Traces::open(&args.files)?;
    filter.window = traces.narrow(filter.window)?;
    let (mut report, mut profile) = traces.fold(filter.clone())?.finish_with_profile();
    // A thread's process is known only after its earlier calls have been read, so the traces are read again.
    if let Some(&(tid, pid)) = report.threads_named.first() {
        say(format_args!("{tid} is a thread, so it stands for its process, {pid}; --tid selects threads"));
        filter.pids.extend(report.threads_named.iter().map(|&(_, pid)| pid));
        (report, profile) = traces.fold(filter.clone())?.finish_with_profile();
    }
    check(&report, &filter)?;

    // Programs read CSV's columns by position, so its later tables come only when they are named.
    let is_default =
        |table: &AnyTable| args.table.is_empty() && (!args.csv || matches!(table, AnyTable::Base(_)));
    let tables: Vec<_> =
        AnyTable::all().into_iter().filter(|it| is_default(it) || args.table.contains(it)).collect();
    if args.json {
        print(&json::line(&profile.json(&report, &tables))?)?;
    } else if args.csv {
        report.caveats().iter().for_each(|caveat| say(format_args!("note: {caveat}")));
        let mut csv = Vec::new();
        report.csv_with(&profile, &tables, &mut csv)?;
        print(&String::from_utf8(csv)?)?;
    } else {
        let (style, args::Report { rows, full_names, .. }) = (style(false), args);
        let layout =
            Layout { colour: style.colour, width: style.width, rows: *rows, full_names: *full_names };
        print(&report.text_with(&profile, &tables, layout))?;
    }
    Ok(0)
}

/// An empty report would look like a program that did nothing, so a filter that matches nothing lists what the traces
/// hold.
fn check(report: &Report, filter: &Filter) -> Result<()> {
    if filter.window.from > report.to_ns {
        bail!("--from is later than the end of what was recorded, at {}", duration(report.to_ns));
    }
    if !report.processes.is_empty() {
        return Ok(());
    }
    if !report.left_out.is_empty() && filter.tids.is_empty() && filter.calls.is_empty() {
        let describe = |who: &Who| {
            let rank = who.rank.map_or("no rank".into(), |rank| format!("rank {rank}"));
            format!("{} ({}, {rank})", who.pid, who.process)
        };
        let some: Vec<_> = report.left_out.iter().take(8).map(describe).collect();
        let more = if report.left_out.len() > some.len() { ", ..." } else { "" };
        bail!("no process that passes the filters made a call. Those left out are {}{more}", some.join(", "));
    }
    if !filter.tids.is_empty() || !filter.calls.is_empty() {
        say("warning: no call passes the filters; `cuspy replay` shows each call's thread and name");
    }
    Ok(())
}
