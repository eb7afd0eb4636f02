//! A node inside another program.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::actor::address::Target;
use crate::actor::envelope::format;
use crate::cli::build_crates;
use crate::manifest::Manifest;
use crate::native::Native;
use crate::sandbox::host::Payload;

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
            build_crates(&mut self.manifest)?;
            let node = Node(crate::node::Node::start(&self.manifest, None)?);
            self.natives.into_iter().try_for_each(|(name, actor)| node.0.add_native(&name, actor.into_handler()))?;
            self.manifest.actor.iter().try_for_each(|entry| node.0.launch(entry, None).map(drop))?;
            Ok(node)
        })
    }
}

/// A running node, which any thread can use. Dropping it stops its actors as `waspnest stop` does. Its threads
/// last as long as the process.
pub struct Node(Arc<crate::node::Node>);

impl Node {
    /// Reads a manifest, as `waspnest run PATH` does.
    pub fn builder(path: impl AsRef<Path>) -> Result<Builder, Error> {
        attempt(|| Ok(Builder { manifest: Manifest::open(path.as_ref())?, natives: Vec::new() }))
    }

    /// Calls a method, and blocks for at most the manifest's `call_timeout`. `args` is a tuple, or `()` for none.
    pub fn call<T: DeserializeOwned>(&self, target: &str, method: &str, args: impl Serialize) -> Result<T, Error> {
        attempt(|| {
            let request = Payload { format: format::JSON, body: &message(method, args)? };
            Ok(serde_json::from_slice(&self.0.call(Target::parse(target), request, None)?.body)?)
        })
    }

    /// Puts a message in a mailbox, or fails at once.
    pub fn send(&self, target: &str, method: &str, args: impl Serialize) -> Result<(), Error> {
        attempt(|| {
            Ok(self.0.send(Target::parse(target), Payload { format: format::JSON, body: &message(method, args)? })?)
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Only a checkpoint can fail.
        _ = self.0.shut_down(None);
    }
}

fn message(method: &str, args: impl Serialize) -> serde_json::Result<Vec<u8>> {
    let args = Some(serde_json::to_string(&args)?).filter(|args| args != "null").unwrap_or("[]".into());
    Ok(format!(r#"{{"method":{},"args":{args}}}"#, json!(method)).into())
}
