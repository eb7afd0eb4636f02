//! The node's end of the control socket. Each connection has a thread, so a slow one holds up no other.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, RwLock};

use super::{GREETING, REQUEST_BYTES, Request, StoreRequest, Verdict, trace};
use crate::actor::address::Target;
use crate::actor::envelope::{Payload, format};
use crate::actor::failure::Status;
use crate::actor::idempotency::Keyed;
use crate::actor::limits::Size;
use crate::actor::methods;
use crate::admin::{self, Filter, Listing, Ranking};
use crate::manifest::{ActorEntry, Arguments, MAX_PACKAGE_BYTES, Package};
use crate::node::{Node, thread};
use crate::release::{self, Code};
use crate::runtime::Trace;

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

enum Response<'a> {
    Body(Vec<u8>),
    Actors(Listing),
    /// A trace, and the description of the actor's methods.
    Trace(Trace<'a>, String),
    Top,
    Store(StoreRequest),
    Stop,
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

fn read_request(stream: &UnixStream) -> Result<(Request, Vec<u8>)> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut reader = BufReader::new(stream).take(REQUEST_BYTES + 1);
    let (mut line, mut body) = (Vec::new(), Vec::new());
    reader.read_until(b'\n', &mut line).context("cannot read the request")?;
    let request = serde_json::from_slice(&line);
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
    Ok((request.context("the request is malformed")?, body))
}

fn find<'a>(node: &Node, target: &'a str) -> Target<'a> {
    let target = Target::parse(target);
    node.operator().catch_up(target);
    target
}

/// Finds the target of a command that works only on the target's own node.
fn find_here<'a>(node: &Node, target: &'a str) -> Result<Target<'a>> {
    let target = find(node, target);
    Ok(node.operator().check_is_here(target).map(|()| target)?)
}

/// Finds the target, and fails if the target is known not to accept this body.
fn checked<'a>(node: &Node, target: &'a str, format: u32, body: &[u8]) -> Result<Target<'a>> {
    let target = find(node, target);
    let given = Payload { format, body };
    let Payload { format, body } = if format == format::KEYED { Keyed::decode(body)?.inner } else { given };
    if given.format == format::KEYED {
        let is_durable = matches!(target, Target::Name(name) if node.runtime.delivery().router.key(name)?.is_some());
        ensure!(is_durable, "{target} is not MODULE/KEY of a durable module, so it cannot honour an idempotency key");
    }
    if format == format::JSON {
        let description = match node.operator().methods(target) {
            // The message would only wait as long again.
            Err(failure) if failure.status() == Status::UNAVAILABLE => return Err(failure.into()),
            description => description.unwrap_or_default(),
        };
        methods::check(&description, body)?;
    }
    Ok(target)
}

/// Builds the manifest entry for the actor that a spawn request asks for.
fn entry(module: String, name: Option<String>, args: &[u8]) -> Result<ActorEntry> {
    let args = Arguments(serde_json::from_slice(args).context("the arguments are malformed")?);
    Ok(ActorEntry { name, module, args, ..ActorEntry::default() })
}

impl Server {
    fn serve_connection(&self, stream: UnixStream) -> io::Result<()> {
        let mut out = BufWriter::new(&stream);
        let (request, answering) = (read_request(&stream), self.clients.answering.read());
        let response = request.and_then(|(request, body)| self.perform(request, &body));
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
            Ok(Response::Top) => {
                write_line(&mut out, &Verdict::Done(None))?;
                let mut ranking = Ranking::default();
                loop {
                    write_line(&mut out, &ranking.look(self.node.runtime)).and_then(|()| out.flush())?;
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
            Ok(Response::Store(request)) => {
                write_line(&mut out, &Verdict::Done(None))?;
                request.answer(self.node.runtime, &mut out)?;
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

    fn perform(&self, request: Request, body: &[u8]) -> Result<Response<'_>> {
        let (node, runtime, operator) = (self.node, self.node.runtime, self.node.operator());
        let done = |()| Vec::new();
        if request.needs_actors_to_run() {
            runtime.delivery().entrance.check_actors_run()?;
        }
        Ok(Response::Body(match request {
            Request::Send { target, format } => {
                operator.send(checked(node, &target, format, body)?, Payload { format, body }).map(done)?
            }
            Request::Call { target, format, timeout } => {
                operator.call(checked(node, &target, format, body)?, Payload { format, body }, timeout)?.body.to_vec()
            }
            Request::Spawn { module, file, name } => {
                operator.launch(&entry(module, name, body)?, file.as_deref())?.to_string().into()
            }
            Request::SpawnAt { node: id, module, name } => {
                let Target::Address(address) = find(node, &id) else {
                    bail!("`{id}` is not the id of a node: `waspnest nodes` lists them");
                };
                operator.launch_on(address, &entry(module, name, body)?)?.to_string().into()
            }
            Request::Nodes => serde_json::to_vec(&admin::nodes(runtime)?)?,
            Request::Stats => serde_json::to_vec(&admin::stats(runtime))?,
            Request::Kill { target } => operator.kill(find(node, &target)).map(done)?,
            Request::Signal { target, number } => operator.signal(find(node, &target), number).map(done)?,
            Request::Describe { target } => operator.methods(find(node, &target))?.into(),
            Request::Trace { target } => {
                let target = find_here(node, &target)?;
                return Ok(Response::Trace(
                    runtime.tracers.start(runtime, target)?,
                    operator.methods(target).unwrap_or_default(),
                ));
            }
            Request::Upgrade { target, module, file, all, timeout } => {
                let code = file.as_deref().map_or(Code::Module(&module), Code::File);
                release::upgrade(&node.releases, find(node, &target), code, all, timeout)?.into()
            }
            Request::Deploy { label, origin, options } => {
                let package = Package::decode(body).context("cannot read the package")?;
                serde_json::to_vec(&release::deploy(&node.releases, package, &label, origin, options)?)?
            }
            Request::Rollback { release, options } => {
                serde_json::to_vec(&release::rollback(&node.releases, release, options)?)?
            }
            Request::Releases => serde_json::to_vec(&release::list(&node.releases)?)?,
            Request::Drain { timeout } => release::drain(&node.releases, timeout)?.join("\n").into(),
            Request::Checkpoint { file, timeout } => serde_json::to_vec(&node.checkpointer.take(&file, timeout)?)?,
            Request::State { target, is_raw, timeout } => {
                let state = admin::state(runtime, find(node, &target), timeout)?;
                if is_raw { state.into_bytes() } else { state.to_json()?.into() }
            }
            Request::Store(request) => return Ok(Response::Store(request)),
            Request::Top => return Ok(Response::Top),
            Request::Ps => return Ok(Response::Actors(Listing::of_node(runtime, Filter::default()))),
            Request::Actors { filter, is_of_cluster } => {
                let listing = if is_of_cluster {
                    Listing::of_cluster(runtime, filter)?
                } else {
                    Listing::of_node(runtime, filter)
                };
                return Ok(Response::Actors(listing));
            }
            Request::Crashes => serde_json::to_vec(&runtime.crashes.list())?,
            Request::Stop => return Ok(Response::Stop),
        }))
    }
}
