//! The node's end of the control socket. Each connection has a thread, so a slow one holds up no other.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};

use super::commands::{self, Response};
use super::{GREETING, REQUEST_BYTES, Request, Verdict, trace};
use crate::actor::limits::Size;
use crate::admin::Ranking;
use crate::log::Channel;
use crate::manifest::MAX_PACKAGE_BYTES;
use crate::node::{Node, thread};

const MAX_CONNECTIONS: usize = 512;

/// A client that sends nothing for this long is cut off.
const SILENCE: Duration = Duration::from_secs(10);

struct Server {
    node: &'static Node,
    clients: Arc<Clients>,
}

/// The commands that are under way when the node stops.
#[derive(Default)]
pub struct Clients {
    /// The connections of `stop` commands. The end of the process closes them, which tells the clients that the node
    /// has stopped.
    stoppers: Mutex<Vec<UnixStream>>,
    /// Each command with a single answer holds this lock for reading until it has written the answer.
    answering: RwLock<()>,
}

impl Clients {
    /// Call this just before the process ends. It lets the answers that actors have just given reach their clients.
    /// `fault` is what went wrong in the stop, or empty.
    pub fn finish(&self, fault: &str) {
        drop(self.answering.try_write_for(Duration::from_millis(500)));
        self.stoppers.lock().iter_mut().for_each(|stream| _ = stream.write_all(fault.as_bytes()));
    }
}

pub fn serve(listener: UnixListener, node: &'static Node, clients: Arc<Clients>) -> io::Result<()> {
    let server = Arc::new(Server { node, clients });
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(mut stream) = stream else {
                // Out of descriptors. The connection waits in the backlog.
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            if stream.write_all(GREETING.as_bytes()).is_err() {
                continue;
            }
            if Arc::strong_count(&server) > MAX_CONNECTIONS {
                _ = write_line(
                    &mut stream,
                    &Verdict::Failed(format!("the node has {MAX_CONNECTIONS} commands in hand")),
                );
                continue;
            }
            let server = server.clone();
            _ = thread("command", move || _ = server.serve_connection(stream));
        }
    };
    thread("control", accept)
}

pub(super) fn write_line(to: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *to, value)?;
    to.write_all(b"\n")
}

/// Also returns the tenant that the request is for, and the body.
fn read_request(stream: &UnixStream) -> Result<(Option<String>, Request, Vec<u8>)> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut reader = BufReader::new(stream).take(REQUEST_BYTES + 1);
    let (mut line, mut body) = (Vec::new(), Vec::new());
    reader.read_until(b'\n', &mut line).context("cannot read the request")?;
    let (tenant, request) = match serde_json::from_slice(&line).map(Request::split) {
        Ok((tenant, request)) => (tenant, Ok(request)),
        Err(error) => (None, Err(error)),
    };
    if let Ok(Request::Deploy { .. }) = request {
        reader.set_limit(MAX_PACKAGE_BYTES as u64 + 1);
    }
    if let Ok(
        Request::Send { .. }
        | Request::Call { .. }
        | Request::Spawn { .. }
        | Request::SpawnAt { .. }
        | Request::Deploy { .. },
    ) = request
    {
        reader.read_to_end(&mut body).context("cannot read the request")?;
    }
    ensure!(reader.limit() > 0, "the request is over the limit of {}", Size(REQUEST_BYTES as usize));
    Ok((tenant, request.context("the request is malformed")?, body))
}

/// A follower gets a line with only a space at each look, which fails once it has gone.
fn stream_log(channel: &Channel, follows: bool, out: &mut impl Write) -> io::Result<()> {
    let mut next = 0;
    loop {
        channel.read(&mut next).iter().try_for_each(|line| out.write_all(line.as_bytes()))?;
        if !follows {
            return out.write_all(b"\n");
        }
        out.write_all(b" \n").and_then(|()| out.flush())?;
        std::thread::sleep(Duration::from_millis(100));
    }
}

impl Server {
    fn serve_connection(&self, stream: UnixStream) -> io::Result<()> {
        let mut out = BufWriter::new(&stream);
        let (request, answering) = (read_request(&stream), self.clients.answering.read());
        let response =
            request.and_then(|(tenant, request, body)| commands::perform(self.node, tenant.as_deref(), request, &body));
        let _answering = matches!(response, Err(_) | Ok(Response::Body(_))).then_some(answering);
        match response {
            Err(error) => write_line(&mut out, &Verdict::Failed(format!("{error:#}")))?,
            Ok(Response::Body(body)) => {
                write_line(&mut out, &Verdict::Done(Some(body.len() as u64)))?;
                out.write_all(&body)?;
            }
            Ok(Response::Actors(listing)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                let faults = listing.run(|actor| write_line(&mut out, &actor))?;
                write!(out, "\n{}", faults.join("\n"))?;
            }
            Ok(Response::Trace(trace, description)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                trace::stream(&trace, &description, &mut out)?;
            }
            Ok(Response::Top(only)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                let mut ranking = Ranking::new(only);
                loop {
                    write_line(&mut out, &ranking.look(self.node.runtime)).and_then(|()| out.flush())?;
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
            Ok(Response::Store(operator, request)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                request.answer(operator, &mut out)?;
            }
            Ok(Response::Log(channel, follows)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                stream_log(channel, follows, &mut out)?;
            }
            Ok(Response::Stop) => {
                write_line(&mut out, &Verdict::Done(None))?;
                _ = out.flush();
                drop(out);
                self.clients.stoppers.lock().push(stream);
                self.node.runtime.stop.request(None);
                return Ok(());
            }
        }
        out.flush()
    }
}
