//! The commands that are left running: `cuspy watch`, and `cuspy top` in a real terminal.

mod nvml;
mod support;
mod tmux;
mod top;
mod watch;
