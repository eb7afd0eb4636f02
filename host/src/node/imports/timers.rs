//! A guest's timers. Each has at most one envelope on its way, and keeps its entry until that has come.

use std::sync::atomic::Ordering::Relaxed;

use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Status};
use crate::actor::table::Table;
use crate::checkpoint::records;
use crate::clock;
use crate::node::context::Context;
use crate::node::post::Due;
use crate::sandbox::host::{Outcome, Timers};
use crate::timer::Key;

pub struct Timer {
    tag: u64,
    due: u64,
    period: u64,
    /// A timer with no delay never enters the wheel.
    key: Option<Key>,
    cancelled: bool,
}

impl Timer {
    pub fn key(&self) -> Option<Key> {
        self.key
    }

    pub fn save(&self) -> records::Timer {
        records::Timer { tag: self.tag, due: self.due, period: self.period, cancelled: self.cancelled }
    }
}

impl Context {
    /// Returns the guest's tag, unless the timer was cancelled.
    pub(in crate::node) fn timer_fired(&mut self, id: u64) -> Option<u64> {
        let timer = self.timers.get_mut(id)?;
        let tag = (!timer.cancelled).then_some(timer.tag);
        if timer.period == 0 || timer.cancelled {
            self.remove_timer(id);
        } else {
            let now = clock::now();
            timer.due = (now - now.saturating_sub(timer.due) % timer.period).saturating_add(timer.period);
            timer.key = Some(self.node.timers.add(timer.due, Due::Timer(self.address, id)));
        }
        tag
    }

    pub(in crate::node) fn restore_timers(&mut self, saved: records::Table<records::Timer>) {
        let restore = |id, records::Timer { tag, due, period, cancelled }| Timer {
            tag,
            due,
            period,
            cancelled,
            key: Some(self.node.timers.add(due, Due::Timer(self.address, id))),
        };
        self.timers = Table::restore(saved, &mut self.charge, restore);
        self.node.counters.timers.fetch_add(self.timers.len(), Relaxed);
    }

    fn remove_timer(&mut self, id: u64) {
        self.timers.remove(id, &mut self.charge);
        self.node.counters.timers.fetch_sub(1, Relaxed);
    }
}

impl Timers for Context {
    fn start_timer(&mut self, delay: u64, period: u64, tag: u64) -> Outcome<u64> {
        if self.timers.len() >= self.role.limits.timers.0 {
            return Err(Failure::limit("timers", self.role.limits.timers));
        }
        let due = clock::now().saturating_add(delay);
        let id = self.timers.insert(Timer { tag, due, period, key: None, cancelled: false }, &mut self.charge)?;
        self.node.counters.timers.fetch_add(1, Relaxed);
        if delay == 0 {
            self.yielding = true;
            self.answer(self.address, Envelope::empty(Kind::Timer, self.address, id));
        } else if let Some(timer) = self.timers.get_mut(id) {
            timer.key = Some(self.node.timers.add(due, Due::Timer(self.address, id)));
        }
        Ok(id)
    }

    fn cancel_timer(&mut self, id: u64) -> Outcome {
        let timer = self.timers.get_mut(id).filter(|timer| !timer.cancelled);
        let timer = timer.ok_or_else(|| Status::INVALID.because("this actor has no such timer"))?;
        timer.cancelled = true;
        if timer.key.is_some_and(|key| self.node.timers.cancel(key)) {
            self.remove_timer(id);
        }
        Ok(())
    }
}
