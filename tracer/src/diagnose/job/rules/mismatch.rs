//! The parties to an operation have passed different things.

use cuspy_format::catalogue::{CollectiveKind, reduction_name};

use super::{LISTED, Ruling, minority, stall};
use crate::diagnose::job::meeting::Meeting;
use crate::diagnose::job::scene::Scene;
use crate::diagnose::{Confidence, Evidence, collective};
use crate::timeline::{Lane, Shape};

pub fn check(scene: &Scene) -> Option<Ruling> {
    let awaited: std::collections::BTreeSet<_> =
        scene.stalled.iter().flat_map(|&index| &scene.awaited[index]).collect();
    let mut differing: Vec<_> =
        awaited.into_iter().map(|&it| &scene.meetings[it]).filter_map(camps).collect();
    // All that follows a skipped operation differs too.
    differing.sort_by_key(|(meeting, _)| meeting.sequence);
    let (meeting, mut camps) = differing.into_iter().next()?;
    camps.sort_by_key(|(_, members)| members.len());
    let groups: Vec<_> = camps.iter().map(|(_, members)| members.clone()).collect();
    let (least, most) = (camps[0].0, camps[camps.len() - 1].0);
    let what = match meeting.lane {
        Lane::Collectives if least.kind != most.kind => format!("collective #{}", meeting.sequence),
        _ => meeting.name(),
    };
    let difference = difference(least, most);
    let (odd, summary) = match minority(&groups) {
        Some(odd) => {
            let who = scene.who(odd.iter().copied());
            (odd, format!("{who} passed another {difference} than the other ranks to {what}"))
        }
        None => {
            (groups.concat(), format!("the ranks disagree on the {difference} of {what}, with no majority"))
        }
    };
    let passed = camps.iter().take(LISTED).map(|(shape, members)| {
        Evidence::new("passed", format!("{}: {}", scene.who(members.clone()), collective::arguments(*shape)))
    });
    let finding = stall(scene, "collective-mismatch", Confidence::Proven, summary)
        .noting("pending", format!("{what} (communicator {:#x})", meeting.id))
        .with(passed)
        .next(
            "make every rank issue the same operations in the same order: look for a branch or a size that depends \
             on the rank or its data, such as a short last batch. Only a restart ends this wait",
        );
    Some(Ruling { finding, odd, vanished: Vec::new() })
}

type Camp = (Shape, Vec<usize>);

/// Who passed what, if they differ.
fn camps(meeting: &Meeting) -> Option<(&Meeting, Vec<Camp>)> {
    let mut camps: Vec<Camp> = Vec::new();
    for (member, shape) in meeting.arrived.iter().filter_map(|it| Some((it.member, it.shape?))) {
        match camps.iter_mut().find(|(other, _)| essence(*other) == essence(shape)) {
            Some((_, members)) => members.push(member),
            None => camps.push((shape, vec![member])),
        }
    }
    (camps.len() > 1).then_some((meeting, camps))
}

/// A shape without what may differ between ranks.
fn essence(shape: Shape) -> Shape {
    let kind = shape.kind.filter(|kind| kind.involves_all()).or(shape.kind.map(|_| CollectiveKind::Send));
    match (shape.reduction, shape.bytes) {
        // What only moves data moves bytes.
        (None, Some(bytes)) => Shape { kind, count: bytes, data_type: None, ..shape },
        // A reduction that the program created has another number on each rank.
        _ => Shape {
            kind,
            reduction: shape.reduction.filter(|&it| reduction_name(it.into()).is_some()),
            ..shape
        },
    }
}

fn difference(one: Shape, other: Shape) -> &'static str {
    match () {
        _ if one.kind.is_none() => "number of ranks",
        _ if essence(one).kind != essence(other).kind => "operation",
        _ if one.data_type != other.data_type => "data type",
        _ if one.count != other.count => "count",
        _ if one.root != other.root => "root",
        _ => "reduction",
    }
}
