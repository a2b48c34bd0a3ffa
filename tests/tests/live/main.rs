//! The commands that are left running: `cuspy watch`, and `cuspy top` in a real terminal.

mod hosts;
mod nvml;
#[allow(dead_code, reason = "the simulator's own tests use the rest")]
#[path = "../simulator/running.rs"]
mod running;
mod support;
mod tmux;
mod top;
mod watch;
