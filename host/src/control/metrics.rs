//! Serves the node's metrics over HTTP. Anyone who can reach the port can ask, so the number of
//! connections, their time and their size are bounded, and answers are made one at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::node::{Node, thread};

const THREADS: usize = 4;
const HEAD_BYTES: u64 = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(listener: &TcpListener, node: &'static Node) -> io::Result<()> {
    (0..THREADS).try_for_each(|_| {
        let listener = listener.try_clone()?;
        let accept = move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => _ = answer(&stream, node),
                    // Out of descriptors. The connection waits in the backlog.
                    Err(_) => std::thread::sleep(Duration::from_millis(50)),
                }
            }
        };
        thread("metrics", accept)
    })
}

/// A connection that fails once its time is up, however slowly the peer goes on.
struct Timed<'a>(&'a TcpStream, Instant);

impl Timed<'_> {
    fn left(&self) -> io::Result<Option<Duration>> {
        CONNECTION_TIMEOUT.checked_sub(self.1.elapsed()).map(Some).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(self.left()?).and_then(|()| self.0.read(buffer))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(self.left()?).and_then(|()| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn answer(stream: &TcpStream, node: &Node) -> io::Result<()> {
    let mut lines = BufReader::new(Timed(stream, Instant::now()).take(HEAD_BYTES)).split(b'\n').map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    let is_whole = lines.any(|line| line.trim_ascii().is_empty());
    let (status, body) = match first.split(|byte| b" ?".contains(byte)).collect::<Vec<_>>()[..] {
        [b"GET", b"/" | b"/metrics", _, ..] if is_whole => ("200 OK", node.metrics.text()),
        [_, _, _, ..] if is_whole => ("404 Not Found", "there is only GET /metrics\n".into()),
        _ => ("400 Bad Request", "the request is malformed, too long or too slow\n".into()),
    };
    let heads = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close";
    let response = format!("HTTP/1.1 {status}\r\n{heads}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    Timed(stream, Instant::now()).write_all(response.as_bytes())
}
