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
use crate::actor::failure::{Outcome, Status};
use crate::clock;
use crate::manifest::Manifest;
use crate::node::Node;
use crate::runtime::Simulation;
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
    Crash,
    CrashOdds(u64),
}

#[derive(Deserialize)]
struct Mail {
    to: String,
    format: u32,
    body: Vec<u8>,
    timeout: Option<Duration>,
    /// Whether the reply's format follows its body, in four bytes, little-endian.
    #[serde(default)]
    appends_format: bool,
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
        let answer = |result: Outcome<Vec<u8>>| {
            print(serde_json::to_string(&result.map_err(|failure| (failure.status().0, failure.to_string())))?)
        };
        let simulated = Simulated { node, simulation: node.runtime.simulation.as_ref().expect("it has a seed") };
        let done = node.start_actors().and_then(|()| {
            answer(Ok(Vec::new()))?;
            stdin().lock().lines().try_for_each(|line| answer(simulated.take(serde_json::from_str(&line?)?)?))
        });
        node.runtime.log().flush();
        done
    }
}

struct Simulated {
    node: &'static Node,
    simulation: &'static Simulation,
}

impl Simulated {
    /// The outer error ends the simulation.
    fn take(&self, step: Step) -> Result<Outcome<Vec<u8>>> {
        let (operator, done) = (self.node.operator(), |()| Vec::new());
        let outcome = match step {
            Step::Call(Mail { to, format, body, timeout, appends_format }) => operator
                .call(Target::parse(&to), Payload { format, body: &body }, timeout)
                .map(|reply| [&reply.body, &reply.format.to_le_bytes()[..if appends_format { 4 } else { 0 }]].concat()),
            Step::Send(Mail { to, format, body, .. }) => {
                operator.send(Target::parse(&to), Payload { format, body: &body }).map(done)
            }
            Step::Kill(whom) => operator.kill(Target::parse(&whom)).map(done),
            Step::Advance(time) => Ok(self.advance(time).map(done)?),
            Step::Crash => Ok(self.crash_and_restart().map(done)?),
            Step::CrashOdds(one_in) => {
                self.simulation.set_crash_odds(one_in);
                Ok(Vec::new())
            }
        };
        if !self.simulation.is_down() {
            return Ok(outcome);
        }
        self.crash_and_restart()?;
        Ok(Err(Status::OUTCOME_UNKNOWN.because("the outcome is unknown: the node has crashed")))
    }

    fn advance(&self, time: Duration) -> Result<()> {
        let began = clock::now();
        loop {
            self.node.operator().advance(time.saturating_sub(Duration::from_nanos(clock::now() - began)));
            if !self.simulation.is_down() {
                return Ok(());
            }
            self.crash_and_restart()?;
            if Duration::from_nanos(clock::now() - began) >= time {
                return Ok(());
            }
        }
    }

    /// No crash strikes while the manifest's actors start.
    fn crash_and_restart(&self) -> Result<()> {
        let odds = self.simulation.set_crash_odds(0);
        self.simulation.crash(self.node.runtime);
        self.node.start_actors()?;
        self.simulation.set_crash_odds(odds);
        Ok(())
    }
}
