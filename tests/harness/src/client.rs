//! A client for `run --http`, on one connection that it keeps open.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

/// Every node that the harness starts has this as its token.
pub const TOKEN: &str = "test-token";

pub struct Client(BufReader<TcpStream>);

impl Client {
    /// `timeout` is how long each answer may take.
    pub fn connect(address: &str, timeout: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(timeout)))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Returns the status and the body. `key` is the idempotency key.
    pub fn post(&mut self, path: &str, args: &Value, key: Option<&str>) -> io::Result<(u16, Value)> {
        let (body, key) = (args.to_string(), key.map(|key| format!("Idempotency-Key: {key}\r\n")).unwrap_or_default());
        let head =
            format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n{key}Content-Length: {}", body.len());
        self.exchange(format!("{head}\r\n\r\n{body}").as_bytes())
    }

    /// Sends these bytes as they are, and reads one response.
    pub fn exchange(&mut self, request: &[u8]) -> io::Result<(u16, Value)> {
        self.0.get_mut().write_all(request)?;
        let (mut status, mut len) = (None, 0);
        for line in self.0.by_ref().lines() {
            match line?.split_once(' ') {
                Some(("HTTP/1.1", rest)) => status = rest[..3].parse().ok(),
                Some(("content-length:", number)) => len = number.parse().unwrap(),
                Some(_) => {}
                None => break,
            }
        }
        let mut body = vec![0; len];
        self.0.read_exact(&mut body)?;
        Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, serde_json::from_slice(&body).unwrap_or_default()))
    }
}
