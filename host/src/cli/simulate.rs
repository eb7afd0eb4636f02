//! `waspnest simulate`, which the SDK's `testing` module drives. A project has its own copy of the SDK, so this
//! protocol only ever gains variants and optional fields.

use std::io::{BufRead, stdin};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;

use super::print;
use crate::actor::address::Target;
use crate::actor::envelope::Payload;
use crate::actor::failure::Failure;
use crate::admin::Operator;
use crate::manifest::Manifest;
use crate::node::Node;
use crate::scheduler::STACK;

/// Run an application under a virtual clock, for a test that writes to standard input
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Simulate {
    path: PathBuf,
    #[arg(long)]
    seed: u64,
}

/// One command, as a line of JSON. The answer is a line with `Ok` and a body, or `Err` with a status and its cause. The
/// node's start gets such an answer too.
#[derive(Deserialize)]
enum Step {
    Send(Mail),
    Call(Mail),
    Kill(String),
    Advance(Duration),
}

#[derive(Deserialize)]
struct Mail {
    to: String,
    format: u32,
    body: Vec<u8>,
    timeout: Option<Duration>,
}

impl Simulate {
    pub fn execute(self) -> Result<()> {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn(move || self.run_steps())?;
        thread.join().map_err(|_| anyhow!("the simulation panicked"))?
    }

    fn run_steps(self) -> Result<()> {
        let mut manifest = Manifest::open(&self.path)?;
        manifest.build_crates()?;
        let node = Node::start(&manifest, Some(self.seed))?;
        let answer = |result: Result<Vec<u8>, Failure>| {
            print(serde_json::to_string(&result.map_err(|failure| (failure.status().0, failure.to_string())))?)
        };
        let done =
            manifest.actor.iter().try_for_each(|entry| node.operator().launch(entry, None).map(drop)).and_then(|()| {
                answer(Ok(Vec::new()))?;
                stdin().lock().lines().try_for_each(|line| answer(take(serde_json::from_str(&line?)?, node.operator())))
            });
        node.runtime.log().flush();
        done
    }
}

fn take(step: Step, operator: Operator) -> Result<Vec<u8>, Failure> {
    match step {
        Step::Call(Mail { to, format, body, timeout }) => {
            return operator
                .call(Target::parse(&to), Payload { format, body: &body }, timeout)
                .map(|reply| reply.body.to_vec());
        }
        Step::Send(Mail { to, format, body, .. }) => {
            operator.send(Target::parse(&to), Payload { format, body: &body })?
        }
        Step::Kill(whom) => operator.kill(Target::parse(&whom))?,
        Step::Advance(time) => operator.advance(time),
    }
    Ok(Vec::new())
}
