//! Tenants' mail in the mailbox of one of the operator's services. It counts toward none of the mailbox's bounds. Each tenant
//! has a quota and a line of its own instead, so that none can keep another's mail out.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Admitted, Mailbox, Open, Refusal, Woken};
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind};

/// A tenant is here for as long as it has mail in the queue.
#[derive(Default)]
pub(super) struct Visitors(BTreeMap<Arc<str>, Visitor>);

#[derive(Default)]
struct Visitor {
    queued: usize,
    quota: usize,
    /// The messages that wait for room, by position.
    line: BTreeMap<u64, Envelope>,
}

impl Visitors {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of(&mut self, envelope: &Envelope) -> Option<&mut Visitor> {
        Some(self.0.entry(envelope.visitor()?.clone()).or_default())
    }

    pub fn join_line(&mut self, position: u64, envelope: Envelope) {
        self.of(&envelope).map(|visitor| visitor.line.insert(position, envelope));
    }

    pub fn leave_line(&mut self, position: u64) -> bool {
        self.0.values_mut().any(|visitor| visitor.line.remove(&position).is_some())
    }

    pub fn lines(&self) -> impl Iterator<Item = (&u64, &Envelope)> {
        self.0.values().flat_map(|visitor| &visitor.line)
    }

    pub fn into_lines(self) -> impl Iterator<Item = Envelope> {
        self.0.into_values().flat_map(|visitor| visitor.line.into_values())
    }
}

impl<T> Mailbox<T> {
    /// Has a service skip the tenants' mail that is ahead of its stop, and returns how much that is. Until it is asked to
    /// stop, it refuses more. What comes after that is for its successor.
    pub fn shut_visitors_out(&self, address: Address) -> usize {
        let shut_out = |open: &mut Open<T>| {
            let rare = open.rare.as_deref();
            let (held, line) =
                (rare.into_iter().flat_map(|rare| &rare.held), rare.into_iter().flat_map(|rare| &rare.line));
            let mail = held.chain(&open.queue).chain(line.map(|(_, (envelope, _))| envelope));
            let is_stop = |envelope: &Envelope| envelope.kind == Kind::Stop;
            if open.shuts_visitors_out || (open.stop_asked && !mail.clone().any(is_stop)) {
                return Ok(0);
            }
            let count = mail.take_while(|envelope| !is_stop(envelope)).filter_map(Envelope::visitor).count();
            open.shuts_visitors_out = true;
            Ok(count)
        };
        self.with(address, shut_out).unwrap_or(0)
    }

    /// How many of the messages and requests are from tenants, and how many are not.
    pub fn count_visitors(&self) -> (u32, u32) {
        self.0.lock().as_ref().map_or((0, 0), |open| (open.visiting, open.count - open.visiting))
    }

    /// Adds a stamped envelope, if its tenant has fewer than `quota` here. If not, it is refused, or with `may_wait` it joins
    /// the tenant's line, and its position is returned. Its id must then be the sender's call.
    pub fn post_visitor(
        &self,
        to: Address,
        envelope: Envelope,
        quota: usize,
        may_wait: bool,
    ) -> Result<(Option<u64>, Woken<T>), Refusal> {
        self.with(to, |open| {
            if open.shuts_visitors_out && !open.stop_asked {
                return Err(Refusal::Closed);
            }
            open.check_size(envelope.load())?;
            let visitor = open.rare.get_or_insert_default().visitors.of(&envelope).ok_or(Refusal::Closed)?;
            visitor.quota = quota;
            if visitor.has_room() && visitor.line.is_empty() {
                open.count_visitor_in(&envelope);
                open.push(if may_wait { Envelope { id: 0, ..envelope } } else { envelope });
                return Ok((None, open.wake_for_work()));
            } else if !may_wait {
                return Err(Refusal::Full);
            }
            open.last_position += 1;
            visitor.line.insert(open.last_position, envelope);
            Ok((Some(open.last_position), Woken(None)))
        })
    }
}

impl Visitor {
    fn has_room(&self) -> bool {
        self.queued < self.quota.max(1)
    }
}

impl<T> Open<T> {
    /// Call this for each envelope that enters the queue by another way than [`Mailbox::post`].
    pub(super) fn count_visitor_in(&mut self, envelope: &Envelope) {
        if envelope.visitor().is_some() {
            self.visiting += 1;
            self.rare.get_or_insert_default().visitors.of(envelope).into_iter().for_each(|visitor| visitor.queued += 1);
        }
    }

    /// Like [`pop`](Self::pop), and skips what is shut out. A request among that is refused.
    pub(super) fn pop_welcome(&mut self, holding: bool, admitted: &mut Admitted) -> Option<Envelope> {
        loop {
            let envelope = self.pop(holding)?;
            self.count_visitor_out(&envelope, admitted);
            if envelope.visitor().is_none() || !self.shuts_visitors_out {
                return Some(envelope);
            }
            admitted.extend((envelope.kind == Kind::Request).then(|| (envelope.ticket(), Err(Refusal::Closed))));
        }
    }

    /// An envelope has left the queue. If it was a tenant's, the first in that tenant's line takes its place.
    fn count_visitor_out(&mut self, envelope: &Envelope, admitted: &mut Admitted) {
        let Some((tenant, rare)) = envelope.visitor().zip(self.rare.as_mut()) else { return };
        let Some(visitor) = rare.visitors.0.get_mut(tenant) else { return };
        (visitor.queued, self.visiting) = (visitor.queued - 1, self.visiting - 1);
        if let Some((_, next)) = visitor.has_room().then(|| visitor.line.pop_first()).flatten() {
            admitted.push((next.ticket(), Ok(())));
            self.count_visitor_in(&next);
            self.push(Envelope { id: 0, ..next });
        } else if visitor.queued == 0 {
            rare.visitors.0.remove(tenant);
        }
    }
}
