//! The requests that an actor has been handed and has yet to answer. The guest knows each only by its id here, so it can
//! answer only what it was asked, and only once.

use super::{Owner, Resource, Token};
use crate::actor::budget::Charge;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::table::{Table, TableImage, id};

id! {
    /// What `wit/` calls a ticket.
    RequestId
}

#[derive(Default)]
pub struct Requests(Table<RequestId, Ticket>);

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    /// Files a request, and returns its id. If the actor cannot pay for that, the request fails.
    #[inline(always)]
    pub(super) fn accept<T: Token>(&mut self, owner: &mut Owner<T>, ticket: Ticket) -> Option<u64> {
        self.make_room(owner);
        let filed = self.0.insert(ticket, &mut owner.charge);
        filed.inspect_err(|failure| owner.delivery().fail(ticket, owner.address, failure)).ok().map(u64::from)
    }

    /// If the actor has all the requests that it may, this fails an old one and returns it. Refusing the new request instead
    /// would let callers that have long gone block the actor for good.
    #[inline(always)]
    pub fn make_room<T: Token>(&mut self, owner: &Owner<T>) -> Option<Ticket> {
        if self.0.len() >= owner.role.limits.open_calls.0 { self.give_up_an_old_one(owner) } else { None }
    }

    #[cold]
    fn give_up_an_old_one<T: Token>(&mut self, owner: &Owner<T>) -> Option<Ticket> {
        let limit = format_args!("the callee has {} unanswered", owner.role.limits.open_calls);
        self.0
            .evict()
            .inspect(|&ticket| owner.delivery().fail(ticket, owner.address, &Failure::limit("open_calls", limit)))
    }

    /// Takes a request out, for the guest to answer it.
    #[inline(always)]
    pub fn take<T: Token>(&mut self, owner: &mut Owner<T>, id: u64) -> Outcome<Ticket> {
        self.0.remove(RequestId(id), &mut owner.charge).ok_or_else(|| {
            owner.delivery().local.count_discarded_reply();
            Status::INVALID.because("this actor has no such ticket")
        })
    }

    /// The callers are failed only after all else has been freed, so that is no part of [`Resource::cancel`].
    pub(super) fn take_all(&mut self, charge: &mut Charge) -> Vec<Ticket> {
        self.0.drain(charge).map(|(_, ticket)| ticket).collect()
    }
}

impl Resource for Requests {
    type Image = TableImage<Ticket>;

    fn is_awaiting(&self) -> bool {
        !self.is_empty()
    }

    fn shrink(&mut self, charge: &mut Charge) {
        self.0.shrink(charge);
    }

    fn export<T: Token>(&self, _: &Owner<T>) -> Self::Image {
        self.0.export(|&ticket| ticket)
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        Ok(Self(Table::import(image, &mut owner.charge, |_, ticket| ticket)))
    }
}
