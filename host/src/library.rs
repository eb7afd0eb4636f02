//! A node inside another program.

use std::fmt;
use std::path::Path;
use std::thread::JoinHandle;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::actor::address::Target;
use crate::actor::envelope::{Payload, format};
use crate::actor::methods::JsonMessage;
use crate::manifest::Manifest;
use crate::native::Native;
use crate::{admin, runtime};

/// What went wrong, with its cause in words.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

fn attempt<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Result<T, Error> {
    work().map_err(Error)
}

/// A node that is yet to start.
pub struct Builder {
    manifest: Manifest,
    natives: Vec<(String, Native)>,
}

impl Builder {
    /// Adds a native actor under this name. It is there before the manifest's actors start.
    pub fn native(mut self, name: &str, actor: Native) -> Self {
        self.natives.push((name.into(), actor));
        self
    }

    /// Builds the manifest's crates, and returns once its actors have started.
    pub fn start(mut self) -> Result<Node, Error> {
        attempt(|| {
            anyhow::ensure!(
                self.manifest.node.checkpoint.is_none(),
                "only `waspnest run` takes a manifest with a `checkpoint`"
            );
            self.manifest.build_crates()?;
            let mut node = Node { node: crate::node::Node::start(&self.manifest, None)?, natives: Vec::new() };
            for (name, actor) in self.natives {
                node.natives.push(runtime::add_native(node.node.runtime, &name, actor.into_handler()?)?);
            }
            node.node.start_actors()?;
            Ok(node)
        })
    }
}

/// A running node, which any thread can use. Dropping it stops its actors as `waspnest stop` does, and waits
/// for the native ones. Its own threads last as long as the process.
pub struct Node {
    node: &'static crate::node::Node,
    natives: Vec<JoinHandle<()>>,
}

impl Node {
    /// Reads a manifest, as `waspnest run PATH` does.
    pub fn builder(path: impl AsRef<Path>) -> Result<Builder, Error> {
        attempt(|| Ok(Builder { manifest: Manifest::open(path.as_ref())?, natives: Vec::new() }))
    }

    /// Calls a method, and blocks for at most the manifest's `call_timeout`. `args` is a tuple, or `()` for none.
    pub fn call<T: DeserializeOwned>(&self, target: &str, method: &str, args: impl Serialize) -> Result<T, Error> {
        attempt(|| {
            let request = Payload { format: format::JSON, body: &message(method, args)? };
            Ok(serde_json::from_slice(&self.node.operator().call(Target::parse(target), request, None)?.body)?)
        })
    }

    /// Blocks until a critical supervisor has given up, and returns why. The program should then drop the node.
    pub fn await_failure(&self) -> Error {
        Error(self.node.runtime.stop.await_request().expect_err("only dropping the node asks it to stop"))
    }

    /// Puts a message in a mailbox, or fails at once. If the actor is on another node, this waits for that node to
    /// report the outcome.
    pub fn send(&self, target: &str, method: &str, args: impl Serialize) -> Result<(), Error> {
        attempt(|| {
            Ok(self
                .node
                .operator()
                .send(Target::parse(target), Payload { format: format::JSON, body: &message(method, args)? })?)
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.node.runtime.stop.request(None);
        self.node.shut_down(None);
        admin::end_all(self.node.runtime);
        self.natives.drain(..).for_each(|thread| _ = thread.join());
    }
}

fn message(method: &str, args: impl Serialize) -> serde_json::Result<Vec<u8>> {
    let args = to_raw_value(&args)?;
    // Serde writes `()` as null.
    let none: &RawValue = serde_json::from_str("[]")?;
    JsonMessage::encode(method, if args.get() == "null" { none } else { &args })
}
