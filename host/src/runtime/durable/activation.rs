//! What a durable actor has beyond an ordinary one, and its dealings with the writer.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::ending::Ending;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::{CallId, Payload, Ticket, format};
use crate::actor::failure::{Outcome, Status};
use crate::actor::key::Key;
use crate::application::{Role, StoreQuota};
use crate::clock;
use crate::durable::{Agenda, Done, Handle, Intake, Item, Job, Journal, Scan};
use crate::net::SocketId;
use crate::runtime::Runtime;
use crate::store::{Found, Range, Read, State};

/// How many reads of its map an actor can have waiting, and how many of them go with one job.
const MAX_RANGES: usize = 1024;
const RANGES_IN_A_JOB: usize = 8;

pub(super) enum Stage {
    /// The store has yet to be asked for the actor.
    New,
    Loading,
    /// The actor starts with this state, once there is memory for it.
    Loaded {
        state: Option<State>,
        since: u64,
        /// When it next looks for that memory.
        next_look: u64,
        _charge: Charge,
    },
    /// The guest has been called. The lifecycle knows how far it has got.
    Started,
    /// The instance is gone, and the last commits are awaited.
    Ending(Box<Ending>),
}

/// The state from `init` is stored only with the first handler, so that looking for a key, or a refused call, does not make
/// the key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// The store has no state for the key, and no handler has run.
    Blank,
    /// The open turn has the first mail.
    FirstTurn,
    Stored,
}

/// A guest's read of its map.
struct MapRead {
    call: CallId,
    range: Range,
    _charge: Charge,
}

/// Who waits for one read of the job in flight.
enum Asker {
    Load,
    Range(MapRead),
    Intake,
    Agenda,
}

pub struct Activation {
    pub handle: Arc<Handle>,
    pub journal: Journal,
    pub agenda: Agenda,
    pub(super) intake: Intake,
    pub(super) stage: Stage,
    pub(super) presence: Presence,
    /// Whether another node can take the key, so that even a turn that changes nothing must ask the store.
    is_shared: bool,
    /// The reads of the map that the store has yet to be asked for.
    ranges: VecDeque<MapRead>,
    /// `Some` while a job is with the writer.
    askers: Option<Vec<Asker>>,
    /// The sockets that the actor has connected itself. Writing to one is like a call.
    pub outbound: FxHashSet<SocketId>,
    /// When a start that awaits has taken too long.
    pub(super) start_deadline: Option<u64>,
    /// When a stop no longer waits for the handlers that are under way.
    pub(super) stop_deadline: Option<u64>,
    /// Why the open turn must be discarded, although the guest has not trapped.
    pub(super) abort: Option<String>,
    /// How many activations in a row, this one too, have yet to take anything from the intake.
    pub(super) fruitless: u32,
    pub(super) starting: Option<Arc<()>>,
    quota: Option<&'static StoreQuota>,
}

impl Activation {
    pub(super) fn new(key: Key, address: Address, role: &Role, is_shared: bool) -> Self {
        let quota = Some(role.tenant()).filter(|tenant| !tenant.is_operator()).map(|tenant| &tenant.store);
        Self {
            handle: Handle::new(key, address),
            journal: Journal::new(Charge::none(&role.family.memory), quota),
            agenda: Agenda::default(),
            intake: Intake::new(Charge::none(&role.family.mail)),
            stage: Stage::New,
            presence: Presence::Blank,
            is_shared,
            ranges: VecDeque::new(),
            askers: None,
            outbound: FxHashSet::default(),
            start_deadline: None,
            stop_deadline: None,
            abort: None,
            fruitless: 1,
            starting: Some(role.tenant().starting.clone()),
            quota,
        }
    }

    pub fn key(&self) -> &Key {
        &self.handle.key
    }

    /// Whether nothing is with the store, or waits to go there.
    pub(super) fn is_settled(&self) -> bool {
        self.askers.is_none() && self.journal.is_settled()
    }

    /// Whether the actor has started, and has nothing in hand.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.stage, Stage::Started) && self.is_settled() && self.intake.is_empty() && self.agenda.is_idle()
    }

    pub fn read_range(&mut self, call: CallId, range: Range, role: &Role) -> Outcome {
        if self.ranges.len() >= MAX_RANGES {
            return Err(Status::LIMIT.because(format!("an actor can have {MAX_RANGES} reads of its map waiting")));
        }
        let _charge = Charge::new(&role.family.memory, size_of::<MapRead>() + range.from.len() + range.to.len())?;
        self.ranges.push_back(MapRead { call, range, _charge });
        Ok(())
    }

    /// Gives the writer all that waits for it, unless it has a job of this actor already.
    pub(super) fn submit(&mut self, runtime: &Runtime) {
        if self.askers.is_some() {
            return;
        }
        let (commit, bytes) = self.journal.take_commit(self.is_shared).unzip();
        let mut reads = Vec::new();
        if matches!(self.stage, Stage::New) {
            self.stage = Stage::Loading;
            reads.push((Asker::Load, Read::Actor));
        }
        if !matches!(self.stage, Stage::Ending(_)) {
            let ranges = self.ranges.drain(..self.ranges.len().min(RANGES_IN_A_JOB));
            for read in ranges {
                let entries = Read::Entries(read.range.clone());
                reads.push((Asker::Range(read), entries));
            }
            reads.extend(self.intake.take_lookups().map(|key| (Asker::Intake, Read::Record(key))));
            reads.extend(self.agenda.begin_fetch(&self.journal).map(|fetch| (Asker::Agenda, fetch)));
        }
        if commit.is_some() || !reads.is_empty() {
            let (askers, reads) = reads.into_iter().unzip();
            self.askers = Some(askers);
            let job = Job { handle: self.handle.clone(), commit, bytes: bytes.unwrap_or(0), reads };
            match self.quota {
                Some(quota) => runtime.keys.queue.push_at(quota.schedule(job.operations(), job.bytes), job),
                None => runtime.keys.queue.push(job),
            }
        }
    }

    /// Takes in the outcome of the job in flight, if that has come. After an error, the activation must end.
    pub(super) fn collect(&mut self, runtime: &Runtime, role: &Role) -> Outcome {
        let Some(Done { committed, found }) = self.askers.as_ref().and_then(|_| self.handle.take_done()) else {
            return Ok(());
        };
        let askers = self.askers.take().unwrap_or_default();
        self.journal.confirm(committed?);
        if matches!(self.stage, Stage::Ending(_)) {
            return Ok(());
        }
        askers.into_iter().zip(found).try_for_each(|(asker, found)| self.take_found(runtime, role, asker, found))
    }

    fn take_found(&mut self, runtime: &Runtime, role: &Role, asker: Asker, found: Outcome<Found>) -> Outcome {
        let (delivery, caller) = (runtime.delivery(), self.handle.address);
        match (asker, found) {
            (_, Ok(Found::Actor(stored))) => {
                self.presence = if stored.state.is_some() { Presence::Stored } else { Presence::Blank };
                let state = self.journal.load(stored);
                let _charge =
                    Charge::regardless(&role.family.memory, state.as_ref().map_or(0, |state| state.bytes.len()));
                self.stage = Stage::Loaded { state, since: clock::now(), next_look: 0, _charge };
            }
            (Asker::Range(read), Ok(Found::Entries(page))) => {
                match self.journal.overlay(read.range, page, &role.limits) {
                    Scan::Continue(rest) => self.ranges.push_front(MapRead { range: rest, ..read }),
                    Scan::Reply(body) => {
                        let page = Payload { format: format::RAW, body: &body };
                        delivery.local.wake(delivery.reply(Ticket { caller, call: read.call }, caller, page));
                    }
                }
            }
            (_, Ok(Found::Entries(_))) => unreachable!("only a range asks for entries"),
            (_, Ok(Found::Record(record))) => self.intake.note_record(Ok(record)),
            (_, Ok(Found::Work(fetched))) => {
                self.agenda.end_fetch(Some(fetched)).into_iter().for_each(|work| self.intake.push(Item::Work(work)));
            }
            (Asker::Load, Err(failure)) => return Err(failure),
            (Asker::Range(MapRead { call, .. }), Err(failure)) => {
                delivery.fail(Ticket { caller, call }, caller, &failure)
            }
            (Asker::Intake, Err(failure)) => self.intake.note_record(Err(failure)),
            (Asker::Agenda, Err(_)) => drop(self.agenda.end_fetch(None)),
        }
        Ok(())
    }

    /// For a simulated crash: the job in flight has been dropped, or its outcome is never learnt.
    pub(super) fn forget_job(&mut self) {
        self.askers = None;
    }
}
