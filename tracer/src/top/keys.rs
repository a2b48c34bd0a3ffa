//! What each key means, and the help line that says so.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::Seek;
use super::state::{Action, State};

/// The action of a key. In a trace, Home and End go through time; otherwise, through the lines.
pub fn action(key: KeyEvent, is_trace: bool) -> Option<Action> {
    use KeyCode::*;
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return match key.code {
            Char('c' | '4' | '\\') => Some(Action::Quit),
            Char('z') => Some(Action::Suspend),
            Char('l') => Some(Action::Repaint),
            _ => None,
        };
    }
    Some(match key.code {
        Char('q') => Action::Quit,
        Enter => Action::Open,
        Esc | Backspace => Action::Close,
        Up | Char('k') => Action::Lines(-1),
        Down | Char('j') => Action::Lines(1),
        PageUp | Char('b') => Action::Pages(-1),
        PageDown | Char(' ') => Action::Pages(1),
        Home if is_trace => Action::Seek(Seek::Start),
        End if is_trace => Action::Seek(Seek::End),
        Home | Char('g') => Action::Lines(isize::MIN),
        End | Char('G') => Action::Lines(isize::MAX),
        Char('v') => Action::ToggleFrames,
        Char('s') => Action::Save,
        _ if !is_trace => return None,
        Left | Char('h') => Action::Step(Seek::Back),
        Right | Char('l') => Action::Step(Seek::Forward),
        Char('+' | '=') => Action::ChangeStep(1),
        Char('-') => Action::ChangeStep(-1),
        Char('0') => Action::Seek(Seek::Start),
        Char('$') => Action::Seek(Seek::End),
        Char('n') => Action::Seek(Seek::NextChange),
        Char('p' | 'N') => Action::Seek(Seek::PreviousChange),
        _ => return None,
    })
}

/// The keys that apply now, each with what it does. A narrow window drops keys from the end.
pub fn help(state: &State) -> Vec<(&'static str, String)> {
    let step = format!("step {}", state.step().1);
    let change = if state.position.lacks_changes { "verdict change (some)" } else { "verdict change" };
    let mut keys = vec![("q", "quit"), if state.is_open { ("Esc", "back") } else { ("Enter", "open") }];
    keys.extend(match state.is_trace() {
        true => vec![("←→", &step[..]), ("n/p", change), ("Home/End", "jump"), ("+/-", "step size")],
        false => vec![("s", "save a trace")],
    });
    keys.extend(match state.is_open {
        true => vec![("v", if state.all_frames { "fewer frames" } else { "all frames" }), ("↑↓", "scroll")],
        false => vec![("↑↓", "select")],
    });
    keys.into_iter().map(|(key, does)| (key, does.to_owned())).collect()
}
