//! What the SDK's own protocols need from a stream, beyond what everyone has.

use std::future::poll_fn;

use super::{TcpStream, TcpWriter};
use crate::{Error, ErrorKind, Result};

/// Closes a connection when it is dropped. An exchange that ends halfway so leaves nothing for the next.
#[must_use]
pub(crate) struct Closing(Option<TcpWriter>);

impl Closing {
    pub(crate) fn call_off(mut self) {
        self.0 = None;
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.iter().for_each(|writer| writer.0.close());
    }
}

impl TcpStream {
    /// Adds to what is unread, and says false at the end of input.
    pub(crate) async fn fill(&mut self) -> Result<bool> {
        poll_fn(|context| self.poll_more(context)).await
    }

    /// The same, where the input must go on.
    pub(crate) async fn need_more(&mut self) -> Result<()> {
        let ended = || Error::new(ErrorKind::EndOfInput, "the peer closed the connection before it had said all");
        self.fill().await?.then_some(()).ok_or_else(ended)
    }

    /// Whether it is open and has nothing to read, as a connection between two exchanges should be. If not, it is
    /// of no more use.
    pub(crate) fn is_quiet(&self) -> bool {
        let is_quiet =
            self.unread().is_empty() && crate::abi::read(self.socket.id(), &mut [0]) == super::socket::NOT_READY;
        if !is_quiet {
            self.socket.close();
        }
        is_quiet
    }

    pub(crate) fn closing(&self) -> Closing {
        Closing(Some(self.writer()))
    }

    /// Writes what the connection takes at once, which may be nothing.
    #[cfg(any(feature = "http", feature = "postgres"))]
    pub(crate) fn write_now(&self, bytes: &[u8]) -> Result<usize> {
        match crate::abi::raw::write(self.socket.id(), bytes.as_ptr(), bytes.len()) {
            super::socket::NOT_READY => Ok(0),
            count => crate::abi::check_id(count).map(|count| count as usize),
        }
    }
}

#[cfg(feature = "http")]
impl TcpWriter {
    pub(crate) fn poll_some(&self, context: &std::task::Context<'_>, bytes: &[u8]) -> std::task::Poll<Result<usize>> {
        self.0.poll_write(context, bytes)
    }

    /// Ends once the actor has had the mail that is there now.
    pub(crate) async fn after_mail(&self) {
        self.0.event(super::waits::Interest::Nothing).await;
    }

    /// Closes once the peer has, or after two seconds. To close with unread input would reset the connection, and the
    /// peer could then lose the last that it was told.
    pub(crate) async fn see_off(&self) {
        let (_closing, mut room) = (Closing(Some(self.clone())), vec![0; 8 << 10]);
        let drain = async {
            self.shut_down()?;
            while self.0.when(super::waits::Interest::Readable, |id| crate::abi::read(id, &mut room)).await?.is_some() {
            }
            Ok::<_, Error>(())
        };
        _ = crate::time::timeout(std::time::Duration::from_secs(2), drain).await;
    }
}
