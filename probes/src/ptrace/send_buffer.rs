//! Sends without ever waiting, because a thread of the target may be stopped until the helper moves on.

use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::heap;
use super::protocol::{FRAME_HEADER, append_frame};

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

    /// Returns false if there is no memory for the message.
    pub fn push(&mut self, message: &impl Serialize) -> bool {
        let len = FRAME_HEADER + postcard::experimental::serialized_size(message).unwrap_or(0);
        let needed = self.bytes.len() + len;
        if needed > self.bytes.capacity() && !heap::has_room(2 * needed) {
            return false;
        }
        self.bytes.reserve(len);
        append_frame(&mut self.bytes, message);
        true
    }

    /// How many bytes wait.
    pub fn backlog(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub fn flush(&mut self) {
        while self.backlog() > 0 {
            match self.socket.write(&self.bytes[self.sent..]) {
                Ok(written) => self.sent += written,
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                    self.sent = self.bytes.len();
                }
                // The next flush tries again.
                Err(_) => break,
            }
        }
        if self.sent >= self.backlog() {
            self.bytes.drain(..self.sent);
            self.sent = 0;
        }
    }
}
