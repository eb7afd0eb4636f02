//! The server's end of a WebSocket. `tungstenite` implements the protocol, and writes to a queue of ours.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tungstenite::error::{CapacityError, ProtocolError};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};

use super::{Fault, HeaderMap, HeaderValue, Limits, Method, Request, StatusCode, Version, head, header};
use crate::net::{TcpStream, TcpWriter};
use crate::time::timeout;
use crate::{Error, ErrorKind, Result, task};

/// Every connection keeps a buffer of this size.
const READ_BYTES: usize = 2 << 10;

/// The maximum length of the reason in a close frame, after its code.
const REASON_BYTES: usize = 123;

/// A whole message, however many fragments it came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// UTF-8.
    Text(String),
    /// Any bytes.
    Binary(Vec<u8>),
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}

/// A WebSocket, from [`Connection::upgrade`](super::Connection::upgrade). Clone it so that one task receives while
/// handlers send. Its futures are cancel safe: dropping one loses no incoming message, and truncates no outgoing one.
#[derive(Clone)]
pub struct WebSocket(Rc<RefCell<State>>);

struct State {
    protocol: WebSocketContext,
    stream: TcpStream,
    unsent: Vec<u8>,
    backlog: usize,
    ping_after: Duration,
    /// Whether a task is about to write what is unsent.
    is_flushing: bool,
    is_closing: bool,
    closed_with: Option<(u16, String)>,
}

/// Checks a WebSocket handshake request, and writes the headers of the response.
pub(super) fn shake_hands<B>(request: &Request<B>, answer: &mut HeaderMap) -> Result<(), Fault> {
    let headers = request.headers();
    answer.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    answer.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    let is_asked =
        head::lists(headers, header::UPGRADE, "websocket") && head::lists(headers, header::CONNECTION, "upgrade");
    if !is_asked || !head::lists(headers, header::SEC_WEBSOCKET_VERSION, "13") {
        answer.insert(header::SEC_WEBSOCKET_VERSION, 13.into());
        return Err(Fault::new(StatusCode::UPGRADE_REQUIRED, "this is a WebSocket, of version 13"));
    }
    if request.method() != Method::GET || request.version() != Version::HTTP_11 {
        return Err(Fault::malformed("a WebSocket opens with a GET in HTTP/1.1"));
    }
    let is_nonce = |key: &&[u8]| data_encoding::BASE64.decode(key).is_ok_and(|nonce| nonce.len() == 16);
    let key = headers.get(header::SEC_WEBSOCKET_KEY).map(HeaderValue::as_bytes).filter(is_nonce);
    let key = key.ok_or_else(|| Fault::malformed("Sec-WebSocket-Key is not 16 bytes in base64"))?;
    let accept = tungstenite::handshake::derive_accept_key(key);
    answer.insert(header::SEC_WEBSOCKET_ACCEPT, accept.try_into().expect("it is base64"));
    Ok(())
}

impl WebSocket {
    pub(super) fn new(stream: TcpStream, limits: &Limits) -> Result<Self> {
        stream.set_idle_timeout(Some(limits.idle_time))?;
        let config = WebSocketConfig::default().read_buffer_size(READ_BYTES).write_buffer_size(0);
        let config = config.max_message_size(Some(limits.body)).max_frame_size(Some(limits.body.max(125)));
        Ok(Self(Rc::new(RefCell::new(State {
            protocol: WebSocketContext::new(Role::Server, Some(config)),
            stream,
            unsent: Vec::new(),
            backlog: limits.backlog,
            ping_after: limits.idle_time / 2,
            is_flushing: false,
            is_closing: false,
            closed_with: None,
        }))))
    }

    /// The next message, or `None` once either end has closed in order. Pings are answered and sent meanwhile.
    ///
    /// A peer that breaks the protocol, sends text that is not UTF-8 or passes [`Limits::body`] gets the close code
    /// 1002, 1007 or 1009, and the result is an error.
    pub async fn receive(&self) -> Result<Option<Message>> {
        let ping_after = self.0.borrow().ping_after;
        loop {
            let Ok(read) = timeout(ping_after, poll_fn(|context| self.0.borrow_mut().poll_read(context))).await else {
                self.queue(tungstenite::Message::Ping(Default::default()))?;
                self.flush().await?;
                continue;
            };
            let (code, kind, cause) = match read {
                Ok(tungstenite::Message::Text(text)) => return Ok(Some(Message::Text(text.as_str().into()))),
                Ok(tungstenite::Message::Binary(bytes)) => return Ok(Some(Message::Binary(bytes.into()))),
                Ok(tungstenite::Message::Close(frame)) => {
                    let said = |frame: CloseFrame| (frame.code.into(), frame.reason.as_str().into());
                    self.0.borrow_mut().closed_with =
                        Some(frame.map_or((CloseCode::Status.into(), String::new()), said));
                    self.close(CloseCode::Normal.into(), "").await;
                    return Ok(None);
                }
                // Stop reading from a peer that sends pings but does not read the pongs.
                Ok(_) => {
                    self.flush().await?;
                    continue;
                }
                Err(tungstenite::Error::AlreadyClosed) => return Ok(None),
                Err(tungstenite::Error::Io(error)) => return Err(error.into()),
                Err(tungstenite::Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                    return Err(Error::new(ErrorKind::Closed, "the peer has gone without a close frame"));
                }
                Err(tungstenite::Error::Capacity(CapacityError::MessageTooLong { max_size, .. })) => {
                    (CloseCode::Size, ErrorKind::Limit, format!("a message has more than {max_size} bytes"))
                }
                Err(tungstenite::Error::Utf8(_)) => {
                    (CloseCode::Invalid, ErrorKind::Invalid, "a text is not UTF-8".into())
                }
                Err(cause) => (CloseCode::Protocol, ErrorKind::Invalid, cause.to_string()),
            };
            self.close(code.into(), &cause).await;
            return Err(Error::new(kind, cause));
        }
    }

    /// Sends a message. It waits while the peer is behind.
    pub async fn send(&self, message: impl Into<Message>) -> Result<()> {
        self.flush().await?;
        self.queue(frame(message.into()))?;
        self.flush().await
    }

    /// Queues a message, which goes out with any others once the actor has handled the mail that it has. If the peer is
    /// behind by [`Limits::backlog`], the error is [`ErrorKind::NotReady`].
    pub fn try_send(&self, message: impl Into<Message>) -> Result<()> {
        self.0.borrow_mut().drain_to_backlog()?;
        self.queue(frame(message.into()))?;
        if !std::mem::replace(&mut self.0.borrow_mut().is_flushing, true) {
            let socket = self.clone();
            task::spawn(async move {
                socket.writer().after_mail().await;
                _ = socket.flush().await;
                socket.0.borrow_mut().is_flushing = false;
            });
        }
        Ok(())
    }

    /// Sends what is queued and then a close frame, and waits for the peer to go. A code that may not be sent becomes
    /// 1011, and the reason is cut to 123 bytes.
    pub async fn close(&self, code: u16, reason: &str) {
        let code = Some(CloseCode::from(code)).filter(|code| code.is_allowed()).unwrap_or(CloseCode::Error);
        let frame = CloseFrame { code, reason: reason[..reason.floor_char_boundary(REASON_BYTES)].into() };
        self.0.borrow_mut().is_closing = true;
        _ = self.0.borrow_mut().with(Waker::noop(), |protocol, wire| protocol.close(wire, Some(frame)));
        _ = self.flush().await;
        self.writer().see_off().await;
    }

    /// The close code and reason, if the peer closed first. The code is 1005 if the peer sent none.
    pub fn closed_with(&self) -> Option<(u16, String)> {
        self.0.borrow().closed_with.clone()
    }

    fn writer(&self) -> TcpWriter {
        self.0.borrow().stream.writer()
    }

    fn queue(&self, message: tungstenite::Message) -> Result<()> {
        let queued = self.0.borrow_mut().with(Waker::noop(), |protocol, wire| protocol.write(wire, message));
        queued.map_err(|_| Error::new(ErrorKind::Closed, "the WebSocket is closed"))
    }

    async fn flush(&self) -> Result<()> {
        poll_fn(|context| self.0.borrow_mut().poll_flush(context)).await
    }
}

fn frame(message: Message) -> tungstenite::Message {
    match message {
        Message::Text(text) => text.into(),
        Message::Binary(bytes) => bytes.into(),
    }
}

impl State {
    fn with<T>(&mut self, waker: &Waker, act: impl FnOnce(&mut WebSocketContext, &mut Wire<'_>) -> T) -> T {
        act(&mut self.protocol, &mut Wire { stream: &mut self.stream, unsent: &mut self.unsent, waker })
    }

    fn poll_read(&mut self, context: &Context<'_>) -> Poll<tungstenite::Result<tungstenite::Message>> {
        if self.is_closing {
            return Poll::Ready(Err(tungstenite::Error::AlreadyClosed));
        }
        match self.with(context.waker(), |protocol, wire| protocol.read(wire).inspect(|_| _ = protocol.flush(wire))) {
            Err(tungstenite::Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            read => Poll::Ready(read),
        }
    }

    fn poll_flush(&mut self, context: &Context<'_>) -> Poll<Result<()>> {
        while !self.unsent.is_empty() {
            let count = ready!(self.stream.writer().poll_some(context, &self.unsent))?;
            self.unsent.drain(..count);
        }
        self.unsent.shrink_to(READ_BYTES);
        Poll::Ready(Ok(()))
    }

    /// Tries to free space in the send queue. A queue that is full only because the actor is busy does not mean that
    /// the peer is slow.
    fn drain_to_backlog(&mut self) -> Result<()> {
        while self.unsent.len() > self.backlog {
            match self.stream.write_now(&self.unsent)? {
                0 => {
                    return Err(Error::new(
                        ErrorKind::NotReady,
                        format!("the peer is {} bytes behind", self.unsent.len()),
                    ));
                }
                count => _ = self.unsent.drain(..count),
            }
        }
        Ok(())
    }
}

/// Adapts the stream to the I/O traits that `tungstenite` needs.
struct Wire<'a> {
    stream: &'a mut TcpStream,
    unsent: &'a mut Vec<u8>,
    waker: &'a Waker,
}

impl io::Read for Wire<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.stream.poll_some(&Context::from_waker(self.waker), buf) {
            Poll::Ready(read) => Ok(read?),
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

impl io::Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
