//! What epoll has said about a socket. Epoll is edge-triggered, so a direction counts as ready
//! until a system call finds that it is not.

use std::io::{self, ErrorKind};

use mio::event::Event;

use crate::actor::failure::{Failure, Status};

#[derive(Clone, Copy)]
pub struct Readiness {
    pub readable: bool,
    pub writable: bool,
    /// A read that does not fill its buffer has emptied the kernel's, unless it stopped at the end of
    /// input, an error or urgent data. This flag says that one of those has been seen.
    pub irregular: bool,
    /// The connection is over in both directions.
    pub hung_up: bool,
}

impl Default for Readiness {
    fn default() -> Self {
        Self { readable: true, writable: true, irregular: false, hung_up: false }
    }
}

impl Readiness {
    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_write_closed();
        self.irregular |= event.is_read_closed() || event.is_error() || event.is_priority();
        self.readable |= event.is_readable() || self.irregular;
        self.writable |= event.is_writable() || self.hung_up;
    }
}

/// Makes a system call if `ready` allows, and again if it is interrupted. `None` means that it would block.
pub fn attempt<T>(ready: &mut bool, mut call: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
    while *ready {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => *ready = false,
            done => return done.map(Some),
        }
    }
    Ok(None)
}

pub fn not_ready() -> Failure {
    Status::NOT_READY.because("the socket is not ready")
}

/// Turns an I/O error into a failure. `what` names the operation and the address.
pub fn explain(what: impl std::fmt::Display, error: &io::Error) -> Failure {
    let status = match error.kind() {
        ErrorKind::ConnectionRefused => Status::REFUSED,
        ErrorKind::AddrInUse => Status::ADDRESS_IN_USE,
        ErrorKind::TimedOut => Status::TIMED_OUT,
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::NotConnected => Status::CLOSED,
        _ => Status::NETWORK,
    };
    status.because(format!("cannot {what}: {error}"))
}
