//! The threads that draw and read keys. A source leaves only its latest moment for them and never waits, so a
//! slow or stuck terminal cannot hold up the capture.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{panic, thread};

use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::draw::{Theme, draw};
use super::state::{Effect, State};
use super::terminal::{self, Terminal};
use super::{Moment, MomentSource, Position, Request, keys};

/// How often the threads check for signals.
const POLL: Duration = Duration::from_millis(100);
/// How long a terminal that takes no output is waited for at the end.
const CLOSING_LIMIT: Duration = Duration::from_secs(5);

/// The terminal, taken over until this is closed or dropped.
pub struct Screen {
    shared: Arc<Shared>,
    wake: SyncSender<Option<Event>>,
    requests: Receiver<Request>,
    /// Receives once the terminal has been given back.
    outcome: Receiver<io::Result<()>>,
}

#[derive(Default)]
struct Shared {
    update: Mutex<Update>,
    is_over: Arc<AtomicBool>,
    was_continued: Arc<AtomicBool>,
}

/// What the source has left for the next drawing.
#[derive(Default)]
struct Update {
    moment: Option<Arc<Moment>>,
    position: Option<Position>,
    notice: Option<String>,
}

impl Shared {
    fn update(&self) -> MutexGuard<'_, Update> {
        self.update.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Screen {
    /// Takes over the terminal. A signal that asks cuspy to end, or a panic on any thread, gives it back.
    pub fn open(source: MomentSource, colour: bool) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, shared.is_over.clone())?;
        }
        signal_hook::flag::register(SIGCONT, shared.was_continued.clone())?;
        let (report, is_over) = (panic::take_hook(), shared.is_over.clone());
        panic::set_hook(Box::new(move |panic| {
            is_over.store(true, SeqCst);
            terminal::give_back();
            report(panic);
        }));

        let (wake, input) = mpsc::sync_channel(256);
        let ((ask, requests), (done, outcome)) = (mpsc::channel(), mpsc::channel());
        let draw_loop =
            DrawLoop { shared: shared.clone(), state: State::new(source), theme: Theme { colour }, ask };
        let (is_over, keys) = (shared.is_over.clone(), wake.clone());
        thread::Builder::new().name("cuspy-draw".into()).spawn(move || {
            let result = terminal::take().and_then(|terminal| {
                // crossterm never returns from reading a terminal that has gone, so nothing waits for this thread.
                thread::Builder::new().name("cuspy-keys".into()).spawn(move || read_keys(&is_over, &keys))?;
                draw_loop.run(terminal, &input)
            });
            terminal::give_back();
            let _ = done.send(if terminal::is_hung_up() { Ok(()) } else { result });
        })?;
        Ok(Screen { shared, wake, requests, outcome })
    }

    /// Shows a moment, in place of any that has not been drawn yet.
    pub fn show(&self, moment: Arc<Moment>) {
        self.post(|update| update.moment = Some(moment));
    }

    /// Shows where in its trace a player is, and the moment there if it has a new one.
    pub fn show_position(&self, position: Position, moment: Option<Arc<Moment>>) {
        self.post(|update| {
            (update.position, update.moment) = (Some(position), moment.or(update.moment.take()))
        });
    }

    /// Shows a message until the next key.
    pub fn notify(&self, message: String) {
        self.post(|update| update.notice = Some(message));
    }

    fn post(&self, change: impl FnOnce(&mut Update)) {
        change(&mut self.shared.update());
        let _ = self.wake.try_send(None);
    }

    /// The next request, if one comes within `timeout`. The result is `Disconnected` once the user has left.
    pub fn request(&self, timeout: Duration) -> Result<Request, RecvTimeoutError> {
        match self.shared.is_over.load(SeqCst) {
            true => Err(RecvTimeoutError::Disconnected),
            false => self.requests.recv_timeout(timeout),
        }
    }

    /// Gives the terminal back, and says whether drawing failed.
    pub fn close(self) -> io::Result<()> {
        match self.finish() {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("drawing failed")),
        }
    }

    fn finish(&self) -> Result<io::Result<()>, RecvTimeoutError> {
        self.shared.is_over.store(true, SeqCst);
        self.post(|_| {});
        self.outcome.recv_timeout(CLOSING_LIMIT).inspect_err(|_| terminal::give_back_modes())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn read_keys(is_over: &AtomicBool, input: &SyncSender<Option<Event>>) {
    while !is_over.load(SeqCst) {
        match event::poll(POLL).and_then(|is_ready| is_ready.then(event::read).transpose()) {
            Ok(None) => {}
            Ok(event) => drop(input.send(event)),
            Err(_) => is_over.store(true, SeqCst),
        }
    }
}

struct DrawLoop {
    shared: Arc<Shared>,
    state: State,
    theme: Theme,
    ask: Sender<Request>,
}

impl DrawLoop {
    /// `input` has the terminal's events, and `None` when the source has left an update.
    fn run(mut self, mut terminal: Terminal, input: &Receiver<Option<Event>>) -> io::Result<()> {
        let mut is_stale = true;
        while !self.shared.is_over.load(SeqCst) && !terminal::is_hung_up() {
            if self.shared.was_continued.swap(false, SeqCst) {
                (terminal, is_stale) = (terminal::take()?, true);
            }
            if is_stale {
                self.apply_update();
                terminal.draw(|frame| draw(frame.buffer_mut(), &mut self.state, self.theme))?;
            }
            let events: Vec<_> = input.recv_timeout(POLL).into_iter().chain(input.try_iter()).collect();
            is_stale = !events.is_empty();
            for key in events.iter().flatten().filter_map(Event::as_key_press_event) {
                match keys::action(key, self.state.is_trace()).and_then(|action| self.state.apply(action)) {
                    Some(Effect::Quit) => self.shared.is_over.store(true, SeqCst),
                    Some(Effect::Suspend) => terminal = terminal::suspend()?,
                    Some(Effect::Repaint) => terminal = terminal::take()?,
                    Some(Effect::Ask(request)) => drop(self.ask.send(request)),
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn apply_update(&mut self) {
        let Update { moment, position, notice } = std::mem::take(&mut *self.shared.update());
        let state = &mut self.state;
        state.moment = moment.or(state.moment.take());
        state.notice = notice.or(state.notice.take());
        state.position = position.unwrap_or_else(|| std::mem::take(&mut state.position));
    }
}
