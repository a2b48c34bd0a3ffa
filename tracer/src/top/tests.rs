//! The screen in every size, and the player against a plain reading.

use std::sync::Arc;

use cuspy_format::catalogue::{Api, Args, Call, Role};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::draw::{Theme, draw};
use super::state::{Action, State};
use super::{Moment, MomentSource, Player, Rates, Seek};
use crate::diagnose::Verdict;
use crate::event::{Ending, Event, Fact, Function, FunctionId, Header, Kind, Nanos};
use crate::file::{Error, Reader, Writer};
use crate::timeline::Timeline;
use crate::units::SECOND;

type Open = fn() -> Result<Reader<&'static [u8]>, Error>;
const OPEN: Open = || Reader::new(&include_bytes!("../../../tests/fixtures/format-1.cuspy")[..]);

fn go(player: &mut Player<&'static [u8], Open>, seek: Seek) -> Arc<Moment> {
    player.seek(seek);
    std::iter::repeat_with(|| player.work().unwrap()).flatten().next().unwrap()
}

fn read_until(time: Nanos) -> Moment {
    let mut reader = OPEN().unwrap();
    let mut timeline = Timeline::new(reader.header().clone());
    while let Some(event) = reader.next_event().unwrap().filter(|event| event.time <= time) {
        timeline.apply(&event);
    }
    timeline.now = time;
    Moment::of(&timeline, &Rates::default(), timeline.header.stall_ns, |_| true)
}

#[test]
fn any_way_to_a_time_leads_to_the_same_moment() {
    let mut player = Player::new(OPEN, None).unwrap();
    let words =
        |it: &Moment| it.rows.iter().map(|row| (row.findings.clone(), row.state.clone())).collect::<Vec<_>>();
    let (end, step) = (go(&mut player, Seek::End), SECOND / 10);
    assert_eq!(end.rows[0].verdict, Verdict::Blocked);
    for seek in [Seek::Back(step), Seek::Back(3 * step), Seek::Start, Seek::Forward(step), Seek::NextChange] {
        let moment = go(&mut player, seek);
        assert_eq!(words(&moment), words(&read_until(moment.time)), "{seek:?}");
    }
    assert_eq!(go(&mut player, Seek::Forward(3600 * SECOND)).time, end.time);
    let earlier = [(); 2].map(|()| go(&mut player, Seek::PreviousChange));
    assert!(earlier[1].time < earlier[0].time && !earlier[1].rows[0].verdict.is_trouble());
}

#[test]
fn every_size_can_be_drawn_and_the_verdict_is_the_last_to_go() {
    let mut player = Player::new(OPEN, None).unwrap();
    let mut state = State::new(MomentSource::Trace("\x1b[2J训练".into()));
    (state.moment, state.position) = (Some(go(&mut player, Seek::End)), player.position());
    for action in [Action::Lines(1), Action::Open, Action::Lines(isize::MAX), Action::Save] {
        state.apply(action);
        for (width, height) in
            (0..44).chain([80, 300]).flat_map(|w| [0, 1, 2, 3, 4, 5, 9, 60].map(|h| (w, h)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            draw(&mut buffer, &mut state, Theme { colour: true });
            let text: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
            assert!(!text.contains(char::is_control));
            assert!(
                state.is_open || width < 7 || height == 0 || text.contains("BLOCKED"),
                "{width}x{height}: {text}"
            );
        }
    }
}

/// A process allocates `blocks` and keeps them, and then makes 5,000 calls a second for 40 s.
fn trace_that_holds(blocks: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &Header::default()).unwrap();
    let [allocate, query] = [(0, "cuMemAlloc_v2"), (1, "cuCtxGetDevice")]
        .map(|(id, symbol)| Function::new(FunctionId(id), &Call::without_layout(Api::Driver, symbol)));
    let mut write = |time, kind| writer.write(&Event { time, pid: 7, tid: 7, kind }).unwrap();
    for function in [&allocate, &query] {
        write(0, Kind::Fact(Box::new(Fact::Function(function.clone()))));
    }
    let mut call = |time, function, args| {
        write(time, Kind::Enter { function, args, name: None, returns: true });
        write(time, Kind::Return { function, result: 0, outs: Args::default(), site: None });
    };
    for block in 1..=blocks {
        let mut args = Args::default();
        for (role, value) in [(Role::Address, block << 8), (Role::Bytes, 64)] {
            args.set(allocate.roles.iter().position(|own| *own == role).unwrap(), value);
        }
        call(0, allocate.id, args);
    }
    (0..200_000).for_each(|index| call(index * SECOND / 5000, query.id, Args::default()));
    write(40 * SECOND, Kind::Fact(Box::new(Fact::End(Ending::Duration))));
    drop(writer);
    bytes
}

#[test]
fn the_more_a_moment_costs_the_fewer_are_made_on_the_way() {
    let [cheap, costly] = [0, 20_000].map(|blocks| {
        let trace = trace_that_holds(blocks);
        let mut player = Player::new(|| Reader::new(&trace[..]), None).unwrap();
        while player.work().unwrap().is_none() {}
        player.kept.len()
    });
    assert!(cheap >= 39 && costly <= 4, "{cheap} and {costly}");
}
