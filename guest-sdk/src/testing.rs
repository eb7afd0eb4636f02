//! Runs an application's real actors from `cargo test`, on one thread and under a virtual clock.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Call, Error, Reference, Result};

/// A simulated node, which runs only during calls of these methods. Each method panics if the node has failed.
pub struct Simulation {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Simulation {
    /// Builds the application at `path`, and starts its actors. The seed fixes the order in which actors take
    /// their turns, and their random numbers.
    ///
    /// It runs the binary that the variable `WASPNEST` names, or else `waspnest` from PATH.
    #[track_caller]
    pub fn start(path: impl AsRef<Path>, seed: u64) -> Self {
        let mut command = Command::new(env::var_os("WASPNEST").unwrap_or("waspnest".into()));
        command.args(["simulate", "--seed", &seed.to_string(), "--"]).arg(path.as_ref());
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("cannot run waspnest: put it on PATH, or its path in WASPNEST");
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut simulation = Self { process, answers };
        simulation.answer().expect("the start has no answer but success");
        simulation
    }

    /// Makes a call, and runs until its answer. Time passes only while all actors wait.
    #[track_caller]
    pub fn call<T: DeserializeOwned>(&mut self, mut call: Call<T>) -> Result<T> {
        let body = self.take(json!({"Call": call.take_as_json()?}))?;
        call.read(body)
    }

    /// Puts a message in its mailbox. It is handled during a later step.
    #[track_caller]
    pub fn send<T>(&mut self, mut message: Call<T>) -> Result<()> {
        self.take(json!({"Send": message.take_as_json()?})).map(drop)
    }

    /// Ends an actor, and runs until it is gone.
    #[track_caller]
    pub fn kill(&mut self, whom: &impl Reference) -> Result<()> {
        self.take(json!({"Kill": whom.target().to_string()})).map(drop)
    }

    /// Lets time pass, and runs all that happens in it.
    #[track_caller]
    pub fn advance(&mut self, time: Duration) {
        self.take(json!({"Advance": time})).expect("time always passes");
    }

    /// Crashes the node, and starts it again. Only what durable actors have committed is left.
    #[track_caller]
    pub fn crash(&mut self) {
        self.take(json!("Crash")).expect("a crash always works");
    }

    /// From now on, the seed picks about one in this many steps for a [`crash`](Self::crash). A step is one callback or one
    /// commit. A call that a crash cuts off fails with [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). Zero ends this.
    #[track_caller]
    pub fn crash_one_in(&mut self, steps: u64) {
        self.take(json!({"CrashOdds": steps})).expect("any odds work");
    }

    #[track_caller]
    fn take(&mut self, step: Value) -> Result<Vec<u8>> {
        // A write error can be ignored: if the node has ended, reading its answer fails too.
        _ = self.process.stdin.as_ref().expect("it is piped").write_all(format!("{step}\n").as_bytes());
        self.answer()
    }

    #[track_caller]
    fn answer(&mut self) -> Result<Vec<u8>> {
        let mut line = String::new();
        let answer = self.answers.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
        let answer: Result<_, (u32, String)> = answer.expect("the node has ended, and says why on standard error");
        answer.map_err(|(status, text)| Error::from_host(status, text))
    }
}

/// Closing the node's standard input ends the node.
impl Drop for Simulation {
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}
