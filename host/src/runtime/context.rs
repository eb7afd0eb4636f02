//! The host's side of one actor. Only the holder of the actor's run token touches it, so it has no locks.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use super::Runtime;
use super::durable::{Activation, Effect};
use super::hibernation::LastTry;
use super::preemption::{self, Pace};
use super::token::RunToken;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::failure::{Exit, Failure, Outcome};
use crate::actor::lineage::{Descent, Lineage};
use crate::actor::mailbox::Woken;
use crate::application::Role;
use crate::clock;
use crate::lifecycle::Lifecycle;
use crate::log::{Allowed, Label, Level, Rate, Speaker};
use crate::outbox::Outbox;
use crate::registry::Meters;
use crate::resources::{Owner, Resources};
use crate::sandbox::host::Host;
use crate::scheduler::WorkerContext;
use crate::supervision::Supervisor;

/// What an element of a guest's table costs the host.
const ELEMENT_BYTES: usize = 8;

pub struct Context {
    pub(super) runtime: &'static Runtime,
    pub(super) owner: Owner<RunToken>,
    pub(super) lifecycle: Lifecycle,
    pub(super) resources: Resources,
    pub(super) outbox: Outbox<Effect>,
    /// Only a durable actor has this, and an outbox that holds.
    pub(super) durable: Option<Box<Activation>>,
    /// The context of the worker that runs the actor, on loan for the turn.
    pub(super) worker: WorkerContext<RunToken>,
    pub(super) pace: Pace,
    /// Whether the turn ends after this callback.
    pub(super) is_yielding: bool,
    /// Whether a tick has found the actor running, since the last look for that.
    pub(super) is_busy: bool,
    /// Whether this instance has been considered for the awake list.
    pub(super) is_listed: bool,
    pub(super) last_try: LastTry,
    pub(super) footprint: Footprint,
    pub(super) kin: Kin,
    log_rate: Rate,
}

/// The largest that the instance's memory and tables have been, which is what the actor pays for.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub memory: usize,
    pub table_elements: usize,
}

/// An actor's place among its ancestors and children.
#[derive(Default)]
pub(super) struct Kin {
    /// It makes the actor count toward its ancestors' limits on children. A founder has none.
    pub descent: Option<Descent>,
    /// What the actor's own children count toward. It is made at the first spawn.
    pub lineage: Option<Lineage>,
    /// The supervisor for its next supervised child.
    pub supervisor: Option<Arc<Supervisor>>,
}

impl Kin {
    /// Counts one more child, unless that would pass the limit of the actor or of one of its ancestors.
    pub fn count_child(&mut self, role: &Role) -> Outcome<Descent> {
        let lineage = match (self.lineage.take(), &self.descent) {
            (Some(lineage), _) => lineage,
            (None, Some(descent)) => descent.lineage(role.limits.children.0)?,
            (None, None) => role.family.lineage.clone(),
        };
        self.lineage.insert(lineage).add_child()
    }
}

impl Context {
    pub(super) fn new(
        runtime: &'static Runtime,
        address: Address,
        role: Arc<Role>,
        charge: Charge,
        lifecycle: Lifecycle,
    ) -> Self {
        Self {
            runtime,
            owner: Owner { address, role, charge, services: &runtime.services },
            lifecycle,
            resources: Resources::default(),
            outbox: Outbox::direct(),
            durable: None,
            worker: WorkerContext::default(),
            pace: Pace::Brief,
            is_yielding: false,
            is_busy: false,
            is_listed: false,
            last_try: LastTry::None,
            footprint: Footprint::default(),
            kin: Kin::default(),
            log_rate: Rate::default(),
        }
    }

    #[inline]
    pub(super) fn address(&self) -> Address {
        self.owner.address
    }

    #[inline]
    pub(super) fn meters(&self) -> &'static Meters {
        static UNSEEN: LazyLock<Meters> = LazyLock::new(Meters::default);
        if self.is_actor() { &self.runtime.registry().slot(self.address()).meters } else { &UNSEEN }
    }

    /// This is false for code that [`try_out`](super::try_out) runs.
    #[inline]
    pub(super) fn is_actor(&self) -> bool {
        self.address() != Address::NOBODY
    }

    /// Lets other threads see the actor's phase.
    pub(super) fn show_phase(&self) {
        self.meters().show(self.lifecycle.phase().into());
    }

    /// Has an actor that this one has woken run next, on this worker.
    #[inline(always)]
    pub(super) fn follow(&mut self, Woken(token): Woken<RunToken>) {
        if let Some(token) = token {
            self.runtime.local().scheduler.follow(&mut self.worker, token);
        }
    }

    /// Books the time since the worker last read the clock to this actor.
    pub(super) fn book_time(&mut self) {
        let lap = self.worker.lap();
        self.book_lap(lap, self.worker.index());
    }

    pub(super) fn book_lap(&self, lap: u64, worker: usize) {
        self.meters().busy_time.add(lap);
        self.runtime.workers[worker].busy_time.add(lap);
    }

    /// The part of the actor's charge that is for its instance.
    pub(super) fn instance_bytes(&self) -> usize {
        self.owner.role.code().instance_bytes() + self.footprint.memory + self.footprint.table_elements * ELEMENT_BYTES
    }

    pub(super) fn log_label(&self) -> Label {
        self.runtime.registry().read(self.address(), |actor| actor.log_label(&self.owner.role)).unwrap_or_default()
    }

    /// Logs a line, within the rates of the actor and of its family.
    pub(super) fn log_line(&mut self, level: Level, speaker: fn(Label) -> Speaker, text: impl Display) {
        let (log, role) = (self.runtime.log(), &self.owner.role);
        if !log.shows(level) || !self.is_actor() {
            return;
        }
        let now = clock::now();
        let allowed = match self.log_rate.allow(now, role.limits.log_rate.0) {
            Allowed::No => return,
            own => own.max(role.family.allow_log_line(now)),
        };
        match allowed {
            Allowed::Yes => log.line(level, speaker(self.log_label()), text),
            Allowed::NoMore => {
                log.line(Level::Warn, Speaker::About(self.log_label()), "over the limit `log_rate`: lines are dropped")
            }
            Allowed::No => {}
        }
    }
}

impl Host for Context {
    type Effects = Self;

    #[inline(always)]
    fn effects(&mut self) -> Outcome<&mut Self> {
        self.outbox.check_open().map(|()| self)
    }

    fn tick(&mut self) -> Result<(), Exit> {
        preemption::tick(self)
    }

    fn excuse_time(&mut self) {
        self.pace.restart_clock();
    }

    #[inline]
    fn end_callback(&mut self) {
        preemption::end_callback(self);
    }

    fn grow_memory(&mut self, bytes: usize) -> Outcome {
        let max = self.owner.role.limits.memory;
        if bytes > max.0 {
            return Err(Failure::limit("memory", max));
        }
        self.owner.charge.grow(bytes.saturating_sub(self.footprint.memory))?;
        self.footprint.memory = self.footprint.memory.max(bytes);
        self.meters().memory.set(self.footprint.memory as u64);
        Ok(())
    }

    fn grow_tables(&mut self, elements: usize) -> Outcome {
        let max = self.owner.role.limits.table_elements;
        if elements > max.0 {
            return Err(Failure::limit("table_elements", max));
        }
        self.owner.charge.grow(elements.saturating_sub(self.footprint.table_elements) * ELEMENT_BYTES)?;
        self.footprint.table_elements = self.footprint.table_elements.max(elements);
        Ok(())
    }
}
