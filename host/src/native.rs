//! The methods of a native actor, in both formats.

use std::fmt::Display;

use anyhow::ensure;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::actor::envelope::{Payload, format};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::methods::{JsonMessage, hash};
use crate::runtime::Handler;

/// An actor of the embedding program's own code. It is not sandboxed, and has a thread to itself, so it may block.
/// Its methods run one at a time, and a panic ends it.
#[derive(Default)]
pub struct Native(Vec<Method>);

struct Method {
    name: String,
    signature: String,
    hash: u64,
    run: Handler,
}

fn bad(cause: impl Display) -> Failure {
    Status::BAD_ARGUMENTS.because(format!("wrong arguments: {cause}"))
}

impl Native {
    /// Adds a method. The signature has the types as the callers' protocol spells them, such as
    /// `"add(i64, String) -> u64"`. `run` takes the arguments as a tuple, and its error fails the call.
    pub fn method<A: DeserializeOwned, T: Serialize, E: Display>(
        mut self,
        signature: &str,
        mut run: impl FnMut(A) -> Result<T, E> + Send + 'static,
    ) -> Self {
        let mut signature: String = signature.split_whitespace().collect();
        if !signature.contains("->") {
            signature += "->()";
        }
        let run = move |Payload { format, body }: Payload<'_>| {
            let failed = |cause: &dyn Display| Status::FAILED.because(cause.to_string());
            if format == format::JSON {
                let args = serde_json::from_slice(if body == b"[]" { b"null" } else { body }).map_err(bad)?;
                serde_json::to_vec(&run(args).map_err(|cause| failed(&cause))?).map_err(|cause| failed(&cause))
            } else {
                let args = postcard::from_bytes(body).map_err(bad)?;
                postcard::to_allocvec(&run(args).map_err(|cause| failed(&cause))?).map_err(|cause| failed(&cause))
            }
        };
        let name = signature.split('(').next().unwrap_or_default().into();
        self.0.push(Method { name, hash: hash(&signature), signature, run: Box::new(run) });
        self
    }

    pub(crate) fn into_handler(mut self) -> anyhow::Result<Handler> {
        for (index, Method { name, signature, .. }) in self.0.iter().enumerate() {
            let is_plain =
                !name.is_empty() && signature.contains(")->") && signature.contains('(') && !signature.contains(':');
            ensure!(is_plain, "`{signature}` is not a signature such as `add(i64, String) -> u64`");
            ensure!(self.0[..index].iter().all(|earlier| earlier.name != *name), "two methods are called {name}");
        }
        Ok(Box::new(move |mail| self.dispatch(mail)))
    }

    fn dispatch(&mut self, mail: Payload<'_>) -> Outcome<Vec<u8>> {
        let Payload { format, body } = mail.without_shape();
        let (method, body) = match (format, body.split_first_chunk()) {
            (format::BINARY, Some((&hash, args))) => {
                (self.0.iter_mut().find(|known| known.hash == u64::from_le_bytes(hash)), args)
            }
            (format::JSON, _) => {
                let JsonMessage { method, args } = serde_json::from_slice(body).map_err(bad)?;
                (self.0.iter_mut().find(|known| known.name == method), args.get().as_bytes())
            }
            (format::SELF_DESCRIBING, _) => return Err(bad("a native actor takes no self-describing messages")),
            _ => return Err(bad("this actor takes a method and its arguments, not raw bytes")),
        };
        let method = method.ok_or_else(|| Status::UNKNOWN_METHOD.because("no method of that name and those types"))?;
        (method.run)(Payload { format, body })
    }
}
