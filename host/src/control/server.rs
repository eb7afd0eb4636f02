//! The node's end of the control socket. Each connection has a thread, so a slow one holds up no other.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, RwLock};

use super::{GREETING, REQUEST_BYTES, Request, Verdict, methods, trace};
use crate::actor::address::Target;
use crate::actor::envelope::format;
use crate::actor::limits::Size;
use crate::manifest::{ActorEntry, Arguments};
use crate::node::{Code, Node, Ranking, Trace};
use crate::sandbox::host::Payload;

const MOST_CONNECTIONS: usize = 512;

/// A client that sends nothing for this long is cut off.
const SILENCE: Duration = Duration::from_secs(10);

struct Server {
    node: Arc<Node>,
    clients: Arc<Clients>,
}

/// The commands that are under way when the node stops.
#[derive(Default)]
pub struct Clients {
    /// They wait for the stop. The end of the process closes their connections, which is their sign.
    stoppers: Mutex<Vec<UnixStream>>,
    /// Each command that has one answer shares this until it has written that.
    answering: RwLock<()>,
}

impl Clients {
    /// The last thing before the process ends. Answers that actors have just given still get out. `fault` is what
    /// went wrong in the stop, or empty.
    pub fn see_off(&self, fault: &str) {
        drop(self.answering.try_write_for(Duration::from_millis(500)));
        self.stoppers.lock().iter_mut().for_each(|stream| _ = stream.write_all(fault.as_bytes()));
    }
}

enum Outcome<'a> {
    Body(Vec<u8>),
    Actors,
    /// With the description of the actor's methods.
    Trace(Trace<'a>, String),
    Top,
    Stop,
}

pub fn serve(listener: UnixListener, node: Arc<Node>, clients: Arc<Clients>) -> io::Result<()> {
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
            if Arc::strong_count(&server) > MOST_CONNECTIONS {
                _ = write_line(
                    &mut stream,
                    &Verdict::Failed(format!("the node has {MOST_CONNECTIONS} commands in hand")),
                );
                continue;
            }
            let server = server.clone();
            _ = std::thread::Builder::new().name("command".into()).spawn(move || server.converse(stream));
        }
    };
    std::thread::Builder::new().name("control".into()).spawn(accept).map(drop)
}

pub(super) fn write_line(to: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *to, value)?;
    to.write_all(b"\n")
}

fn read_request(stream: &UnixStream) -> Result<(Request, Vec<u8>)> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut reader = BufReader::new(stream).take(REQUEST_BYTES + 1);
    let (mut line, mut body) = (Vec::new(), Vec::new());
    reader.read_until(b'\n', &mut line).context("cannot read the request")?;
    let request = serde_json::from_slice(&line);
    if let Ok(Request::Send { .. } | Request::Call { .. } | Request::Spawn { .. } | Request::SpawnAt { .. }) = request {
        reader.read_to_end(&mut body).context("cannot read the request")?;
    }
    ensure!(reader.limit() > 0, "the request is over the limit of {}", Size(REQUEST_BYTES as usize));
    Ok((request.context("the request is malformed")?, body))
}

fn find<'a>(node: &Node, target: &'a str) -> Target<'a> {
    let target = Target::parse(target);
    node.catch_up(target);
    target
}

/// For what works only on the target's own node.
fn find_here<'a>(node: &Node, target: &'a str) -> Result<Target<'a>> {
    let target = find(node, target);
    Ok(node.check_is_here(target).map(|()| target)?)
}

/// The target, unless it is known not to take this body.
fn checked<'a>(node: &Node, target: &'a str, format: u32, body: &[u8]) -> Result<Target<'a>> {
    let target = find(node, target);
    if format == format::JSON {
        methods::check(&node.methods(target).unwrap_or_default(), body)?;
    }
    Ok(target)
}

impl Server {
    fn converse(&self, stream: UnixStream) -> io::Result<()> {
        let mut out = BufWriter::new(&stream);
        let (request, answering) = (read_request(&stream), self.clients.answering.read());
        let outcome = request.and_then(|(request, body)| self.perform(request, &body));
        let _answering = matches!(outcome, Err(_) | Ok(Outcome::Body(_))).then_some(answering);
        match outcome {
            Err(error) => write_line(&mut out, &Verdict::Failed(format!("{error:#}")))?,
            Ok(Outcome::Body(body)) => {
                write_line(&mut out, &Verdict::Done(Some(body.len() as u64)))?;
                out.write_all(&body)?;
            }
            Ok(Outcome::Actors) => {
                write_line(&mut out, &Verdict::Done(None))?;
                self.node.actors().try_for_each(|actor| write_line(&mut out, &actor))?;
                out.write_all(b"\n")?;
            }
            Ok(Outcome::Trace(trace, description)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                trace::stream(&trace, &description, &mut out)?;
            }
            Ok(Outcome::Top) => {
                write_line(&mut out, &Verdict::Done(None))?;
                let mut ranking = Ranking::default();
                loop {
                    write_line(&mut out, &ranking.look(&self.node)).and_then(|()| out.flush())?;
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
            Ok(Outcome::Stop) => {
                write_line(&mut out, &Verdict::Done(None))?;
                _ = out.flush();
                drop(out);
                self.clients.stoppers.lock().push(stream);
                self.node.request_stop(None);
                return Ok(());
            }
        }
        out.flush()
    }

    fn perform(&self, request: Request, body: &[u8]) -> Result<Outcome<'_>> {
        let node = &self.node;
        let done = |()| Vec::new();
        if request.needs_actors_to_run() {
            node.check_actors_run()?;
        }
        Ok(Outcome::Body(match request {
            Request::Send { target, format } => {
                node.send(checked(node, &target, format, body)?, Payload { format, body }).map(done)?
            }
            Request::Call { target, format, timeout } => {
                node.call(checked(node, &target, format, body)?, Payload { format, body }, timeout)?.body.to_vec()
            }
            Request::Spawn { module, file, name } => {
                let args = serde_json::from_slice(body).context("the arguments are malformed")?;
                node.launch(
                    &ActorEntry { name, module, args: Arguments(args), ..ActorEntry::default() },
                    file.as_deref(),
                )?
                .to_string()
                .into()
            }
            Request::SpawnAt { node: place, module, name } => {
                let Target::Address(place) = find(node, &place) else {
                    bail!("`{place}` is not the id of a node: `waspnest nodes` lists them");
                };
                match node.launch_at(place, &module, name.as_deref(), Payload { format: format::JSON, body })? {
                    Some(address) => address.to_string().into(),
                    None => return self.perform(Request::Spawn { module, file: None, name }, body),
                }
            }
            Request::Nodes => serde_json::to_vec(&node.nodes()?)?,
            Request::Stats => serde_json::to_vec(&node.stats())?,
            Request::Kill { target } => node.kill(find(node, &target)).map(done)?,
            Request::Signal { target, number } => node.signal(find(node, &target), number).map(done)?,
            Request::Describe { target } => node.methods(find(node, &target))?.into(),
            Request::Trace { target } => {
                let target = find_here(node, &target)?;
                return Ok(Outcome::Trace(node.trace(target)?, node.methods(target).unwrap_or_default()));
            }
            Request::Upgrade { target, module, file, all, timeout } => {
                let code = file.as_deref().map_or(Code::Module(&module), Code::File);
                node.upgrade(find_here(node, &target)?, code, all, timeout)?.to_string().into()
            }
            Request::Checkpoint { file, timeout } => serde_json::to_vec(&node.checkpoint(&file, timeout)?)?,
            Request::Top => return Ok(Outcome::Top),
            Request::Ps => return Ok(Outcome::Actors),
            Request::Stop => return Ok(Outcome::Stop),
        }))
    }
}
