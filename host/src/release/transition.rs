//! Takes one node from its application to another.
//!
//! The steps that lose nothing come first: upgrades, and then the starts of new actors. Restarts follow, and only a release
//! that has been committed stops the actors that it removes. So whatever fails, there is as little as possible to undo.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::plan::{Change, Fate, Plan, Unpins};
use super::report::Outcome;
use super::{checks, supervisors};
use crate::admin;
use crate::runtime::{self, SwitchMode};
use crate::supervision::Child;

/// Upgraded actors hold their mail until the release is committed, but no longer than this.
const PROBATION: Duration = Duration::from_millis(500);

/// This many actors restart or stop at a time.
const AT_ONCE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// If any part fails, all is undone.
    AllOrNothing,
    /// The release holds whatever fails. An actor that cannot take the new code gets it when it restarts.
    BestEffort,
}

pub struct Transition {
    change: Change,
    mode: Mode,
    plan: Plan,
    /// The serial number of the first actor that has been spawned since the transition began.
    first_serial: u64,
    outcome: Outcome,
    /// The children whose ordered restarts have failed.
    unstarted: Vec<Child>,
}

impl Transition {
    /// Replaces the application, and gives every actor its new limits and grants. This waits for no actor, so it works
    /// before the node's threads have started.
    pub fn begin(change: Change, mode: Mode) -> Self {
        let (runtime, first_serial) = (change.runtime, change.runtime.registry().spawned());
        let is_postponed = |name: &&String| mode == Mode::AllOrNothing && change.has_new_code(name);
        let postponed = runtime.keys.modules().iter().filter(is_postponed).cloned().collect();
        runtime
            .switch
            .prepare(if mode == Mode::AllOrNothing { SwitchMode::Undoable } else { SwitchMode::Final }, postponed);
        checks::enlist(runtime, &Plan::new(&change));

        supervisors::set_policies(runtime, &change.new.rules);
        let mut meanwhile = (*change.new).clone();
        for removed in change.old.modules().filter(|module| change.new.module(&module.name).is_err()) {
            meanwhile.insert((**removed).clone());
        }
        runtime.set_application(meanwhile.into());

        // This one also has the actors that have started during the first.
        let plan = Plan::new(&change);
        checks::enlist(runtime, &plan);
        plan.families.values().for_each(|role| change.new.renew_family(role));
        for step in &plan.steps {
            match step.fate {
                Fate::Stay | Fate::Stuck => runtime::renew(runtime, step.address),
                Fate::Deactivate => runtime.local().ask_to_stop(step.address, false),
                Fate::Upgrade(_) | Fate::Restart | Fate::Replace | Fate::Stop => {}
            }
        }
        Self { change, mode, plan, first_serial, outcome: Outcome::default(), unstarted: Vec::new() }
    }

    /// `commit` runs once nothing else can fail.
    pub fn finish(mut self, commit: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        let runtime = self.change.runtime;
        let (verdict, probation) = channel::<()>();
        let outcome = std::thread::scope(|scope| {
            let _ends_the_wait = verdict;
            let timer = std::thread::Builder::new().name("probation".into()).spawn_scoped(scope, move || {
                if probation.recv_timeout(PROBATION) == Err(RecvTimeoutError::Timeout) {
                    runtime.switch.end_probation(runtime);
                }
            });
            timer
                .map_err(Into::into)
                .and_then(|_| self.advance())
                .and_then(|()| commit())
                .map_err(|error| self.undo(error))
        });
        runtime.switch.finish(runtime);
        self.unstarted.iter().for_each(|child| supervisors::leave_to_policy(runtime, child));
        outcome.map(|()| self.clear_away())
    }

    fn advance(&mut self) -> Result<()> {
        let (change, runtime) = (self.change.clone(), self.change.runtime);
        self.outcome.behind = self.plan.all(|fate| matches!(fate, Fate::Stuck)).len();
        self.note(checks::explain_stuck(runtime, &self.plan))?;
        let (upgraded, failures) = runtime.switch.run(runtime, change.timeout);
        self.outcome.upgraded = upgraded + self.plan.all(|fate| matches!(fate, Fate::Deactivate)).len();
        self.outcome.behind += failures.len();
        self.note(checks::explain_failures(runtime, &failures))?;

        for key in self.plan.starts(&change).collect::<Vec<_>>() {
            self.start(key)?;
        }
        for (key, address) in self.plan.founders.clone() {
            self.note(supervisors::supervise(&change, &key, address).err().map(|error| format!("{error:#}")))?;
        }
        for some in self.plan.all(|fate| matches!(fate, Fate::Restart)).chunks(AT_ONCE) {
            let (children, causes): (Vec<_>, Vec<_>) =
                supervisors::restart(runtime, some, change.timeout).into_iter().unzip();
            self.outcome.restarted += some.len() - children.len();
            self.unstarted.extend(children);
            self.note(causes.into_iter().next())?;
        }
        let replaced = self.plan.all(|fate| matches!(fate, Fate::Replace));
        for (key, address) in self.plan.founders.clone().into_iter().filter(|(_, address)| replaced.contains(address)) {
            supervisors::stop(runtime, &[address], change.timeout);
            self.outcome.stopped += 1;
            self.start(&key)?;
        }
        Ok(())
    }

    fn start(&mut self, key: &str) -> Result<()> {
        let runtime = self.change.runtime;
        let started = admin::start_entry(runtime, key);
        let is_here = !self.change.new.is_singleton(key) || runtime.registry().names.lookup(key).is_some();
        self.outcome.started += usize::from(started.is_ok() && is_here);
        self.note(started.err().map(|error| format!("{error:#}")))
    }

    /// A fault fails the transition, or is only a warning.
    fn note(&mut self, fault: Option<String>) -> Result<()> {
        match fault {
            Some(fault) if self.mode == Mode::AllOrNothing => return Err(anyhow!(fault)),
            fault => self.outcome.warnings.extend(fault),
        }
        Ok(())
    }

    /// Goes back to the old application. Returns `error`, with what could not be undone.
    fn undo(&mut self, error: anyhow::Error) -> anyhow::Error {
        let runtime = self.change.runtime;
        let back = Change {
            old: runtime.application(),
            new: self.change.old.clone(),
            unpins: Unpins::None,
            starts: self.plan.founders.keys().cloned().collect(),
            expendable_from: self.first_serial,
            ..self.change.clone()
        };
        let mut back = Self::begin(back, Mode::BestEffort);
        // Best effort fails at nothing.
        _ = back.advance();
        runtime.switch.end_probation(runtime);
        self.unstarted.append(&mut back.unstarted);
        match back.clear_away().warnings.join("; ") {
            left if left.is_empty() => error,
            left => anyhow!("{error:#}\nnot all could be undone: {left}"),
        }
    }

    /// Stops what the new application has no place for.
    fn clear_away(mut self) -> Outcome {
        let Change { runtime, timeout, .. } = self.change;
        let mut stops = self.plan.all(|fate| matches!(fate, Fate::Stop));
        if runtime.application().modules().count() > self.change.new.modules().count() {
            // Roles that agree with the application so far must be looked at again.
            self.change.new = Arc::new(self.change.new.successor());
            runtime.set_application(self.change.new.clone());
            stops = Plan::new(&self.change).all(|fate| matches!(fate, Fate::Stop));
        }
        stops.rchunks(AT_ONCE).for_each(|some| supervisors::stop(runtime, some, timeout));
        self.outcome.stopped += stops.len();
        runtime.supervisors.lock().retain(|name, _| self.change.new.rules.supervisors.contains_key(name));
        runtime.keys.queue.sweep_now();

        let mut deactivated = self.plan.all(|fate| matches!(fate, Fate::Deactivate));
        let have_ended = || {
            deactivated.retain(|&address| runtime.registry().is_alive(address));
            deactivated.is_empty()
        };
        if !admin::wait_until(timeout, have_ended) {
            self.outcome.behind += deactivated.len();
            self.outcome
                .warnings
                .push("some durable actors have yet to stop, and then get the new code: see --timeout".into());
        }
        self.outcome
    }
}
