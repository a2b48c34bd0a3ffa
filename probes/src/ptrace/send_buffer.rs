//! Sends without ever waiting, because a thread of the target may be stopped until the helper moves on.

use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::protocol::append_frame;

pub struct SendBuffer {
    pub socket: UnixStream,
    bytes: Vec<u8>,
    sent: usize,
}

impl SendBuffer {
    /// `socket` must not block.
    pub fn new(socket: UnixStream) -> Self {
        SendBuffer { socket, bytes: Vec::new(), sent: 0 }
    }

    pub fn push(&mut self, message: &impl Serialize) {
        append_frame(&mut self.bytes, message);
    }

    /// Execution many bytes wait.
    pub fn backlog(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub fn flush(&mut self) {
        while self.backlog() > 0 {
            match self.socket.write(&self.bytes[self.sent..]) {
                Ok(written) => self.sent += written,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                // Nobody listens any more.
                Err(_) => self.sent = self.bytes.len(),
            }
        }
        if self.sent >= self.backlog() {
            self.bytes.drain(..self.sent);
            self.sent = 0;
        }
    }
}
