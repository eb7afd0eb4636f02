//! A guest's timers. Each has at most one envelope on its way, and keeps its entry until that has come.

use std::sync::atomic::Ordering::Relaxed;

use super::{Owner, Resource, Token};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::table::{Table, TableImage};
use crate::clock;
use crate::delivery::{Due, TimerId};
use crate::stored::stored;
use crate::timer::Key;

struct Timer {
    tag: u64,
    due: u64,
    /// Zero for a timer that fires once.
    period: u64,
    /// Its entry in the wheel. A timer with no delay never gets one.
    key: Option<Key>,
    is_cancelled: bool,
}

impl Timer {
    fn schedule<T: Token>(&mut self, owner: &Owner<T>, id: TimerId) {
        self.key = Some(owner.delivery().local.timers.add(self.due, Due::Timer(owner.address, id)));
    }

    /// Returns false if its envelope is under way.
    fn unschedule<T: Token>(&self, owner: &Owner<T>) -> bool {
        self.key.is_some_and(|key| owner.delivery().local.timers.cancel(key))
    }
}

#[derive(Default)]
pub struct Timers(Table<TimerId, Timer>);

impl Timers {
    pub fn any(&self) -> bool {
        self.0.len() > 0
    }

    pub fn start<T: Token>(&mut self, owner: &mut Owner<T>, delay: u64, period: u64, tag: u64) -> Outcome<TimerId> {
        if self.0.len() >= owner.role.limits.timers.0 {
            return Err(Failure::limit("timers", owner.role.limits.timers));
        }
        let due = clock::now().saturating_add(delay);
        let id = self.0.insert(Timer { tag, due, period, key: None, is_cancelled: false }, &mut owner.charge)?;
        owner.services.guest_timers.fetch_add(1, Relaxed);
        if delay == 0 {
            owner.post(Envelope::empty(Kind::Timer, owner.address, id.0));
        } else if let Some(timer) = self.0.get_mut(id) {
            timer.schedule(owner, id);
        }
        Ok(id)
    }

    pub fn stop<T: Token>(&mut self, owner: &mut Owner<T>, id: TimerId) -> Outcome {
        let timer = self.0.get_mut(id).filter(|timer| !timer.is_cancelled);
        let timer = timer.ok_or_else(|| Status::INVALID.because("this actor has no such timer"))?;
        timer.is_cancelled = true;
        if timer.unschedule(owner) {
            self.remove(owner, id);
        }
        Ok(())
    }

    fn remove<T: Token>(&mut self, owner: &mut Owner<T>, id: TimerId) {
        self.0.remove(id, &mut owner.charge);
        owner.services.guest_timers.fetch_sub(1, Relaxed);
    }
}

stored! {
    pub struct TimerImage {
        pub tag: u64,
        pub due: u64,
        pub period: u64,
        pub is_cancelled: bool,
    }
}

impl Resource for Timers {
    type Image = TableImage<TimerImage>;

    fn receive<T: Token>(&mut self, owner: &mut Owner<T>, envelope: &mut Envelope) -> Option<u64> {
        let id = (envelope.kind == Kind::Timer).then_some(TimerId(envelope.id))?;
        let timer = self.0.get_mut(id)?;
        let tag = (!timer.is_cancelled).then_some(timer.tag);
        if timer.period == 0 || timer.is_cancelled {
            self.remove(owner, id);
        } else {
            // Ticks that the actor has been too busy for are skipped.
            let now = clock::now();
            timer.due = (now - now.saturating_sub(timer.due) % timer.period).saturating_add(timer.period);
            timer.schedule(owner, id);
        }
        tag
    }

    fn cancel<T: Token>(&mut self, owner: &mut Owner<T>) {
        for (_, timer) in self.0.drain(&mut owner.charge) {
            timer.unschedule(owner);
            owner.services.guest_timers.fetch_sub(1, Relaxed);
        }
    }

    fn shrink(&mut self, charge: &mut Charge) {
        self.0.shrink(charge);
    }

    fn export<T: Token>(&self, _: &Owner<T>) -> Self::Image {
        self.0.export(|&Timer { tag, due, period, is_cancelled, .. }| TimerImage { tag, due, period, is_cancelled })
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        let timer =
            |_, TimerImage { tag, due, period, is_cancelled }| Timer { tag, due, period, key: None, is_cancelled };
        let mut timers = Table::import(image, &mut owner.charge, timer);
        timers.iter_mut().for_each(|(id, timer)| timer.schedule(owner, id));
        owner.services.guest_timers.fetch_add(timers.len(), Relaxed);
        Ok(Self(timers))
    }
}
