//! The answers that an actor waits for. An entry is removed by the one envelope that ends it, so every call ends exactly
//! once, and whatever comes later finds nothing.
//!
//! A call does not touch the timer wheel. The actor keeps one alarm, which is not moved when a call ends, and looks for
//! overdue calls when that fires.

use serde::{Deserialize, Serialize};

use super::{Owner, Resource, Token, link_broken_by_restore};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::{CallId, Envelope, Kind};
use crate::actor::failure::{Failure, Outcome, Reason, Status};
use crate::actor::mailbox::Woken;
use crate::actor::table::{Table, TableImage};
use crate::clock;
use crate::delivery::{Awaiting, Due, Sender};
use crate::sandbox::host::Wait;
use crate::stored::stored;
use crate::timer::Key;

struct Call {
    tag: u64,
    /// `None` once the deadline has passed. The failure is then on its way, and no other answer counts.
    deadline: Option<u64>,
    awaiting: Awaiting,
}

#[derive(Default)]
pub struct Calls {
    open: Table<CallId, Call>,
    /// When the alarm fires.
    alarm: Option<(u64, Key)>,
}

impl Calls {
    /// Opens a call, and has `begin` start whatever answers it. If that fails, nothing is left of the call.
    #[inline(always)]
    pub fn start<T: Token, R>(
        &mut self,
        owner: &mut Owner<T>,
        wait: Wait,
        begin: impl FnOnce(&mut Owner<T>, CallId) -> Outcome<(Awaiting, R)>,
    ) -> Outcome<R> {
        let limits = &owner.role.limits;
        if self.open.len() >= limits.open_calls.0 {
            return Err(Failure::limit("open_calls", limits.open_calls));
        }
        let deadline = clock::deadline(if wait.timeout == 0 { limits.call_timeout.0 } else { wait.timeout });
        let call = Call { tag: wait.tag, deadline: Some(deadline), awaiting: Awaiting::Reply };
        let id = self.open.insert(call, &mut owner.charge)?;
        self.set_alarm_by(owner, deadline);
        let (awaiting, begun) = begin(owner, id).inspect_err(|_| _ = self.open.remove(id, &mut owner.charge))?;
        if awaiting != Awaiting::Reply
            && let Some(call) = self.open.get_mut(id)
        {
            call.awaiting = awaiting;
        }
        Ok(begun)
    }

    /// Removes a call for which nothing has begun.
    pub fn forget<T: Token>(&mut self, owner: &mut Owner<T>, id: CallId) {
        self.open.remove(id, &mut owner.charge);
    }

    /// Has `begin` start whatever answers a call that was opened earlier, unless the call has timed out meanwhile.
    pub fn begin_late<'a, T: Token>(
        &mut self,
        owner: &'a Owner<T>,
        id: CallId,
        begin: impl FnOnce(Sender<'a>) -> Outcome<(Awaiting, Woken<T>)>,
    ) {
        let Some(call) = self.open.get_mut(id).filter(|call| call.deadline.is_some()) else { return };
        match begin(owner.sender()) {
            Ok((awaiting, woken)) => {
                call.awaiting = awaiting;
                owner.delivery().local.wake(woken);
            }
            Err(failure) => owner.post(Envelope::failure(owner.address, id, &failure)),
        }
    }

    /// Ends a call and returns its tag, unless the call is gone or past its deadline.
    #[inline(always)]
    pub(super) fn answer<T: Token>(&mut self, owner: &mut Owner<T>, id: CallId) -> Option<u64> {
        if self.open.get_mut(id).is_none_or(|call| call.deadline.is_none()) {
            owner.delivery().local.count_discarded_reply();
            return None;
        }
        self.open.remove(id, &mut owner.charge).map(|call| call.tag)
    }

    /// Makes sure that the alarm fires by `deadline`.
    #[inline]
    fn set_alarm_by<T: Token>(&mut self, owner: &Owner<T>, deadline: u64) {
        if deadline < self.alarm.map_or(u64::MAX, |(at, _)| at) {
            self.move_alarm(owner, Some(deadline));
        }
    }

    #[cold]
    fn move_alarm<T: Token>(&mut self, owner: &Owner<T>, to: Option<u64>) {
        let timers = &owner.delivery().local.timers;
        if let Some((_, key)) = self.alarm {
            timers.cancel(key);
        }
        self.alarm = to.map(|at| (at, timers.add(at, Due::Alarm(owner.address))));
    }

    /// Fails the calls that are due. Every answer that came by `now` was ahead of the alarm in the mailbox.
    fn expire<T: Token>(&mut self, owner: &Owner<T>, now: u64) {
        let mut next = None;
        for (id, call) in self.open.iter_mut() {
            match call.deadline {
                None | Some(u64::MAX) => {}
                Some(deadline) if deadline > now => next = Some(deadline.min(next.unwrap_or(u64::MAX))),
                Some(_) if owner.delivery().withdraw(owner.ticket(id), call.awaiting) => {
                    if let Awaiting::Start(child) = call.awaiting {
                        owner.delivery().local.kill(child, Reason::Killed.because("it did not start in time"));
                    }
                    call.deadline = None;
                    owner.post(Envelope::empty(Kind::Expired, owner.address, id.0));
                }
                // The answer is under way, and must stand.
                Some(_) => call.deadline = Some(u64::MAX),
            }
        }
        self.move_alarm(owner, next);
    }
}

stored! {
    pub struct CallImage {
        pub tag: u64,
        pub deadline: Option<u64>,
        pub awaiting: StoredAwaiting,
    }
}

/// Checkpoints store these names, and old checkpoints their order.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum StoredAwaiting {
    #[default]
    Reply,
    Room(Address, u64),
    Start(Address),
    /// Anything that the checkpoint does not hold, such as another node.
    Remote,
}

impl Resource for Calls {
    type Image = TableImage<CallImage>;

    fn receive<T: Token>(&mut self, owner: &mut Owner<T>, envelope: &mut Envelope) -> Option<u64> {
        match envelope.kind {
            Kind::Alarm => self.expire(owner, envelope.id),
            Kind::Expired => {
                let id = CallId(envelope.id);
                *envelope = Envelope::failure(owner.address, id, &Status::TIMED_OUT.because("timed out"));
                return self.open.remove(id, &mut owner.charge).map(|call| call.tag);
            }
            _ => {}
        }
        None
    }

    fn cancel<T: Token>(&mut self, owner: &mut Owner<T>) {
        self.move_alarm(owner, None);
        for (id, call) in self.open.drain(&mut owner.charge) {
            owner.delivery().withdraw(owner.ticket(id), call.awaiting);
        }
    }

    fn is_awaiting(&self) -> bool {
        self.open.len() > 0
    }

    fn shrink(&mut self, charge: &mut Charge) {
        self.open.shrink(charge);
    }

    fn export<T: Token>(&self, owner: &Owner<T>) -> Self::Image {
        self.open.export(|&Call { tag, deadline, awaiting }| {
            let awaiting = match awaiting {
                Awaiting::Reply => StoredAwaiting::Reply,
                Awaiting::Room(receiver, _) if !owner.delivery().registry().is_ordinary(receiver) => {
                    StoredAwaiting::Remote
                }
                Awaiting::Room(receiver, position) => StoredAwaiting::Room(receiver, position),
                Awaiting::Start(child) => StoredAwaiting::Start(child),
                Awaiting::Remote(_) | Awaiting::Credit(..) => StoredAwaiting::Remote,
            };
            CallImage { tag, deadline, awaiting }
        })
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        let mut broken = Vec::new();
        let open = Table::import(image, &mut owner.charge, |id, CallImage { tag, deadline, awaiting }| {
            broken.extend((awaiting == StoredAwaiting::Remote).then_some(id));
            let awaiting = match awaiting {
                StoredAwaiting::Reply | StoredAwaiting::Remote => Awaiting::Reply,
                StoredAwaiting::Room(receiver, position) => Awaiting::Room(receiver, position),
                StoredAwaiting::Start(child) => Awaiting::Start(child),
            };
            Call { tag, deadline, awaiting }
        });
        // An answer that had come already is ahead of this failure in the mailbox, and so stands.
        broken.into_iter().for_each(|id| owner.post(Envelope::failure(owner.address, id, &link_broken_by_restore())));
        if open.len() > 0 {
            owner.post(Envelope::empty(Kind::Alarm, owner.address, clock::now()));
        }
        Ok(Self { open, alarm: None })
    }
}
