//! What threads that are not actors can do. They act under the node's origin address, which takes no
//! mail, and they block for their answers.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::Node;
use super::family::Role;
use super::spawn::Birth;
use super::supervisor::Supervisor;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind, Ticket, format};
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::supervision::{Policy, Restart};
use crate::cluster;
use crate::manifest::ActorEntry;
use crate::sandbox::host::Payload;

#[derive(Default)]
pub struct Outside {
    last_call: AtomicU64,
    waiting: Mutex<FxHashMap<u64, SyncSender<Envelope>>>,
    /// It is read for as long as a message is being posted, so none gets in after a change.
    entrance: RwLock<Entrance>,
}

/// What the node still takes from the CLI and the library.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Entrance {
    #[default]
    Open,
    /// Actors are stopping. A message might never be handled, and its sender could not tell. A caller can.
    CallsOnly,
    /// The last checkpoint is being taken, so nothing that comes now would be kept.
    Closed,
}

fn stopping() -> Failure {
    Status::STOPPING.because("the node is stopping")
}

/// A ticket, and the way to wait for what is posted to it.
pub struct Question<'a> {
    node: &'a Node,
    pub ticket: Ticket,
    answers: Receiver<Envelope>,
}

impl Question<'_> {
    pub fn wait(&self, timeout: Duration) -> Option<Result<Envelope, Failure>> {
        let answer = match &self.node.simulation {
            Some(simulation) => simulation.run(self.node, timeout, || self.answers.try_recv().ok()),
            None => self.answers.recv_timeout(timeout).ok(),
        };
        Some(match answer? {
            Envelope { kind: Kind::Failure, format, body, .. } => {
                Err(Status(format).because(String::from_utf8_lossy(&body).into_owned()))
            }
            answer => Ok(answer),
        })
    }
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.node.outside.waiting.lock().remove(&self.ticket.call);
    }
}

impl Node {
    pub fn send(&self, to: Target<'_>, message: Payload<'_>) -> Result<(), Failure> {
        if let Some(peer) = self.route(to)? {
            return self.question_peer(&peer, to, cluster::Question::Send(message.format), message.body).map(drop);
        }
        self.send_here(self.directory.origin(), to, message)
    }

    /// Posts a message from an operator, of this node or another.
    pub(super) fn send_here(&self, from: Address, to: Target<'_>, message: Payload<'_>) -> Result<(), Failure> {
        self.admit(|| self.mail(to, Kind::Message, Ticket { caller: from, call: 0 }, message))
            .map(|woken| self.wake(woken))
    }

    pub(super) fn set_entrance(&self, entrance: Entrance) {
        *self.outside.entrance.write() = entrance;
    }

    /// Runs `post`, which nobody waits for an answer to, unless the node is too far into its stop.
    pub(super) fn admit<T>(&self, post: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let entrance = self.outside.entrance.read();
        if *entrance == Entrance::Open { post() } else { Err(stopping()) }
    }

    /// Refuses a command that would wait in vain, because no actor will run again.
    pub fn check_actors_run(&self) -> Result<(), Failure> {
        if *self.outside.entrance.read() == Entrance::Closed { Err(stopping()) } else { Ok(()) }
    }

    /// With no timeout, the manifest's `call_timeout` holds.
    pub fn call(&self, to: Target<'_>, request: Payload<'_>, timeout: Option<Duration>) -> Result<Envelope, Failure> {
        let timeout = timeout.unwrap_or(self.call_timeout());
        match self.route(to)? {
            Some(peer) => self.call_peer(&peer, to, request, timeout),
            None => {
                self.ask(timeout, |ticket| self.mail(to, Kind::Request, ticket, request).map(|woken| self.wake(woken)))
            }
        }
    }

    pub(super) fn call_timeout(&self) -> Duration {
        Duration::from_nanos(self.limits.call_timeout.0)
    }

    pub fn signal(&self, whom: Target<'_>, number: u32) -> Result<(), Failure> {
        match self.route(whom)? {
            Some(peer) => self.question_peer(&peer, whom, cluster::Question::Signal(number), &[]).map(drop),
            None => self.admit(|| self.signal_here(whom, number)),
        }
    }

    /// Returns once the actor is gone.
    pub fn kill(&self, whom: Target<'_>) -> Result<(), Failure> {
        const PATIENCE: Duration = Duration::from_secs(30);
        if let Some(peer) = self.route(whom)? {
            return self.kill_at_peer(&peer, whom, PATIENCE);
        }
        let address = self.with_target(whom, |ties| ties.address)?;
        self.await_death(address, PATIENCE, || self.doom(address, Reason::Killed.because("")))
    }

    /// Starts the founder of a new family, and returns once it has started. `file` stands in for a
    /// module of the manifest.
    pub fn launch(self: &Arc<Self>, entry: &ActorEntry, file: Option<&Path>) -> anyhow::Result<Address> {
        let blueprint = match file {
            Some(file) => self.load_file(&entry.module, file)?,
            None => self.blueprint(&entry.module)?,
        };
        let (limits, mut granted) = (blueprint.limits.with(&entry.limits), blueprint.granted.clone());
        granted.add(&entry.grants);
        let timeout = Duration::from_nanos(limits.start_time());
        let role = Role::found(blueprint, limits, granted, self);
        let args = Payload { format: format::JSON, body: &serde_json::to_vec(&entry.args.0)? };
        let supervisor = match (&entry.supervisor, entry.restart) {
            (Some(name), restart) => {
                self.supervisors.read().get(name).map(|known| (known.clone(), restart.unwrap_or(Restart::OnFailure)))
            }
            (None, restart) => restart.map(|restart| (Supervisor::new(Policy::default(), Address::NOBODY), restart)),
        };
        let (name, mut born) = (entry.name.as_deref(), Address::NOBODY);
        let started = self.ask(timeout, |starter| {
            let birth = Birth { role, name, args, starter, parent: Address::NOBODY, descent: None, supervisor };
            let _births = self.pause.births.read();
            let (address, actor) = self.spawn(birth)?;
            born = address;
            self.scheduler.submit(actor);
            Ok(())
        });
        let started = started.inspect_err(|_| self.doom(born, Reason::Killed.because("it did not start in time")));
        started.map(|_| born).with_context(|| format!("cannot start {}", entry.name.as_ref().unwrap_or(&entry.module)))
    }

    /// Runs `end`, unless the actor has ended, and waits until it has.
    pub(super) fn await_death(&self, address: Address, timeout: Duration, end: impl FnOnce()) -> Result<(), Failure> {
        let watched = self.ask(timeout, |ticket| {
            let watching = self.with_ties(address, |ties| ties.more().watchers.insert(ticket));
            watching.map(|_| end()).ok_or_else(|| Failure::no_such_actor(Target::Address(address)))
        });
        watched
            .map(drop)
            .or_else(|failure| if failure.status() == Status::NO_SUCH_ACTOR { Ok(()) } else { Err(failure) })
    }

    pub(super) fn ask(
        &self,
        timeout: Duration,
        start: impl FnOnce(Ticket) -> Result<(), Failure>,
    ) -> Result<Envelope, Failure> {
        let question = self.question();
        start(question.ticket)?;
        let timed_out =
            || Status::TIMED_OUT.because(format!("timed out after {}", humantime::format_duration(timeout)));
        question.wait(timeout).ok_or_else(timed_out)?
    }

    pub(super) fn question(&self) -> Question<'_> {
        let call = self.outside.last_call.fetch_add(1, Relaxed);
        let (sender, answers) = sync_channel(1);
        self.outside.waiting.lock().insert(call, sender);
        Question { node: self, ticket: Ticket { caller: self.directory.origin(), call }, answers }
    }

    #[cold]
    pub(super) fn answer_outside(&self, envelope: Envelope) {
        let waiting = self.outside.waiting.lock().remove(&envelope.id);
        if waiting.is_none_or(|sender| sender.try_send(envelope).is_err()) {
            self.counters.discarded_replies.fetch_add(1, Relaxed);
        }
    }
}
